/* The behaviours that act while a worker connects: `pause`, `trace`, `crash` and `corrupt`. */
#include "layer.h"
#include <signal.h>
#include <stdio.h>

static void pause_here(void)
{
	FILE *marker = fopen(BEHAVIOURS "paused", "a");

	if (marker) {
		fprintf(marker, "%d\n", getppid());
		fclose(marker);
	}
	while (ON("pause"))
		usleep(50000);
}

static void trace(const struct ibv_qp *qp, const struct ibv_qp_attr *attr)
{
	FILE *log = fopen(BEHAVIOURS "trace", "a");

	if (!log)
		return;
	fprintf(log, "rail=%d gid=%d class=%d level=%d mtu=%d\n", rail(qp->context), attr->ah_attr.grh.sgid_index,
		attr->ah_attr.grh.traffic_class, attr->ah_attr.sl, 128 << attr->path_mtu);
	fclose(log);
}

int layer_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (attr->qp_state == IBV_QPS_RTR) {
		if (ASKED("pause"))
			pause_here();
		if (ASKED("trace"))
			trace(qp, attr);
		if (ASKED("crash") && rail(qp->context) == 1) {
			signal(SIGSEGV, SIG_DFL);
			raise(SIGSEGV);
		}
	}
	/* The worker has written its pattern by this point. */
	if (ASKED("corrupt") && rail(qp->context) == 1)
		corrupt_host_buffers();
	return real.modify_qp(qp, attr, mask);
}
