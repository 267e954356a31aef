//! Asking Slurm to give the probes every GPU that the job holds on their nodes.
//!
//! Left to itself, a step of one task a node gets only one task's share.

use super::record::Record;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuRequest {
    /// The job has no GPUs, or none that Slurm shows. The probes get what a step gets by default.
    Nothing,
    /// The user's step has `--gres=none`.
    Declined,
    /// The job has this many GPUs on each node.
    Each(usize),
    /// The job's nodes have unequal numbers of GPUs, or Slurm does not show how many.
    Uncounted,
}

/// Whether a job's or a step's record has a line such as `TresPerTask=cpu=4,gres/gpu:h100=1`. Slurm 22.05
/// writes `gres:gpu`.
fn asks_for_gpus(record: Record<'_>) -> bool {
    let is_for_gpus = |request: &str| {
        let words: Vec<_> = request.split(['/', ':', '=']).skip_while(|&word| word == "gres").collect();
        words.first() == Some(&"gpu") && words.last() != Some(&"0")
    };
    let lines = record.body().filter_map(|line| line.strip_prefix("TresPer")?.split_once('='));
    lines.flat_map(|(_, requests)| requests.split(',')).any(is_for_gpus)
}

/// Reads `gpu:h100:2(IDX:0,2),gpu:1(IDX:3),nic:1(IDX:0)`, or `gpu:h100(CNT:2)` where there are no device files.
fn count_gpus(gres: &str) -> usize {
    gres.split(')').filter_map(gpus_in_entry).sum()
}

/// `entry` lacks its closing bracket, and may start with earlier resources that have no brackets at all.
fn gpus_in_entry(entry: &str) -> Option<usize> {
    let (resources, detail) = entry.split_once('(')?;
    let resource = resources.rsplit(',').next()?;
    if resource.split(':').next() != Some("gpu") {
        return None;
    }
    detail.strip_prefix("CNT:").or(resource.rsplit(':').next())?.parse().ok()
}

impl GpuRequest {
    /// The job's record has each node's GPUs only if scontrol was asked for its details.
    pub fn of(job: Record<'_>, step: &[Record<'_>]) -> Self {
        let on_nodes =
            job.lines().iter().filter_map(|line| line.strip_prefix("     Nodes=")?.split_once(" GRES="));
        let counts = on_nodes.map(|(_, gres)| count_gpus(gres));
        let step_asks = step.iter().copied().any(asks_for_gpus);
        match (counts.clone().min(), counts.max()) {
            // A step repeats its job's request unless it is told otherwise. A job of whole nodes has none.
            _ if asks_for_gpus(job) && !step_asks => Self::Declined,
            (None, _) if step_asks => Self::Uncounted,
            (None | Some(0), _) => Self::Nothing,
            (Some(least), most) if Some(least) == most => Self::Each(least),
            _ => Self::Uncounted,
        }
    }

    /// The option for the srun that starts the probes.
    pub fn srun_option(self) -> Option<String> {
        match self {
            Self::Nothing => None,
            Self::Declined => Some("--gres=none".into()),
            Self::Each(count) => Some(format!("--gres=gpu:{count}")),
            // A step's request by the socket has no count, and so gets all. Slurm 24.11 refuses an
            // overlapping step that asks for the true total with --gpus.
            Self::Uncounted => Some("--gpus-per-socket=1".into()),
        }
    }

    pub fn has_gpus(self) -> bool {
        matches!(self, Self::Each(_) | Self::Uncounted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::step::record::lines;

    fn request_of(job: &str, step: &str) -> GpuRequest {
        GpuRequest::of(Record(&lines(job)), &[Record(&lines(step))])
    }

    #[test]
    fn gpus_of_every_type_are_counted_and_nothing_else() {
        for (gres, count) in [
            ("", 0),
            ("gpu(CNT:2),gpu:4090(CNT:1),tmp(CNT:5)", 3),
            ("gpu:8(IDX:0-7)", 8),
            ("nic:2(IDX:0,1),gpu:h100:2(IDX:0,2),gpu:1g.10gb:1(IDX:3)", 3),
            ("shard:4(0/4,4/4),gpu_mem:16(CNT:16),tmp:5,gpu:1(IDX:0)", 1),
        ] {
            assert_eq!(count_gpus(gres), count, "{gres}");
        }
    }

    #[test]
    fn the_probes_ask_for_all_that_the_job_has() {
        let two = "   NumNodes=3\n     Nodes=n[1-2] CPU_IDs=0-1 Mem=512 GRES=gpu:2(IDX:0-1)\n";
        let one = "     Nodes=n3 CPU_IDs=0 Mem=256 GRES=gpu:1(IDX:0)\n";
        let asks = "   TresPerTask=gres/gpu:1\n";
        for (job, step, expected) in [
            ([two, asks].concat(), asks, GpuRequest::Each(2)),
            ([two, one, asks].concat(), asks, GpuRequest::Uncounted),
            ([two, asks].concat(), "   Name=app", GpuRequest::Declined),
            (two.into(), "   Name=app", GpuRequest::Each(2)),
            ("     Nodes=n1 CPU_IDs=0 Mem=256 GRES=".into(), "   Name=app", GpuRequest::Nothing),
        ] {
            assert_eq!(request_of(&job, step), expected, "{job}");
        }
    }

    #[test]
    fn without_details_the_steps_request_decides() {
        let asks = "   TresPerNode=gres/gpu:2";
        let plain = "   Name=app";
        assert_eq!([request_of(asks, asks), request_of(plain, asks)], [GpuRequest::Uncounted; 2]);
        assert_eq!(
            [request_of(asks, plain), request_of(plain, plain)],
            [GpuRequest::Declined, GpuRequest::Nothing]
        );
    }

    #[test]
    fn a_request_for_gpus_is_known_in_each_releases_spelling() {
        let asks = |request| asks_for_gpus(Record(&[format!("   TresPerTask={request}")]));
        for request in
            ["gres:gpu:2", "gres/gpu", "gres/gpu:h100:1", "cpu=4,gres/gpu=1", "gres/nic:1,gres/gpu:a=2"]
        {
            assert!(asks(request), "{request}");
        }
        for request in
            ["cpu=4", "gres/gpu_mem:16", "gres:vgpu:1", "gres/shard:gpu:1", "gres/gpu:0", "license/gpu=1"]
        {
            assert!(!asks(request), "{request}");
        }
    }
}
