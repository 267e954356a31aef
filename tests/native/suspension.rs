//! A job that Slurm suspends during its check.

use crate::support::*;

const SUSPENDED: &str = "the job was suspended during the check";

/// Suspends the only job once its check is under way, and resumes it when the script `meanwhile` has ended.
fn suspend(cluster: &Native, meanwhile: &str) -> Running {
    let script = format!(
        "job=$(squeue --noheader --format=%i); scontrol suspend $job; {meanwhile}; rm /tmp/layer/pause; scontrol resume $job"
    );
    cluster.when_paused("n2", &script)
}

#[test]
fn a_job_that_resumes_after_the_deadline_is_told_so_and_starts() {
    let cluster = three_nodes();
    cluster.configure("timeout = \"20s\"");
    let suspension = suspend(&cluster, "sleep 24");
    let output = cluster.batch("", &format!("{LAYER} srun --fabric-check {APP}; echo status $?"));
    suspension.finish().exits(0);
    output.prints("status 0").says(&format!("inconclusive, starting the step anyway: {SUSPENDED}"));
    assert_eq!((output.stderr.matches("fabric-check:").count(), cluster.started()), (1, 3), "{output:#?}");
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

#[test]
fn a_step_whose_credential_has_expired_gets_a_new_one_and_runs_once_as_it_was_given() {
    let cluster = start(3, "AuthInfo=cred_expire=30", Site::named("lab"));
    let suspension = suspend(&cluster, "sleep 32");
    let app = r#"bash -c "cat; ulimit -Sn; echo [\$0] \$GREETING; exit 3" """#;
    let step = format!(
        "ulimit -Sn 777; echo input | GREETING=a=b {LAYER} srun --fabric-check {app}; echo status $?"
    );
    let output = cluster.batch("", &step);
    suspension.finish().exits(0);
    output.says(&format!("inconclusive: {SUSPENDED}")).says("so the step is started again").says(PASS);
    let mut lines = output.sorted_lines();
    assert_eq!(lines.pop(), Some("status 3"), "{output:#?}");
    assert_eq!(lines, [["777"; 3], ["[] a=b"; 3], ["input"; 3]].concat(), "{output:#?}");
    assert!(
        !output.stderr.contains("anyway") && !output.stderr.replace("or a launcher", "").contains("launch"),
        "{output:#?}"
    );
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

#[test]
fn an_srun_outside_the_job_does_not_blame_a_node_for_the_suspension() {
    let cluster = three_nodes();
    cluster.configure("timeout = \"20s\"");
    let suspension = suspend(&cluster, "until [ -e /tmp/layer/told ]; do ((SECONDS < 120)); sleep 0.1; done");
    let srun = cluster.start(&format!("{LAYER} srun -N3 --fabric-check {APP} 2>/tmp/layer/errors"));
    cluster
        .root("n1", "until grep -q fabric-check: /tmp/layer/errors; do ((SECONDS < 120)); sleep 0.1; done");
    cluster.root("n2", "touch /tmp/layer/told");
    suspension.finish().exits(0);
    srun.finish().exits(0);
    let errors = cluster.root("n1", "cat /tmp/layer/errors");
    assert!(errors.contains(&format!("inconclusive, starting the job anyway: {SUSPENDED}")), "{errors}");
    assert_eq!(cluster.started(), 3);
    cluster.assert_nothing_left();
}

#[test]
fn an_srun_that_owns_its_job_and_was_stopped_for_too_long_says_that_nothing_starts() {
    let cluster = start(3, "AuthInfo=cred_expire=30", Site::named("lab"));
    let ours = "$(pgrep --oldest --exact srun) $(pgrep --full 'fabric-check launc[h]')";
    let stop = format!("ours=\"{ours}\"; kill -STOP $ours; sleep 31; rm /tmp/layer/pause; kill -CONT $ours");
    let suspension = cluster.when_paused("n1", &stop);
    let output = cluster.user(&format!("{LAYER} srun -N3 --fabric-check {APP}"));
    suspension.finish().exits(0);
    output.says("the step's credential expired while the job was suspended, job not started");
    assert!(output.status != 0 && !output.stderr.contains("anyway"), "{output:#?}");
    assert_eq!(cluster.started(), 0);
    cluster.assert_nothing_left();
}
