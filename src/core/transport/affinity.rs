//! Keeping a port's workers and their buffers on the port's NUMA node. A link of 400 Gb/s can outrun the
//! path between two sockets.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A port can keep two threads busy: one that sends, and one that answers pings or polls a libfabric provider.
const CPUS_PER_PORT: usize = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuAffinity {
    pub numa_node: u16,
    /// If this is empty, the worker may run on all of the job's CPUs.
    pub cpus: BTreeSet<usize>,
}

/// Parses a list such as `0-3,8`. Returns `None` if the text is not such a list.
pub fn parse_cpu_list(text: &str) -> Option<BTreeSet<usize>> {
    let mut cpus = BTreeSet::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(usize::from));
    }
    Some(cpus)
}

/// Narrows each port's local CPUs to those that the job may use. If too few are left, the port's workers are not
/// pinned, since workers that crowd onto a few CPUs would make their rails look slow.
pub fn narrow_to_allowed(
    allowed: &BTreeSet<usize>,
    ports: &[Option<CpuAffinity>],
    gpu_workers: usize,
) -> Vec<Option<CpuAffinity>> {
    let narrow = |affinity: &CpuAffinity| {
        let numa_node = affinity.numa_node;
        let ports_on_node = ports.iter().flatten().filter(|port| port.numa_node == numa_node).count();
        let cpus = &affinity.cpus & allowed;
        let has_room = cpus.len() >= CPUS_PER_PORT * ports_on_node + gpu_workers;
        CpuAffinity { numa_node, cpus: if has_room { cpus } else { BTreeSet::new() } }
    };
    ports.iter().map(|port| port.as_ref().map(narrow)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_is_pinned_only_if_the_job_has_cpus_for_every_worker_on_its_numa_node() {
        let affinity =
            |numa_node, cpus| Some(CpuAffinity { numa_node, cpus: parse_cpu_list(cpus).unwrap_or_default() });
        let ports = [affinity(0, "0-7"), affinity(0, "0-7"), affinity(1, "8-15"), None];
        let narrowed =
            |allowed, gpu_workers| narrow_to_allowed(&parse_cpu_list(allowed).unwrap(), &ports, gpu_workers);
        assert_eq!(narrowed("0-9", 4), [affinity(0, "0-7"), affinity(0, "0-7"), affinity(1, ""), None]);
        assert_eq!(narrowed("4-9", 0), [affinity(0, "4-7"), affinity(0, "4-7"), affinity(1, "8,9"), None]);
        assert_eq!(narrowed("5-8", 0), [affinity(0, ""), affinity(0, ""), affinity(1, ""), None]);
    }

    #[test]
    fn a_malformed_list_is_rejected() {
        assert_eq!(["", "0-", "a", "0-99999999999"].map(parse_cpu_list), [None, None, None, None]);
    }
}
