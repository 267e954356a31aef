# shellcheck shell=bash
# Starting and stopping the guests.

# Prints everything that takes a reboot to change.
describe_shape() {
    local files gpus=some
    if [[ $GPUS == none ]]; then gpus=none; fi
    files=$(cat "$LAB"/guest/* "$LAB/supervisor" "$LAB/lib/cluster.sh" | sha256sum | cut -c1-12)
    echo "$NODES $RAILS $SUITE $gpus $KERNEL $IMAGE $files"
}

load_shape() {
    [[ $(supervisor_pid) ]] || die "no lab is running; start one with 'tests/lab/lab up'"
    read -r NODES RAILS SUITE GPUS _ <"$STATE/shape"
}

# The initramfs carries the guests' configuration and this lab's fresh keys.
pack_initramfs() {
    local tree=$STATE/initramfs files=$STATE/initramfs/files node command
    cp -r "$KERNEL/initramfs" "$tree"
    install -m 755 "$LAB/guest/mount-root" "$tree/init"
    for command in init restart-slurm gpus address-rails lldpd; do
        install -D -m 755 "$LAB/guest/$command" "$files/usr/local/sbin/lab-$command"
    done
    install -D -m 644 -t "$files/etc/slurm" "$LAB"/guest/{slurm,cgroup}.conf
    install -D -m 644 -t "$files/etc/ssh" "$LAB/guest/sshd_config" "$STATE/key.pub"
    install -m 600 "$STATE/key" "$files/etc/ssh/host_key"
    sed -i "s/@NODES@/$NODES/" "$files/etc/slurm/slurm.conf"
    if [[ $GPUS != none ]]; then
        sed -i "s/^NodeName=.*/GresTypes=gpu\n& Gres=gpu:$RAILS/" "$files/etc/slurm/slurm.conf"
    fi
    # The image names this machine's name server, for which the default route would make lookups wait.
    : >"$files/etc/resolv.conf"
    head -c 128 /dev/urandom >"$files/etc/munge.key"
    echo '127.0.0.1 localhost' >"$files/etc/hosts"
    for node in $(node_names); do echo "10.77.0.${node#n} $node" >>"$files/etc/hosts"; done
    chmod -R go+rX-w "$files"
    (cd "$tree" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$STATE/initramfs.cpio"
    rm -r "$tree"
}

write_ssh_config() {
    local node
    ssh-keygen -q -t ed25519 -N '' -f "$STATE/key"
    echo "* $(<"$STATE/key.pub")" >"$STATE/known_hosts"
    for node in $(node_names); do
        printf 'Host %s\nHostName 10.77.0.%s\n' "$node" "${node#n}"
    done >"$STATE/ssh_config"
    cat >>"$STATE/ssh_config" <<END
Host *
IdentityFile $STATE/key
IdentitiesOnly yes
UserKnownHostsFile $STATE/known_hosts
ControlPath $STATE/%r@%n
KexAlgorithms curve25519-sha256
BatchMode yes
ConnectTimeout 20
ServerAliveInterval 20
LogLevel ERROR
END
}

all_connected() {
    local node
    for node in $(node_names); do
        [[ -S $STATE/root@$node && -S $STATE/user@$node ]] || return 1
    done
}

supervisor_gone() { [[ ! $(supervisor_pid) ]]; }
booted_or_gone() { all_connected || supervisor_gone; }

start_cluster() {
    say "booting $NODES $SUITE guests"
    describe_shape >"$STATE/shape"
    write_ssh_config
    pack_initramfs
    "${DETACH[@]}" "${UNSHARE[@]}" "$LAB/supervisor" "$STATE" "$NODES" "$RAILS" "$KERNEL/vmlinuz" \
        "$IMAGE/root.squashfs" "$GPUS" </dev/null >"$STATE/supervisor.log" 2>&1 {LOCK}>&- &
    disown
    if ! wait_for 10 test -s "$STATE/supervisor" || ! wait_for 300 booted_or_gone || ! all_connected; then
        tail -n 15 "$STATE"/*.log >&2
        die "the guests did not come up; the ends of their logs are above"
    fi
}

# The supervisor is process 1 of the lab's namespaces: guests, bridges and connections end with it.
stop_cluster() {
    local pid
    pid=$(supervisor_pid)
    if [[ $pid ]]; then
        kill -KILL "$pid" 2>/dev/null || true
        wait_for 30 supervisor_gone || die "process $pid, which holds the guests, does not end"
    fi
    if [[ -O $STATE && ! -L $STATE ]]; then find "$STATE" -mindepth 1 -delete; fi
}
