//! Asks Slurm's controller about jobs and steps. scontrol's output is more stable than libslurm's structures.

use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fabric_check_core::step::job::{Job, StepComponent};
use fabric_check_core::step::record::{NODE, records};

use super::command::{self, CommandError};

const WORST_EXITS: &str = "JobID: ,DerivedEC:";

pub struct Scontrol {
    pub path: PathBuf,
    pub deadline: Instant,
}

/// What slurm.conf says about GRES.
#[derive(Clone, Copy, clap::Args)]
pub struct SiteGres {
    /// `GresTypes` has GPUs.
    #[arg(long)]
    has_gpus: bool,
    /// `GresTypes` has others, and users may see how many a job holds on each node.
    #[arg(long)]
    may_count_others: bool,
}

impl Scontrol {
    pub(super) fn run(&self, arguments: &[&str]) -> Result<Vec<String>, CommandError> {
        Ok(command::ask(&self.path, arguments, self.deadline)?.output)
    }

    pub(super) fn squeue(&self, job: u32, format: &str) -> Result<Vec<String>, CommandError> {
        let arguments = ["--noheader", "--all", &format!("--jobs={job}"), &format!("--Format={format}")];
        Ok(command::ask(&self.path.with_file_name("squeue"), &arguments, self.deadline)?.output)
    }

    /// The components of a job in order, and the nodes of `step` in each component that has any. Without a step, these
    /// are all the job's nodes.
    ///
    /// `--details` makes scontrol fetch the whole node table, and Slurm 22.05 crashes if that is refused. So it is used
    /// only to count GRES other than GPUs.
    pub fn find(
        &self,
        job: u32,
        step: Option<u32>,
        gres: SiteGres,
    ) -> Result<(Vec<Job>, Vec<StepComponent>)> {
        let found = self.find_with(job, step, gres, &[])?;
        let (_, components) = &found;
        let lacks_a_count = components.iter().any(|component| component.gres.lacks_a_count());
        if gres.may_count_others && (lacks_a_count || step.is_none()) {
            return Ok(self.find_with(job, step, gres, &["--details"]).unwrap_or(found));
        }
        Ok(found)
    }

    fn find_with(
        &self,
        job: u32,
        step: Option<u32>,
        gres: SiteGres,
        options: &[&str],
    ) -> Result<(Vec<Job>, Vec<StepComponent>)> {
        // The calls run side by side, since the user waits for all of them.
        let (mut jobs, mut exits, own_steps) = thread::scope(|scope| {
            let jobs = thread::Builder::new().spawn_scoped(scope, || self.jobs(job, options))?;
            let exits = thread::Builder::new().spawn_scoped(scope, || self.squeue(job, WORST_EXITS))?;
            let own_steps = if step.is_some() { self.show_steps(job)? } else { Vec::new() };
            let jobs = jobs.join().ok().context("`scontrol show job` could not be read")??;
            anyhow::Ok((jobs, exits.join().ok().and_then(Result::ok).unwrap_or_default(), own_steps))
        })?;
        // squeue too shows all components only when it is asked for the first.
        if let Some(first) = jobs.first().filter(|first| first.id != job) {
            exits = self.squeue(first.id, WORST_EXITS).unwrap_or_default();
        }
        let mut components = Vec::new();
        for part in &mut jobs {
            let id = format!("{} ", part.id);
            part.worst_exit =
                exits.iter().find_map(|line| line.strip_prefix(&id)).unwrap_or_default().trim().into();
            components.extend(match step {
                None => part.whole_component(gres.has_gpus),
                Some(step) => {
                    let steps = if part.id == job { &own_steps } else { &self.show_steps(part.id)? };
                    part.note_other_steps(steps, step);
                    part.step_component(steps, step, gres.has_gpus)
                }
            });
        }
        ensure!(!components.is_empty(), "`scontrol show` gave no node list");
        Ok((jobs, components))
    }

    fn show_steps(&self, job: u32) -> Result<Vec<String>, CommandError> {
        // Without --all, a user sees no step in a partition that is hidden, not even their own.
        match self.run(&["show", "step", &job.to_string(), "--all"]) {
            // A component of a heterogeneous job may have no step at all.
            Err(CommandError::NotFound { .. }) => Ok(Vec::new()),
            steps => steps,
        }
    }

    fn show_job(&self, id: u32, options: &[&str]) -> Result<Vec<Job>> {
        Ok(Job::parse_all(&self.run(&[&["show", "job", &id.to_string()], options].concat())?))
    }

    /// scontrol shows all components of a heterogeneous job only when it is asked for the first.
    fn jobs(&self, id: u32, options: &[&str]) -> Result<Vec<Job>> {
        let mut jobs = self.show_job(id, options)?;
        match jobs.iter().find(|job| job.id == id).and_then(|job| job.heterogeneous) {
            Some((first, _)) if first != id => jobs = self.show_job(first, options)?,
            Some(_) => {}
            None => jobs.retain(|job| job.id == id),
        }
        jobs.sort_by_key(|job| job.heterogeneous);
        Ok(jobs)
    }

    /// Returns false if the controller does not answer. Each component of a heterogeneous job ends on its own.
    pub fn job_has_ended(&self, id: u32) -> bool {
        self.show_job(id, &[]).is_ok_and(|jobs| jobs.iter().any(|job| job.id == id && job.has_ended))
    }

    /// Whether the job has been suspended or resumed since `before` was read. Returns false if the controller does not
    /// answer.
    pub fn was_suspended(&self, before: &Job) -> bool {
        let differs = |job: &Job| job.id == before.id && job.suspended_at != before.suspended_at;
        self.show_job(before.id, &[]).is_ok_and(|jobs| jobs.iter().any(differs))
    }

    /// The reason for which a node is drained or down. Slurm may know it by another name than its host's.
    pub fn reason_of(&self, host: &str) -> Option<String> {
        let aliases = self.run(&["show", "aliases", host]).unwrap_or_default().join(" ");
        let lines = self.run(&["show", "node", aliases.split_whitespace().next().unwrap_or(host)]).ok()?;
        records(&lines, NODE).next()?.text("Reason")
    }

    pub fn requeue(&self, job: &Job) -> Result<()> {
        self.run(&["requeue", &job.name])?;
        Ok(())
    }

    /// Expands a host list, without asking the controller.
    pub fn host_names(&self, host_list: &str) -> Result<Vec<String>> {
        Ok(self.run(&["show", "hostnames", host_list])?)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    /// Runs `work` with a shell script that stands in for scontrol and squeue.
    pub(in super::super) fn with_script<T>(script: &str, work: impl FnOnce(Scontrol) -> T) -> T {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("scontrol");
        // A child writes the script, since a descriptor open for writing here could leak into another test's fork.
        let write = r#"printf '#!/bin/sh\n%s\n' "$0" >"$1"; chmod +x "$1"; ln -s "$1" "${1%/*}/squeue""#;
        assert!(Command::new("sh").args(["-c", write, script]).arg(&path).status().unwrap().success());
        work(Scontrol { path, deadline: Instant::now() + Duration::from_secs(60) })
    }

    /// Job 5 has two components, and a step in the second.
    const SLURM: &str = r#"echo 'scontrol: error: Ignoring obsolete FastSchedule=1 option' >&2
        case "$*" in
        *DerivedEC*) echo '5 0:0'; echo '6 1:0' ;;
        'show job 5') echo 'JobId=5 HetJobId=5 HetJobOffset=0 JobName=a'; echo '   JobState=RUNNING NodeList=n3'
            echo 'JobId=6 HetJobId=5 HetJobOffset=1 JobName=a'; echo '   JobState=CANCELLED NodeList=n[1-2]' ;;
        'show step 6 --all') echo 'StepId=6.0 UserId=1'; echo '   State=RUNNING NodeList=n[1-2]' ;;
        *) echo "Job step $3.TBD not found"; exit 1 ;;
        esac"#;

    #[test]
    fn a_step_or_a_whole_job_is_found_without_the_details_and_despite_warnings() {
        let find = |step| {
            let gres = SiteGres { has_gpus: true, may_count_others: true };
            let (jobs, components) = with_script(SLURM, |scontrol| scontrol.find(5, step, gres)).unwrap();
            assert_eq!(jobs.iter().map(|job| &job.worst_exit).collect::<Vec<_>>(), ["0:0", "1:0"]);
            components.iter().map(|component| (component.het_group, component.nodes)).collect::<Vec<_>>()
        };
        assert_eq!(find(Some(0)), [(Some(1), 2)]);
        assert_eq!(find(None), [(Some(0), 1), (Some(1), 2)]);
    }

    #[test]
    fn a_job_has_not_ended_with_another_of_its_parts() {
        assert!(!with_script(SLURM, |scontrol| scontrol.job_has_ended(5)));
    }
}
