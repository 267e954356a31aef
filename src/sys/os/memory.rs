//! The memory limit of this process's cgroup, which the check shares with the job.
//!
//! Slurm limits a job's steps together. The probes count against that limit, and so does the launcher in a batch job.
//! With version 2 of cgroups the wardens do too, since slurmstepd moves itself into the step before it loads a plugin.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use fabric_check_contract::handoff::FIRST_TO_BE_KILLED;

/// No check of a node fits in less than this, together with the reserve.
pub const ROOM_FOR_A_CHECK: u64 = 32 << 20;
/// A check leaves this much to the job. It is also enough to run Slurm's commands.
pub const RESERVE: u64 = 16 << 20;
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the job's memory limit of {} MiB leaves no room for the check", limit >> 20)]
pub struct NoRoom {
    limit: u64,
}

/// What one version of cgroups calls its files.
struct Version {
    /// The controller's name in `/proc/self/cgroup`, which is also its folder. Version 2 has none.
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count what the kernel frees before it kills a process.
    reclaimable: &'static [&'static str],
}

const VERSIONS: [Version; 2] = [
    Version {
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
    },
    Version {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: &["total_active_file", "total_inactive_file"],
    },
];

struct Cgroup {
    folder: PathBuf,
    version: &'static Version,
}

impl Cgroup {
    fn number(&self, file: &str) -> Option<u64> {
        fs::read_to_string(self.folder.join(file)).ok()?.trim().parse().ok()
    }

    /// Whatever cannot be read is no lack.
    fn lack_of(&self, bytes: u64) -> Option<NoRoom> {
        let limit = self.number(self.version.limit)?;
        let missing = self.number(self.version.usage)?.saturating_add(bytes).checked_sub(limit)?;
        let stat = fs::read_to_string(self.folder.join("memory.stat")).ok()?;
        let lines = stat.lines().filter_map(|line| line.split_once(' '));
        let reclaimable = lines.filter(|(name, _)| self.version.reclaimable.contains(name));
        let reclaimable =
            reclaimable.filter_map(|(_, bytes)| bytes.parse().ok()).fold(0, u64::saturating_add);
        (reclaimable < missing).then_some(NoRoom { limit })
    }
}

/// This process's memory cgroup, and those above it.
pub struct Cgroups(Vec<Cgroup>);

impl Cgroups {
    pub fn of_this_process() -> Self {
        Self::under(Path::new("/"))
    }

    fn under(root: &Path) -> Self {
        let mut cgroups = Vec::new();
        for line in fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let is_listed =
                |version: &&Version| controllers.split(',').any(|name| name == version.controller);
            let Some(version) = VERSIONS.iter().find(is_listed) else { continue };
            let mount = root.join("sys/fs/cgroup").join(version.controller);
            let folders =
                Path::new(path.trim_start_matches('/')).ancestors().map(|folder| mount.join(folder));
            cgroups.extend(folders.map(|folder| Cgroup { folder, version }));
        }
        Self(cgroups)
    }

    pub fn require_room(&self, bytes: u64) -> Result<(), NoRoom> {
        self.0.iter().find_map(|cgroup| cgroup.lack_of(bytes)).map_or(Ok(()), Err)
    }

    /// Calls `give_up`, from a thread of its own, as soon as less than the reserve is left.
    pub fn watch(mut self, give_up: impl FnOnce(NoRoom) + Send + 'static) {
        self.0.retain(|cgroup| cgroup.number(cgroup.version.limit).is_some());
        if self.0.is_empty() {
            return;
        }
        // Without the thread, the kernel still kills the check first.
        let _ = thread::Builder::new().spawn(move || {
            loop {
                thread::sleep(WATCH_INTERVAL);
                if let Err(no_room) = self.require_room(RESERVE) {
                    return give_up(no_room);
                }
            }
        });
    }

    /// Slurm's `OOMKillStep` has the kernel kill a whole step along with any one of its processes.
    fn is_killed_as_a_group(&self) -> bool {
        self.0.iter().any(|cgroup| cgroup.number("memory.oom.group") == Some(1))
    }
}

/// Makes this process and its children the first that the kernel kills for memory, unless that would take the user's
/// script with them. In the check's own step, the plugin has seen to this already.
pub fn be_killed_first() {
    if !Cgroups::of_this_process().is_killed_as_a_group() {
        let _ = fs::write("/proc/self/oom_score_adj", FIRST_TO_BE_KILLED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cgroups(membership: &str, files: &[(&str, &str)]) -> (tempfile::TempDir, Cgroups) {
        let root = tempfile::tempdir().unwrap();
        let files = files.iter().map(|(file, content)| (format!("sys/fs/cgroup/{file}"), *content));
        for (file, content) in files.chain([("proc/self/cgroup".into(), membership)]) {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
        }
        let cgroups = Cgroups::under(root.path());
        (root, cgroups)
    }

    #[test]
    fn the_jobs_limit_counts_above_the_steps_and_the_page_cache_is_room() {
        let (_root, cgroups) = cgroups(
            "0::/job_1/step_2/user\n",
            &[
                ("job_1/step_2/user/memory.max", "max\n"),
                ("job_1/step_2/memory.max", "1000\n"),
                ("job_1/step_2/memory.current", "10\n"),
                ("job_1/memory.max", "1000\n"),
                ("job_1/memory.current", "990\n"),
                ("job_1/memory.stat", "anon 600\nfile 390\nshmem 300\ninactive_file 50\nactive_file 40\n"),
            ],
        );
        assert_eq!(
            [100, 101].map(|bytes| cgroups.require_room(bytes)),
            [Ok(()), Err(NoRoom { limit: 1000 })]
        );
        assert!(!cgroups.is_killed_as_a_group());
    }

    #[test]
    fn version_1_has_other_names() {
        let (_root, cgroups) = cgroups(
            "5:devices:/other\n4:memory:/slurm/job_1/step_2\n0::/\n",
            &[
                ("memory/slurm/job_1/memory.limit_in_bytes", "1000\n"),
                ("memory/slurm/job_1/memory.usage_in_bytes", "990\n"),
                ("memory/slurm/job_1/memory.stat", "inactive_file 0\ntotal_inactive_file 90\n"),
            ],
        );
        assert_eq!([100, 101].map(|bytes| cgroups.require_room(bytes).is_ok()), [true, false]);
    }

    #[test]
    fn a_script_under_oom_kill_step_is_killed_as_a_group() {
        let (_root, cgroups) = cgroups(
            "0::/job_1/step_batch/user/task_0\n",
            &[("job_1/step_batch/user/memory.oom.group", "1\n")],
        );
        assert!(cgroups.is_killed_as_a_group() && cgroups.require_room(u64::MAX).is_ok());
    }
}
