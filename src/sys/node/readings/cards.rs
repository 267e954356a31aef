//! What the PCI bus shows of NICs, GPUs and the bridges between them.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::Path;

use fabric_check_core::inspect::baseline::UNCORRECTABLE_PCIE_ERRORS;
use fabric_check_core::inspect::facts::{Card, NodeReadings};
use fabric_check_core::inspect::known_version;
use fabric_check_core::model::layout::Vendor;
use fabric_check_core::topology::hardware::{Gpu, Hardware};

use super::modules::Modules;
use crate::sys::node::hardware::pci;
use crate::sys::node::rooted::RootedPath;

const PCI_DEVICES: &str = "sys/bus/pci/devices";
const INFINIBAND_CLASSES: [u32; 2] = [0x0207, 0x0c06];
const BRIDGE_CLASS: u32 = 0x0604;
const DMA_CLASS: u32 = 0x0801;
const CONNECTX_8_DIRECT_DMA: u32 = 0x15b3_2100;
/// Any user may read this much of the configuration space.
const PCI_HEADER_BYTES: u64 = 64;
const FIRST_EXTENDED_CAPABILITY: u32 = 0x100;
const ACS_CAPABILITY: u32 = 0x000d;
/// The configuration space has room for this many. The limit ends a list that a card has linked in a loop.
const MAX_CAPABILITIES: usize = 480;

/// `folder` is the PCI function's folder in sysfs.
pub fn card(root: &RootedPath, folder: &RootedPath) -> Card {
    // Each of the AER files ends with its total.
    let total = |name: &str| Some((name.into(), folder.join(name).text()?.rsplit(' ').next()?.parse().ok()?));
    Card {
        function: Some(pci::function(folder)),
        driver: folder.join("driver").resolved().map(|driver| Modules::of(root).present(driver.name())),
        iommu: folder.join("iommu_group/type").text(),
        counters: UNCORRECTABLE_PCIE_ERRORS.into_iter().filter_map(total).collect(),
        ..Card::default()
    }
}

pub fn gpu(root: &RootedPath, gpu: &Gpu) -> Card {
    let address = &gpu.function.address;
    let folder = root.join(PCI_DEVICES).join(address).resolved_or_same();
    // The driver may block on a GPU that is gone.
    if has_left_the_bus(&folder) {
        return Card { is_lost: true, ..card(root, &folder) };
    }
    let firmware = match gpu.vendor {
        Vendor::Amd => folder.join("vbios_version").text(),
        Vendor::Nvidia => nvidia_vbios(root, address),
    };
    let memory_bar = match gpu.vendor {
        Vendor::Amd => 0,
        Vendor::Nvidia => 1,
    };
    Card {
        firmware: firmware.as_deref().and_then(known_version),
        bar_bytes: bar_size(&folder, memory_bar),
        ..card(root, &folder)
    }
}

/// A read that no device answers gives all ones. So may that of a device that is powered down, which the read would
/// also wake, or that a virtual machine is resetting.
fn has_left_the_bus(function: &RootedPath) -> bool {
    let is_asleep = function.join("power/runtime_status").text().is_some_and(|it| it.starts_with("suspend"));
    let header = || function.join("config").bytes(PCI_HEADER_BYTES).unwrap_or_default();
    !is_asleep && !is_for_a_guest(function) && matches!(header().iter().min(), Some(0xff))
}

fn nvidia_vbios(root: &RootedPath, address: &str) -> Option<String> {
    let information = root.join(format!("proc/driver/nvidia/gpus/{address}/information")).text()?;
    let (_, rest) = information.split_once("Video BIOS:")?;
    rest.lines().next().map(String::from)
}

/// Each line of `resource` starts with a BAR's first and last address. If NVIDIA's BAR0 has 64 bits, it takes two
/// lines, and BAR1 comes one line later.
fn bar_size(folder: &RootedPath, bar: usize) -> Option<u64> {
    let table = folder.join("resource").text()?;
    let size = |line: &str| {
        let mut addresses =
            line.split(' ').map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok());
        let first = addresses.next()??;
        let last = addresses.next()??;
        last.checked_sub(first).filter(|&size| size > 0)?.checked_add(1)
    };
    table.lines().skip(bar).take(2).find_map(size)
}

/// Records InfiniBand cards that have no RDMA device, and whether a ConnectX-8 has its direct DMA function.
pub fn scan_functions_without_ports(root: &RootedPath, hardware: &Hardware, readings: &mut NodeReadings) {
    let bus = root.join(PCI_DEVICES).resolved_or_same();
    let has_port = |address: &str| {
        hardware.ports.iter().any(|nic| {
            nic.function.as_ref().is_some_and(|function| function.address == address)
                || nic.bond.iter().any(|member| member == address)
        })
    };
    for address in bus.entries().into_iter().filter(|address| !has_port(address)) {
        let folder = bus.join(&address);
        let Some(class) = pci::hex(folder.join("class")).map(|class| class >> 8) else { continue };
        if INFINIBAND_CLASSES.contains(&class) && !is_for_a_guest(&folder) {
            readings.cards_without_rdma_device.push(address);
        } else if class == DMA_CLASS {
            readings.has_direct_dma |= pci::model(&folder) == CONNECTX_8_DIRECT_DMA;
        }
    }
}

/// A function that is meant for a virtual machine or for another network namespace shows no RDMA device here.
fn is_for_a_guest(function: &RootedPath) -> bool {
    ["physfn", "infiniband"].iter().any(|name| function.join(name).exists())
        || function.join("driver").resolved().is_some_and(|driver| driver.name().contains("vfio"))
}

/// Virtual machines, Arm and POWER need ACS and a translating IOMMU, so neither is a fault there.
pub fn isolates_by_design(root: &RootedPath) -> bool {
    // The first CPU is enough, and a large node takes long to list them all.
    let cpu = root.join("proc/cpuinfo").bytes(4096).unwrap_or_default();
    let cpu = String::from_utf8_lossy(&cpu);
    [" hypervisor", "CPU implementer", "POWER"].iter().any(|sign| cpu.contains(sign))
        || root.join("sys/hypervisor/type").exists()
}

/// The ACS Control register of each of `bridges` that exists and can be read. Only root can read them.
pub fn access_controls(root: &Path, bridges: &[String]) -> BTreeMap<String, u16> {
    if bridges.is_empty() {
        return BTreeMap::new();
    }
    let bus = RootedPath::at(root).join(PCI_DEVICES).resolved_or_same();
    let read = |address: String| {
        let folder = bus.join(&address).resolved_or_same();
        pci::hex(folder.join("class")).filter(|class| class >> 8 == BRIDGE_CLASS)?;
        Some((address, access_control(&folder)?))
    };
    // The job's user chooses `bridges`, so only names from the bus's own listing become paths.
    bus.entries().into_iter().filter(|address| bridges.contains(address)).filter_map(read).collect()
}

/// A bridge without the ACS capability gives 0, since it redirects nothing.
fn access_control(bridge: &RootedPath) -> Option<u16> {
    let config_space = bridge.join("config").open().ok()?;
    let dword_at = |offset: u32| {
        let mut bytes = [0; 4];
        config_space.read_exact_at(&mut bytes, offset.into()).ok()?;
        // A device that has left the bus reads as all ones.
        Some(u32::from_le_bytes(bytes)).filter(|&dword| dword != u32::MAX)
    };
    let mut offset = FIRST_EXTENDED_CAPABILITY;
    for _ in 0..MAX_CAPABILITIES {
        let header = dword_at(offset)?;
        if header & 0xffff == ACS_CAPABILITY {
            return (dword_at(offset + 4)? >> 16).try_into().ok();
        }
        offset = header >> 20 & !3;
        if offset < FIRST_EXTENDED_CAPABILITY {
            return Some(0);
        }
    }
    None
}
