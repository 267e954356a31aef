//! The ways in which people start steps, and the reuse of a pass.

use crate::support::*;

const FRESH: &str = "export FABRIC_CHECK_FRESH=1";
const REUSED: &str = "reusing the check of step";

#[test]
fn sruns_options_reach_the_application_and_never_the_check() {
    let cluster = three_nodes();
    let strict = "srun --fabric-check=strict";
    let steps = format!(
        "{FRESH}; cd /tmp/layer; printf \"0 /bin/echo first\\n1 /bin/echo second\\n\" >programs
         {strict} -N2 -n2 -w n1,n3 --exact --mem-per-cpu=256 --export=NONE --multi-prog programs
         {strict} -N1 -n4 -w n1 --exclusive --export=ALL,WORD=own --output=own.%t printenv WORD; cat own.*"
    );
    let output = cluster.batch("--exclusive --mem-per-cpu=256", &steps);
    assert_eq!(output.sorted_lines(), ["first", "own", "own", "own", "own", "second"], "{output:#?}");
    output.says("2 nodes x 2 rails ok, ").says("1 node x 2 rails ok by loopback");

    // Only the first task gets the terminal.
    let shown = cluster
        .start_on_terminal(&format!("salloc --quiet -N2 {strict} --pty sh -c 'tty || :'"))
        .finish_without_input();
    shown.exits(0).prints(" s)\r\n/dev/pts/").prints("2 nodes x 2 rails ok");
}

#[test]
fn the_tasks_of_an_array_share_a_node_and_are_checked_at_the_same_time() {
    let cluster = three_nodes();
    // The last task has the array's own id.
    let step = "cd /tmp/layer; touch here.$SLURM_ARRAY_TASK_ID; until [ -e here.1 -a -e here.2 ]; do sleep 0.2; done; \
                srun --fabric-check=strict -N$SLURM_ARRAY_TASK_ID -n$SLURM_ARRAY_TASK_ID true 2>&1";
    let wait = "while squeue --noheader --me | grep -q .; do sleep 0.5; done";
    let submit = format!("sbatch --quiet --array=1-2 -w n1,n2 -N2 -o /tmp/layer/task.%a --wrap='{step}'");
    let output = cluster.user(&format!("{submit}; {wait}; cat /tmp/layer/task.1 /tmp/layer/task.2"));
    let lines: Vec<_> = output.stdout.lines().filter(|line| line.starts_with("fabric-check")).collect();
    assert!(
        matches!(lines[..], [one, two] if one.contains("1 node x 2 rails ok") && two.contains("2 nodes x 2 rails ok")),
        "{output:#?}"
    );
    cluster.assert_nodes_untouched();
}

#[test]
fn a_heterogeneous_job_gets_one_check_and_one_decision_for_all_its_parts() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n1", 1);
    let steps = format!(
        "srun --het-group=1 --fabric-check=strict printenv SLURMD_NODENAME; \
         srun --het-group=0,1 --fabric-check {APP}; echo both $?; \
         srun --het-group=0,1 --fabric-check=degrade printenv NCCL_IB_HCA"
    );
    let output = cluster.user(&format!("salloc --quiet -N1 -w n1 : -N2 bash -c '{steps}'"));
    assert_eq!(
        output.sorted_lines(),
        ["=rxe0:1", "=rxe0:1", "=rxe0:1", "both 69", "n2", "n3"],
        "{output:#?}"
    );
    output.says("2 nodes x 2 rails ok").says("n1 drained");
    assert_eq!(cluster.started(), 0);
}

#[test]
fn a_heterogeneous_step_of_a_plain_job_is_checked_as_a_whole() {
    let cluster = three_nodes();
    let output = cluster.user("salloc --quiet -N3 srun --fabric-check=strict -N1 hostname : -N2 hostname");
    assert_eq!(output.exits(0).says(PASS).sorted_lines(), NODES);
}

#[test]
fn the_sites_default_leaves_one_node_alone_whatever_the_command() {
    let cluster = three_nodes();
    cluster.configure("[steps]\ndefault = \"quick\"");
    cluster.user("salloc --quiet -N1 : -N2 srun --het-group=0 true").exits(0).says_nothing();
}

#[test]
fn a_jobs_steps_share_one_pass_until_the_nodes_or_the_settings_differ() {
    let cluster = three_nodes();
    let strict = "srun --fabric-check=strict";
    let steps = format!(
        "for step in 1 2 3; do {strict} -n3 --exact true & done; wait
         {strict} {REPORT} true
         echo other nodes >&2; {strict} -N1 -n1 -w n1 true; NCCL_IB_TC=4 {strict} -N1 -n1 -w n1 true"
    );
    let output = cluster.batch("--ntasks-per-node=3", &steps);
    assert!(!output.stderr.contains("Step created"), "they did not run side by side: {output:#?}");
    let (same, others) = output.stderr.split_once("other nodes").unwrap();
    assert_eq!((same.matches(PASS).count(), same.matches(REUSED).count()), (4, 3), "{output:#?}");
    assert_eq!(others.matches("ok by loopback, host memory").count(), 2, "{output:#?}");
    let report = cluster.report();
    assert!(report["reused"]["step"].is_u64() && findings(&report, &["code"]).is_empty(), "{report}");
}
