//! The files that all nodes have in common: Slurm's configuration, accounts, and links to the stand-in libraries.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::network::management_address;
use super::site::Site;
use crate::tree::Tree;

/// The QEMU lab's slurm.conf. [`WITHOUT_CGROUPS`] replaces the lines that need cgroups.
const SLURM_CONF: &str = include_str!("../../lab/guest/slurm.conf");
const WITHOUT_CGROUPS: &str =
    "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nJobAcctGatherType=jobacct_gather/none";

/// Each of `lines` replaces the one with its key. Nodes and partitions are told apart by their names.
pub fn amend(conf: &str, lines: &str) -> String {
    fn key(line: &str) -> Option<&str> {
        let is_named = line.starts_with("NodeName=") || line.starts_with("PartitionName=");
        line.split(if is_named { ' ' } else { '=' }).next()
    }
    let mut amended: Vec<_> = conf.lines().collect();
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match amended.iter().position(|old| key(old) == key(line)) {
            Some(index) => amended[index] = line,
            None => amended.push(line),
        }
    }
    amended.join("\n")
}

pub fn write(common: &Tree, layers: &Path, site: &Site, nodes: usize, slurm_lines: &str) {
    let append = |file: &str, lines: &str| {
        common.write(file, fs::read_to_string(layers.join("tree").join(file)).unwrap() + lines);
    };
    append(
        "etc/passwd",
        "user:x:1000:1000::/home/user:/bin/bash\nfabric-check:x:900:900::/nonexistent:/usr/sbin/nologin",
    );
    append("etc/group", "user:x:1000:\nfabric-check:x:900:\nrender:x:901:user");
    let hosts: String = (1..=nodes).map(|node| format!("\n{} n{node}", management_address(node))).collect();
    common.write("etc/hosts", format!("127.0.0.1 localhost{hosts}"));
    common.write("etc/resolv.conf", "");
    common
        .write("etc/munge.key", std::iter::repeat_with(fastrand::alphanumeric).take(128).collect::<String>());
    common.write("etc/slurm/plugstack.conf", "include /etc/slurm/plugstack.conf.d/fabric-check*.conf");
    // Slurm 22.05 requires a cgroup plugin, and cgroup/v1 touches nothing here.
    let plugin = if super::suite() == "bookworm" { "cgroup/v1" } else { "disabled" };
    common.write("etc/slurm/cgroup.conf", format!("CgroupPlugin={plugin}"));

    let mut conf = amend(&SLURM_CONF.replace("@NODES@", &nodes.to_string()), WITHOUT_CGROUPS);
    let mut preloaded = String::from("/usr/local/lib/lab-node.so");
    if let Some(gpus) = &site.gpus {
        let count = gpus.pci.len();
        conf = amend(
            &conf,
            &format!("GresTypes=gpu\nNodeName=n[1-{nodes}] CPUs=4 RealMemory=1200 Gres=gpu:{count}"),
        );
        let lines: String =
            (0..count).map(|gpu| format!("Name=gpu File=/{}\n", gpus.device_file(gpu))).collect();
        common.write("etc/slurm/gres.conf", lines);
        let runtimes: &[_] = match gpus.are_nvidia() {
            true => &[("cuda", "libcuda.so.1")],
            false => &[("hip", "libamdhip64.so.6"), ("hip", "libhsa-runtime64.so.1")],
        };
        for (folder, library) in runtimes {
            let link = common.prepare(&format!("usr/lib/x86_64-linux-gnu/{library}"));
            symlink(format!("/usr/local/lib/lab-{folder}/{library}"), link).unwrap();
        }
        preloaded += " /usr/local/lib/lab-gate.so";
    }
    if let Some(size) = site.nodes_per_leaf {
        let leaf = |leaf| {
            format!("SwitchName=leaf{leaf} Nodes=n[{}-{}]\n", leaf * size + 1, nodes.min((leaf + 1) * size))
        };
        let last = site.leaf_of(nodes);
        let leaves: String = (0..=last).map(leaf).collect();
        common.write("etc/slurm/topology.conf", format!("{leaves}SwitchName=spine Switches=leaf[0-{last}]"));
        conf = amend(&conf, "TopologyPlugin=topology/tree");
    }
    common.write("etc/slurm/slurm.conf", amend(&conf, slurm_lines));
    common.write("etc/ld.so.preload", preloaded);
}
