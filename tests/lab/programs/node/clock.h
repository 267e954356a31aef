/* Two cores cannot keep dozens of 400 Gb/s links busy, so a thread's monotonic clock waits for the thread: it does
 * not run past the time at which the thread's next completion is due. A measured rate is then the link's, however
 * busy the machine is. Times are in nanoseconds. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

int64_t real_time(void);
/* The time that clock_gettime gives this thread, which never runs faster than the real time. */
int64_t thread_time(void);
/* The hold ends after a few readings unless it is renewed, so that no wait of the thread's own lasts for ever. */
void hold_clock(int64_t until);
void release_clock(void);
/* Whether a hold has ever kept the thread's clock behind the real one. */
bool clock_lags(void);
