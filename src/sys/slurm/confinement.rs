//! The limits that Slurm puts on a step.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

/// Leaves the step's limits on devices and CPUs, as only root can. Slurm cannot track the process after that, so it
/// is made to end with its parent.
pub fn leave_step_limits() {
    let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL);
    // Version 2 of cgroups has one hierarchy, and version 1 has one for each controller.
    for hierarchy in ["", "devices", "cpuset"] {
        let root_cgroup = File::options()
            .write(true)
            .open(Path::new("/sys/fs/cgroup").join(hierarchy).join("cgroup.procs"));
        let _ = root_cgroup.and_then(|mut file| file.write_all(std::process::id().to_string().as_bytes()));
    }
    let mut cpus = CpuSet::new();
    if (0..CpuSet::count()).all(|cpu| cpus.set(cpu).is_ok()) {
        let _ = sched_setaffinity(Pid::from_raw(0), &cpus);
    }
}
