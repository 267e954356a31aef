//! A pass is reused only while it still holds.

use crate::support::*;

const REUSED: &str = "reusing the check";

/// A job whose first step has passed.
struct Job<'a> {
    cluster: &'a Native,
    id: String,
}

impl<'a> Job<'a> {
    fn after_a_pass(cluster: &'a Native) -> Self {
        let job = Self { cluster, id: cluster.allocate() };
        job.is_checked_afresh().exits(0).says(PASS);
        job
    }

    fn srun(&self) -> String {
        format!("srun --jobid={} -N3", self.id)
    }

    fn step(&self) -> Output {
        self.cluster.user(&format!("{} --fabric-check=strict {APP}", self.srun()))
    }

    #[track_caller]
    fn reuses(&self) {
        self.step().exits(0).says(PASS).says(REUSED);
    }

    #[track_caller]
    fn is_checked_afresh(&self) -> Output {
        let output = self.step();
        assert!(output.stderr.contains("fabric-check:") && !output.stderr.contains(REUSED), "{output:#?}");
        output
    }
}

#[test]
fn a_link_that_has_gone_down_since_the_pass_refuses_the_next_step() {
    let cluster = three_nodes();
    let job = Job::after_a_pass(&cluster);
    job.reuses();
    assert_eq!(cluster.started(), 3);
    cluster.fault("port-down", "n2", 1);
    for _ in ["before the drain", "after it"] {
        job.is_checked_afresh().exits(69).says("n2 rail 1 (rxe1)");
    }
    assert_eq!(cluster.started(), 0);
}

#[test]
fn a_link_that_has_dropped_and_come_back_is_tested_again() {
    for (site, port) in [(Site::named("lab"), "rxe1"), (Site::named("cpu-cluster"), "mlx5_0")] {
        let cluster = start(3, "", site);
        let srun = format!("srun --jobid={} -N3 --fabric-check true", cluster.allocate());
        let reuses = || cluster.user(&srun).exits(0).says(" ok").stderr.contains(REUSED);
        assert_eq!([reuses(), reuses()], [false, true]);
        cluster.port("n3", port).take_down();
        cluster.port("n3", port).bring_up();
        assert_eq!([reuses(), reuses()], [false, true]);
    }
}

#[test]
fn a_pass_that_cannot_be_confirmed_on_every_node_is_not_reused() {
    let cluster = three_nodes();
    let job = Job::after_a_pass(&cluster);
    cluster.root("n3", "mv /usr/bin/fabric-check /usr/bin/aside");
    job.is_checked_afresh().exits(69).says("inconclusive, step not started: n3");
    cluster.root("n3", "mv /usr/bin/aside /usr/bin/fabric-check");
    cluster.root(
        "n3",
        "rm /sys/class/net/rail0/carrier_down_count /sys/class/infiniband/rxe0/ports/1/*counters/link_downed",
    );
    for _ in 0..2 {
        job.is_checked_afresh().exits(0).says(PASS);
    }
}

#[test]
fn a_drain_by_the_check_of_another_job_ends_reuse() {
    let cluster = three_nodes();
    let job = Job::after_a_pass(&cluster);
    cluster.fault("black-hole", "n2", 1);
    cluster.user("srun -N3 --fabric-check true").exits(69).says("n2 drained");
    job.is_checked_afresh().exits(69).says("n2 rail 1 (rxe1)");
}

#[test]
fn each_step_that_fails_or_is_killed_ends_the_passes_before_it() {
    let cluster = three_nodes();
    let job = Job::after_a_pass(&cluster);
    let srun = job.srun();
    // The first step has the highest status, so Slurm's record of the job shows none of the others.
    for failing in [
        format!("{srun} --fabric-check bash -c 'exit 255'"),
        format!("{srun} --fabric-check false"),
        format!("{srun} --fabric-check bash -c 'kill -KILL $$'"),
        format!("{srun} -N1 false"),
        format!(
            "mkfifo out; {srun} --fabric-check bash -c 'echo; sleep 300' >out & read <out; kill -KILL $!; wait $!"
        ),
    ] {
        assert_ne!(cluster.user(&failing).status, 0);
        job.is_checked_afresh().exits(0).says(PASS);
        job.reuses();
    }
}

#[test]
fn a_step_that_fails_on_another_host_ends_reuse() {
    let cluster = three_nodes();
    let job = Job::after_a_pass(&cluster);
    cluster.start_as(Account::User, "n2", &format!("{} false", job.srun())).finish().exits(1);
    let state = format!("scontrol --details show job {}", job.id);
    cluster.root(
        "n1",
        &format!("until {state} | grep -q DerivedExitCode=1; do ((SECONDS < 60)); sleep 0.1; done"),
    );
    job.is_checked_afresh().exits(0).says(PASS);
}

#[test]
fn the_look_at_the_ports_starts_no_exchange_no_worker_and_no_warden() {
    let cluster = three_nodes();
    let job = Job::after_a_pass(&cluster);
    let logging =
        r#"#!/bin/sh\necho $1 $PMIX_RANK$PMI_RANK >>/tmp/layer/commands; exec /usr/bin/real "$@"\n"#;
    cluster.root("n2", "install -o user /dev/null /tmp/layer/commands");
    // The launcher names its own file to the other nodes, so n1 keeps the real program.
    cluster.root(
        "n2",
        &format!(
            "cd /usr/bin; mv fabric-check real; printf '{logging}' >fabric-check; chmod 755 fabric-check"
        ),
    );
    job.reuses();
    assert_eq!(cluster.root("n2", "cat /tmp/layer/commands"), "look");
}

#[test]
fn a_heterogeneous_step_reuses_its_pass_until_a_link_of_any_component_is_down() {
    let cluster = three_nodes();
    let step = "srun --het-group=0,1 --fabric-check true";
    let wait = "echo >/tmp/layer/ready; read </tmp/layer/go";
    cluster.user("mkfifo /tmp/layer/ready /tmp/layer/go").exits(0);
    let job =
        cluster.start(&format!("salloc --quiet -w n1 : -w n[2-3] bash -c '{step}; {step}; {wait}; {step}'"));
    cluster.user("read </tmp/layer/ready").exits(0);
    cluster.fault("port-down", "n3", 0);
    cluster.user("echo >/tmp/layer/go").exits(0);
    let output = job.finish();
    assert_eq!(output.exits(69).says("n3 rail 0").stderr.matches(REUSED).count(), 1, "{output:#?}");
}
