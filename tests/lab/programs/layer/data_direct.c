/* libmlx5's calls for data direct. A port's file `cable/data_direct` has the sysfs path of its function, which reaches
 * only the GPU in its own PCI domain. */
#include "../gpu/core.h"
#include "layer.h"
#include <errno.h>
#include <limits.h>
#include <string.h>

#define ACCESS_DATA_DIRECT 1

static bool is_supported(const struct ibv_device *device)
{
	return strncmp(device->name, "mlx5", 4) == 0;
}

static int sysfs_path(const struct ibv_context *context, char *path, size_t room)
{
	char name[PATH_MAX];

	snprintf(name, sizeof(name), "%s/ports/1/cable/data_direct", context->device->ibdev_path);
	FILE *file = fopen(name, "re");
	if (!file)
		return ENODEV;
	bool is_read = fgets(path, room, file);
	fclose(file);
	if (!is_read)
		return EIO;
	path[strcspn(path, "\n")] = '\0';
	return 0;
}

static struct ibv_mr *reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int descriptor,
				    int flags, int mlx5_flags)
{
	char path[PATH_MAX];
	struct gpu_range range;

	if (mlx5_flags != ACCESS_DATA_DIRECT || sysfs_path(pd->context, path, sizeof(path)) != 0 ||
	    !gpu_locate(iova, length, &range) || gpu_behaves(range.gpu, "no-data-direct") ||
	    strncmp(strrchr(path, '/') + 1, range.gpu->address, strlen("0000:")) != 0) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	return layer_reg_dmabuf_mr(pd, offset, length, iova, descriptor, flags);
}

void *data_direct_call(const char *name)
{
	if (strcmp(name, "mlx5dv_is_supported") == 0)
		return (void *)is_supported;
	if (strcmp(name, "mlx5dv_get_data_direct_sysfs_path") == 0)
		return (void *)sysfs_path;
	return strcmp(name, "mlx5dv_reg_dmabuf_mr") == 0 ? (void *)reg_dmabuf_mr : NULL;
}
