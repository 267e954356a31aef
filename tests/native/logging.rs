//! What the launcher, the probes, the workers and the wardens log.

use crate::support::*;

#[test]
fn the_debug_log_names_the_job_the_step_and_the_node_of_each_process() {
    let cluster = three_nodes();
    let output = cluster.user("FABRIC_CHECK_LOG=debug srun -N3 --fabric-check true");
    output.exits(0).says("launcher{job=1 step=0 node=n1}: verdict ");
    output
        .says("probe{job=1 step=1 node=n2}: round Rails")
        .says("node=n2}: n2 rxe1 (host) -> n3 rxe1 (host): Ok(")
        .says("worker{parent=probe job=1 step=1 node=n3 port=rxe1}");
}

#[test]
fn a_warden_logs_that_the_check_has_ended() {
    let cluster = three_nodes();
    let syslog = listen_to_syslog(&cluster, "n2", "stopping");
    cluster.user("srun -N3 --fabric-check true").exits(0);
    syslog
        .finish()
        .exits(0)
        .prints("<30>")
        .prints("warden{job=1 step=1 node=n2}: stopping: the check has ended");
}

#[test]
fn a_warden_warns_of_the_request_at_which_it_stops() {
    let cluster = three_nodes();
    let syslog = listen_to_syslog(&cluster, "n2", "stopping");
    cluster.user("srun -N3 --fabric-check-probe lab-relay garbage").exits(0);
    syslog
        .finish()
        .exits(0)
        .prints("<28>")
        .prints("node=n2}: stopping: a request was malformed or too large");
}
