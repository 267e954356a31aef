/* Preloaded, this adds the active ports in PORTS (see verbs.c) to the devices from which UCX chooses, in place of the
 * machine's own network devices. UCX's driver for verbs asks more of a device than a stand-in can give.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uct/api/uct.h>

#define MAX_RESOURCES 256

ucs_status_t uct_md_query_tl_resources(uct_md_h domain, uct_tl_resource_desc_t **list, unsigned *count) {
    __typeof__(uct_md_query_tl_resources) *real = dlsym(RTLD_NEXT, "uct_md_query_tl_resources");
    ucs_status_t status = real(domain, list, count);
    if (status != UCS_OK || *count == 0) return status;
    if ((*list)->dev_type == UCT_DEVICE_TYPE_NET) *count = 0;
    if (strcmp((*list)->tl_name, "self") != 0) return status;

    *list = realloc(*list, MAX_RESOURCES * sizeof **list);
    char device[16], ports[8];
    int length = 0;
    for (const char *rest = getenv("PORTS"); sscanf(rest, " %15[^=]=%7s%n", device, ports, &length) == 2; rest += length) {
        for (int port = 0; ports[port]; port++) {
            if (ports[port] == 'D') continue;
            uct_tl_resource_desc_t *resource = &(*list)[(*count)++];
            *resource = **list;
            resource->dev_type = UCT_DEVICE_TYPE_NET;
            strcpy(resource->tl_name, "rc_verbs");
            snprintf(resource->dev_name, sizeof resource->dev_name, "%s:%d", device, port + 1);
        }
    }
    return status;
}
