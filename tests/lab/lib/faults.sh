# shellcheck shell=bash
# Breaking rails, and putting everything back.

FAULTS="port-down black-hole small-mtu slow lossy"

inject() {
    local name=$1 node=$2 rail=$3
    check_node "$node"
    if [[ ! $rail =~ ^[0-9]$ ]] || ((rail >= RAILS)); then
        bad_usage "no rail '$rail': this lab has $RAILS, counted from 0"
    fi
    case $name in
    port-down) on "$node" "ip link set rail$rail down" ;;
    # These two are made outside the guest, whose port stays ACTIVE.
    black-hole) in_lab ip link set "$node-rail$rail" nomaster ;;
    small-mtu) in_lab ip link set "$node-rail$rail" mtu 600 ;;
    slow) on "$node" "tc qdisc replace dev rail$rail root tbf rate 40mbit burst 64k limit 4m" ;;
    lossy) on "$node" "tc qdisc replace dev rail$rail root netem loss 5%" ;;
    *) bad_usage "unknown fault '$name'" ;;
    esac </dev/null
}

heal_node() {
    local rail script='rm -f /var/lib/fabric-check/*; '
    for ((rail = 0; rail < RAILS; rail++)); do
        in_lab ip link set "$1-rail$rail" mtu 9000 master "rail$rail"
        script+="tc qdisc del dev rail$rail root 2>/dev/null; ip link set rail$rail up; ip neigh flush dev rail$rail; "
    done
    on "$1" "$script"
}

resume_nodes() {
    local node state comment settled=0 listing
    listing=$(on n1 "sinfo --noheader --Node --Format='NodeList:|,StateCompact:|,Comment:'" 2>&1 </dev/null) || return
    while IFS='|' read -r node state comment; do
        [[ $state =~ ^(idle|mix|alloc)$ ]] || settled=1
        if [[ $state =~ ^(drain|drng|down) ]]; then
            on n1 "scontrol update NodeName=$node State=RESUME" </dev/null
        fi
        if [[ $comment != '(null)' ]]; then
            on n1 "scontrol update NodeName=$node Comment=" </dev/null
        fi
    done <<<"$listing"
    return "$settled"
}

heal() {
    each_node heal_node
    if ! wait_for 120 resume_nodes; then
        on n1 'sinfo; tail -n 15 /var/log/slurm/*.log' >&2 </dev/null || true
        die "Slurm's nodes did not come into service; their state is above"
    fi
}
