//! Pinning a worker to the CPUs and the memory beside its NIC. Any failure leaves the worker where it was.

use std::collections::BTreeSet;
use std::ffi::c_ulong;
use std::path::Path;

use fabric_check_core::model::port::Port;
use fabric_check_core::transport::affinity::{CpuAffinity, narrow_to_allowed, parse_cpu_list};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::sys::node::rooted::RootedPath;

const THIS_THREAD: Pid = Pid::from_raw(0);

fn allowed_cpus() -> BTreeSet<usize> {
    let allowed = sched_getaffinity(THIS_THREAD).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect()
}

/// Gives an affinity for each port whose NUMA node is known.
pub(super) fn affinities(root: &Path, ports: &[Port], gpu_workers: usize) -> Vec<Option<CpuAffinity>> {
    let functions = RootedPath::at(root).join("sys/bus/pci/devices");
    let affinity = |port: &Port| {
        let function = functions.join(port.pci.as_ref()?);
        // The file holds -1 on a machine with one NUMA node.
        let numa_node = function.join("numa_node").parsed()?;
        Some(CpuAffinity { numa_node, cpus: parse_cpu_list(&function.join("local_cpulist").text()?)? })
    };
    narrow_to_allowed(&allowed_cpus(), &ports.iter().map(affinity).collect::<Vec<_>>(), gpu_workers)
}

/// Pins the calling thread, and with it the threads that it starts later.
pub fn pin_thread(affinity: &CpuAffinity) {
    let mut cpus = CpuSet::new();
    if !affinity.cpus.is_empty() && affinity.cpus.iter().all(|&cpu| cpus.set(cpu).is_ok()) {
        let _ = sched_setaffinity(THIS_THREAD, &cpus);
    }
    let node = usize::from(affinity.numa_node);
    let bits = c_ulong::BITS as usize;
    let mut nodes: Vec<c_ulong> = vec![0; node / bits + 1];
    nodes[node / bits] = 1 << (node % bits);
    // SAFETY: the kernel reads one bit fewer than is stated, which is all of the mask.
    unsafe {
        libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, nodes.as_ptr(), nodes.len() * bits + 1)
    };
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::*;
    use crate::fixtures::cluster;

    #[test]
    fn a_ports_node_is_read_where_it_has_one() {
        let root = tempfile::tempdir().unwrap();
        let ports = cluster(1, 3).remove(0).ports;
        for (port, numa_node) in ports.iter().zip(["1\n", "-1\n"]) {
            let function = root.path().join("sys/bus/pci/devices").join(port.pci.as_ref().unwrap());
            fs::create_dir_all(&function).unwrap();
            fs::write(function.join("numa_node"), numa_node).unwrap();
            fs::write(function.join("local_cpulist"), "2000-2007\n").unwrap();
        }
        assert_eq!(
            affinities(root.path(), &ports, 0),
            [Some(CpuAffinity { numa_node: 1, cpus: [].into() }), None, None]
        );
    }

    #[test]
    fn later_threads_stay_pinned_and_an_affinity_that_does_not_exist_does_no_harm() {
        let cpus_after = |numa_node, cpus: &BTreeSet<usize>| {
            let affinity = CpuAffinity { numa_node, cpus: cpus.clone() };
            let work = move || {
                pin_thread(&affinity);
                thread::spawn(allowed_cpus).join().unwrap()
            };
            thread::spawn(work).join().unwrap()
        };
        let last = allowed_cpus().into_iter().rev().take(1).collect();
        assert_eq!(cpus_after(0, &last), last);
        assert_eq!(cpus_after(999, &[5000].into()), allowed_cpus());
    }
}
