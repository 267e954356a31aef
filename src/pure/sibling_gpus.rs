//! Asking Slurm to give the probes every GPU that the job holds on their nodes.
//!
//! Left to itself, a step of one task a node gets only one task's share.

use crate::settings::config::HostList;

/// A job's GPUs, from `scontrol --details show job`.
#[derive(Debug, Default, PartialEq)]
pub struct JobGpus {
    /// Each with the count on every one of its nodes.
    counts: Vec<(HostList, usize)>,
    /// The job named GPUs in its request, rather than getting them with whole nodes.
    asked: bool,
}

/// Whether a job's or a step's record has a line such as `TresPerTask=gres/gpu:1`.
fn asks_for_gpus(record: &[String]) -> bool {
    let lines = record.iter().map(|line| line.trim_start());
    lines.filter_map(|line| line.strip_prefix("TresPer")).any(|request| request.contains("gpu"))
}

/// From `gpu:h100:2(IDX:0,2),gpu:1(IDX:3),nic:1(IDX:0)`.
fn count_gpus(gres: &str) -> usize {
    let count = |entry: &str| {
        let name = entry.split('(').next()?.rsplit(',').next()?;
        name.strip_prefix("gpu:")?.rsplit(':').next()?.parse::<usize>().ok()
    };
    gres.split(')').filter_map(count).sum()
}

impl JobGpus {
    pub fn of(record: &[String]) -> Self {
        let counted = |line: &String| {
            let (nodes, rest) = line.trim_start().strip_prefix("Nodes=")?.split_once(' ')?;
            Some((nodes.to_owned().try_into().ok()?, count_gpus(rest.split_once("GRES=")?.1)))
        };
        Self { counts: record.iter().filter_map(counted).collect(), asked: asks_for_gpus(record) }
    }

    /// A step repeats its job's request, unless it was given `--gres=none`.
    pub fn declined_by(&self, step_record: &[String]) -> bool {
        self.asked && !asks_for_gpus(step_record)
    }

    pub fn on(&self, nodes: &[String]) -> Vec<usize> {
        let count = |node: &String| self.counts.iter().find(|it| it.0.contains(node)).map_or(0, |it| it.1);
        nodes.iter().map(count).collect()
    }

    /// The count, if every node of the job has the same.
    pub fn even(&self) -> Option<usize> {
        let first = self.counts.first().map_or(0, |entry| entry.1);
        self.counts.iter().all(|entry| entry.1 == first).then_some(first)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    /// The job has no GPUs.
    Nothing,
    Declined,
    Each(usize),
    Total(usize),
}

impl Share {
    /// From the count on each of the step's nodes.
    pub fn of(counts: &[usize]) -> Self {
        match (counts.iter().min(), counts.iter().max()) {
            // Slurm has no way to ask for GPUs on some nodes only.
            (None | Some(0), _) => Self::Nothing,
            (Some(&least), most) if Some(&least) == most => Self::Each(least),
            _ => Self::Total(counts.iter().sum()),
        }
    }

    pub fn option(self) -> Option<String> {
        match self {
            Self::Nothing => None,
            Self::Declined => Some("--gres=none".into()),
            Self::Each(count) => Some(format!("--gres=gpu:{count}")),
            Self::Total(count) => Some(format!("--gpus={count}")),
        }
    }

    pub fn has_gpus(self) -> bool {
        matches!(self, Self::Each(_) | Self::Total(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(text: &str) -> Vec<String> {
        text.lines().map(String::from).collect()
    }

    #[test]
    fn gpus_of_every_type_are_counted_and_nothing_else() {
        for (gres, count) in [
            ("", 0),
            ("gpu:8(IDX:0-7)", 8),
            ("nic:2(IDX:0,1),gpu:h100:2(IDX:0,2),gpu:1g.10gb:1(IDX:3)", 3),
            ("shard:4(0/4,4/4),gpu_mem:16(CNT:16),tmp:5,gpu:1(IDX:0)", 1),
        ] {
            assert_eq!(count_gpus(gres), count, "{gres}");
        }
    }

    #[test]
    fn the_probes_ask_for_all_that_the_job_has() {
        let job = JobGpus::of(&record(
            "   NumNodes=3\n     Nodes=n[1-2] CPU_IDs=0-1 Mem=512 GRES=gpu:2(IDX:0-1)\n     \
             Nodes=n3 CPU_IDs=0 Mem=256 GRES=gpu:1(IDX:0)\n   TresPerTask=gres/gpu:1",
        ));
        assert_eq!((job.even(), job.on(&record("n2\nn3"))), (None, vec![2, 1]));
        let option = |counts: &[usize]| Share::of(counts).option();
        assert_eq!(option(&[2, 2]).as_deref(), Some("--gres=gpu:2"));
        assert_eq!(option(&[2, 2, 1]).as_deref(), Some("--gpus=5"));
        assert_eq!(option(&[0]), None);

        assert!(job.declined_by(&record("   Name=app")));
        assert!(!job.declined_by(&record("   TresPerNode=gres:gpu:1")));
        assert!(!JobGpus::of(&record("  Nodes=n1 GRES=gpu:8(IDX:0-7)")).declined_by(&[]));
    }
}
