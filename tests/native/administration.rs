//! The administrator's commands, one by one.

use crate::support::*;

#[test]
fn a_drain_is_logged_and_drawn_and_a_dry_run_resumes_nothing() {
    let cluster = three_nodes();
    cluster.configure("rails.expect = [\"rxe1\"]");
    let syslog = listen_to_syslog(&cluster, "n2", "FC:");
    cluster.fault("port-down", "n2", 1);
    cluster.user(&format!("srun -N3 --fabric-check {REPORT} true")).exits(69);
    syslog.finish().exits(0).prints("<28>").prints(": drained: FC:rail1 link down rxe1");

    let draw = |variables| {
        cluster
            .start_on_terminal(&format!("TERM=xterm {variables} fabric-check report /tmp/layer/report.json"))
            .finish()
    };
    draw("").exits(0).prints("\x1b[");
    assert!(!draw("NO_COLOR=1").prints("n2         1    -   ok FAIL").stdout.contains('\x1b'));

    cluster.bring_up("n2", 1);
    cluster
        .as_root("n1", "fabric-check recheck n2 --with n3 --dry-run")
        .exits(0)
        .prints("n2 passes with n3, and would be resumed");
    cluster.assert_only_drained("n2|FC:rail1 link down");
}

#[test]
fn a_step_with_two_versions_of_the_program_is_inconclusive() {
    let cluster = three_nodes();
    let ours = env!("CARGO_PKG_VERSION");
    let other = ours.replace(|character: char| character.is_ascii_digit(), "9");
    let rewrite = format!(r"s/[\x01-\x1f]\K\Q{ours}\E(?=\0)/{other}/g");
    cluster.root("n3", &format!("perl -0777 -pi -e '{rewrite}' /usr/bin/fabric-check"));
    cluster.fault("black-hole", "n2", 1);
    let output = cluster.user("srun -N3 --fabric-check true");
    output.exits(0).says("inconclusive, starting the job anyway").says("another version of fabric-check");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_survey_ranks_the_faulty_node_first() {
    let cluster = three_nodes();
    cluster.learn_rails();
    cluster.fault("port-down", "n3", 0);
    let output = cluster.user("fabric-check survey lab --reports /tmp/layer/survey");
    output
        .exits(69)
        .says("batch 1 of 1, n[1-3]: fail")
        .prints("1     n3    faulty")
        .prints(" among 3 nodes; 5 ports passed, 5 of them in GPU memory too\n\n1 cable to replace:\n");
    let report = cluster.root("n1", "cat /tmp/layer/survey/batch-1.json");
    assert_fits_the_schema(&serde_json::from_str(&report).unwrap());
    cluster.user("fabric-check survey nowhere").exits(75).says("there is no partition `nowhere`");
}

#[test]
fn a_survey_waits_for_the_nodes_of_a_job_that_has_just_ended() {
    let cluster = start(3, "Epilog=/tmp/layer/epilog", without_gpus());
    cluster.everywhere(
        "printf '#!/bin/sh\\nuntil [ -e /cluster/seen ]; do /bin/sleep 0.1; done\\n' >/tmp/layer/epilog
        printf '#!/bin/sh\\n/usr/bin/sinfo \"$@\" && : >/cluster/seen\\n' >/tmp/layer/sinfo
        chmod +x /tmp/layer/epilog /tmp/layer/sinfo",
    );
    cluster.user("srun -N3 true").exits(0);
    cluster.as_root("n1", "PATH=/tmp/layer:$PATH fabric-check survey lab").exits(0).says("n[1-3]");
}

#[test]
fn an_interrupted_survey_leaves_no_file_and_no_job() {
    let cluster = start(3, "", without_gpus());
    for (signal, status) in [("INT", 130), ("TERM", 143), ("HUP", 129)] {
        let interrupter = cluster.when_paused("n1", &format!("kill -{signal} $(</tmp/layer/pid)"));
        let output = cluster.user(&format!(
            "export TMPDIR=$(mktemp -d); {LAYER} sh -c 'echo $$ >/tmp/layer/pid; exec fabric-check survey lab'; \
             echo $?; find $TMPDIR -mindepth 1; \
             squeue --noheader --states=pending,running"
        ));
        interrupter.finish().exits(0);
        assert_eq!(output.stdout, format!("{status}\n"), "{output:?}");
        cluster.assert_nothing_left();
    }
    cluster.assert_nodes_untouched();
}

#[test]
fn a_survey_and_a_recheck_keep_to_their_side_of_a_reservation() {
    let cluster = three_nodes();
    cluster.root(
        "n1",
        "scontrol create ReservationName=repair Nodes=n[2-3] Users=user,root Flags=maint StartTime=now Duration=10",
    );
    // The controller marks a reservation's nodes only every few seconds.
    cluster
        .root("n1", "until [[ $(sinfo -h -n n2 -o %T) == maint* ]]; do ((SECONDS < 120)); sleep 0.2; done");
    let output = cluster.user("fabric-check survey lab -- --reservation repair");
    output.exits(0).says("batch 1 of 1, n[2-3]: ").prints(" among 2 nodes; 4 ports passed");
    cluster.user("fabric-check survey lab").exits(75).says("takes two idle nodes, and `lab` has 1");
    cluster.user("fabric-check survey lab -- --reservation=absent").exits(75).says("absent not found");

    cluster
        .root("n1", "scontrol update NodeName=n2 State=DRAIN Reason='FC:rail1 dead rxe1: no answer (job 7)'");
    cluster
        .as_root("n1", "fabric-check recheck n2 --reservation repair")
        .exits(0)
        .prints("n2 passes with n3, and is resumed");
}

#[test]
fn selftest_names_what_is_wrong_with_a_node() {
    let cluster = three_nodes();
    cluster.user("fabric-check selftest").exits(75).prints("skipped  it needs root");
    cluster.as_root("n2", "fabric-check selftest").exits(0).prints("no drain of this node will undo itself");
    cluster
        .as_root("n2", "fabric-check recheck --if-due; fabric-check selftest")
        .exits(0)
        .prints("`recheck --if-due` last ran 0 min ago");
    cluster
        .as_root("n2", "unshare --uts sh -c 'hostname login.example; fabric-check selftest'")
        .exits(0)
        .prints("login is set up to submit jobs");
    cluster.configure("[warden]\naccount = \"absent\"\nmunge_socket = \"/nowhere\"");
    let output = cluster.as_root("n2", "fabric-check selftest");
    output.exits(69).prints("there is no account `absent`").prints("start munged");
    cluster
        .as_root("n2", &format!("chmod 666 {CONFIG}; fabric-check selftest"))
        .exits(69)
        .prints("open to others than root");
}

#[test]
fn the_health_check_drains_a_node_that_has_lost_an_expected_port() {
    let cluster = three_nodes();
    cluster.configure("rails.expect = [\"rxe1\"]");
    cluster.learn_rails();
    let removed = cluster.port("n3", "rxe1").remove();
    let at_uptime = |seconds| {
        format!(
            "SLURMD_NODENAME=$HOSTNAME unshare --time --boottime=$(({seconds} - $(cut -d. -f1 /proc/uptime))) \
             /usr/share/fabric-check/health-check"
        )
    };
    cluster.root("n3", &at_uptime(10));
    cluster.assert_nodes_untouched();
    cluster.root("n3", &at_uptime(300));
    cluster.assert_only_drained("n3|rxe1: the device worked in an earlier check and is gone");

    removed.put_back();
    cluster.root("n3", "scontrol update NodeName=n3 State=RESUME");
    cluster.fault("port-down", "n2", 1);
    cluster.everywhere(&at_uptime(300));
    cluster.assert_only_drained("n2|rxe1: the link is down (fabric-check inspect)");
}
