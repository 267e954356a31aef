#include "clock.h"
#include <dlfcn.h>
#include <time.h>

#define SECOND 1000000000
#define READINGS_HELD 16

static __thread int64_t lag, held_until;
static __thread int readings_left;

static int read_clock(clockid_t clock, struct timespec *time)
{
	static int (*real)(clockid_t, struct timespec *);

	/* The verbs layer replaces dlsym, so this uses dlvsym. */
	if (!real)
		real = dlvsym(RTLD_NEXT, "clock_gettime", "GLIBC_2.17");
	return real(clock, time);
}

int64_t real_time(void)
{
	struct timespec time;

	read_clock(CLOCK_MONOTONIC, &time);
	return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

int64_t thread_time(void)
{
	int64_t real = real_time();

	if (readings_left > 0) {
		readings_left--;
		if (real - lag > held_until)
			lag = real - held_until;
	}
	return real - lag;
}

bool clock_lags(void)
{
	return lag > 0;
}

void hold_clock(int64_t until)
{
	held_until = until;
	readings_left = READINGS_HELD;
}

void release_clock(void)
{
	thread_time();
	readings_left = 0;
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_MONOTONIC)
		return read_clock(clock, time);
	int64_t now = thread_time();
	*time = (struct timespec){ .tv_sec = now / SECOND, .tv_nsec = now % SECOND };
	return 0;
}
