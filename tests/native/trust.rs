//! What the job's user can make a warden do, with `programs/relay.rs` between the two.
//!
//! Where the rail is really dead, the tampering is all that stands between n2 and a drain.

use crate::support::*;

/// These are `WardenReply::Outcomes` for rail 1, as the relay prints them.
const DRAINED: &str = r"warden: \x01\x01\x01\x00\x00\x00";
const NOT_REPRODUCED: &str = r"warden: \x01\x01\x01\x00\x00\x04";

/// The relay uses PMI-2, because Slurm 22.05's PMIx can hang with no launcher to hold the probes until all have started.
fn relay(cluster: &Native, environment: &str, mode: &str) -> Output {
    cluster.user(&format!("{environment} srun -N3 --mpi=pmi2 --fabric-check-probe lab-relay {mode}"))
}

fn drain_then_replay(cluster: &Native, refusal: &str) {
    cluster.fault("black-hole", "n2", 1);
    relay(cluster, "", "honest").exits(0).prints(DRAINED);
    cluster.assert_only_drained("n2|FC:rail1 dead");
    cluster.port("n2", "rxe1").repair();
    cluster.root("n2", "rm -r /var/lib/fabric-check/*; scontrol update NodeName=n2 State=RESUME");
    cluster.wait_for_slurm();
    relay(cluster, "", "replay").exits(0).prints(refusal);
    cluster.assert_nodes_untouched();
}

#[test]
fn messages_that_drained_once_drain_nothing_when_replayed() {
    drain_then_replay(&three_nodes(), "Replayed credential");
}

#[test]
fn a_key_file_does_what_munge_does() {
    let cluster = three_nodes();
    cluster.everywhere("umask 077; printf %032d 7 >/etc/slurm/key");
    cluster.configure("[warden]\nkey_file = \"/etc/slurm/key\"\nmunge_socket = \"/nonexistent\"");
    drain_then_replay(&cluster, "belongs to another check");
}

#[test]
fn a_forged_message_drains_nothing() {
    let cluster = three_nodes();
    relay(&cluster, "", "claim").exits(0).prints(NOT_REPRODUCED);

    cluster.fault("black-hole", "n2", 1);
    cluster.root("n2", "install -m 4755 /usr/bin/unmunge /tmp/layer/");
    relay(&cluster, "", "forge").exits(0).prints("not authentic: it was made by uid 1000, not by root");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_delayed_message_drains_nothing() {
    let cluster = three_nodes();
    // The relay holds a message back for more than a third of this.
    cluster.configure("timeout = \"30s\"");
    cluster.fault("black-hole", "n2", 1);
    relay(&cluster, "", "delay").exits(0).prints("did not come in time");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_healthy_node_whose_witnesses_are_taken_away_is_not_drained() {
    let cluster = three_nodes();
    cluster.turn_on("n2", "corrupt");
    relay(&cluster, LAYER, "abandon").exits(0).prints("the message from n1 is not authentic");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_configuration_that_a_user_can_write_drains_nothing() {
    let cluster = three_nodes();
    cluster.configure("[rails]\nexpect = [\"rxe1\"]");
    cluster.everywhere(&format!("chown user {CONFIG}"));
    cluster.fault("port-down", "n2", 1);
    cluster.user("srun -N1 -w n2 --fabric-check true").exits(69).says("is open to others than root");
    cluster.assert_nodes_untouched();
}
