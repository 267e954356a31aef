# The stand-ins, which are the same for both suites. `lab up` builds them here, against the guests' C library.
# usage: make SYSROOT=FOLDER OUT=FOLDER

LIBC = $(SYSROOT)/usr/lib/x86_64-linux-gnu
# verbs.h is this machine's, as it is for the product.
LINK = mkdir -p $(@D) && $(CC) --sysroot=$(SYSROOT) -B$(LIBC) -L$(LIBC) -idirafter /usr/include \
	-Wall -Werror -O1 -D_GNU_SOURCE -shared -fPIC -Wl,-z,defs,-soname,$(@F) -o $@ $(filter-out %.h Makefile,$^)
# Nothing is left to ldconfig or the environment.
PATHS = -Wl,-rpath,/usr/local/lib

CORE = $(OUT)/lab-gpu-core.so
HSA = $(OUT)/lab-hip/libhsa-runtime64.so.1
HIP = $(OUT)/lab-hip/libamdhip64.so.6
CUDA = $(OUT)/lab-cuda/libcuda.so.1
LAYER = $(OUT)/lab-verbs-layer.so
GATE = $(OUT)/lab-gate.so
ALL = $(CORE) $(HSA) $(HIP) $(CUDA) $(LAYER) $(GATE)

.PHONY: all
all: $(ALL)

$(ALL): Makefile $(wildcard *.h */*.h)
	$(LINK) $(PATHS)

$(CORE): $(addprefix gpu/,behaviours.c devices.c dmabuf.c memory.c)
$(HSA): gpu/hsa.c $(CORE)
$(HIP): gpu/hip.c $(HSA) $(CORE)
$(CUDA): gpu/cuda.c $(CORE)
$(LAYER): $(wildcard layer/*.c) $(CORE)
$(GATE): gate.c
