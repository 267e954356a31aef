//! Asks Slurm's controller about jobs and steps. scontrol's output is more stable than libslurm's structures.

use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fabric_check_core::step::job::{Job, StepComponent};
use fabric_check_core::step::record::{NODE, records};

use super::command::{self, CommandError};

pub struct Scontrol {
    pub path: PathBuf,
    pub deadline: Instant,
}

impl Scontrol {
    fn run(&self, arguments: &[&str]) -> Result<Vec<String>, CommandError> {
        Ok(command::ask(&self.path, arguments, self.deadline)?.output)
    }

    /// The components of a job in order, and the step's nodes in each component that it uses. `nodes_are_private`
    /// says that slurm.conf has `PrivateData=nodes`.
    pub fn step(
        &self,
        job: u32,
        step: u32,
        nodes_are_private: bool,
    ) -> Result<(Vec<Job>, Vec<StepComponent>)> {
        // The two calls run side by side, since the user's step waits for both.
        let (mut jobs, own_steps) = thread::scope(|scope| {
            let jobs =
                thread::Builder::new().spawn_scoped(scope, || self.detailed_jobs(job, nodes_are_private))?;
            let own_steps = self.show_steps(job)?;
            anyhow::Ok((jobs.join().ok().context("`scontrol show job` could not be read")??, own_steps))
        })?;
        let mut step_components = Vec::new();
        for component in &mut jobs {
            let steps = if component.id == job { &own_steps } else { &self.show_steps(component.id)? };
            component.note_other_steps(steps, step);
            step_components.extend(component.step_component(steps, step));
        }
        ensure!(!step_components.is_empty(), "`scontrol show step` gave no node list");
        Ok((jobs, step_components))
    }

    fn show_steps(&self, job: u32) -> Result<Vec<String>, CommandError> {
        // Without --all, a user sees no step in a partition that is hidden, not even their own.
        match self.run(&["show", "step", &job.to_string(), "--all"]) {
            // A component of a heterogeneous job may have no step at all.
            Err(CommandError::NotFound { .. }) => Ok(Vec::new()),
            steps => steps,
        }
    }

    /// `--details` counts each node's GPUs. It needs the node table, and Slurm 22.05 crashes if that is refused.
    fn detailed_jobs(&self, id: u32, nodes_are_private: bool) -> Result<Vec<Job>> {
        if !nodes_are_private && let Ok(jobs) = self.jobs(id, &["--details"]) {
            return Ok(jobs);
        }
        self.jobs(id, &[])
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
    fn slurm(on_details: &str) -> String {
        format!(
            r#"echo 'scontrol: error: Ignoring obsolete FastSchedule=1 option' >&2
            case "$*" in
            *--details) {on_details} ;;
            'show job 5') echo 'JobId=5 HetJobId=5 HetJobOffset=0 JobName=a'; echo '   JobState=RUNNING'
                echo 'JobId=6 HetJobId=5 HetJobOffset=1 JobName=a'; echo '   JobState=CANCELLED' ;;
            'show step 6 --all') echo 'StepId=6.0 UserId=1'; echo '   State=RUNNING NodeList=n[1-2]' ;;
            *) echo "Job step $3.TBD not found"; exit 1 ;;
            esac"#
        )
    }

    #[test]
    fn a_step_is_found_without_the_details_and_despite_warnings() {
        // If it were asked, the second script would show a job with no step.
        for (on_details, is_private) in [("exit 1", false), ("echo JobId=5 JobName=a", true)] {
            let (jobs, components) =
                with_script(&slurm(on_details), |scontrol| scontrol.step(5, 0, is_private)).unwrap();
            assert_eq!(
                (jobs.len(), components.len(), components[0].het_group, components[0].nodes),
                (2, 1, Some(1), 2)
            );
        }
    }

    #[test]
    fn a_job_has_not_ended_with_another_of_its_parts() {
        assert!(!with_script(&slurm("exit 1"), |scontrol| scontrol.job_has_ended(5)));
    }
}
