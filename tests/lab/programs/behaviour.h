/* On each node, the name of a file in /tmp/layer/ turns a behaviour on. docs/developing.md lists them. */
#pragma once
#include <unistd.h>

#define BEHAVIOURS "/tmp/layer/"
#define ON(behaviour) (access(BEHAVIOURS behaviour, F_OK) == 0)
