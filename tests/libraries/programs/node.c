/* Preloaded, this shows a library the made-up node in the folder NODE, and not the machine that runs the test.
 *
 * The node has its own /etc, its own home folder in the password database, and the interfaces in INTERFACES.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_INTERFACES 32

FILE *fopen(const char *path, const char *mode) {
    FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    char on_node[PATH_MAX];
    snprintf(on_node, sizeof on_node, "%s%s", strncmp(path, "/etc/", 5) ? "" : getenv("NODE"), path);
    return real(on_node, mode);
}

FILE *fopen64(const char *path, const char *mode) { return fopen(path, mode); }

struct passwd *getpwuid(uid_t uid) {
    static char home[PATH_MAX];
    static struct passwd account = {.pw_name = "user", .pw_dir = home};
    snprintf(home, sizeof home, "%s/account", getenv("NODE"));
    return &account;
}

int getifaddrs(struct ifaddrs **list) {
    static struct ifaddrs interfaces[MAX_INTERFACES];
    static char names[MAX_INTERFACES][IFNAMSIZ];
    static struct sockaddr_in address = {.sin_family = AF_INET};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    const char *rest = getenv("INTERFACES");
    int length = 0;
    for (int i = 0; i < MAX_INTERFACES && sscanf(rest, "%15s%n", names[i], &length) == 1; i++, rest += length) {
        interfaces[i] = (struct ifaddrs){
            .ifa_name = names[i], .ifa_flags = IFF_UP | IFF_RUNNING, .ifa_addr = (struct sockaddr *)&address};
        *list = &interfaces[i];
        list = &interfaces[i].ifa_next;
    }
    *list = NULL;
    return 0;
}

void freeifaddrs(struct ifaddrs *list) {}
