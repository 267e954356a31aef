# shellcheck shell=bash
# What the guests boot from. Each part is cached under a hash of its recipe.

# bookworm's minimal system lacks mount, and sid's lacks bsdutils.
GUEST_PACKAGES=slurmctld,slurmd,slurm-client,munge,libpmix-dev,libslurm-dev,libibverbs-dev,ibverbs-providers
GUEST_PACKAGES+=,ibverbs-utils,iproute2,perftest,libfabric-bin,openmpi-bin,libopenmpi-dev,gcc,libc6-dev
GUEST_PACKAGES+=,openssh-server,procps,mount,bsdutils,jq,tini

MODULES=(virtio_pci virtio_blk virtio_net squashfs overlay crc32_generic crc32c_generic
    rdma_rxe ib_uverbs rdma_ucm sch_netem sch_tbf sch_prio cls_u32)

explain_failure() {
    tail -n 15 "$CACHE/$1.log" >&2
    say "did not finish building $1; that needs Debian's package mirror and 3 GB of free disk"
}

# cached NAME FUNCTION INPUT_FILE...: prints the folder that FUNCTION has filled.
cached() {
    local name=$1 make=$2 folder building
    shift 2
    folder=$CACHE/$name-$(
        { declare -f "$make" && declare -p GUEST_PACKAGES MODULES && cat "$@" /dev/null; } | sha256sum | cut -c1-12
    )
    mkdir -p "$CACHE"
    exec {building}>"$CACHE/$name.lock"
    flock --wait 1800 "$building" || die "something else has been building $name for half an hour"
    if [[ ! -d $folder ]]; then
        say "building $name (once; log in $CACHE/$name.log)"
        rm -rf "${CACHE:?}/$name"-*
        mkdir -p "$folder.part"
        # The recipe is not run as a condition, which would turn errexit off inside the recipe.
        # shellcheck disable=SC2064 # The trap is expanded at once, since these variables are gone by the exit.
        trap "rm -rf ${folder@Q}.part; explain_failure $name" EXIT
        ("$make" "$folder.part") </dev/null >"$CACHE/$name.log" 2>&1
        trap - EXIT
        mv "$folder.part" "$folder"
    fi
    echo "$folder"
}

# unpack_packages SUITE PACKAGES FOLDER
unpack_packages() {
    mkdir -p "$3"
    mmdebstrap --variant=extract --include="$2" "$1" - | tar -x -C "$3" --no-same-owner --exclude=./dev
}

make_root() {
    mkdir -p "$1/include/slurm"
    mmdebstrap --variant=apt --include="$GUEST_PACKAGES" \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --dpkgopt='path-exclude=/usr/share/man/man?/*' --dpkgopt=force-unsafe-io \
        --customize-hook="chroot \"\$1\" mkdir /usr/local/src/lab" \
        --customize-hook="sync-in '$LAB/programs/in-image' /usr/local/src/lab" \
        --customize-hook="chroot \"\$1\" sh /usr/local/src/lab/build" \
        --customize-hook="sync-out /usr/include/slurm '$1/include/slurm'" \
        "$SUITE" - | tar2sqfs --quiet --compressor lz4 "$1/root.squashfs"
}

# Unpacks the guests' image into a folder, for the native cluster.
make_tree() {
    sqfs2tar "$IMAGE/root.squashfs" | tar -x -C "$1" --no-same-owner --no-same-permissions --anchored --exclude='dev/*'
    # Every step would load hwloc's plugins.
    rm -f "$1"/usr/lib/x86_64-linux-gnu/hwloc/*
}

# Debian 13's kernel serves both suites.
make_kernel() {
    local tree=$1/tree initramfs=$1/initramfs release module
    unpack_packages trixie linux-image-amd64,busybox-static "$tree"
    release=$(ls "$tree/usr/lib/modules")
    [[ -e $tree/lib ]] || ln -s usr/lib "$tree/lib"
    depmod --basedir "$tree" "$release"
    mkdir -p "$initramfs"/{bin,modules}
    cp "$tree/boot/vmlinuz-$release" "$1/vmlinuz"
    cp "$tree/usr/bin/busybox" "$initramfs/bin/"
    modprobe --config /dev/null --dirname "$tree" --set-version "$release" --show-depends --all "${MODULES[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            xz --decompress --stdout "$module" >"$initramfs/modules/$(basename "$module" .xz)"
            basename "$module" .xz >>"$initramfs/modules/order"
        done
    rm -rf "$tree"
}

# The product links against the oldest guest's C library, whatever this machine has.
make_sysroot() {
    unpack_packages bookworm libc6-dev,libgcc-s1 "$1"
    # The package's link is absolute, and would lead to this machine's loader.
    ln -sfn ../lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 "$1/lib64/ld-linux-x86-64.so.2"
}

cached_kernel() { cached kernel make_kernel; }
cached_sysroot() { cached sysroot make_sysroot; }
cached_root() { cached "$SUITE" make_root "$LAB"/programs/in-image/*; }
cached_tree() { cached "tree.$SUITE" make_tree <(echo "${IMAGE##*/}"); }

# build_images SUITE...: builds in parallel, since each build mostly waits for the mirror or the disk.
# The builds form a pipeline, because Ctrl-C would not reach commands in the background.
# shellcheck disable=SC2260 # Nothing is meant to flow through the pipe.
build_images() {
    if (($#)); then
        SUITE=$1 cached_root >/dev/null | build_images "${@:2}"
    else
        cached_kernel >/dev/null | cached_sysroot >/dev/null
    fi
}

find_images() {
    KERNEL=$(cached_kernel)
    SYSROOT=$(cached_sysroot)
    IMAGE=$(cached_root)
}
