//! NICs and GPUs under PCIe switches that a real kernel has enumerated.

use crate::cluster::Cluster;
use crate::cluster::gpus::peer_memory_passes_on_each_rails_own_gpu;
use crate::support::{Lab, three_nodes};

/// Mounts the output of the command `writer` over `path`, until the test ends.
fn overlay(lab: &Lab, node: &str, path: &str, mode: u16, writer: &str) {
    lab.afterwards(&format!("! mountpoint -q {path} || umount {path}"));
    lab.root(
        node,
        &format!(
            "file=$(mktemp); {{ {writer}; }} >$file; chmod {mode} $file; mount --bind $file {path}; rm $file"
        ),
    );
}

#[test]
fn peer_memory_passes_with_a_management_nic_and_swapped_names() {
    let lab = three_nodes();
    lab.add_management_nic("n1");
    lab.fault("swapped", "n2", 0);
    peer_memory_passes_on_each_rails_own_gpu(&lab);
}

#[test]
fn the_warden_reads_the_acs_that_explains_a_dead_gpudirect_path() {
    let lab = three_nodes();
    let bridge = lab.root("n2", "basename $(dirname $(realpath /sys/bus/pci/devices/0000:2e:00.0))");
    let config_space = r"head -c 256 /dev/zero; printf '\x0d\0\x01\0\0\0\x1d\0'";
    overlay(&lab, "n2", &format!("/sys/bus/pci/devices/{bridge}/config"), 600, config_space);
    overlay(&lab, "n2", "/proc/cpuinfo", 644, "sed 's/ hypervisor//' /proc/cpuinfo");
    lab.fault("gpu-dead", "n2", 1);
    let why = format!("why   ACS redirect is on at {bridge}, between this GPU and its NIC");
    lab.user("srun -N3 --gres=gpu:2 --fabric-check true").exits(69).says(&why).says("n2 drained");
}
