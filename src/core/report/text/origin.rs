//! When, where and by whom a check was run.

use crate::report::step_report::Report;

/// Gives `step 7.0` or `job 7`.
pub(in crate::report) fn job_or_step(report: &Report) -> Option<String> {
    let job = report.job?;
    Some(report.step.map_or(format!("job {job}"), |step| format!("step {job}.{step}")))
}

/// Gives `2026-03-01 10:00:00 UTC, cluster lab, user ann, step 7.0`, or `None` for a report that has none of the first three.
pub(in crate::report) fn origin(report: &Report) -> Option<String> {
    let time = report.time.map(|time| time.to_string());
    let cluster = report.cluster.as_ref().map(|name| format!("cluster {name}"));
    let user = report.user.as_ref().map(|name| format!("user {name}"));
    let mut parts: Vec<_> = [time, cluster, user].into_iter().flatten().collect();
    parts.first()?;
    parts.extend(job_or_step(report));
    Some(parts.join(", "))
}
