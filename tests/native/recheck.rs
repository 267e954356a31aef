//! `recheck`, as a person runs it and as each node's timer does.

use crate::support::*;

const DEAD: &str = "FC:rail1 dead rxe1: no answer (job 7)";
const SUSPECT: &str = "FC:rail1 suspect rxe1: RDMA fails with n9 (job 7)";
const CHECK: &str = "srun -N3 --fabric-check true";
/// The installed service's command, with cron's environment. `/tmp/layer/calls` lists the Slurm commands that it runs.
const TICK: &str = r#"mkdir -p /tmp/layer/bin; : >/tmp/layer/calls
    for name in scontrol sinfo squeue salloc srun; do
        printf '#!/bin/sh\necho %s >>/tmp/layer/calls; exec /usr/bin/%s "$@"\n' $name $name >/tmp/layer/bin/$name
    done
    chmod +x /tmp/layer/bin/*
    env -i PATH=/tmp/layer/bin $(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/fabric-check-recheck.service)"#;
/// This leaves its process id in a file, and prints its status unless that is 0.
const RECHECK_N2: &str = "sh -c 'echo $$ >/tmp/layer/pid; exec fabric-check recheck n2' || echo $?";
const REBOOT: &str = "rm -rf /run/fabric-check";

fn nodes(count: usize, slurm_lines: &str) -> Native {
    start(count, slurm_lines, without_gpus())
}

fn drain(cluster: &Native, nodes: &str, reason: &str) {
    cluster.root("n1", &format!("scontrol update NodeName={nodes} State=DRAIN Reason='{reason}'"));
}

fn annotate(cluster: &Native, nodes: &str, comment: &str) {
    cluster.root("n1", &format!("scontrol update NodeName={nodes} Comment='{comment}'"));
}

/// Waits until no job is left and every node has registered.
fn settle(cluster: &Native) {
    cluster.root("n1", "while [[ $(squeue --noheader) ]]; do ((SECONDS < 120)); sleep 0.1; done");
    cluster.wait_for_slurm();
}

fn tick(cluster: &Native, node: &str) -> Output {
    cluster.as_root(node, TICK)
}

fn calls(cluster: &Native, node: &str) -> String {
    cluster.root(node, "sort -u /tmp/layer/calls | xargs")
}

#[track_caller]
fn assert_tick_is_free(cluster: &Native, node: &str) {
    let output = tick(cluster, node);
    assert_eq!((&output.exits(0).says_nothing().stdout[..], &calls(cluster, node)[..]), ("", ""));
}

/// Files that are newer than the boot do not show that the node has no note in Slurm.
fn learn_rails_before_the_boot(cluster: &Native) {
    cluster.learn_rails();
    cluster.everywhere(&format!("touch --no-create --date=2000-01-01 {STATE}/lock"));
}

/// A job's check drains n2 for its link, which stays down.
fn lose_link(cluster: &Native) {
    settle(cluster);
    cluster.fault("port-down", "n2", 1);
    cluster.user(CHECK).exits(69).says("n2 drained");
    settle(cluster);
}

/// Starts a job that takes these nodes whole and runs until it is cancelled, and gives its id.
fn occupy(cluster: &Native, nodes: &str) -> String {
    let job =
        cluster.user(&format!("sbatch --parsable --exclusive -w {nodes} -o /dev/null --wrap='sleep 900'"));
    let job = job.exits(0).stdout.trim().to_owned();
    await_jobs(cluster, &format!("--jobs={job} --states=running"));
    job
}

fn await_jobs(cluster: &Native, options: &str) {
    cluster.root(
        "n1",
        &format!("until [[ $(squeue --noheader {options}) ]]; do ((SECONDS < 120)); sleep 0.1; done"),
    );
}

/// A recheck moves its reservation's end only while it waits for the nodes.
fn await_renewed_reservation(cluster: &Native) {
    let is_renewed = "scontrol show reservation | grep Duration= | grep -qv Duration=00:24:00";
    cluster.root("n1", &format!("until {is_renewed}; do ((SECONDS < 120)); sleep 0.1; done"));
}

fn jobs(cluster: &Native) -> String {
    cluster.root("n1", "squeue --noheader --states=pending,running,suspended --format='%i %T'")
}

#[test]
fn the_timer_resumes_a_repaired_node_until_its_third_drain_and_costs_a_healthy_one_nothing() {
    let cluster = nodes(3, "");
    learn_rails_before_the_boot(&cluster);
    assert_tick_is_free(&cluster, "n2");

    lose_link(&cluster);
    tick(&cluster, "n2").exits(69).prints("n2 is not resumed: its link is still down");
    assert_eq!(calls(&cluster, "n2"), "scontrol sinfo");
    assert_tick_is_free(&cluster, "n2");
    cluster.bring_up("n2", 1);
    tick(&cluster, "n2").exits(0).prints("n2 passes with n[1,3], and is resumed");
    cluster.assert_nodes_untouched();
    assert_tick_is_free(&cluster, "n2");

    lose_link(&cluster);
    cluster.bring_up("n2", 1);
    cluster.root("n1", "scontrol update NodeName=n2 State=RESUME");
    tick(&cluster, "n2").exits(0);
    assert_eq!(calls(&cluster, "n2"), "scontrol sinfo");
    cluster.root("n2", REBOOT);
    assert_tick_is_free(&cluster, "n2");

    lose_link(&cluster);
    cluster.bring_up("n2", 1);
    tick(&cluster, "n2").exits(69).prints("run `fabric-check recheck n2`");
    cluster.assert_only_drained(
        "n2|FC:rail1 link down rxe1: drained 3 times in a week, so it waits for an administrator; ",
    );
    cluster
        .as_root("n2", "fabric-check history")
        .prints("it was resumed from elsewhere")
        .prints("noted: drained 3 times");
    assert_tick_is_free(&cluster, "n2");
    cluster.as_root("n1", "fabric-check recheck n2").exits(0).prints("and is resumed");
    cluster.assert_nodes_untouched();
    assert_tick_is_free(&cluster, "n3");
}

#[test]
fn the_timer_finds_a_drain_that_the_nodes_files_do_not_show() {
    let cluster = nodes(3, "");
    learn_rails_before_the_boot(&cluster);
    lose_link(&cluster);
    cluster.bring_up("n2", 1);
    cluster.root("n2", &format!("{REBOOT} /var/lib/fabric-check/*"));
    // The command finds Slurm's commands beside slurmd.
    cluster
        .as_root("n2", "env -i PATH=/nowhere /usr/bin/fabric-check recheck --if-due")
        .exits(0)
        .prints("and is resumed");
    assert_tick_is_free(&cluster, "n2");

    assert_tick_is_free(&cluster, "n3");
    cluster.root("n3", "mount -t tmpfs -o size=4k,mode=755 full /var/lib/fabric-check; cat /dev/zero >/var/lib/fabric-check/full || :");
    drain(&cluster, "n3", DEAD);
    tick(&cluster, "n3").exits(0).prints("and is resumed");
    cluster.assert_nodes_untouched();
}

#[test]
fn timers_that_fire_together_resume_a_cluster_that_is_all_drained() {
    let cluster = nodes(4, "");
    drain(&cluster, "n[1-4]", DEAD);
    for output in cluster.finish_everywhere(TICK) {
        output.exits(0).prints("and is resumed");
    }
    cluster.assert_nodes_untouched();
}

#[test]
fn recheck_all_resumes_the_sound_nodes_of_a_cluster_that_is_all_drained() {
    let cluster = nodes(5, "");
    cluster.as_root("n1", "fabric-check recheck --all").exits(0).prints("no node drained or annotated");
    drain(&cluster, "n[1-4]", DEAD);
    drain(&cluster, "n5", "fans");
    annotate(&cluster, "n3", SUSPECT);
    annotate(&cluster, "n4", "rack 4");
    cluster.fault("black-hole", "n2", 1);
    let output = cluster.as_root("n1", "fabric-check recheck --all");
    output.exits(69).prints("n1 passes with n[2-3], and is resumed").prints("n2 is not resumed: rxe1: ");
    assert!(!output.stdout.contains("n5"), "{output:?}");
    assert_eq!(as_shown(cluster.drained()), ["n2|FC:rail1 dead rxe1:", "n5|fans"]);
    assert_eq!(cluster.annotated(), ["n4|rack 4"]);
}

#[test]
fn an_annotated_node_loses_its_comment_or_is_drained() {
    let cluster = nodes(4, "");
    cluster.fault("black-hole", "n2", 1);
    cluster.user("srun -w n[1-2] --fabric-check true").exits(69);
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 2));

    cluster
        .as_root("n1", "fabric-check recheck n[1-2] --dry-run")
        .exits(69)
        .prints("its comment would be cleared");
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 2));
    tick(&cluster, "n1").exits(0).prints("n1 passes with n[3-4], and its comment is cleared");
    assert_tick_is_free(&cluster, "n1");
    tick(&cluster, "n2").exits(69).prints("n2 is drained: rxe1: ");
    cluster.assert_only_drained("n2|FC:rail1 dead rxe1: ");

    cluster.port("n2", "rxe1").repair();
    settle(&cluster);
    tick(&cluster, "n2").exits(0).prints("and is resumed");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_dead_switch_drains_nobody_and_is_tried_less_and_less_often() {
    let cluster = nodes(3, "");
    cluster.learn_rails();
    cluster.ports("rxe1").for_each(|port| port.take_down());
    cluster.user(CHECK).exits(69);
    for _ in 0..3 {
        tick(&cluster, "n2").exits(69).prints("n2 keeps its comment");
    }
    assert_tick_is_free(&cluster, "n2");
    assert_eq!(cluster.drained().len(), 0);

    cluster.ports("rxe1").for_each(|port| port.bring_up());
    for node in NODES {
        tick(&cluster, node).exits(0).prints("its comment is cleared");
    }
    cluster.assert_nodes_untouched();
}

#[test]
fn a_comment_about_a_setting_is_settled_without_an_allocation() {
    let cluster = nodes(3, "");
    let flash = |rail, version| {
        cluster.everywhere(&format!("echo {version} >/sys/class/infiniband/rxe{rail}/fw_ver"))
    };
    flash(0, "2.0");
    flash(1, "1.0");
    cluster.user(CHECK).exits(0).says("annotated");
    cluster.root("n1", "scontrol update NodeName=n1 Comment=");
    tick(&cluster, "n2").exits(69).prints("n2 keeps its comment");
    cluster.as_root("n1", "fabric-check recheck n3").exits(69).prints("n3 keeps its comment");
    flash(1, "2.0");
    tick(&cluster, "n2").exits(0).prints("n2 passes its inspection, and its comment is cleared");
    assert_eq!(calls(&cluster, "n2"), "scontrol sinfo");
    cluster.as_root("n1", "fabric-check recheck n3").exits(0);
    cluster.assert_nodes_untouched();
}

#[test]
fn a_full_cluster_lends_witnesses_and_keeps_its_jobs() {
    let cluster = three_nodes();
    cluster.fault("gpu-dead", "n2", 0);
    cluster.user("srun -N3 --gres=gpu:2 --fabric-check true").exits(69).says("n2 drained");
    settle(&cluster);
    let job = occupy(&cluster, "n[1,3]");
    // The jobs' GPUs must not be touched, and the test would fail if they were.
    ["n1", "n3"].into_iter().for_each(|node| cluster.fault_all("gpu-dead", node));
    cluster.as_root("n1", "fabric-check recheck n2").exits(69).prints("the GPU 0000:1e:00.0 still fails");
    cluster.root("n2", "rm /tmp/layer/gpu-dead.0");
    annotate(&cluster, "n3", SUSPECT);
    let output = cluster.as_root("n1", "fabric-check recheck --all");
    output.exits(0).prints("n2 passes with n[1,3], and is resumed").prints("its comment is cleared");
    assert_eq!(jobs(&cluster), format!("{job} RUNNING"));
    cluster.assert_nodes_untouched();
}

#[test]
fn a_faulty_node_on_a_full_cluster_waits_its_turn_and_an_interrupt_withdraws_the_job() {
    let cluster = nodes(3, "");
    annotate(&cluster, "n2", SUSPECT);
    cluster.fault("black-hole", "n2", 1);
    let job = occupy(&cluster, "n[1-3]");
    let queue = || {
        let running = cluster.start_as_root("n1", RECHECK_N2);
        await_jobs(&cluster, "--name=fabric-check --states=pending");
        running
    };
    let interrupted = queue();
    cluster.root("n1", "kill -INT $(</tmp/layer/pid)");
    interrupted.finish().says("n2: waiting in the queue for 3 idle nodes").prints("130");
    assert_eq!(jobs(&cluster), format!("{job} RUNNING"));

    let waiting = queue();
    cluster.root("n1", &format!("scancel {job}"));
    waiting.finish().prints("n2 is drained: ").prints("69");
    cluster.assert_only_drained("n2|FC:rail1 dead rxe1: ");
}

/// Interrupts a recheck of n2 while its test is held up on n3.
fn interrupt(cluster: &Native, signal: &str) -> Output {
    let hold = "[ -e /usr/bin/real ] || mv /usr/bin/fabric-check /usr/bin/real; rm -f /tmp/layer/held
        printf '#!/bin/sh\\n: >/tmp/layer/held; exec cat\\n' >/usr/bin/fabric-check; chmod +x /usr/bin/fabric-check";
    cluster.root("n3", hold);
    let running = cluster.start_as_root("n1", RECHECK_N2);
    cluster.root("n3", "until [ -e /tmp/layer/held ]; do ((SECONDS < 120)); sleep 0.1; done");
    assert!(jobs(cluster).ends_with(" RUNNING"));
    cluster.root("n1", &format!("kill -{signal} $(</tmp/layer/pid)"));
    running.finish()
}

#[test]
fn no_signal_leaves_a_witness_held() {
    let cluster = nodes(3, "");
    drain(&cluster, "n2", DEAD);
    for (signal, status) in [("INT", "130"), ("TERM", "143"), ("HUP", "129"), ("KILL", "137")] {
        interrupt(&cluster, signal).prints(status);
        assert!(signal == "KILL" || jobs(&cluster).is_empty());
        settle(&cluster);
        cluster.assert_nothing_left();
    }
    cluster.assert_only_drained(&format!("n2|{DEAD}"));
}

#[test]
fn a_sites_prolog_sees_only_real_jobs() {
    let cluster = nodes(3, "Prolog=/tmp/layer/prolog");
    cluster.everywhere(
        "printf '#!/bin/sh\\nexec /usr/bin/scontrol show job $SLURM_JOB_ID\\n' >/tmp/layer/prolog; chmod +x /tmp/layer/prolog",
    );
    let assert_as_before = || {
        cluster.assert_only_drained(&format!("n2|{DEAD}"));
        assert_eq!(cluster.root("n1", "scontrol show reservation"), "No reservations in the system");
        settle(&cluster);
    };
    drain(&cluster, "n2", DEAD);
    cluster
        .as_root("n1", "fabric-check recheck n2 --dry-run")
        .exits(75)
        .prints("--dry-run may not resume it");
    cluster.fault("black-hole", "n2", 1);
    cluster.as_root("n1", "fabric-check recheck n2").exits(69).prints("n2 is not resumed: rxe1: ");
    assert_as_before();
    interrupt(&cluster, "TERM").prints("143");
    assert_as_before();

    cluster.root("n3", "mv /usr/bin/real /usr/bin/fabric-check");
    cluster.port("n2", "rxe1").repair();
    drain(&cluster, "n[1,3]", DEAD);
    tick(&cluster, "n2").exits(0).prints("n2 passes with n[1,3], and is resumed");
    assert_eq!(as_shown(cluster.drained()), ["n1|FC:rail1 dead rxe1:", "n3|FC:rail1 dead rxe1:"]);

    cluster.everywhere("ln -sf /bin/true /tmp/layer/prolog");
    settle(&cluster);
    cluster.as_root("n1", "fabric-check recheck --all --despite-prolog").exits(0);
    cluster.assert_nodes_untouched();
}

#[test]
fn under_a_prolog_a_node_stays_drained_if_its_recheck_is_killed() {
    let cluster = nodes(3, "Prolog=/bin/true");
    drain(&cluster, "n2", DEAD);
    interrupt(&cluster, "KILL").prints("137");
    cluster.assert_only_drained(&format!("n2|{DEAD}"));
}

#[test]
fn a_plugins_job_prolog_sees_only_real_jobs() {
    let cluster = nodes(3, "");
    cluster.everywhere(
        "echo required /usr/local/lib/lab-job-prolog.so >>/etc/slurm/plugstack.conf; lab-restart-slurm",
    );
    cluster.wait_for_slurm();
    drain(&cluster, "n2", DEAD);
    cluster.as_root("n1", "fabric-check recheck n2").exits(0).prints("and is resumed");
    cluster.assert_nodes_untouched();
    assert_eq!(cluster.root("n2", "cat /tmp/layer/prologs"), "1");
}

#[test]
fn a_recheck_waits_for_a_slow_epilog_before_it_undrains_a_node() {
    let cluster = nodes(3, "Prolog=/bin/true\nEpilog=/tmp/layer/epilog");
    cluster.everywhere(
        "printf '#!/bin/sh\\n[ $SLURM_JOB_UID != 0 ] || until [ -e /cluster/go ]; do /bin/sleep 0.1; done\\n' >/tmp/layer/epilog
        chmod +x /tmp/layer/epilog",
    );
    drain(&cluster, "n2", DEAD);
    let job = occupy(&cluster, "n[1,3]");
    let waiting = cluster.start_as_root("n2", TICK);
    await_jobs(&cluster, "--name=fabric-check --states=pending");
    cluster.root("n1", &format!("scancel {job}"));
    await_jobs(&cluster, "--name=fabric-check --states=completing");
    await_renewed_reservation(&cluster);
    cluster.assert_only_drained("n2|");
    cluster.root("n1", ": >/cluster/go");
    waiting.finish().exits(0).prints("n2 passes with n[1,3], and is resumed");
}

#[test]
fn where_its_job_would_preempt_others_a_recheck_waits_in_a_reservation() {
    let cluster = nodes(
        4,
        "Prolog=/bin/true\nPreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n\
         PartitionName=lab Nodes=ALL Default=YES PriorityTier=9\nPartitionName=low Nodes=ALL",
    );
    drain(&cluster, "n2", DEAD);
    let (long, short) = (occupy(&cluster, "n1 -p low"), occupy(&cluster, "n[3-4] -p low --time=60"));
    annotate(&cluster, "n1", SUSPECT);
    cluster.as_root("n1", "fabric-check recheck n1").exits(75).prints("too few are free soon");
    let waiting = cluster.start_as_root("n2", TICK);
    await_renewed_reservation(&cluster);
    assert_eq!(jobs(&cluster).matches("RUNNING").count(), 2);
    cluster.root("n1", &format!("scancel {short}"));
    waiting.finish().exits(0).prints("n2 passes with n3, and is resumed");
    assert_eq!(jobs(&cluster), format!("{long} RUNNING"));
    assert_eq!(cluster.root("n1", "scontrol show reservation"), "No reservations in the system");
}

#[test]
fn a_failed_node_whose_comment_is_replaced_during_the_wait_has_not_passed() {
    let cluster = nodes(3, "");
    annotate(&cluster, "n2", SUSPECT);
    cluster.fault("black-hole", "n2", 1);
    occupy(&cluster, "n[1-3]");
    let waiting = cluster.start_as_root("n1", "fabric-check recheck n2");
    await_jobs(&cluster, "--name=fabric-check --states=pending");
    annotate(&cluster, "n2", "RMA 123");
    waiting.finish().exits(69).prints("n2 fails, but someone has changed its comment");
}

#[test]
fn the_timer_finds_a_drain_whose_warden_was_killed_before_it_wrote_the_journal() {
    let cluster = nodes(3, "");
    learn_rails_before_the_boot(&cluster);
    assert_tick_is_free(&cluster, "n2");
    cluster.root(
        "n2",
        r#"mv /usr/bin/scontrol /usr/bin/real
        printf '#!/bin/sh\n/usr/bin/real "$@" || exit\ncase "$*" in *State=DRAIN*) kill -KILL $PPID; esac\n' >/usr/bin/scontrol
        chmod +x /usr/bin/scontrol"#,
    );
    cluster.fault("port-down", "n2", 1);
    cluster.user(CHECK).exits(69);
    cluster.assert_only_drained("n2|FC:rail1 link down");
    cluster.bring_up("n2", 1);
    settle(&cluster);
    assert_tick_is_free(&cluster, "n2");

    cluster.root("n2", &format!("{REBOOT}; touch --no-create --date='11 minutes ago' {STATE}/draining"));
    tick(&cluster, "n2").exits(0).prints("and is resumed");
    cluster.as_root("n2", "fabric-check history").prints("drained: FC:rail1 link down");
    assert_tick_is_free(&cluster, "n2");
}

#[test]
fn a_link_that_kept_dropping_must_be_steady_for_a_day_unless_slurm_knows_its_switch() {
    let flapping = "FC:rail1 flapping rxe1: link down in 3 checks within a day (job 7)";
    let with_leaf = start(3, "", Site { nodes_per_leaf: Some(3), ..without_gpus() });
    drain(&with_leaf, "n2", flapping);
    tick(&with_leaf, "n2").exits(0).prints("and is resumed");
    drop(with_leaf);

    let cluster = nodes(3, "");
    let a_day_passes = || {
        let path = "/run/fabric-check/recheck.json";
        let mut schedule: serde_json::Value =
            serde_json::from_str(&cluster.root("n2", &format!("cat {path}"))).unwrap();
        schedule["steady_link"][1] = (schedule["steady_link"][1].as_u64().unwrap() - 24 * 3600).into();
        cluster.root("n2", &format!("echo '{schedule}' >{path}"));
    };
    drain(&cluster, "n2", flapping);
    tick(&cluster, "n2").exits(69).prints("steady for a day");
    a_day_passes();
    cluster.fault("port-down", "n2", 1);
    cluster.bring_up("n2", 1);
    tick(&cluster, "n2").exits(69).prints("steady for a day");
    cluster.port("n2", "rxe1").set("counters/link_downed", 255);
    cluster.as_root("n2", &format!("{REBOOT}; {TICK}")).exits(75).says("count of drops is stuck at 255");
    cluster.port("n2", "rxe1").set("counters/link_downed", 0);
    tick(&cluster, "n2").exits(69).prints("steady for a day");
    a_day_passes();
    tick(&cluster, "n2").exits(0).prints("and is resumed");
}

#[test]
fn under_a_prolog_a_full_cluster_lends_witnesses_between_two_jobs() {
    let cluster = nodes(3, "Prolog=/bin/true");
    drain(&cluster, "n2", DEAD);
    let job = occupy(&cluster, "n[1,3]");
    let waiting = cluster.start_as_root("n2", TICK);
    await_jobs(&cluster, "--name=fabric-check --states=pending");
    cluster.user("sbatch -N2 --exclusive -o /dev/null --wrap='sleep 900'").exits(0);
    cluster.assert_only_drained("n2|");
    cluster.root("n1", &format!("scancel {job}"));
    waiting.finish().exits(0).prints("n2 passes with n[1,3], and is resumed");
    await_jobs(&cluster, "--name=wrap --states=running");
    cluster.assert_nodes_untouched();
}

#[test]
fn witnesses_come_from_the_nodes_own_leaf_and_a_name_may_have_a_space() {
    let cluster = start(6, "", Site { nodes_per_leaf: Some(3), ..without_gpus() });
    cluster.port("n3", "rxe1").rename("my nic");
    drain(&cluster, "n3", "FC:rail1 dead my nic: no answer (job 7)");
    cluster.as_root("n1", "fabric-check recheck n3").exits(0).prints("n3 passes with n[1-2], and is resumed");
}

#[test]
fn with_no_topology_a_node_behind_a_dead_uplink_is_resumed_only_after_the_repair() {
    let cluster = nodes(4, "");
    cluster.configure(KNOWN_RAILS);
    ["n3", "n4"].iter().for_each(|node| cluster.fault("dead-uplink", node, 1));
    cluster.user("srun -N3 -w n[1-2,4] --fabric-check true").exits(69).says("n4 drained");
    settle(&cluster);

    // Its neighbour n3 would let it pass.
    tick(&cluster, "n4").exits(69).prints("n4 is not resumed: it has not reached n[1-2] again");
    ["n3", "n4"].iter().for_each(|node| cluster.port(node, "rxe1").repair());
    settle(&cluster);
    cluster.root("n4", REBOOT);
    tick(&cluster, "n4").exits(0).prints("n4 passes with n[1,3], and is resumed");
    cluster.assert_nodes_untouched();
}
