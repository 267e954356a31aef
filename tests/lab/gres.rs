//! Which GPUs Slurm gives the probes.

use crate::cluster::{Cluster, ONE_GPU_A_TASK, REPORT, rails};
use crate::support::three_nodes;

#[test]
fn every_gpu_of_the_job_is_tested_with_one_a_task() {
    let lab = three_nodes();
    lab.user(&format!("{ONE_GPU_A_TASK} --fabric-check=strict {REPORT} true")).exits(0);
    assert_eq!(rails(&lab.report(), &["/gpu/status"]), ["pass"; 6]);
}

#[test]
fn only_the_jobs_own_gpus_are_touched_where_nodes_have_unequal_shares() {
    let lab = three_nodes();
    lab.fault_all("gpu-trace", "n3");
    let steps = format!("srun --fabric-check=strict {REPORT} true && srun --gres=none --fabric-check true");
    let output = lab.batch("-n5 --gpus-per-task=1", &steps);
    output.says("on 5 of 6 ports").says("host memory only (the step has no GPUs)");

    let results = rails(&lab.report(), &["/gpu/status", "/gpu/pci"]);
    let tested: Vec<_> = results[4..].iter().filter_map(|result| result.strip_prefix("pass ")).collect();
    let trace = lab.root("n3", "cat /tmp/layer/gpu-trace");
    assert!(
        tested.len() == 1 && trace.lines().all(|line| line.starts_with(&format!("gpu={} ", tested[0]))),
        "{trace}"
    );
    let sizes = trace.lines().filter_map(|line| line.split_once("allocation size=")?.1.parse::<u64>().ok());
    assert!((1..=16 << 20).contains(&sizes.sum::<u64>()), "{trace}");
}
