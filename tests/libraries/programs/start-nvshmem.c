/* Starts a transport plugin of NVSHMEM, which logs the ports that it has chosen before it fails for lack of a GPU.
 *
 * usage: start-nvshmem PLUGIN
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CUDA_FUNCTIONS 256

static int succeed(void) { return 0; }

int main(int count, char **arguments) {
    void *plugin = count == 2 ? dlopen(arguments[1], RTLD_LAZY) : NULL;
    if (!plugin) return fprintf(stderr, "cannot load the plugin: %s\n", dlerror()), 1;
    int (*init)(void **, void *, int) = dlsym(plugin, "nvshmemt_init");
    int (*cuda[CUDA_FUNCTIONS])(void);
    for (int i = 0; i < CUDA_FUNCTIONS; i++) cuda[i] = succeed;
    /* The file's name ends in the major version of the plugins' interface. */
    int interface_version = atoi(strrchr(arguments[1], '.') + 1) * 10000;
    void *transport = NULL;
    printf("init returned %d\n", init(&transport, cuda, interface_version));
    fflush(NULL);
    _exit(0);
}
