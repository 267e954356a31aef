# shellcheck shell=bash
# Software that only a few tests need. Each layer goes over a native node's tree, and holds what that tree lacks.

# add_packages PACKAGES FOLDER: unpacks them, with the dependencies that TREE lacks. No package's scripts are run.
add_packages() {
    local merged
    mmdebstrap --variant=extract --include="$1" --setup-hook="mkdir -p \"\$1/var/lib/dpkg\"" \
        --setup-hook="upload '$TREE/var/lib/dpkg/status' /var/lib/dpkg/status" "$SUITE" - |
        tar -x -C "$2" --no-same-owner --no-same-permissions \
            --exclude=./{dev,run,tmp,var,etc/{apt,dpkg,fstab,hostname,resolv.conf},usr/share/doc}
    # In the tree these are links into /usr, which a folder of the same name would hide.
    for merged in bin sbin lib lib64; do
        if [[ -d $2/$merged && ! -L $2/$merged ]]; then cp -al "$2/$merged" "$2/usr/"; fi
        rm -rf "${2:?}/$merged"
    done
}

make_accounting_layer() { add_packages slurmdbd,mariadb-server "$1"; }

make_lldpd_layer() { add_packages lldpd "$1"; }

# Only sid has Apptainer, so in another suite this also brings any newer libraries that it needs.
make_apptainer_layer() {
    SUITE=sid add_packages apptainer "$1"
    mkdir -p "$1/var/lib/apptainer/mnt/session"
}

make_torch_layer() {
    add_packages python3-torch,libblas3,liblapack3 "$1"
    # The packages' scripts would make these links.
    (cd "$1/usr/lib/x86_64-linux-gnu" && ln -s blas/libblas.so.3 lapack/liblapack.so.3 .)
    # Debian builds PyTorch without libuv, and torchrun asks for it even with USE_LIBUV=0.
    cd "$1/usr/lib/python3/dist-packages/torch/distributed"
    if grep -q USE_LIBUV rendezvous.py; then
        sed -i 's/multi_tenant=True,/& use_libuv=False,/' elastic/rendezvous/{c10d_rendezvous_backend,dynamic_rendezvous}.py
        sed -i 's/is_master=False,/& use_libuv=False,/' rendezvous.py
    fi
}

# add_python FOLDER: prints the name of the suite's Python, such as python3.13.
add_python() {
    add_packages python3 "$1" >&2
    readlink "$1/usr/bin/python3"
}

# install_wheels PYTHON FOLDER REQUIREMENT: this machine's pip fetches the wheels for the suite's Python.
install_wheels() {
    python3 -m pip --version || die "$3 comes from PyPI, which needs pip (from python3-pip)"
    python3 -m pip install --target="$2" --python-version="${1#python}" --only-binary=:all: --no-compile \
        --platform=manylinux{2010,2014,_2_{17,18,24,25,26,27,28}}_x86_64 "$3"
}

# PyTorch's own build for CUDA, with NVIDIA's wheels, in the virtual environment /opt/venv. It takes 5 GB.
make_venv_layer() {
    local python packages venv=$1/opt/venv
    python=$(add_python "$1")
    packages=$venv/lib/$python/site-packages
    install_wheels "$python" "$packages" torch==2.16.0
    # pip has named this machine's Python in the first line.
    sed '1c #!/opt/venv/bin/python' "$packages/bin/torchrun" | install -D /dev/stdin "$venv/bin/torchrun"
    ln -s "/usr/bin/$python" "$venv/bin/python"
    printf 'home = /usr/bin\ninclude-system-site-packages = false\n' >"$venv/pyvenv.cfg"
}

# Debian has no Ray.
make_ray_layer() {
    local python packages
    python=$(add_python "$1")
    packages=$1/usr/local/lib/$python/dist-packages
    install_wheels "$python" "$packages" ray==2.61.0
    # Ray learns its own address from its route to a public DNS server. Here it takes its route to n1.
    sed -i 's/\(return node_ip_address_from_perspective(address\))/\1 or "n1:6379")/' "$packages/ray/_private/services.py"
    grep -q n1:6379 "$packages/ray/_private/services.py" || die "Ray finds its address in a new way; update make_ray_layer"
    # pip has named this machine's Python in the first line.
    sed '1c #!/usr/bin/python3' "$packages/bin/ray" | install -D /dev/stdin "$1/usr/local/bin/ray"
}

# build_layer NAME: prints the layer's folder.
build_layer() {
    [[ $(type -t "make_$1_layer") == function ]] || bad_usage "there is no layer '$1'"
    umask 022
    IMAGE=$(cached_root)
    TREE=$(cached_tree)
    cached "$1.$SUITE" "make_$1_layer" <(echo "${TREE##*/}" && declare -f add_packages add_python install_wheels)
}
