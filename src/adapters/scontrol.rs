//! Slurm's controller, through scontrol: its output has outlived many changes to the C structures.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;

use super::channel::time_left;
use super::process;
use crate::pure::draining::{Standing, Tally};
use crate::pure::sibling::inherits;
use crate::pure::sibling_gpus::Share;

pub struct Scontrol {
    pub path: PathBuf,
    pub deadline: Instant,
}

/// The value of `key=` in a line of words.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

/// Free text, which has a line to itself.
fn text(lines: &[String], key: &str) -> Option<String> {
    let value = lines.iter().find_map(|line| line.trim_start().strip_prefix(key)?.strip_prefix('='))?.trim();
    (!value.is_empty() && value != "(null)").then(|| value.into())
}

/// From one node's lines of `scontrol show node`.
fn standing(lines: &[String]) -> Standing {
    let state = lines.iter().find_map(|line| field(line, "State"));
    Standing::new(state.is_some_and(|it| it.contains("DRAIN")), text(lines, "Reason"), text(lines, "Comment"))
}

impl Scontrol {
    fn run(&self, arguments: &[&str]) -> Result<Vec<String>> {
        Ok(self.run_with_complaint(arguments)?.0)
    }

    /// Also gives the last line of standard error, for the commands that fail with status 0.
    fn run_with_complaint(&self, arguments: &[&str]) -> Result<(Vec<String>, String)> {
        let mut command = Command::new(&self.path);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        keep_only_inherited_variables(&mut command);
        process::tie_to_parent(&mut command, Signal::SIGKILL);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", self.path.display()))?;
        let (sender, receiver) = channel();
        process::forward_lines(child.stdout.take(), sender.clone(), Ok)?;
        process::forward_lines(child.stderr.take(), sender, Err)?;
        let (mut output, mut complaint) = (Vec::new(), None);
        let status = loop {
            match receiver.recv_timeout(time_left(self.deadline)) {
                Ok(Ok(line)) => output.push(line),
                Ok(Err(line)) => complaint = Some(line),
                Err(RecvTimeoutError::Timeout) => break None,
                Err(RecvTimeoutError::Disconnected) => break process::wait_until(&mut child, self.deadline),
            }
        };
        let what = arguments.iter().take(2).copied().collect::<Vec<_>>().join(" ");
        match status {
            Some(status) if status.success() => Ok((output, complaint.unwrap_or_default())),
            Some(status) => bail!(
                "`scontrol {what}` failed: {}",
                complaint.or(output.pop()).unwrap_or(status.to_string())
            ),
            None => {
                process::kill(&mut child);
                bail!("Slurm's controller did not answer `scontrol {what}` in time")
            }
        }
    }

    /// The step's nodes as a host list, and the GPUs that its job has there.
    pub fn step(&self, job: u32, step: u32) -> Result<(String, Share)> {
        let (step, job) = thread::scope(|scope| {
            let of_job = thread::Builder::new().spawn_scoped(scope, || self.job(job))?;
            let of_step = self.run(&["show", "step", &format!("{job}.{step}")])?;
            anyhow::Ok((of_step, of_job.join().ok().context("`scontrol show job` could not be read")??))
        })?;
        let nodes = step.iter().find_map(|line| field(line, "NodeList"));
        Ok((nodes.context("`scontrol show step` gave no node list")?.into(), Share::of(&job, &step)))
    }

    fn job(&self, job: u32) -> Result<Vec<String>> {
        let id = job.to_string();
        let lines = self.run(&["show", "job", &id, "--details"])?;
        // Asked for an array's first id, scontrol shows every task.
        let mut records = lines.chunk_by(|_, next| !next.starts_with("JobId="));
        Ok(records.find(|record| field(&record[0], "JobId") == Some(&id)).unwrap_or_default().into())
    }

    /// False if in doubt.
    pub fn job_has_ended(&self, job: u32) -> bool {
        let record = self.job(job).unwrap_or_default();
        matches!(record.iter().find_map(|line| field(line, "JobState")), Some("CANCELLED" | "COMPLETING"))
    }

    /// Expands a host list, without asking the controller.
    pub fn host_names(&self, host_list: &str) -> Result<Vec<String>> {
        self.run(&["show", "hostnames", host_list])
    }

    pub fn cluster_name(&self) -> Result<String> {
        let lines = self.run(&["show", "config"])?;
        let name = lines.iter().find_map(|line| line.strip_prefix("ClusterName")?.split_once('='));
        Ok(name.context("`scontrol show config` gave no ClusterName")?.1.trim().into())
    }

    pub fn leaf_switch(&self, node: &str) -> Result<Option<String>> {
        let (mut lines, mut complaint) =
            self.run_with_complaint(&["show", "topology", &format!("node={node}")])?;
        // Before Slurm 25.05 the name stands alone; from then on, that would name a topology.
        if complaint.contains("named node=") {
            (lines, complaint) = self.run_with_complaint(&["show", "topology", node])?;
        }
        ensure!(!complaint.contains("slurm_load_topo"), "`scontrol show topology` failed: {complaint}");
        let leaves = lines.iter().filter(|line| field(line, "Level") == Some("0"));
        Ok(leaves.filter_map(|line| field(line, "SwitchName")).min().map(String::from))
    }

    pub fn standing(&self, node: &str) -> Result<Standing> {
        Ok(standing(&self.run(&["show", "node", node, "--all"])?))
    }

    pub fn count_our_drains(&self, job: u32) -> Result<Tally> {
        let lines = self.run(&["show", "nodes", "--all"])?;
        let nodes = lines.chunk_by(|_, next| !next.starts_with("NodeName="));
        Ok(Tally::of(nodes.filter_map(|node| standing(node).reason), job))
    }

    pub fn drain(&self, node: &str, reason: &str) -> Result<()> {
        self.run(&["update", &format!("NodeName={node}"), "State=DRAIN", &format!("Reason={reason}")])
            .map(drop)
    }

    pub fn undrain(&self, node: &str) -> Result<()> {
        self.run(&["update", &format!("NodeName={node}"), "State=UNDRAIN"]).map(drop)
    }

    pub fn annotate(&self, node: &str, comment: &str) -> Result<()> {
        self.run(&["update", &format!("NodeName={node}"), &format!("Comment={comment}")]).map(drop)
    }
}

/// Slurm's commands take options from their environment.
pub fn keep_only_inherited_variables(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| !inherits(&name.to_string_lossy())) {
        command.env_remove(name);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The lab has no Slurm from 25.05 on, so a script answers as each release does.
    fn leaf(answers: &str) -> Result<Option<String>> {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("scontrol");
        let leaves = "echo SwitchName=top Level=1; echo SwitchName=leaf Level=0";
        let text = format!("#!/bin/sh\nleaves() {{ {leaves}; }}\ncase $3 in {answers}; esac\n");
        // Written by a child: a descriptor open for writing here could leak into another test's fork.
        let write = r#"printf %s "$0" >"$1"; chmod +x "$1""#;
        assert!(Command::new("sh").args(["-c", write, &text]).arg(&script).status().unwrap().success());
        Scontrol { path: script, deadline: Instant::now() + Duration::from_secs(60) }.leaf_switch("n1")
    }

    #[test]
    fn the_leaf_is_found_with_either_syntax() {
        let older = "n1) leaves;; *) echo contains no switch or node named $3 >&2;";
        let newer = "node=n1) leaves;; *) echo slurm_load_topo error >&2;";
        for release in [older, newer] {
            assert_eq!(leaf(release).unwrap().as_deref(), Some("leaf"));
        }
    }

    #[test]
    fn a_controller_that_fails_is_not_taken_for_no_topology() {
        assert_eq!(leaf("*) echo contains no switch or node named $3 >&2;").unwrap(), None);
        assert!(leaf("*) echo slurm_load_topo error: Socket timed out >&2;").is_err());
    }
}
