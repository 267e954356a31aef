//! What the PCI bus shows of NICs, GPUs and the bridges between them.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::Path;

use fabric_check_core::inspect::baseline::UNCORRECTABLE;
use fabric_check_core::inspect::facts::{Card, NodeReadings};
use fabric_check_core::inspect::known_version;
use fabric_check_core::model::layout::Vendor;
use fabric_check_core::topology::hardware::{Gpu, Hardware};

use super::modules::Modules;
use crate::sys::node::hardware::pci;
use crate::sys::node::rooted::Rooted;

const BUS: &str = "sys/bus/pci/devices";
const INFINIBAND_CLASSES: [u32; 2] = [0x0207, 0x0c06];
const BRIDGE_CLASS: u32 = 0x0604;
const DMA_CLASS: u32 = 0x0801;
const CONNECTX_8_DIRECT_DMA: u32 = 0x15b3_2100;
const FIRST_EXTENDED_CAPABILITY: u32 = 0x100;
const ACS_CAPABILITY: u32 = 0x000d;
/// As many as fit in the configuration space. A card may link them in a loop.
const MAX_CAPABILITIES: usize = 480;

/// `folder` is the function's own.
pub fn card(root: &Rooted, folder: &Rooted) -> Card {
    // Each file ends with its total.
    let total = |name: &str| Some((name.into(), folder.join(name).text()?.rsplit(' ').next()?.parse().ok()?));
    Card {
        function: Some(pci::function(folder)),
        driver: folder.join("driver").resolved().map(|driver| Modules::of(root).present(driver.name())),
        iommu: folder.join("iommu_group/type").text(),
        counters: UNCORRECTABLE.into_iter().filter_map(total).collect(),
        ..Card::default()
    }
}

pub fn gpu(root: &Rooted, gpu: &Gpu) -> Card {
    let address = &gpu.function.address;
    let folder = root.join(BUS).join(address).direct();
    let (firmware, bar) = match gpu.vendor {
        Vendor::Amd => (folder.join("vbios_version").text(), 0),
        Vendor::Nvidia => {
            let text = root.join(format!("proc/driver/nvidia/gpus/{address}/information")).text();
            (text.and_then(|it| Some(it.split_once("Video BIOS:")?.1.lines().next()?.into())), 1)
        }
    };
    Card {
        firmware: firmware.as_deref().and_then(known_version),
        bar_bytes: bar_size(&folder, bar),
        ..card(root, &folder)
    }
}

/// Its line has the first address and the last. NVIDIA's BAR0 takes one line, and may take two.
fn bar_size(folder: &Rooted, bar: usize) -> Option<u64> {
    let table = folder.join("resource").text()?;
    let size = |line: &str| {
        let mut numbers =
            line.split(' ').map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok());
        let (first, last) = (numbers.next()??, numbers.next()??);
        last.checked_sub(first).filter(|&size| size > 0)?.checked_add(1)
    };
    table.lines().skip(bar).take(2).find_map(size)
}

/// Notes the functions that are neither ports nor GPUs, and matter.
pub fn survey_bus(root: &Rooted, hardware: &Hardware, condition: &mut NodeReadings) {
    let bus = root.join(BUS).direct();
    let has_port = |address: &str| {
        hardware.ports.iter().any(|nic| {
            nic.function.as_ref().is_some_and(|it| it.address == address)
                || nic.bond.iter().any(|it| it == address)
        })
    };
    for address in bus.entries().into_iter().filter(|address| !has_port(address)) {
        let folder = bus.join(&address);
        let Some(class) = pci::hex(folder.join("class")).map(|class| class >> 8) else { continue };
        if INFINIBAND_CLASSES.contains(&class) {
            // These are meant for virtual machines, or for another network namespace.
            let is_lent = ["physfn", "infiniband"].iter().any(|name| folder.join(name).exists())
                || folder.join("driver").resolved().is_some_and(|driver| driver.name().contains("vfio"));
            condition.idle_cards.extend((!is_lent).then_some(address));
        } else if class == DMA_CLASS {
            condition.has_direct_dma |= pci::model(&folder) == CONNECTX_8_DIRECT_DMA;
        }
    }
}

pub fn isolates_by_design(root: &Rooted) -> bool {
    // The first CPU is enough, and a large node takes long to list them all.
    let cpu = root.join("proc/cpuinfo").bytes(4096).unwrap_or_default();
    let cpu = String::from_utf8_lossy(&cpu);
    [" hypervisor", "CPU implementer", "POWER"].iter().any(|sign| cpu.contains(sign))
        || root.join("sys/hypervisor/type").exists()
}

/// The ACS control words of those of these bridges that exist and can be read, which takes root.
pub fn access_controls(root: &Path, wanted: &[String]) -> BTreeMap<String, u16> {
    let bus = Rooted::at(root).join(BUS).direct();
    let read = |address: String| {
        let folder = bus.join(&address).direct();
        pci::hex(folder.join("class")).filter(|class| class >> 8 == BRIDGE_CLASS)?;
        Some((address, access_control(&folder)?))
    };
    let present = if wanted.is_empty() { Vec::new() } else { bus.entries() };
    present.into_iter().filter(|address| wanted.contains(address)).filter_map(read).collect()
}

fn access_control(bridge: &Rooted) -> Option<u16> {
    let space = bridge.join("config").open().ok()?;
    let word_at = |offset: u32| {
        let mut bytes = [0; 4];
        // A device that has left the bus reads as all ones.
        space.read_exact_at(&mut bytes, offset.into()).ok()?;
        Some(u32::from_le_bytes(bytes)).filter(|&word| word != u32::MAX)
    };
    let mut offset = FIRST_EXTENDED_CAPABILITY;
    for _ in 0..MAX_CAPABILITIES {
        let header = word_at(offset)?;
        if header & 0xffff == ACS_CAPABILITY {
            return (word_at(offset + 4)? >> 16).try_into().ok();
        }
        offset = header >> 20 & !3;
        if offset < FIRST_EXTENDED_CAPABILITY {
            return Some(0);
        }
    }
    None
}
