# The stand-ins. `lab` builds them here, against the oldest suite's C library.
# usage: make SYSROOT=FOLDER OUT=FOLDER [all | verbs TREE=FOLDER VERBS=FILE | FOLDER/lab-job-prolog.so]

LIBC = $(SYSROOT)/usr/lib/x86_64-linux-gnu
# verbs.h is this machine's, as it is for the product.
COMPILE = mkdir -p $(@D) && $(CC) --sysroot=$(SYSROOT) -B$(LIBC) -L$(LIBC) -idirafter /usr/include \
	-Wall -Werror -O1 -D_GNU_SOURCE -o $@ $(filter %.c %.so %.so.1,$^)
LINK = $(COMPILE) -shared -fPIC -Wl,-z,defs,-soname,$(@F)
# Nothing is left to ldconfig or the environment.
PATHS = -Wl,-rpath,/usr/local/lib

CORE = $(OUT)/lab-gpu-core.so
HSA = $(OUT)/lab-hip/libhsa-runtime64.so.1
HIP = $(OUT)/lab-hip/libamdhip64.so.6
CUDA = $(OUT)/lab-cuda/libcuda.so.1
LAYER = $(OUT)/lab-verbs-layer.so
GATE = $(OUT)/lab-gate.so
NODE = $(OUT)/lab-node.so
UMAD = $(OUT)/lab-umad/libibumad.so.3
LIBRARIES = $(CORE) $(HSA) $(HIP) $(CUDA) $(LAYER) $(GATE) $(NODE) $(UMAD)

.PHONY: all verbs
all: $(LIBRARIES) $(OUT)/lab-verbs-rules

$(OUT)/lab-verbs-rules: verbs-rules.c Makefile
	$(COMPILE)

$(LIBRARIES): Makefile $(wildcard *.h */*.h)
	$(LINK) $(PATHS)

$(CORE): $(addprefix gpu/,behaviours.c devices.c dmabuf.c memory.c)
$(HSA): gpu/hsa.c $(CORE)
$(HIP): gpu/hip.c $(HSA) $(CORE)
$(CUDA): gpu/cuda.c $(CORE)
$(LAYER): $(wildcard layer/*.c) $(CORE)
$(GATE): gate.c
$(NODE): $(wildcard node/*.c)
$(UMAD): umad.c verbs/ports.c

# Slurm loads only a plugin that was built with the headers of its release, which are in ../include.
%/lab-job-prolog.so: job-prolog.c Makefile
	$(LINK) -I$(@D)/../include

# libfabric, UCX and Open MPI link with many more functions than the stand-in has, each under a version. So the stand-in
# declares the versions of Debian's library in TREE, needs that library, and keeps its own functions under another
# version. Whoever asks by name alone gets the stand-in's, and the others get Debian's, which finds no device.
verbs: $(VERBS)
$(VERBS): $(wildcard verbs/* node/*.h) $(NODE) Makefile
	mkdir -p $(@D) && { echo 'STAND_IN { global: *ibv_*; local: *; };' && \
		readelf --dyn-syms --wide $(TREE)/usr/lib/x86_64-linux-gnu/libibverbs.so.1 | \
		awk '$$7 == "ABS" { print $$8, "{};" }'; } >$@.versions
	$(CC) -shared -nostdlib -Wl,-soname,libibverbs-debian.so.1 -o $@.needed -x c /dev/null
	$(LINK) $(PATHS) -Wl,--version-script=$@.versions,--no-as-needed $@.needed
