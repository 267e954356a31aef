//! The job's software, as a step's check sees it.

use crate::support::*;

fn assert_not_inspected(cluster: &Native, message: &str) {
    let found = findings(&cluster.report(), &["code", "message"]);
    assert!(found.contains(&format!("not-inspected {message}")), "{found:#?}");
}

#[test]
fn only_a_library_that_is_certain_to_fail_refuses_the_step_and_no_node_is_touched() {
    let cluster = three_nodes();
    cluster.everywhere("cp /bin/true /tmp/layer/app; cp /usr/bin/jq /tmp/layer/; mkdir /tmp/layer/lib");
    cluster.root("n2", "cd /tmp/layer; cp /bin/echo app; echo text | tee lib/libjq.so.1 lib/libmpi.so.40");
    let srun = "cd /tmp/layer; LD_LIBRARY_PATH=lib srun -N3 --fabric-check";

    cluster
        .user(&format!("{srun} {REPORT} lab-allreduce"))
        .exits(69)
        .says("n2: lab-allreduce cannot be loaded")
        .says("--mpi=none");
    let fields = ["code", "severity", "owner"];
    // Debian sid builds UCX without its module for verbs.
    let lacks_verbs = cluster.user("test -e /usr/lib/*/ucx/libuct_ib.so.0").status != 0;
    let fallback = lacks_verbs.then_some("tcp-fallback warn job");
    let expected = [Some("pmi-mismatch warn job"), fallback, Some("library-missing fail job")];
    assert_eq!(findings(&cluster.report(), &fields), Vec::from_iter(expected.into_iter().flatten()));
    assert_eq!(cluster.report()["findings"][0]["nodes"], "n[1,3]");

    // This job does run, since the option takes the bad folder away.
    let output = cluster.user(&format!("{srun} {REPORT} --export=NONE ./jq -n 1"));
    output.exits(0).says(PASS).says("warning: n2: jq cannot be loaded");
    assert_not_inspected(&cluster, "changes made by --export were not inspected");
    cluster.user(&format!("{srun} ./app")).exits(0).says("warning: n2: app is /tmp/layer/app (build ");
    cluster.assert_nodes_untouched();
}

#[test]
fn what_one_script_shows_is_not_taken_for_the_next_ones() {
    let cluster = three_nodes();
    cluster.root("n1", "cd /cluster; echo 'NCCL_SOCKET_IFNAME=mgmt' >sets.sh; echo true >plain.sh");
    let steps =
        "cd /cluster; export NCCL_SOCKET_IFNAME=absent; srun sh sets.sh; echo next >&2; srun sh plain.sh";
    let output = cluster.batch("--fabric-check", steps);
    let (first, second) = output.stderr.split_once("next\n").unwrap();
    assert!(!first.contains("[bootstrap-address]") && second.contains("[bootstrap-address]"), "{output:#?}");
}

#[test]
fn a_reused_pass_hides_neither_a_script_nor_another_program() {
    let cluster = three_nodes();
    cluster.everywhere("cp /usr/bin/jq /tmp/layer/; touch /tmp/layer/libjq.so.1");
    let steps = &format!(
        "export LD_LIBRARY_PATH=/tmp/layer; srun true; srun {REPORT} sh /dev/null; srun /tmp/layer/jq -n 1; echo status $?"
    );
    let output = cluster.batch("--fabric-check", steps);
    output.prints("status 69").says(" s ago\n").says(" s ago; sh is an interpreter");
    assert!(!cluster.report()["reused"].is_null());
    assert_not_inspected(&cluster, "sh is an interpreter or a launcher, and what it loads was not inspected");
}
