/* fabric-check looks its functions up by handle, which passes over preloaded ones. So this replaces dlsym. */
#include "provider.h"
#include <dlfcn.h>
#include <string.h>

struct real_verbs real;

void *dlsym(void *handle, const char *name)
{
	void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
	char lacks[128];

	/* A lookup that really fails leaves an error for dlerror. */
	snprintf(lacks, sizeof(lacks), BEHAVIOURS "lacks.%s", name);
	if (access(lacks, F_OK) == 0)
		return real_dlsym(handle, lacks);
	void *of_mlx5 = data_direct_call(name);
	if (of_mlx5)
		return of_mlx5;
	void *found = real_dlsym(handle, name);
	if (!found)
		return NULL;
	void *disguised = disguise(name, found, real_dlsym, handle);
	if (disguised)
		return disguised;
	if (strcmp(name, "ibv_reg_dmabuf_mr") == 0) {
		real.reg_mr = real_dlsym(handle, "ibv_reg_mr_iova2");
		return (void *)layer_reg_dmabuf_mr;
	}
	if (strcmp(name, "ibv_open_device") == 0) {
		real.query_qp = real_dlsym(handle, "ibv_query_qp");
		real.query_port = real_dlsym(handle, "ibv_query_port");
		real.gid_table = real_dlsym(handle, "_ibv_query_gid_table");
	}

#define WRAP(symbol, function)                    \
	if (strcmp(name, symbol) == 0) {          \
		real.function = found;            \
		return (void *)layer_##function;  \
	}
	WRAP("ibv_open_device", open_device)
	WRAP("ibv_modify_qp", modify_qp)
	WRAP("ibv_reg_mr_iova2", reg_mr)
	WRAP("ibv_dereg_mr", dereg_mr)
	return found;
}
