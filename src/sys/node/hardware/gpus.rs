//! GPUs, and the device files through which each is used.

use std::time::Duration;

use fabric_check_core::model::layout::Vendor;
use fabric_check_core::topology::hardware::{Gpu, gpu_vendor, is_gpu_class};

use super::pci;
use crate::sys::node::rooted::RootedPath;
use crate::sys::os::clock::all_with_timeout;

pub fn read(root: &RootedPath, timeout: Duration) -> Vec<Gpu> {
    let bus = root.join("sys/bus/pci/devices");
    let mut gpus: Vec<_> = bus.entries().iter().filter_map(|address| gpu(&bus.join(address))).collect();
    add_nvidia_device_files(root, &mut gpus, timeout);
    add_amd_partitions(root, &mut gpus);
    gpus
}

fn gpu(entry: &RootedPath) -> Option<Gpu> {
    // One read rules out most of a node's hundreds of functions.
    let class = pci::hex(entry.join("class")).filter(|&class| is_gpu_class(class))?;
    let vendor = gpu_vendor(class, pci::model(entry))?;
    // A virtual function is a share of a GPU that is listed itself.
    if entry.join("physfn").exists() {
        return None;
    }
    let mut device_nodes = entry.join("drm").entries();
    device_nodes.retain(|name| name.starts_with("renderD"));
    Some(Gpu { function: pci::function(&entry.resolved()?), vendor, device_nodes })
}

/// The number on the line that starts with `key`.
fn field(text: &str, key: &str) -> Option<u32> {
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

fn add_nvidia_device_files(root: &RootedPath, gpus: &mut [Gpu], timeout: Duration) {
    let gpus: Vec<_> = gpus.iter_mut().filter(|gpu| gpu.vendor == Vendor::Nvidia).collect();
    let reads = gpus.iter().map(|gpu| {
        let file = root.join(format!("proc/driver/nvidia/gpus/{}/information", gpu.function.address));
        move || field(&file.text()?, "Device Minor:")
    });
    let minors = all_with_timeout(timeout, reads);
    for (gpu, minor) in gpus.into_iter().zip(minors) {
        gpu.device_nodes.extend(minor.flatten().map(|minor| format!("nvidia{minor}")));
    }
}

/// Each partition of an AMD GPU has a render node of its own, and no PCI function.
fn add_amd_partitions(root: &RootedPath, gpus: &mut [Gpu]) {
    let nodes = root.join("sys/class/kfd/kfd/topology/nodes");
    for node in nodes.entries() {
        let properties = nodes.join(node).join("properties").text().unwrap_or_default();
        let Some(minor) = field(&properties, "drm_render_minor ").filter(|&minor| minor > 0) else {
            continue;
        };
        let Some(location) = field(&properties, "location_id ") else { continue };
        let domain = field(&properties, "domain ").unwrap_or(0);
        let bus = location >> 8 & 0xff;
        let device = location >> 3 & 0x1f;
        let gpu_at = |function: u32| {
            let address = format!("{domain:04x}:{bus:02x}:{device:02x}.{function}");
            gpus.iter().position(|gpu| gpu.vendor == Vendor::Amd && gpu.function.address == address)
        };
        // The driver puts the partition's number where the function's would be.
        let Some(owner) = gpu_at(location & 7).or_else(|| gpu_at(0)) else { continue };
        let name = format!("renderD{minor}");
        if !gpus[owner].device_nodes.contains(&name) {
            gpus[owner].device_nodes.push(name);
        }
    }
}
