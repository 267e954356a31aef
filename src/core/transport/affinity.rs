//! Keeping a port's workers and their buffers on its side of the machine. A link of 400 Gb/s can outrun the
//! path between two sockets.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A port can keep two threads busy: one that sends, and one that answers pings or drives a provider.
const CPUS_FOR_A_PORT: usize = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuAffinity {
    pub numa_node: u16,
    /// With none, the worker stays on all of the job's.
    pub cpus: BTreeSet<usize>,
}

/// From a list such as `0-3,8`; `None` if it is none.
pub fn cpu_list(text: &str) -> Option<BTreeSet<usize>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    Some(
        text.split(',')
            .map(range)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .flatten()
            .map(usize::from)
            .collect(),
    )
}

/// Narrows each port's own CPUs to the job's. Workers that crowded onto a few would make their rails look slow.
pub fn narrow_to_allowed(
    allowed: &BTreeSet<usize>,
    ports: &[Option<CpuAffinity>],
    gpu_workers: usize,
) -> Vec<Option<CpuAffinity>> {
    let narrow = |home: &CpuAffinity| {
        let neighbours = ports.iter().flatten().filter(|it| it.numa_node == home.numa_node).count();
        let cpus =
            Some(&home.cpus & allowed).filter(|it| it.len() >= CPUS_FOR_A_PORT * neighbours + gpu_workers);
        CpuAffinity { numa_node: home.numa_node, cpus: cpus.unwrap_or_default() }
    };
    ports.iter().map(|port| port.as_ref().map(narrow)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_moves_only_where_the_job_has_room_for_all_its_neighbours() {
        let home =
            |numa_node, cpus| Some(CpuAffinity { numa_node, cpus: cpu_list(cpus).unwrap_or_default() });
        let ports = [home(0, "0-7"), home(0, "0-7"), home(1, "8-15"), None];
        let placed =
            |allowed, gpu_workers| narrow_to_allowed(&cpu_list(allowed).unwrap(), &ports, gpu_workers);
        assert_eq!(placed("0-9", 4), [home(0, "0-7"), home(0, "0-7"), home(1, ""), None]);
        assert_eq!(placed("4-9", 0), [home(0, "4-7"), home(0, "4-7"), home(1, "8,9"), None]);
        assert_eq!(placed("5-8", 0), [home(0, ""), home(0, ""), home(1, ""), None]);
    }

    #[test]
    fn what_is_no_list_names_no_cpu() {
        assert_eq!(["", "0-", "a", "0-99999999999"].map(cpu_list), [None, None, None, None]);
    }
}
