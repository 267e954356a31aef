# shellcheck shell=bash
# Putting everything back. Every test pays for this, and a process costs a guest a tenth of a second.

# These say what is cancelled and what is removed before healing. `lab reset` widens both.
CANCEL=:
FORGET='/var/lib/fabric-check/* /tmp/layer/{no-*,gpu-*,dmabuf-dead*}'

replug() {
    local node rail
    for node in $(node_names); do
        for ((rail = 0; rail < RAILS; rail++)); do echo "link set $node-rail$rail mtu 9000 master rail$rail"; done
    done | in_lab ip -batch -
}

heal_node() {
    local rail links='' cancel=:
    for ((rail = 0; rail < RAILS; rail++)); do
        links+="link set rail$rail up"$'\n'"neigh flush dev rail$rail"$'\n'
    done
    if [[ $1 == n1 ]]; then cancel=$CANCEL; fi
    on "$1" "set -e; shopt -s nullglob dotglob; $cancel
        ip -batch - <<<'$links'
        set -- $FORGET
        if [[ -e $UNDO ]]; then . $UNDO; set -- \"\$@\" $UNDO; fi
        if ((\$#)); then exec rm -rf \"\$@\"; fi"
}

resume_nodes() {
    local node state comment settled=0 listing out='' annotated=''
    listing=$(on n1 "sinfo --noheader --Node --Format='NodeList:|,StateCompact:|,Comment:'" 2>&1 </dev/null) || return
    while IFS='|' read -r node state comment; do
        [[ $state =~ ^(idle|mix|alloc)$ ]] || settled=1
        if [[ $state =~ ^(drain|drng|down) ]]; then out+=,$node; fi
        if [[ $comment != '(null)' ]]; then annotated+=,$node; fi
    done <<<"$listing"
    if [[ $out ]]; then on n1 "scontrol update NodeName=${out#,} State=RESUME" </dev/null; fi
    if [[ $annotated ]]; then on n1 "scontrol update NodeName=${annotated#,} Comment=" </dev/null; fi
    return "$settled"
}

heal() {
    stop_switches
    remove_routers
    replug
    each_node heal_node
    if ! wait_for 120 resume_nodes; then
        on n1 'sinfo; tail -n 15 /var/log/slurm/*.log' >&2 </dev/null || true
        die "Slurm's nodes did not come into service; their state is above"
    fi
}

reset_lab() {
    CANCEL='scancel --user=user' FORGET='/var/lib/fabric-check/* /tmp/layer/*'
    heal
}
