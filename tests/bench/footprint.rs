//! What the check costs besides time, and what the plugin costs a step that does not ask for it.

use crate::lab::{self, Job, NODES};
use crate::{figure, runs};

const PLUGSTACK: &str = "/etc/slurm/plugstack.conf.d/fabric-check.conf";

pub fn exchange(gpus: usize) {
    let job = Job::with_gpus(gpus);
    for _ in 0..runs() {
        let log = lab::user(&format!("FABRIC_CHECK_LOG=debug {} 2>&1", job.check("quick")));
        let entries = log.lines().filter_map(|line| line.split_once("rank 1 enters all-gather "));
        let sizes: Vec<f64> =
            entries.map(|(_, rest)| rest.split(' ').nth(2).unwrap().parse().unwrap()).collect();
        assert!(!sizes.is_empty(), "{log}");
        figure("gathers", sizes.len() as f64);
        figure("bytes", sizes.iter().sum());
    }
}

/// Samples n1, which also runs the launcher and its srun. Every worker lives until the check ends, so no peak is brief.
pub fn memory() {
    lab::install_script("peak-memory");
    let job = Job::with_gpus(0);
    for _ in 0..runs() {
        let sampler = lab::start_as_root("n1", "peak-memory");
        lab::user(&job.check("quick"));
        figure("memory", lab::finish(sampler).parse::<f64>().unwrap() / 1024.0);
    }
}

/// Times all the SPANK hooks that run on n1, in srun and in slurmstepd.
pub fn hooks() {
    lab::install_program("stopwatch", "-shared -fPIC");
    let job = Job::with_gpus(0);
    let step = format!("{} true", job.srun());
    let set_plugstack = |plugstack: &str| lab::everywhere(&format!("echo '{plugstack}' >{PLUGSTACK}"));
    let installed = lab::root(NODES[0], &format!("grep ^optional {PLUGSTACK}"));
    for _ in 0..runs() {
        figure("step.plugin", lab::seconds(&step));
        set_plugstack("");
        figure("step.bare", lab::seconds(&step));

        set_plugstack("optional /usr/local/bin/stopwatch");
        // The log is outside /tmp, since there the kernel keeps root and the user from writing to each other's files.
        lab::root("n1", "install -m 666 /dev/null /run/hooks");
        lab::seconds(&step);
        let log = lab::root("n1", "sleep 1; cat /run/hooks");
        let total = |column| {
            log.lines().map(|line| line.split(' ').nth(column).unwrap().parse::<f64>().unwrap()).sum::<f64>()
        };
        assert!(log.contains("local_user_init") && log.contains("task_init"), "{log}");
        figure("hooks", total(1) / 1e6);
        figure("hooks.processes", total(2));
        set_plugstack(&installed);
    }
}
