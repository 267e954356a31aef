//! Asking Slurm to give the probes the generic resources (GRES) that the user's step has, such as GPUs and NICs.
//!
//! Left to itself, a step of one task a node gets only one task's share. A step that names one GRES gets no others.

use std::collections::BTreeMap;

use super::record::Record;

const GPU: &str = "gpu";
/// These are shares of a GPU, which Slurm gives to no step that also asks for whole GPUs.
const GPU_SHARES: [&str; 2] = ["mps", "shard"];

#[derive(Clone, Debug, Default, PartialEq)]
pub enum GresRequest {
    /// Neither the step nor its job has any.
    #[default]
    Unnamed,
    /// The user's step has `--gres=none`.
    Declined,
    /// `others` has each GRES that is not a GPU, with its count on one node as `--gres` takes it, if that is known.
    Named { gpus: bool, others: BTreeMap<String, Option<String>> },
}

/// One entry of a line such as `TresPerTask=cpu=4,gres/gpu:h100=1`.
struct Entry<'a> {
    name: &'a str,
    /// The type and the count, as in `h100:2`. This is `None` unless the count is for each node.
    on_each_node: Option<String>,
}

/// Slurm 22.05 writes `gres:gpu`, and sometimes only `gpu`.
fn entries(record: Record<'_>) -> impl Iterator<Item = Entry<'_>> {
    let lines = record.body().filter_map(|line| line.strip_prefix("TresPer")?.split_once('='));
    let requests =
        lines.flat_map(|(per, requests)| requests.trim().split(',').map(move |request| (per, request)));
    requests.filter_map(|(per, request)| {
        let words: Vec<_> = request.split(['/', ':', '=']).collect();
        let (name, rest) = match words[..] {
            ["gres", name, ref rest @ ..] | [name @ GPU, ref rest @ ..] => (name, rest),
            _ => return None,
        };
        let amount = if rest.is_empty() { "1".into() } else { rest.join(":") };
        (rest.last() != Some(&"0")).then(|| Entry { name, on_each_node: (per == "Node").then_some(amount) })
    })
}

/// Counts the devices in `gpu:h100:2(IDX:0,2),gpu:1(IDX:3),tmp(CNT:5),nic:1(IDX:0)`. `tmp` has no device files.
fn count_devices(gres: &str) -> BTreeMap<&str, u64> {
    let mut counts = BTreeMap::new();
    for (resources, detail) in gres.split(')').filter_map(|entry| entry.split_once('(')) {
        let mut words = resources.rsplit(',').next().unwrap_or_default().split(':');
        if let (Some(name), Some(Ok(count))) = (words.next(), words.next_back().map(str::parse::<u64>))
            && detail.starts_with("IDX:")
        {
            *counts.entry(name).or_default() += count;
        }
    }
    counts
}

/// The devices that the job holds on every one of its nodes. Only `scontrol show job --details` shows them.
fn devices_on_each_node(job: Record<'_>) -> Option<BTreeMap<&str, u64>> {
    let on_nodes =
        job.lines().iter().filter_map(|line| line.strip_prefix("     Nodes=")?.split_once(" GRES="));
    let in_both = |one: BTreeMap<_, u64>, other: BTreeMap<_, u64>| {
        one.into_iter().filter_map(|(name, count)| Some((name, count.min(*other.get(name)?)))).collect()
    };
    on_nodes.map(|(_, gres)| count_devices(gres)).reduce(in_both)
}

/// Slurm 26.05 has the field `Exclusive`. Earlier releases show `--exclusive` under `OverSubscribe`.
fn holds_whole_nodes(job: Record<'_>) -> bool {
    match job.value("Exclusive") {
        Some(value) => ["NODE", "TOPO"].contains(&value),
        None => job.value("OverSubscribe").is_some_and(|value| ["NO", "TOPO"].contains(&value)),
    }
}

/// A job of whole nodes holds devices that it has not asked for. Without the job's details, the GPUs are a guess, and
/// Slurm refuses the step at once if the guess is wrong.
fn unasked_devices(job: Record<'_>, site_has_gpus: bool) -> impl Iterator<Item = Entry<'_>> {
    let names = match devices_on_each_node(job) {
        Some(held) => held.into_keys().collect(),
        None => Vec::from_iter((site_has_gpus && holds_whole_nodes(job)).then_some(GPU)),
    };
    let has_share = entries(job).any(|entry| GPU_SHARES.contains(&entry.name));
    let names =
        names.into_iter().filter(move |name| !GPU_SHARES.contains(name) && (*name != GPU || !has_share));
    names.map(|name| Entry { name, on_each_node: None })
}

impl GresRequest {
    /// `site_has_gpus` says that Slurm's `GresTypes` has them.
    pub fn of_step(job: Record<'_>, step: &[Record<'_>], site_has_gpus: bool) -> Self {
        let held = devices_on_each_node(job).unwrap_or_default();
        match Self::of_entries(step.iter().copied().flat_map(entries), &held) {
            // A step repeats its job's request unless it is told otherwise.
            Self::Unnamed if entries(job).next().is_some() => Self::Declined,
            // Unless the site constrains devices, such a step can use all that its job holds.
            Self::Unnamed => Self::of_job(job, site_has_gpus),
            request => request,
        }
    }

    pub fn of_job(job: Record<'_>, site_has_gpus: bool) -> Self {
        let held = devices_on_each_node(job).unwrap_or_default();
        Self::of_entries(entries(job).chain(unasked_devices(job, site_has_gpus)), &held)
    }

    fn of_entries<'a>(entries: impl Iterator<Item = Entry<'a>>, held: &BTreeMap<&str, u64>) -> Self {
        let mut gpus = false;
        let mut others = BTreeMap::new();
        for Entry { name, on_each_node } in entries {
            if name == GPU {
                gpus = true;
            } else {
                others.insert(name.to_owned(), held.get(name).map(u64::to_string).or(on_each_node));
            }
        }
        if gpus || !others.is_empty() { Self::Named { gpus, others } } else { Self::Unnamed }
    }

    /// Whether the job's details would tell how many of some GRES to ask for.
    pub fn lacks_a_count(&self) -> bool {
        matches!(self, Self::Named { others, .. } if others.values().any(Option::is_none))
    }

    /// The options for the srun that starts the probes.
    pub fn srun_options(&self) -> Vec<String> {
        match self {
            Self::Unnamed => Vec::new(),
            Self::Declined => vec!["--gres=none".into()],
            Self::Named { gpus, others } => {
                let counted: Vec<_> = others
                    .iter()
                    .map(|(name, amount)| format!("{name}:{}", amount.as_deref().unwrap_or("1")))
                    .collect();
                let others = (!counted.is_empty()).then(|| format!("--gres={}", counted.join(",")));
                // A step's request by the socket has no count, and so gets all. Slurm 24.11 refuses an
                // overlapping step that asks for the true total with --gpus.
                others.into_iter().chain(gpus.then(|| "--gpus-per-socket=1".into())).collect()
            }
        }
    }

    pub fn has_gpus(&self) -> bool {
        matches!(self, Self::Named { gpus: true, .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::step::record::lines;

    const ALL_GPUS: &str = "--gpus-per-socket=1";
    const PLAIN: &str = "   Name=app";
    const DETAILS: &str = "     Nodes=n[1-2] CPU_IDs=0-1 Mem=512 GRES=gpu:2(IDX:0-1),nic:4(IDX:0-3),tmp(CNT:5)\n     \
                           Nodes=n3 CPU_IDs=0 Mem=256 GRES=gpu:1(IDX:0),nic:a:1(IDX:0),nic:b:2(IDX:1,2)\n";

    fn of_step(job: &str, step: &str) -> GresRequest {
        GresRequest::of_step(Record(&lines(job)), &[Record(&lines(step))], true)
    }

    fn options(job: &str, step: &str) -> String {
        of_step(job, step).srun_options().join(" ")
    }

    #[test]
    fn the_probes_ask_for_every_gres_that_the_step_has() {
        let gpus = "   TresPerTask=gres/gpu:1\n";
        let both = "   TresPerNode=gres/gpu:h100:2,gres/nic:mlx:2,gres/fpga\n";
        assert_eq!(options(gpus, gpus), ALL_GPUS);
        assert_eq!(options(both, both), format!("--gres=fpga:1,nic:mlx:2 {ALL_GPUS}"));
        assert_eq!(options(both, gpus), ALL_GPUS);
        assert_eq!(options(PLAIN, "   TresPerNode=gres:shard:1"), "--gres=shard:1");
        assert_eq!([options(gpus, PLAIN), options(PLAIN, PLAIN)], ["--gres=none", ""]);
    }

    #[test]
    fn a_count_by_the_task_needs_the_jobs_details() {
        let by_task = "   TresPerTask=cpu=4,gres/nic=1";
        assert!(of_step(PLAIN, by_task).lacks_a_count() && !of_step(DETAILS, by_task).lacks_a_count());
        assert_eq!([options(PLAIN, by_task), options(DETAILS, by_task)], ["--gres=nic:1", "--gres=nic:3"]);
    }

    #[test]
    fn a_job_of_whole_nodes_is_checked_with_all_that_it_holds() {
        let of_job = |job: &str, site_has_gpus| {
            GresRequest::of_job(Record(&lines(job)), site_has_gpus).srun_options().join(" ")
        };
        for whole in ["   OverSubscribe=NO Contiguous=0\n", "   OverSubscribe=NO Exclusive=NODE\n"] {
            assert_eq!(
                [of_job(whole, false), of_job(whole, true), options(whole, PLAIN)],
                ["", ALL_GPUS, ALL_GPUS]
            );
            assert_eq!(of_job(&format!("{whole}   TresPerNode=gres/shard:2"), true), "--gres=shard:2");
        }
        for shared in ["   OverSubscribe=OK Contiguous=0", "   OverSubscribe=NO Exclusive=NO"] {
            assert_eq!(of_job(shared, true), "");
        }
        assert_eq!(of_job(DETAILS, true), format!("--gres=nic:3 {ALL_GPUS}"));
    }

    #[test]
    fn a_request_for_gpus_is_known_in_each_releases_spelling() {
        let asks = |request| of_step(PLAIN, &format!("   TresPerTask={request}")).has_gpus();
        for request in [
            "gres:gpu:2",
            "gpu:2",
            "gres/gpu",
            "gres/gpu:h100:1",
            "cpu=4,gres/gpu=1",
            "gres/nic:1,gres/gpu:a=2",
        ] {
            assert!(asks(request), "{request}");
        }
        for request in
            ["cpu=4", "gres/gpu_mem:16", "gres:vgpu:1", "gres/shard:gpu:1", "gres/gpu:0", "license/gpu=1"]
        {
            assert!(!asks(request), "{request}");
        }
    }
}
