# shellcheck shell=bash
# Breaking rails and GPUs, and rewiring the fabric.

RAIL_FAULTS="port-down black-hole mute dead-uplink small-mtu slow lossy drops-atomics crossed swapped"
GPU_FAULTS="no-peermem no-dmabuf no-gpudirect gpu-corrupt gpu-dead dmabuf-dead
    gpu-crash gpu-hang gpu-full gpu-busy gpu-not-ready gpu-exclusive gpu-trace
    gpu-no-atomic-access gpu-atomics-dead"
# `heal` runs this script in each guest, which undoes the latest fault first.
UNDO=/run/lab-undo

# change_guest NODE SCRIPT UNDOING_SCRIPT
change_guest() {
    on "$1" "set -e; $2; : >>$UNDO; earlier=\$(<$UNDO); printf '%s\n' ${3@Q} \"\$earlier\" >$UNDO"
}

check_rail() {
    if [[ ! $1 =~ ^[0-9]$ ]] || (($1 >= RAILS)); then
        bad_usage "no rail '$1': this lab has $RAILS, counted from 0"
    fi
}

bridge_of() { in_lab ip -oneline link show "$1" | sed -n 's/.* master \([^ ]*\).*/\1/p'; }

# cross NODE RAIL
cross() {
    local one=$1-rail$2 other=$1-rail$((($2 + 1) % RAILS)) bridges
    ((RAILS >= 2)) || die "crossing cables takes two rails"
    bridges=("$(bridge_of "$one")" "$(bridge_of "$other")")
    [[ ${bridges[0]} && ${bridges[1]} ]] || die "one of those cables is a black hole; cross them first"
    in_lab ip link set "$one" master "${bridges[1]}"
    in_lab ip link set "$other" master "${bridges[0]}"
    each_node forget_neighbours
}

forget_neighbours() { on "$1" 'ip neigh flush to 10.78.0.0/16'; }

# swap_names NODE RAIL
swap_names() {
    local one=rxe$2 other=rxe$((($2 + 1) % RAILS)) swap
    ((RAILS >= 2)) || die "swapping names takes two rails"
    swap="rdma dev set $one name aside; rdma dev set $other name $one; rdma dev set aside name $other"
    change_guest "$1" "$swap" "$swap"
}

# shape NODE RAIL QUEUE
shape() {
    change_guest "$1" "tc qdisc replace dev rail$2 root $3" "tc qdisc del dev rail$2 root 2>/dev/null || true"
}

# lose_some_rdma NODE RAIL: a lost ARP packet would look like a dead port for a second. At twice this rate,
# Soft-RoCE now and then runs out of retries within one message, which breaks the link.
lose_some_rdma() {
    shape "$1" "$2" 'handle 1: prio bands 4'
    on "$1" "set -e; tc qdisc add dev rail$2 parent 1:4 netem loss 2.5%
        tc filter add dev rail$2 parent 1: protocol ip u32 match ip dport 4791 0xffff flowid 1:4"
}

# drop_atomics NODE RAIL: the opcode follows the IP and UDP headers. 0x14 is a fetch-and-add, and 0x12 its answer.
drop_atomics() {
    shape "$1" "$2" 'handle 1: prio bands 4'
    on "$1" "set -e; tc qdisc add dev rail$2 parent 1:4 netem loss 100%
        for opcode in 0x14 0x12; do
            tc filter add dev rail$2 parent 1: protocol ip u32 match ip dport 4791 0xffff match u8 \$opcode 0xff at 28 flowid 1:4
        done"
}

# The spare card is on no bridge, and the device's name sorts before the rails'.
add_management_nic() {
    check_node "$1"
    change_guest "$1" "[[ ! -e /sys/class/infiniband/mgmt0 ]] || exit 0
        ip link set spare up; ip route add default via 10.79.0.254 metric 1
        rdma link add mgmt0 type rxe netdev spare; chmod 666 /dev/infiniband/*" \
        'rdma link delete mgmt0; ip link set spare down' </dev/null
}

break_rail() {
    local name=$1 node=$2 rail=$3
    check_rail "$rail"
    case $name in
    port-down) on "$node" "ip link set rail$rail down" ;;
    slow) shape "$node" "$rail" 'tbf rate 40mbit burst 64k limit 4m' ;;
    lossy) lose_some_rdma "$node" "$rail" ;;
    drops-atomics) drop_atomics "$node" "$rail" ;;
    mute) shape "$node" "$rail" 'netem loss 100%' ;;
    swapped) swap_names "$node" "$rail" ;;
    # These faults are made outside the guest, whose port stays ACTIVE.
    black-hole) in_lab ip link set "$node-rail$rail" nomaster ;;
    dead-uplink) in_lab ip link set "$node-rail$rail" master "cut-off$rail" ;;
    small-mtu) in_lab ip link set "$node-rail$rail" mtu 600 ;;
    crossed) cross "$node" "$rail" ;;
    esac
}

break_gpu() {
    local file=/tmp/layer/$1 node=$2 rail=$3
    [[ $GPUS != none ]] || die "this lab has no GPUs; start it with --gpus hip or --gpus cuda"
    if [[ $rail != all ]]; then
        check_rail "$rail"
        file+=.$rail
    fi
    on "$node" "umask 0; : >$file"
}

is_among() { [[ $1 =~ ^[a-z-]+$ && " $2 " == *[[:space:]]"$1"[[:space:]]* ]]; }

# inject NAME NODE RAIL
inject() {
    check_node "$2"
    if is_among "$1" "$RAIL_FAULTS"; then
        break_rail "$@"
    elif is_among "$1" "$GPU_FAULTS"; then
        break_gpu "$@"
    else
        bad_usage "unknown fault '$1'"
    fi </dev/null
}

readdress() { change_guest "$2" "lab-address-rails $1" 'lab-address-rails apart'; }

# rewire flat|joined
rewire() {
    local node rail
    if [[ $1 == joined ]]; then
        for node in $(node_names); do
            for ((rail = 0; rail < RAILS; rail++)); do echo "link set $node-rail$rail master rail0"; done
        done | in_lab ip -batch -
    fi
    each_node readdress "$1"
}
