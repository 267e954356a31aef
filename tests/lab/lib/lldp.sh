# shellcheck shell=bash
# LLDP on the rails: Debian's lldpd in each guest, and on each rail's switch. Node N is on port swpN of switch leafRAIL.

# listen_on LAYER NODE
listen_on() {
    tar -c -C "$1" --owner=0 --group=0 --mode=go+rX-w usr | on "$2" 'tar -x -C / --no-overwrite-dir --touch'
    # shellcheck disable=SC2016 # The guest expands it.
    change_guest "$2" '[[ ! -e /run/lldpd.pid ]] || exit 0; lab-lldpd' 'kill "$(</run/lldpd.pid)"; rm -f /run/lldpd.pid' </dev/null
}

# start_switch LAYERS RAIL: it runs in the guests' own software, and ends with the lab at the latest.
start_switch() {
    local node ports=() folder=$STATE/switches/leaf$2
    for node in $(node_names); do ports+=("$node-rail$2=swp${node#n}"); done
    mkdir -p "$folder"/{root,upper}
    # shellcheck disable=SC2016 # The inner shell expands them.
    in_lab --pid unshare --mount bash -ec '
        cd "$1"; mount -t tmpfs upper upper; mkdir upper/{files,work}
        mount -t overlay root root -o "lowerdir=$2,upperdir=upper/files,workdir=upper/work"
        install -D /dev/null root/dev/null; mount --bind /dev/null root/dev/null
        install "$3" root/lab-lldpd; chroot root /lab-lldpd "${@:4}"
        until [[ -s root/run/switch-$4.pid ]]; do ((SECONDS < 60)); sleep 0.05; done
        cp "root/run/switch-$4.pid" pid' \
        switch "$folder" "$1" "$LAB/guest/lldpd" "leaf$2" "${ports[@]}" </dev/null
}

stop_switches() {
    local file
    for file in "$STATE"/switches/*/pid; do
        if [[ -e $file ]]; then in_lab --pid kill "$(<"$file")"; fi
    done
    rm -rf "$STATE/switches"
}

hears_every_switch() { (($(on "$1" 'lldpcli -f keyvalue show neighbors' | grep -c 'chassis.name=leaf') == RAILS)); }

start_lldp() {
    local layer tree rail node
    layer=$(build_layer lldpd)
    tree=$(IMAGE=$(cached_root) cached_tree)
    stop_switches
    each_node listen_on "$layer"
    for ((rail = 0; rail < RAILS; rail++)); do start_switch "$layer:$tree" "$rail"; done
    for node in $(node_names); do
        wait_for 120 hears_every_switch "$node" </dev/null || die "$node does not hear its switches by LLDP"
    done
}
