//! Works out what one task must change, so that its application starts with the new settings.

use std::path::Path;

use super::lists::Setting;
use super::ports::{Withdrawal, WithdrawalError};
use super::{nvshmem_file, script_records};
use crate::settings::{
    CONTAINER_PREFIXES, Change, CommandLine, JobSettings, Library, Places, StepScript, nvshmem, ucx,
};

pub struct Task<'a> {
    /// This is `None` for salloc's command, which runs on no node of the job.
    pub node: Option<&'a str>,
    /// The command is a job's script, whose steps work out their own settings.
    pub is_script: bool,
    /// Slurm or another plugin starts the command in a container.
    pub is_in_container: bool,
    pub variables: Vec<(String, String)>,
    pub command: &'a [String],
    /// Words can be put into the middle of the command.
    pub can_insert: bool,
}

pub struct TaskChanges {
    pub variables: Vec<Change>,
    /// The libraries' own variables, which are among the changes.
    pub settings: Vec<Setting>,
    /// The command's launchers or its image could undo the settings, so [`Self::env_command`] must go in front of this word.
    pub insert_at: Option<usize>,
    /// This says how the task's script may still give a rail back.
    pub warning: Option<String>,
}

impl TaskChanges {
    /// The words that set the libraries' variables, and run the words after them. They work in a container too, where
    /// our own program is absent.
    pub fn env_command(&self) -> Vec<String> {
        let assignments = self.settings.iter().map(|(name, value)| format!("{name}={value}"));
        ["/usr/bin/env".into()].into_iter().chain(assignments).collect()
    }
}

fn owned(job: &JobSettings) -> impl Iterator<Item = (String, String)> {
    job.variables().map(|(name, value)| (name.into(), value.into()))
}

/// The script's `UCX_TLS`, if it keeps UCX to TCP. A list of RDMA ports would leave that UCX with no device.
fn ucx_without_rdma(script: &StepScript) -> Option<Change> {
    let uses_rdma = Library::Ucx.uses_rdma(&|name| script.exported(name));
    (!uses_rdma).then(|| (ucx::TRANSPORTS.into(), script.exported(ucx::TRANSPORTS)))
}

/// Warns of the lists whose values only the script's shell knows. They may well be harmless, so they refuse nothing.
fn hidden_lists(script: &StepScript) -> Option<String> {
    let lists = Library::ALL.into_iter().map(Library::variable).chain([nvshmem::MAPPING]);
    let hidden: Vec<_> = lists.filter(|name| script.hides_value_of(name)).collect();
    let (name, lists) = (&script.name, hidden.join(" and "));
    (!hidden.is_empty()).then(|| {
        format!(
            "{name} changes {lists}, which may give the failed rail back; set {lists} before srun instead"
        )
    })
}

impl Withdrawal {
    /// The changes that keep the task off the withdrawn rails, or the reason why none would.
    pub fn changes_for(&self, task: &Task<'_>) -> Result<TaskChanges, WithdrawalError> {
        let inherited = JobSettings::from_iter(task.variables.iter().cloned());
        let mut variables = script_records::undo(&|name| inherited.variable(name).map(String::from));
        let before = inherited.changed(variables.clone());

        let command = CommandLine::read(task.command);
        if let Some(runtime) = command.unknown_container() {
            return Err(WithdrawalError::UnknownContainer { runtime: runtime.into() });
        }
        let job = JobSettings::from_iter(command.apply(owned(&before)));
        let places = Places::of_job(&|name| job.variable(name).map(String::from));
        let job = job.with_files(&Places { working_folder: command.working_folder().into(), ..places });
        let search_path = job.variable("PATH").filter(|_| !task.is_in_container);
        let script = if task.is_script { None } else { command.script(search_path) };
        let job = job.changed(script.as_ref().and_then(ucx_without_rdma));
        let mut settings = self.settings(task.node, &job)?;
        settings.extend(self.outrank_files(
            &job,
            &settings,
            task.is_in_container || command.starts_apptainer(),
        )?);

        // The application may start Apptainer in its turn.
        for prefix in [""].into_iter().chain(CONTAINER_PREFIXES) {
            for (name, value) in &settings {
                let name = format!("{prefix}{name}");
                variables.extend(
                    task.is_script.then(|| script_records::record(&name, value, before.variable(&name))),
                );
                variables.push((name, Some(value.clone())));
            }
        }

        let launched = JobSettings::from_iter(command.apply(owned(&inherited.changed(variables.clone()))));
        let undone = settings.iter().filter(|(name, value)| launched.variable(name) != Some(value));
        let undone: Vec<Change> =
            undone.map(|&(name, _)| (name.into(), launched.variable(name).map(String::from))).collect();
        // An image's last scripts outrank even Apptainer's own variables.
        let may_be_undone = !undone.is_empty() || command.starts_apptainer();
        let insert_at = command.application_start.filter(|_| task.can_insert && may_be_undone);
        if insert_at.is_none() {
            self.require_unharmed(&job, &undone, "the command")?;
        }
        if let Some(script) = &script {
            let exports = script.plain_settings().into_iter().map(|(name, value)| (name, Some(value)));
            self.require_unharmed(&job, &exports.collect::<Vec<_>>(), &script.name)?;
        }
        Ok(TaskChanges { variables, settings, insert_at, warning: script.as_ref().and_then(hidden_lists) })
    }

    /// The setting that names a file of our own, if one of NVSHMEM's would outrank the variables.
    fn outrank_files(
        &self,
        job: &JobSettings,
        settings: &[Setting],
        is_in_container: bool,
    ) -> Result<Option<Setting>, WithdrawalError> {
        let outranked =
            |path: &Path, reason| WithdrawalError::Outranked { file: path.display().to_string(), reason };
        if let Some(file) = job.files().unread.iter().find(|file| file.library == Library::Nvshmem) {
            return Err(outranked(&file.path, file.reason.clone()));
        }
        let Some(file) = nvshmem_file::outranking(job, settings) else { return Ok(None) };
        if is_in_container {
            return Err(outranked(
                file,
                "the container may not see a file that replaces it; move its lists into variables".into(),
            ));
        }
        match nvshmem_file::write(job, settings) {
            Ok(path) => Ok(Some((nvshmem::CONF_FILE, path.display().to_string()))),
            Err(error) => Err(outranked(file, format!("no file to replace it can be written: {error}"))),
        }
    }

    /// `later` are the changes that `culprit` makes after ours.
    fn require_unharmed(
        &self,
        job: &JobSettings,
        later: &[Change],
        culprit: &str,
    ) -> Result<(), WithdrawalError> {
        let replaces_our_file = later.iter().any(|(name, _)| name == nvshmem::CONF_FILE)
            && nvshmem_file::outranking(job, &self.settings(None, job)?).is_some();
        match self.undone_by(job, later)?.or(replaces_our_file.then_some(Library::Nvshmem)) {
            Some(library) => {
                Err(WithdrawalError::Undone { culprit: culprit.into(), library: library.name() })
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives NCCL's list for Apptainer, and the word in front of which the lists are set again.
    fn outcome(command: &str, variables: &[(&str, &str)], can_insert: bool) -> String {
        let command = shlex::split(command).unwrap();
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let task = Task {
            node: None,
            is_script: false,
            is_in_container: false,
            variables,
            command: &command,
            can_insert,
        };
        match Withdrawal::parse("1 n1=a:1+,b:1-,c:1+").unwrap().changes_for(&task) {
            Ok(TaskChanges { warning: Some(warning), .. }) => warning,
            Ok(TaskChanges { variables, insert_at, .. }) => {
                let (_, list) =
                    variables.iter().find(|(name, _)| name == "APPTAINERENV_NCCL_IB_HCA").unwrap();
                list.clone().unwrap()
                    + &insert_at.map(|at| format!(" before {}", command[at])).unwrap_or_default()
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_lists_are_set_again_after_whatever_would_undo_them() {
        for (command, expected) in [
            ("app", "=a:1,c:1"),
            ("env NCCL_IB_HCA=a app", "a"),
            ("env NCCL_IB_HCA=a,b app", "=a:1 before app"),
            ("env -u NCCL_IB_HCA app", "=a:1,c:1 before app"),
            ("sh -c 'NCCL_IB_HCA=a app'", "a"),
            ("sh -c 'NCCL_IB_HCA=a,b app'", "the command would give NCCL the failed rail back"),
            ("bash -ec 'cd /; export NCCL_IB_HCA=a,b && app'", "the command would give NCCL"),
            ("bash -c 'cd /; NCCL_IB_HCA=a,b app $1'", "the command would give NCCL"),
            ("bash -c 'cd /; NCCL_IB_HCA=a app; echo NCCL_IB_TC=b'", "=a:1,c:1"),
            ("bash -euo pipefail -c 'cd /; NCCL_IB_HCA=a,b app'", "the command would give NCCL"),
            ("apptainer exec --cleanenv image app", "=a:1,c:1 before app"),
            ("apptainer exec --env NCCL_IB_HCA==b,c image app", "=c:1 before app"),
            ("apptainer exec --env A=1,NCCL_IB_HCA=b,c,B=2 image nice app", "=c:1 before app"),
            ("apptainer exec image env NCCL_IB_HCA=a,b app", "=a:1 before app"),
            ("apptainer run image app", "=a:1,c:1"),
            ("apptainer run --env NCCL_IB_HCA=a,b image app", "the command would give NCCL"),
            ("docker run image app", "the lists of devices cannot be passed into this container of docker"),
            ("enroot import image", "=a:1,c:1"),
        ] {
            let found = outcome(command, &[], true);
            assert!(
                found == expected || (expected.starts_with("the ") && found.starts_with(expected)),
                "{command}: {found}"
            );
        }
        assert!(outcome("env NCCL_IB_HCA=a,b app", &[], false).starts_with("the command would give NCCL"));
    }

    #[test]
    fn a_script_that_may_give_the_rail_back_is_refused_if_that_is_plain_and_else_warned_of() {
        let folder = tempfile::tempdir().unwrap();
        let search_path = format!("/absent:{}", folder.path().display());
        let (refused, warned, quiet) =
            ("run would give NCCL", "run changes NCCL_IB_HCA, which may", "=a:1,c:1");
        for (text, expected) in [
            ("#!/bin/sh\nexport NCCL_IB_HCA=a,b\necho NCCL_IB_HCA=$NCCL_IB_HCA", refused),
            ("#!/usr/bin/env bash\nexport NCCL_IB_HCA=$(pick)", warned),
            ("#!/bin/sh\nif big; then\n  export NCCL_IB_HCA=a,b\nfi", warned),
            ("#!/bin/sh\nunset A NCCL_IB_HCA", warned),
            ("#!/bin/sh\nexport NCCL_IB_HCA=a", quiet),
            ("#!/bin/sh\n# NCCL_IB_HCA=b\nexport NCCL_IB_HCA=${NCCL_IB_HCA:-a,b}", quiet),
            ("#!/usr/bin/python3\n'''Usage:\nNCCL_IB_HCA=a,b run\n'''", quiet),
        ] {
            std::fs::write(folder.path().join("run"), text).unwrap();
            let found = outcome("run", &[("PATH", &search_path)], true);
            assert!(found.starts_with(expected), "{text}: {found}");
        }
    }

    #[test]
    fn a_script_that_keeps_ucx_to_tcp_gets_no_list_of_rdma_ports() {
        let has_list = |line: &str| {
            let task = Task {
                node: None,
                is_script: false,
                is_in_container: false,
                variables: Vec::new(),
                command: &["sh", "-c", line].map(String::from),
                can_insert: true,
            };
            let changes = Withdrawal::parse("1 n1=a:1+,b:1-").unwrap().changes_for(&task).unwrap();
            changes.settings.iter().any(|&(name, _)| name == "UCX_NET_DEVICES")
        };
        let lines = ["export UCX_TLS=tcp,self; app", "export UCX_TLS=rc; app", "UCX_TLS=tcp helper; app"];
        assert_eq!(lines.map(has_list), [false, true, true]);
    }

    #[test]
    fn a_container_gets_even_a_list_that_needs_no_change_and_keeps_within_its_own() {
        let command = "apptainer run image";
        assert_eq!(outcome(command, &[("NCCL_IB_HCA", "^b")], true), "^b");
        assert_eq!(outcome("apptainer run -e image", &[("NCCL_IB_HCA", "a")], true), "=a:1,c:1");
        assert_eq!(
            outcome(command, &[("NCCL_IB_HCA", "a"), ("APPTAINERENV_NCCL_IB_HCA", "b,c")], true),
            "=c:1"
        );
    }
}
