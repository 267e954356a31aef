//! The report's time, cluster and user, however the check is started.

use std::time::SystemTime;

use fabric_check_core::report::Report;

use crate::support::*;

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Gives the report that `launch` leaves, whose time must fall within the launch.
fn report_of(cluster: &Native, launch: impl FnOnce()) -> Report {
    cluster.root("n1", "rm -f /tmp/layer/report.json");
    let start = now();
    launch();
    let report: Report = serde_json::from_value(cluster.report()).unwrap();
    assert!((start..=now()).contains(&report.time.unwrap().unix_time()), "{:?}", report.time);
    report
}

fn cluster_and_user(report: &Report) -> (Option<&str>, Option<&str>) {
    (report.cluster.as_deref(), report.user.as_deref())
}

#[test]
fn srun_salloc_sbatch_and_a_reused_pass_say_when_where_and_by_whom() {
    let cluster = start(3, "", without_gpus());
    // Neither name comes from a variable, which may be left from another job or login.
    let stale = "USER=other LOGNAME=other SLURM_CLUSTER_NAME=other";
    for (command, is_reused) in [
        (format!("{stale} srun -N3 {REPORT} true"), false),
        (format!("salloc -N3 {REPORT} true"), false),
        (format!("salloc -N3 --fabric-check srun {REPORT} true"), true),
    ] {
        let report = report_of(&cluster, || _ = cluster.user(&command).exits(0));
        assert_eq!(cluster_and_user(&report), (Some("lab"), Some("user")), "{command}");
        assert_eq!(report.reused.is_some(), is_reused, "{command}");
    }
    let of_batch = report_of(&cluster, || _ = cluster.batch(REPORT, "true").says(PASS));
    assert_eq!(cluster_and_user(&of_batch), (Some("lab"), Some("user")));
}

#[test]
fn run_knows_its_cluster_only_in_a_job() {
    let cluster = start(3, "", without_gpus());
    for (launcher, name) in [("srun -N3 --mpi=pmi2", Some("lab")), ("", None)] {
        let command = format!("{launcher} fabric-check run --report /tmp/layer/report.json");
        let report = report_of(&cluster, || _ = cluster.user(&command).exits(0));
        assert_eq!(cluster_and_user(&report), (name, Some("user")));
    }
}
