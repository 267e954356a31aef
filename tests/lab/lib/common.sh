# shellcheck shell=bash
# Messages, the host's prerequisites, and the way into a running lab.

# The path is short since it holds sockets, and is the same for every checkout so that one lab runs at a time.
STATE=/tmp/fabric-check-lab-$UID

UNSHARE=(unshare --net --pid --fork --kill-child)
NSENTER=(nsenter --net)
if ((UID != 0)); then
    # A user namespace gives the right to make bridges. The switches' lldpd needs a second account in it.
    UNSHARE+=(--map-auto --map-root-user)
    NSENTER+=(--user --preserve-credentials)
fi

say() { echo "lab: $*" >&2; }

die() {
    say "$@"
    exit 1
}

# wait_for SECONDS COMMAND...
wait_for() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}

# check_tools COMMAND:PACKAGE...
check_tools() {
    local need missing=()
    [[ $(uname -m) == x86_64 ]] || die "the nodes are x86_64 and run this machine's build; this is $(uname -m)"
    for need in "$@" unshare:util-linux newuidmap:uidmap make:make cc:gcc cargo:rustup; do
        type -P "${need%:*}" >/dev/null || missing+=("${need%:*} (from ${need#*:})")
    done
    ((${#missing[@]} == 0)) || die "missing: ${missing[*]}. 'make deps' installs Debian's packages."
}

check_host() {
    check_tools qemu-system-x86_64:qemu-system-x86 mmdebstrap:mmdebstrap tar2sqfs:squashfs-tools-ng \
        ip:iproute2 nft:nftables sysctl:procps ssh:openssh-client cpio:cpio depmod:kmod xz:xz-utils
    [[ -w /dev/net/tun ]] || die "cannot open /dev/net/tun: load the tun module, or pass the device into this container"
    "${UNSHARE[@]}" true 2>/dev/null ||
        die "cannot make network and process namespaces: allow user namespaces, or run as root with CAP_SYS_ADMIN"
}

in_lab() { "${NSENTER[@]}" --target "$(supervisor_pid)" "$@"; }

lock_state() {
    [[ -d $STATE ]] || mkdir -m 700 "$STATE"
    [[ -O $STATE && ! -L $STATE ]] || die "$STATE belongs to someone else; remove it"
    exec {LOCK}<"$STATE"
    # A lab that was killed leaves a `sleep` or the like holding the lock for a moment.
    flock --wait 5 "$LOCK" || die "another 'lab up' or 'lab with' is at work; wait for it to end"
}

# Prints nothing if no lab runs. The start time guards against a reused process id.
supervisor_pid() {
    local pid started stat
    [[ -O $STATE && -s $STATE/supervisor ]] || return 0
    read -r pid started <"$STATE/supervisor"
    if read -ra stat 2>/dev/null <"/proc/$pid/stat" && [[ ${stat[2]} != Z && ${stat[21]} == "$started" ]]; then
        echo "$pid"
    fi
}

node_names() { seq -f 'n%g' "$NODES"; }

check_node() {
    if [[ ! $1 =~ ^n[1-9]$ ]] || ((${1#n} > NODES)); then
        bad_usage "no node '$1': this lab has n1 to n$NODES"
    fi
}

# guest_shell ACCOUNT NODE SSH_OPTION SCRIPT
guest_shell() {
    in_lab ssh -F "$STATE/ssh_config" -l "$1" "$3" "$2" "$4"
}

# on NODE WORD...: the words are a shell command for root.
on() {
    local node=$1
    shift
    guest_shell root "$node" -T "$*"
}

# each_node COMMAND...: runs COMMAND for every node in parallel, with the node's name added.
each_node() {
    local node pids=()
    for node in $(node_names); do
        "$@" "$node" </dev/null &
        pids+=($!)
    done
    wait_for_all "${pids[@]}"
}

# wait_for_all PID...: fails if any of them does.
wait_for_all() {
    local pid status=0
    for pid in "$@"; do wait "$pid" || status=$?; done
    return "$status"
}
