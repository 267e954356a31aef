/* Starts one of NCCL's own transports, which then logs the devices that it has chosen.
 *
 * usage: start-nccl LIBRARY DISTANCE
 * A transport's table is not exported. It lies DISTANCE bytes after ncclGetVersion.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_WITH_CONTEXT 22800

struct transport {
    const char *name;
    void *init;
};

int main(int count, char **arguments) {
    void *library = count == 3 ? dlopen(arguments[1], RTLD_LAZY) : NULL;
    if (!library) return fprintf(stderr, "cannot load NCCL: %s\n", dlerror()), 1;
    int (*get_version)(int *) = dlsym(library, "ncclGetVersion");
    const struct transport *transport = (void *)((char *)get_version + atoll(arguments[2]));
    int version, status, traffic_class = -1;
    void *context;
    get_version(&version);
    if (version < FIRST_WITH_CONTEXT) {
        status = ((int (*)(void *, void *))transport->init)(NULL, NULL);
    } else {
        int (*init)(void **, uint64_t, int *, void *, void *) = transport->init;
        status = init(&context, 0, &traffic_class, NULL, NULL);
    }
    printf("%s: init returned %d\n", transport->name, status);
    fflush(stdout);
    /* NCCL's threads never end. */
    _exit(0);
}
