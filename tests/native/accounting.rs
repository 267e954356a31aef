//! What `sacct` shows after a check, with a real slurmdbd. `job_scripts.rs` has the plain pass and refusal.

use crate::jobs::BatchJob;
use crate::support::*;

const FIELDS: &str = "JobName,State,ExitCode";
const SCRIPT_RAN: [&str; 2] = ["job|COMPLETED|0:0", "batch|COMPLETED|0:0"];
const REFUSED: [&str; 2] = ["job|FAILED|69:0", "batch|FAILED|69:0"];

fn with_accounting(slurm_lines: &str) -> Native {
    let extras = Extras { layout: Layout::Accounting, ..Extras::default() };
    start_with(3, slurm_lines, Site::named("lab"), extras)
}

fn submit<'a>(cluster: &'a Native, options: &str, script: &str) -> BatchJob<'a> {
    BatchJob::submit(cluster, &format!("-N3 --job-name=job {options}"), script)
}

#[track_caller]
fn assert_record(
    cluster: &Native,
    job: &BatchJob<'_>,
    script: [&str; 2],
    steps: &[&str],
    admin_comment: &str,
) {
    assert_eq!(accounted(cluster, &job.id, FIELDS), [&script, steps].concat(), "{}", job.output());
    assert_eq!(accounted(cluster, &job.id, "AdminComment")[0], admin_comment);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn a_pass_releases_the_next_job_and_a_refusal_holds_it_back_and_keeps_the_comments() {
    let cluster = with_accounting("AccountingStoreFlags=job_comment");
    // One sound node would do for the next job, so only the dependency can hold it back.
    let follow = |job: &BatchJob<'_>| submit(&cluster, &format!("-N1 --dependency=afterok:{}", job.id), APP);
    let job = submit(&cluster, "--fabric-check", "true");
    let next = follow(&job);
    assert_record(&cluster, &job, SCRIPT_RAN, &["fabric-check|COMPLETED|0:0"], "");
    assert_record(&cluster, &next, SCRIPT_RAN, &[], "");
    assert_eq!(cluster.started(), 1);

    cluster.fault("black-hole", "n2", 1);
    let job = submit(&cluster, "--hold --comment='run 7' --fabric-check", APP);
    let next = follow(&job);
    cluster.root(
        "n1",
        &format!("scontrol update JobId={0} AdminComment='ticket 12'; scontrol release {0}", job.id),
    );
    let note = "FC:refused n2 rail1 rail-unreachable";
    let steps = ["fabric-check|FAILED|69:0", &format!("{note}|FAILED|69:0")];
    assert_record(&cluster, &job, REFUSED, &steps, &format!("ticket 12 {note}"));
    assert_eq!(accounted(&cluster, &job.id, "Comment")[0], "run 7");
    next.until("[[ $(squeue --noheader --jobs=$job --format=%r) == DependencyNeverSatisfied ]]");
    assert_eq!(cluster.started(), 0);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn with_warn_the_job_completes_and_only_the_checks_step_fails() {
    let cluster = with_accounting("");
    cluster.fault("black-hole", "n2", 1);
    let job = submit(&cluster, "--fabric-check=warn", APP);
    assert_record(&cluster, &job, SCRIPT_RAN, &["fabric-check|FAILED|69:0"], "");
    assert_eq!(cluster.started(), 1);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn an_inconclusive_check_shows_75_and_fails_only_a_strict_job() {
    let cluster = with_accounting("");
    // A worker that crashes proves nothing about its rail.
    cluster.turn_on("n2", "crash");
    let job = submit(&cluster, &format!("--export=ALL,{LAYER} --fabric-check"), APP);
    assert_record(&cluster, &job, SCRIPT_RAN, &["fabric-check|FAILED|75:0"], "");
    assert_eq!(cluster.started(), 1);

    let job = submit(&cluster, &format!("--export=ALL,{LAYER} --fabric-check=strict"), APP);
    let note = "FC:refused n2 rail1 not-checked";
    assert_record(
        &cluster,
        &job,
        REFUSED,
        &["fabric-check|FAILED|75:0", &format!("{note}|FAILED|69:0")],
        note,
    );
    assert_eq!(cluster.started(), 0);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn a_refused_step_leaves_its_note_in_a_job_that_goes_on() {
    let cluster = with_accounting("");
    cluster.fault("black-hole", "n3", 0);
    let job =
        submit(&cluster, "", &format!("srun -J refused --fabric-check {APP}; srun -J later -N1 -w n1 true"));
    let note = "FC:refused step0 n3 rail0 rail-unreachable";
    let steps = [
        "refused|FAILED|69:0",
        "fabric-check|FAILED|69:0",
        &format!("{note}|FAILED|69:0"),
        "later|COMPLETED|0:0",
    ];
    assert_record(&cluster, &job, SCRIPT_RAN, &steps, note);
    assert_eq!(cluster.started(), 0);
    job.finish().shows("FAILED, step not started");
}
