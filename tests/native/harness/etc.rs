//! The hosts' configuration: Slurm's files, accounts, and links to the stand-in libraries.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::layout::SlurmCluster;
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

/// Writes the files that all hosts have in common.
pub fn write(common: &Tree, layers: &Path, site: &Site, hosts: usize) {
    let append = |file: &str, lines: &str| {
        common.write(file, fs::read_to_string(layers.join("tree").join(file)).unwrap() + lines);
    };
    // For `sbatch --export`, slurmd runs `su`, which refuses an account that has `x` here and no line in /etc/shadow.
    append(
        "etc/passwd",
        "user:*:1000:1000::/home/user:/bin/bash\nfabric-check:x:900:900::/nonexistent:/usr/sbin/nologin",
    );
    append("etc/group", "user:x:1000:\nfabric-check:x:900:\nrender:x:901:user");
    let hosts: String = (1..=hosts).map(|host| format!("\n{} n{host}", management_address(host))).collect();
    common.write("etc/hosts", format!("127.0.0.1 localhost{hosts}"));
    common.write("etc/resolv.conf", "");
    common
        .write("etc/munge.key", std::iter::repeat_with(fastrand::alphanumeric).take(128).collect::<String>());
    common.write("usr/local/sbin/lab-database", include_str!("../boot/database"));

    let mut preloaded = String::from("/usr/local/lib/lab-node.so");
    if let Some(gpus) = &site.gpus {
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
    common.write("etc/ld.so.preload", preloaded);
}

/// Writes Slurm's own files into `host`, which is one host's folder.
pub fn write_slurm(host: &Tree, site: &Site, cluster: &SlurmCluster, slurm_lines: &str) {
    let write = |file: &str, content: &str| host.write(&format!("upper/etc/slurm/{file}"), content);
    write("plugstack.conf", "include /etc/slurm/plugstack.conf.d/fabric-check*.conf");
    // Slurm 22.05 requires a cgroup plugin, and cgroup/v1 touches nothing here.
    let plugin = if super::suite() == "bookworm" { "cgroup/v1" } else { "disabled" };
    write("cgroup.conf", &format!("CgroupPlugin={plugin}"));

    let node_list = cluster.node_list();
    let mut conf = amend(&SLURM_CONF.replace("n[1-@NODES@]", &node_list), WITHOUT_CGROUPS);
    conf = amend(&conf, &format!("ClusterName={}\nSlurmctldHost=n{}", cluster.name, cluster.controller));
    if let Some(gpus) = &site.gpus {
        let count = gpus.pci.len();
        conf = amend(
            &conf,
            &format!("GresTypes=gpu\nNodeName={node_list} CPUs=4 RealMemory=1200 Gres=gpu:{count}"),
        );
        let lines: String =
            (0..count).map(|gpu| format!("Name=gpu File=/{}\n", gpus.device_file(gpu))).collect();
        write("gres.conf", &lines);
    }
    if let Some(size) = site.nodes_per_leaf {
        let nodes = *cluster.nodes.end();
        let leaf = |leaf| {
            format!("SwitchName=leaf{leaf} Nodes=n[{}-{}]\n", leaf * size + 1, nodes.min((leaf + 1) * size))
        };
        let last = site.leaf_of(nodes);
        let leaves: String = (0..=last).map(leaf).collect();
        write("topology.conf", &format!("{leaves}SwitchName=spine Switches=leaf[0-{last}]"));
        conf = amend(&conf, "TopologyPlugin=topology/tree");
    }
    write("slurm.conf", &amend(&conf, slurm_lines));
}
