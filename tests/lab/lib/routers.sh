# shellcheck shell=bash
# A rail that goes through two Linux routers, which stand for leaf switches with equal-cost uplinks between them.
#
# The first half of the nodes are under leaf 0, and the rest under leaf 1. Node N has the addresses 10.78.10LEAF.N and
# fd78:LEAF::N, and its leaf has 254 in place of N.

# A process holds each router's network namespace, and ends with the lab.
router_pid() { cat "$STATE/leaf$1" 2>/dev/null; }

# in_router LEAF COMMAND...
in_router() {
    local pid
    pid=$(router_pid "$1") || die "there is no leaf '$1'; 'lab fault routed RAIL' makes the leaves 0 and 1"
    "${NSENTER[@]}" --target "$pid" "${@:2}"
}

leaf_of() { echo $((2 * (${1#n} - 1) / NODES)); }

start_router() {
    # /proc is the host's, so this gives the id by which the lab's commands know the process.
    # shellcheck disable=SC2016 # The inner shell expands these.
    in_lab --pid setsid --fork unshare --net bash -c 'read -r pid _ </proc/self/stat; echo "$pid" >"$1"; exec sleep infinity' \
        router "$STATE/leaf$1" </dev/null &>/dev/null
    wait_for 10 test -s "$STATE/leaf$1" || die "cannot make a network namespace for leaf $1"
    # Policy 3 hashes the fields that are named: the addresses, the protocol and the ports. With one seed, which is all
    # that Linux had before 6.11, a flow takes the same uplink both ways.
    in_router "$1" sysctl --quiet --ignore net.ipv{4,6}.conf.all.forwarding=1 net.ipv4.conf.{all,default}.rp_filter=0 \
        net.ipv6.conf.{all,default}.accept_dad=0 net.ipv{4,6}.fib_multipath_hash_{policy=3,fields=0x37} \
        "net.ipv4.fib_multipath_hash_seed=$((RANDOM * 2 + $1 + 1))"
}

# router_commands LEAF UPLINKS: prints the router's addresses and routes for `ip -batch`.
router_commands() {
    local leaf=$1 other=$((1 - $1)) uplink hops='' hops6=''
    echo "link set nodes up"
    echo "address add 10.78.10$leaf.254/24 dev nodes"
    echo "address add fd78:$leaf::254/64 dev nodes"
    for ((uplink = 0; uplink < $2; uplink++)); do
        echo "link set up$uplink up"
        echo "address add 10.80.$uplink.$((leaf + 1))/30 dev up$uplink"
        echo "address add fd80:$uplink::$((leaf + 1))/64 dev up$uplink"
        hops+=" nexthop via 10.80.$uplink.$((other + 1)) dev up$uplink"
        hops6+=" nexthop via fd80:$uplink::$((other + 1)) dev up$uplink"
    done
    echo "route add 10.78.10$other.0/24$hops"
    echo "route add fd78:$other::/64$hops6"
}

# address_routed RAIL NODE
address_routed() {
    local leaf node=${2#n}
    leaf=$(leaf_of "$2")
    change_guest "$2" "ip -batch - <<<'address flush dev rail$1 to 10.78.0.0/16
        address add 10.78.10$leaf.$node/24 dev rail$1
        address add fd78:$leaf::$node/64 dev rail$1 nodad
        route add 10.78.10$((1 - leaf)).0/24 via 10.78.10$leaf.254
        route add fd78:$((1 - leaf))::/64 via fd78:$leaf::254'" \
        "ip -6 route flush dev rail$1 proto boot; ip address flush dev rail$1 to fd78::/16; lab-address-rails apart"
}

# route_rail RAIL [UPLINKS]: the rail's two switches each get a router.
route_rail() {
    local rail=$1 uplinks=${2:-16} switches=("rail$1" "cut-off$1") leaf node uplink routers
    check_rail "$rail"
    if [[ ! $uplinks =~ ^[1-9][0-9]?$ ]] || ((uplinks > 64)); then bad_usage "a leaf has 1 to 64 uplinks, not $uplinks"; fi
    [[ ! -e $STATE/leaf0 ]] || die "a rail is routed already; 'lab heal' undoes that"
    for leaf in 0 1; do start_router "$leaf"; done
    routers=("$(router_pid 0)" "$(router_pid 1)")
    {
        for leaf in 0 1; do
            echo "link add leaf$leaf up mtu 9000 master ${switches[leaf]} type veth peer name nodes mtu 9000 netns ${routers[leaf]}"
        done
        for ((uplink = 0; uplink < uplinks; uplink++)); do
            echo "link add name up$uplink mtu 9000 netns ${routers[0]} type veth peer name up$uplink mtu 9000 netns ${routers[1]}"
        done
        for node in $(node_names); do echo "link set $node-rail$rail master ${switches[$(leaf_of "$node")]}"; done
    } | in_lab ip -batch -
    for leaf in 0 1; do router_commands "$leaf" "$uplinks" | in_router "$leaf" ip -batch -; done
    each_node address_routed "$rail"
}

# drop_on_uplinks RULE: both routers drop the RoCE packets that match, and still route to that uplink. The set `dropped`
# gets the addresses and the source port of each, except for a trace's datagrams, which are too short to be RoCE.
drop_on_uplinks() {
    local leaf
    for leaf in 0 1; do
        in_router "$leaf" nft --file - <<END
table inet faults {
    set dropped { type ipv4_addr . ipv4_addr . inet_service; flags dynamic; }
    chain lose {
        udp length >= 20 add @dropped { ip saddr . ip daddr . udp sport }
        drop
    }
    chain forward {
        type filter hook forward priority 0;
        udp dport 4791 $1 jump lose
    }
}
END
    done
}

kill_uplink() {
    if [[ ! $1 =~ ^[0-9]+$ ]] || ! in_router 0 ip link show "up$1" >/dev/null; then bad_usage "no uplink '$1'"; fi
    drop_on_uplinks "oifname up$1"
}

# One dead uplink of 32 does this when packets are sprayed. At twice this rate, Soft-RoCE's links now and then break.
lose_on_uplinks() { drop_on_uplinks 'oifname "up*" numgen random mod 32 == 0'; }

remove_routers() {
    local leaf pid
    for leaf in 0 1; do
        pid=$(router_pid "$leaf") || continue
        # A namespace takes its links with it only after a while.
        in_lab ip link delete "leaf$leaf" 2>/dev/null || true
        kill -KILL "$pid" || true
        rm "$STATE/leaf$leaf"
    done
}
