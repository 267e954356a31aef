//! On a healthy cluster, the application cannot tell that it was checked.

use crate::support::*;

#[test]
fn stdin_stdout_environment_and_status_are_as_without_the_flag() {
    let cluster = three_nodes();
    let job = cluster.allocate();
    let app =
        "sed s/^/in:/; env; ls /proc/self/fd; grep ^Sig[BI] /proc/self/status; ulimit -a; umask; exit 42";
    let observe = |flags: &str| {
        let output = cluster
            .user(&format!("printf 'one\\ntwo\\n' | srun --jobid={job} -N3 --label {flags} bash -c '{app}'"));
        output.exits(42).prints("2: in:one\n").prints("2: in:two\n");
        // These variables differ between any two steps, so only their names are compared.
        let varies = ["SLURM_STEP_ID", "SLURM_STEPID", "_PORT", "SLURM_TASK_PID"];
        let mask = |line: &str| match line.split_once('=') {
            Some((name, _)) if varies.iter().any(|end| name.ends_with(end)) => name.to_owned(),
            _ => line.to_owned(),
        };
        (output.sorted_lines().into_iter().map(mask).collect::<Vec<_>>(), output)
    };
    let (plain, _) = observe("");
    let (checked, output) = observe(&format!("--fabric-check {REPORT}"));
    output.says(PASS);
    let differing: Vec<_> = checked
        .iter()
        .chain(&plain)
        .filter(|line| !plain.contains(line) || !checked.contains(line))
        .collect();
    assert_eq!(differing, [""; 0]);
    assert_eq!(checked, plain);
}

/// `reader` is a script that takes the step's output, and can write to its input on descriptor 3.
///
/// Even unchecked, Slurm 22.05 can lose the last fence if one node's tasks end at once. So the tasks wait for the end
/// of their input, which comes when `reader` has every rank's sum.
fn assert_sums_its_ranks(cluster: &Native, step: &str, reader: &str, ranks: usize) {
    let output = cluster
        .user(&format!("set -o pipefail; cd /tmp/layer; mkfifo input; {step} <input | ({reader}) 3>input"));
    let sum: usize = (1..=ranks).sum();
    let expected: Vec<_> = (0..ranks).map(|rank| format!("rank {rank} of {ranks}: sum {sum}")).collect();
    assert_eq!(output.exits(0).says(PASS).sorted_lines(), expected);
}

#[test]
fn over_pmix_open_mpi_reduces_with_uneven_tasks() {
    let cluster = three_nodes();
    cluster.root("n1", "printf '%s\\n' n1 n2 n2 n2 n3 n3 >/tmp/layer/hosts");
    let step =
        "SLURM_HOSTFILE=hosts srun -n6 --distribution=arbitrary --mpi=pmix --fabric-check lab-allreduce";
    assert_sums_its_ranks(&cluster, step, "head -n 6 >ready; echo >&3; head -n 6", 6);
}

#[test]
fn over_pmix_a_client_gets_every_key_after_a_fence_that_collects_nothing() {
    let step = "srun -N3 -n4 --mpi=pmix --fabric-check lab-pmix-client";
    assert_sums_its_ranks(&three_nodes(), step, "head -n 4", 4);
}

#[test]
fn a_step_with_no_mpi_runs_and_sees_none() {
    let cluster = three_nodes();
    let output = cluster.user("srun -N3 --mpi=none --fabric-check bash -c 'echo $HOSTNAME ${!PMI*}'");
    assert_eq!(output.exits(0).says(PASS).sorted_lines(), NODES);
}

#[test]
fn over_pmix_the_tree_fence_is_used_where_it_works_and_the_report_times_its_phases() {
    let cluster = three_nodes();
    cluster.configure("fence = \"tree\"");
    let check = format!("FABRIC_CHECK_LOG=debug srun -N3 --fabric-check=strict {REPORT} true");
    cluster.user(&check).exits(0).says("SLURM_PMIX_FENCE=\"ring\"").says(PASS);
    cluster.configure_slurm("TreeWidth=2");
    let output = cluster.user(&check);
    output.exits(0).says("SLURM_PMIX_FENCE=\"tree\"").says(PASS).says("enters all-gather 4 ");
    let was_measured_alone = cluster.report().to_string().contains("\"concurrent\":false");
    assert!(was_measured_alone || !output.stderr.contains("enters all-gather 5 "), "{output:#?}");
    let report = cluster.report();
    let phases: Vec<_> =
        report["phases"].as_array().unwrap().iter().map(|entry| entry["phase"].as_str().unwrap()).collect();
    let all = "prepare start discover open exchange connect transfer sweep verify decide inspect confirm upkeep finish";
    assert_eq!(phases.join(" "), all);

    cluster.fault("black-hole", "n2", 1);
    cluster.user(&check).exits(69).says("done  n2 drained");
}

#[test]
fn without_slurms_pmix_plugin_the_check_uses_pmi2() {
    let cluster = three_nodes();
    let plugins = "/usr/lib/x86_64-linux-gnu/slurm-wlm";
    cluster.root("n1", &format!("rm -f {plugins}/mpi_pmix*"));
    cluster.user("srun --mpi=pmix true").says("Invalid MPI type");
    assert_eq!(cluster.user("srun -N3 --fabric-check hostname").exits(0).says(PASS).sorted_lines(), NODES);

    // The wardens' sealed messages are longer than one PMI-2 value.
    cluster.fault("black-hole", "n3", 0);
    cluster.user("srun -N3 --fabric-check true").exits(69);
    cluster.assert_only_drained("n3|FC:rail0 dead");
}
