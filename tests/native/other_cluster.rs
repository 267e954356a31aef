//! `-M` with srun, salloc and sbatch, from one real cluster to another under the same slurmdbd.

use crate::support::*;

const FAR_NODES: [&str; 3] = ["n3", "n4", "n5"];
const OPTIONS: &str = "-M far -N3 --fabric-check=strict";
/// Every node sees this folder.
const SHARED: &str = "/cluster/job";
const LOCAL_STEPS: &str = r"squeue --noheader --steps --format=%i | grep '\.[0-9]' | sort | xargs";

/// The local cluster has n1 and n2.
fn two_clusters() -> Native {
    let extras = Extras { layout: Layout::TwoClusters { local: 2 }, ..Extras::default() };
    let cluster = start_with(5, "", without_gpus(), extras);
    cluster.root("n1", &format!("install -d -o user {SHARED}"));
    let is_known = "sinfo -M far --noheader --format=%N 2>&1 | grep -qF 'n[3-5]'";
    cluster.root("n1", &format!("until {is_known}; do ((SECONDS < 120)); sleep 0.2; done"));
    cluster
}

/// Starts local jobs 1 and 2, each with a step on both local nodes. The other cluster's jobs get those numbers too.
fn run_local_jobs(cluster: &Native) {
    let submit = "sbatch --parsable -N2 -o /dev/null --wrap='srun sleep 900'";
    assert_eq!(cluster.user(&format!("{submit}; {submit}")).exits(0).sorted_lines(), ["1", "2"]);
    cluster.root(
        "n1",
        &format!("until [[ $({LOCAL_STEPS}) == '1.0 2.0' ]]; do ((SECONDS < 120)); sleep 0.2; done"),
    );
}

/// `launch` gives the command that runs an application in a checked job of three nodes on the other cluster.
fn checks_the_other_cluster_and_leaves_local_jobs_alone(launch: fn(&str) -> String) {
    let cluster = two_clusters();
    run_local_jobs(&cluster);
    let run = |application| cluster.user(&format!("exec 2>&1; {}", launch(application)));
    let passed = run(r#"bash -c "echo job \$SLURM_JOB_ID on \$(hostname)""#);
    let lines = passed.exits(0).prints(PASS).sorted_lines();
    let tasks: Vec<_> = lines.into_iter().filter(|line| line.starts_with("job ")).collect();
    assert_eq!(tasks, FAR_NODES.map(|node| format!("job 1 on {node}")));

    cluster.fault("black-hole", "n4", 1);
    run(APP)
        .exits(69)
        .prints("FAILED, job not started")
        .prints("tried with n[3,5]")
        .prints("done  n4 drained");
    assert_eq!(cluster.started(), 0);
    let drained = cluster.root("n3", "sinfo -R --noheader --Node --format='%N|%E'");
    assert!(drained.starts_with("n4|FC:rail1 dead") && drained.ends_with("(job 2)"), "{drained}");
    assert_eq!((drained.lines().count(), cluster.drained().len()), (1, 0));
    let note = cluster.root("n3", "squeue --noheader --states=all --jobs=2 --Format=admin_comment:");
    assert_eq!(note, "FC:refused n4 rail1 rail-unreachable");

    assert_eq!(cluster.root("n1", LOCAL_STEPS), "1.0 2.0");
    assert_eq!(cluster.root("n1", "squeue --noheader --Format=admin_comment: | xargs"), "(null) (null)");
    // A step of the check in a local job would have taken a number.
    for job in [1, 2] {
        let next_step = cluster.user(&format!("srun --jobid={job} --overlap -N1 printenv SLURM_STEP_ID"));
        assert_eq!(next_step.exits(0).stdout, "1\n");
    }
}

#[test]
#[ignore = "`make long-test` runs it"]
fn srun() {
    let launch = |application: &str| format!("srun {OPTIONS} {application}");
    checks_the_other_cluster_and_leaves_local_jobs_alone(launch);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn salloc() {
    let launch = |application: &str| format!("salloc {OPTIONS} srun {application}");
    checks_the_other_cluster_and_leaves_local_jobs_alone(launch);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn sbatch() {
    let launch = |application: &str| {
        format!(
            "sbatch --wait {OPTIONS} -o {SHARED}/out --wrap='srun {application}'; status=$?; cat {SHARED}/out; exit $status"
        )
    };
    checks_the_other_cluster_and_leaves_local_jobs_alone(launch);
}
