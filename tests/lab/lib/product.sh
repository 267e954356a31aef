# shellcheck shell=bash
# Building the product and the stand-ins for the guests, and installing them, the product by `make install`'s own rules.

# for_guests COMPILER...: links against the guests' C library.
for_guests() {
    local libraries=$SYSROOT/usr/lib/x86_64-linux-gnu
    (cd "$PROJECT" && "$@" -C "link-arg=--sysroot=$SYSROOT" -C "link-arg=-B$libraries" \
        -L "$libraries" -L "$SYSROOT/lib/x86_64-linux-gnu")
}

# cargo rustc gives the flags to the last crate only, so both suites share the dependencies.
build_for_guests() {
    CARGO_INCREMENTAL=1 for_guests cargo rustc --quiet --locked --release --target-dir "$CACHE/build" "$@" --
}

build_program() {
    SYSROOT=$(cached_sysroot)
    build_for_guests --package fabric-check --bin fabric-check
}

# stage_product FOLDER [PROGRAM]: stages what a node has beside its suite's packages. The plugin is always built here.
stage_product() {
    local stage=$1 built=$CACHE/build/release
    [[ ${2:-} ]] || build_program
    SLURM_INCLUDE_DIR=$IMAGE/include build_for_guests --package fabric-check-spank --lib
    [[ $CACHE/lab-relay -nt $LAB/programs/relay.rs ]] ||
        for_guests rustc --edition 2024 -C strip=debuginfo "$LAB/programs/relay.rs" -o "$CACHE/lab-relay"
    rm -rf "$stage"
    MAKEFLAGS='' make --silent -C "$PROJECT" install DESTDIR="$stage" PREFIX=/usr SYSCONFDIR=/etc/slurm \
        PROGRAM="${2:-$built/fabric-check}" PLUGIN="$built/libspank_fabric_check.so"
    install -D "$CACHE/lab-relay" "$stage/usr/local/bin/lab-relay"
    install -D "$PROJECT/packaging/enable-on-node" "$stage/usr/local/sbin/enable-on-node"
    make_stand_ins all
    cp -r "$CACHE/stand-ins" "$stage/usr/local/lib"
}

make_stand_ins() { MAKEFLAGS='' make --silent --jobs=2 -C "$LAB/programs" SYSROOT="$SYSROOT" OUT="$CACHE/stand-ins" "$@"; }

# stage_native [PROGRAM]: prints a folder with the layers of a native node's root, `stage` over `tree`.
stage_native() {
    local folder=$CACHE/native/$SUITE tree verbs prolog libraries=usr/lib/x86_64-linux-gnu
    umask 022
    SYSROOT=$(cached_sysroot) IMAGE=$(cached_root)
    tree=$(cached_tree)
    verbs=$IMAGE/stand-in/libibverbs.so.1 prolog=$IMAGE/stand-in/lab-job-prolog.so
    {
        stage_product "$folder/stage" "$@"
        make_stand_ins verbs TREE="$tree" VERBS="$verbs" "$prolog"
    } >&2
    install -D -m 644 -t "$folder/stage/$libraries" "$verbs" "$CACHE/stand-ins/lab-umad/libibumad.so.3"
    install -m 644 -t "$folder/stage/usr/local/lib" "$prolog"
    ln -s "$(readlink "$tree/$libraries/libibverbs.so.1")" "$folder/stage/$libraries/libibverbs-debian.so.1"
    install -D "$LAB/guest/restart-slurm" "$folder/stage/usr/local/sbin/lab-restart-slurm"
    ln -sfn "$tree" "$folder/tree"
    mkdir -p "$folder/cluster"
    echo "$folder"
}

install_on() {
    tar -c -C "$CACHE/stage" --owner=0 --group=0 --mode=go+rX-w . |
        on "$1" 'tar -x -C / --no-overwrite-dir --touch && enable-on-node /etc/slurm >/dev/null'
}

install_product() { each_node install_on; }

# lab-gate.so is preloaded only once it is installed, or every process would warn that it is missing.
choose_gpus() {
    on "$1" "echo /usr/local/lib/lab-gate.so >/etc/ld.so.preload; [[ \$(</run/lab-gpus/vendor) == $GPUS ]] || lab-gpus $GPUS"
}

# Leaves two revisions of the staged build's package on every node, as /tmp/layer/1.deb and 2.deb.
deliver_packages() {
    local revision package
    IMAGE=$(cached_root)
    for revision in 1 2; do
        package=$(REVISION=$revision SLURM_INCLUDE_DIR=$IMAGE/include MAKEFLAGS='' make --silent -C "$PROJECT" deb \
            PROGRAM="$CACHE/stage/usr/bin/fabric-check" PLUGIN="$CACHE/stage/usr/lib/slurm/spank_fabric_check.so" \
            PACKAGES="$CACHE/packages")
        each_node send_file "$package" "/tmp/layer/$revision.deb"
    done
}

# send_file FILE PATH NODE
send_file() { on "$3" "cat >$2" <"$1"; }
