//! Adding a note to a job's `AdminComment`. This asks squeue, since scontrol would also print text from the job's user.

use anyhow::{Context, Result};
use fabric_check_contract::config::HostList;
use fabric_check_core::step::job_note::JobNote;

use super::scontrol::Scontrol;

/// A job, or one component of a heterogeneous job.
struct ListedJob<'a> {
    id: u32,
    /// The name for scontrol. An array's own id would name every task of the array.
    name: &'a str,
    nodes: &'a str,
    comment: String,
}

fn listed_job(line: &str) -> Option<ListedJob<'_>> {
    let [id, name, nodes, comment] = line.splitn(4, '|').collect::<Vec<_>>()[..] else { return None };
    Some(ListedJob { id: id.parse().ok()?, name, nodes, comment: comment.into() })
}

/// A comment may have several lines.
fn listed_jobs(lines: &[String]) -> Vec<ListedJob<'_>> {
    let mut jobs: Vec<ListedJob<'_>> = Vec::new();
    for line in lines {
        match (listed_job(line), jobs.last_mut()) {
            (Some(job), _) => jobs.push(job),
            (None, Some(job)) => job.comment.extend(["\n", line]),
            (None, None) => {}
        }
    }
    jobs
}

pub fn add_note(scontrol: &Scontrol, job: u32, note: JobNote) -> Result<()> {
    let lines = scontrol.squeue(job, "JobID:|,JobArrayID:|,NodeList:|,admin_comment:")?;
    let jobs = listed_jobs(&lines);
    let own = jobs.iter().find(|listed| listed.id == job).context("squeue does not show the job")?;
    let nodes: Vec<HostList> = jobs.iter().filter_map(|listed| listed.nodes.parse().ok()).collect();
    let old_comment = if own.comment == "(null)" { "" } else { &own.comment };
    if let Some(comment) = note.added_to(old_comment, &nodes) {
        scontrol.run(&["update", &format!("JobId={}", own.name), &format!("AdminComment={comment}")])?;
    }
    Ok(())
}
