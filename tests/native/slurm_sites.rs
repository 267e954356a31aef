//! Slurm as real sites set it up, and what it prints there.

use crate::support::*;

const EVERYTHING_PRIVATE: &str = "PrivateData=accounts,events,jobs,nodes,partitions,reservations,usage,users";
const OUR_REASON: &str = "FC:rail1 dead rxe1: no answer (job 7)";

/// A healthy step passes, a dead rail refuses the next and drains its node, and `recheck` resumes the repaired node.
fn passes_then_drains_and_resumes(cluster: &Native, options: &str) {
    let step = format!("srun -N3 {options} --fabric-check {APP}");
    cluster.user(&step).exits(0).says(PASS);
    assert_eq!((cluster.started(), cluster.drained().len()), (3, 0));

    cluster.fault("port-down", "n2", 1);
    cluster.user(&step).exits(69).says("n2 drained");
    assert_eq!(cluster.started(), 0);
    cluster.assert_only_drained("n2|FC:rail1 link down");

    cluster.bring_up("n2", 1);
    await_end_of_jobs(cluster);
    cluster.as_root("n1", "fabric-check recheck n2").exits(0).prints("n2 passes with n[1,3], and is resumed");
}

fn await_end_of_jobs(cluster: &Native) {
    cluster.root("n1", "while [[ $(squeue --all --noheader) ]]; do ((SECONDS < 120)); sleep 0.1; done");
}

/// A batch job that has one rail down on n2 is requeued.
fn requeues(cluster: &Native, options: &str) {
    cluster.configure(KNOWN_RAILS);
    cluster.fault("port-down", "n2", 1);
    let submit = format!("sbatch --parsable -N3 {options} --requeue -o /tmp/layer/out");
    let wait = "until [[ $(squeue --all --noheader --jobs=$job --Format=RestartCnt) == 1* ]]; do \
                ((SECONDS < 120)) || break; sleep 0.2; done; ((SECONDS < 120))";
    let script =
        format!("job=$({submit} --wrap='srun --fabric-check=requeue true'); {wait} && cat /tmp/layer/out");
    cluster.user(&script).exits(0).prints("FAILED, requeueing the job");
}

/// The nodes are only names, so the probes' step never starts. That step must exist, with a task on each node.
fn probes_are_launched_on(count: usize) {
    let names = "SlurmdTimeout=0\n\
                 NodeName=x[1-1536] NodeAddr=127.1.[1-6].[0-255] Port=1 CPUs=4 RealMemory=1200 State=IDLE";
    let cluster = start(1, names, without_gpus());
    let step = format!("srun -N{count} -w x[1-{count}] --fabric-check true &>/tmp/layer/said &");
    let wait = "until squeue --noheader --steps --format='%j on %N with %A tasks' | grep ^fabric-check; do \
                if grep fabric-check: /tmp/layer/said >&2 || ((SECONDS > 120)); then exit 1; fi; sleep 0.1; done";
    let output = cluster.user(&format!("{step} {wait}"));
    output.exits(0).prints(&format!("fabric-check on x[1-{count}] with {count} tasks"));
}

#[test]
fn a_step_of_1023_nodes_is_checked_on_all_of_them() {
    probes_are_launched_on(1023);
}

#[test]
fn a_step_of_1024_nodes_is_checked_on_all_of_them() {
    probes_are_launched_on(1024);
}

#[test]
fn a_step_of_1536_nodes_is_checked_on_all_of_them() {
    probes_are_launched_on(1536);
}

fn with_a_hidden_partition() -> Native {
    start(3, "PartitionName=lab Nodes=ALL Default=YES State=UP Hidden=YES", Site::named("lab"))
}

#[test]
fn a_hidden_partition_is_checked_like_any_other() {
    passes_then_drains_and_resumes(&with_a_hidden_partition(), "");
}

#[test]
fn a_hidden_partition_is_surveyed_and_its_job_is_requeued() {
    let cluster = with_a_hidden_partition();
    cluster.user("fabric-check survey lab").prints(" among 3 nodes; 6 ports passed");
    cluster.user("fabric-check selftest").exits(75).prints("n1 was not checked in full");
    requeues(&cluster, "");
}

#[test]
fn a_site_with_private_nodes_is_checked_like_any_other() {
    let cluster = start(3, "PrivateData=nodes", Site::named("lab"));
    cluster.user("srun -N3 --fabric-check=strict true").exits(0).says(PASS);
    // Slurm would log each request for the node table as an offence.
    assert_eq!(cluster.root("n1", "grep -i 'security violation' /var/log/slurm/slurmctld.log || true"), "");
    passes_then_drains_and_resumes(&cluster, "");
}

#[test]
fn with_everything_private_the_probes_still_get_every_gpu_of_the_job() {
    let cluster = start(3, EVERYTHING_PRIVATE, Site::named("lab"));
    for step in [ONE_GPU_A_TASK, "srun -N3 --gres=gpu:2", "srun -N3 --gpus=6"] {
        cluster.user(&format!("{step} --fabric-check=strict {REPORT} true")).exits(0).says(PASS);
        assert_eq!(rails(&cluster.report(), &["/gpu/status"]), ["pass"; 6], "{step}");
    }
    let declined = "salloc -N3 --gres=gpu:2 srun --gres=none --fabric-check true";
    cluster.user(declined).exits(0).says("host memory only (the step has no GPUs)");
}

#[test]
fn with_everything_private_a_dead_rail_is_drained_and_a_job_is_requeued() {
    let cluster = start(3, EVERYTHING_PRIVATE, Site::named("lab"));
    cluster.fault("black-hole", "n3", 0);
    cluster.user("srun -N3 --fabric-check true").exits(69).says("n3 drained");
    requeues(&start(3, EVERYTHING_PRIVATE, Site::named("lab")), "");
}

#[test]
fn with_everything_private_the_administrators_commands_work_or_say_why_not() {
    let cluster = start(3, EVERYTHING_PRIVATE, Site::named("lab"));
    cluster
        .user("fabric-check survey lab")
        .exits(75)
        .says("PrivateData hides")
        .says("as root or as an operator");
    cluster.as_root("n1", "fabric-check survey lab").prints(" among 3 nodes; 6 ports passed");
    cluster.as_root("n2", "fabric-check selftest").exits(0).prints("root may drain n2");
    cluster.user("fabric-check selftest").exits(75).prints("n1 was not checked in full");
    let on_a_login_host = "unshare --uts sh -c 'hostname login; setpriv --reuid=user fabric-check selftest'";
    cluster.as_root("n2", on_a_login_host).exits(0).prints("login is set up to submit jobs");
}

#[test]
fn a_jobs_name_and_comment_are_only_text() {
    let cluster = three_nodes();
    let text = r"$'a HetJobId=99 HetJobOffset=1 Requeue=0 Restarts=9\n\nJobId=1\nStepId=1.0'";
    let options = format!("--job-name={text} --comment={text}");
    passes_then_drains_and_resumes(&cluster, &options);
    requeues(&cluster, &options);
}

#[test]
fn variables_that_reshape_slurms_output_change_nothing() {
    let cluster = three_nodes();
    let variables = "SLURM_TIME_FORMAT='%a %H %M' SLURM_BITSTR_LEN=1 SINFO_FORMAT=%a SINFO_PARTITION=absent \
                     SQUEUE_STATES=pending SCONTROL_FEDERATION=1";
    cluster.user(&format!("{variables} {}", check_with_gpus("strict"))).exits(0).says(PASS);
    await_end_of_jobs(&cluster);
    cluster.user(&format!("{variables} fabric-check survey lab")).prints(" among 3 nodes; 6 ports passed");
}

#[test]
fn a_line_that_someone_has_added_to_our_reason_keeps_the_node_drained() {
    let cluster = three_nodes();
    let drain = |reason: &str| {
        cluster.root("n1", &format!("scontrol update NodeName=n2 State=DRAIN Reason='{reason}'"))
    };
    drain(&format!("{OUR_REASON}\nkeep it out until the fan is replaced"));
    cluster.as_root("n1", "fabric-check recheck n2").exits(69).prints("the reason is someone else's");
    drain(OUR_REASON);
    cluster.as_root("n1", "fabric-check recheck n2").exits(0).prints("and is resumed");
}

#[test]
fn selftest_leaves_a_comment_of_several_lines_as_it_is() {
    let cluster = three_nodes();
    cluster.root("n1", "scontrol update NodeName=n2 Comment=' rack 4\nticket 12 '");
    cluster.as_root("n2", "fabric-check selftest").exits(0).prints("root may drain n2");
    cluster.as_root("n1", "scontrol show node n2").prints("Comment= rack 4\nticket 12 \n");
}

#[test]
fn a_dead_leaf_is_blamed_on_the_fabric_though_switches_have_dots_in_their_names() {
    let cluster = start(5, "", without_gpus());
    let switches =
        "SwitchName=ib.a Nodes=n[1-3]\nSwitchName=ib.b Nodes=n[4-5]\nSwitchName=ib.top Switches=ib.a,ib.b";
    cluster.everywhere(&format!("echo '{switches}' >/etc/slurm/topology.conf"));
    cluster.configure_slurm("TopologyPlugin=topology/tree");
    let step = format!("srun -N5 --fabric-check {REPORT} true");
    cluster.user(&step).exits(0).says("5 nodes x 2 rails ok");

    ["n4", "n5"].iter().for_each(|node| cluster.fault("port-down", node, 1));
    cluster.user(&step).exits(69);
    assert_eq!(named_in_groups(&cluster), ["n[4-5] 1 port-down fabric"]);
    assert_eq!(cluster.drained(), [""; 0]);
}

#[test]
fn in_sallocs_shell_run_checks_the_one_node() {
    let cluster = three_nodes();
    // salloc starts its shell in this way under LaunchParameters=use_interactive_step.
    let output = cluster.user("salloc -N3 srun --interactive --preserve-env fabric-check run");
    output.exits(0).says("1 node");
}

/// As in a container, the node's wardens may not lift their hard memlock limit. Both limits are in KiB.
fn limit_wardens(cluster: &Native, node: &str, soft: u32, hard: u32) {
    let wrapper = format!(
        "#!/bin/bash\nulimit -Sl {soft}; ulimit -Hl {hard}\n\
         exec /usr/bin/setpriv --bounding-set=-sys_resource /usr/bin/fabric-check \"$@\""
    );
    let entry = "/etc/slurm/plugstack.conf.d/fabric-check.conf";
    cluster.root(
        node,
        &format!(
            "rm /tmp/layer/no-memlock-limit; echo '{wrapper}' >/usr/bin/limited; chmod 755 /usr/bin/limited; \
             sed -i 's|program=/usr/bin/fabric-check|program=/usr/bin/limited|' {entry}; grep -q limited {entry}"
        ),
    );
}

#[test]
fn a_warden_that_cannot_lift_its_memlock_limit_confirms_with_the_hard_one() {
    let cluster = three_nodes();
    ["n2", "n3"].iter().for_each(|node| limit_wardens(&cluster, node, 64, 8192));
    cluster.user("srun -N3 --fabric-check true").exits(0).says(PASS);
    cluster.fault("black-hole", "n2", 1);
    cluster.user("srun -N3 --fabric-check true").exits(69).says("n2 drained");
    cluster.assert_only_drained("n2|FC:rail1 dead");
}

#[test]
fn a_warden_whose_memlock_limit_is_too_low_says_so_and_drains_nothing() {
    // n2 is the suspect, and n3 is a witness.
    for node in ["n2", "n3"] {
        let cluster = three_nodes();
        limit_wardens(&cluster, node, 64, 64);
        cluster.user("srun -N3 --fabric-check true").exits(0).says(PASS);
        cluster.fault("black-hole", "n2", 1);
        let output = cluster.user("srun -N3 --fabric-check true");
        output.exits(69).says(&format!(
            "the retest on {node} cannot raise its locked-memory limit (memlock) above 64 KiB"
        ));
        cluster.assert_nodes_untouched();
    }
}
