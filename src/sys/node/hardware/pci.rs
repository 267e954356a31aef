//! One PCI function and the bridges above it.

use fabric_check_core::topology::pci::{Hop, PciFunction, PcieLink, leading_number, parse_width};

use crate::sys::node::rooted::RootedPath;
use crate::sys::node::sysfs::is_pci_address;

pub fn hex(file: RootedPath) -> Option<u32> {
    u32::from_str_radix(file.text()?.strip_prefix("0x")?, 16).ok()
}

/// The vendor ID in the upper half and the device ID in the lower, or 0 if either is unknown.
pub fn model(folder: &RootedPath) -> u32 {
    let half = |name| hex(folder.join(name)).filter(|&id| id <= 0xffff);
    half("vendor").zip(half("device")).map_or(0, |(vendor, device)| vendor << 16 | device)
}

/// `folder` must be the function's resolved path, since its ancestors are taken for the bridges above it.
pub fn function(folder: &RootedPath) -> PciFunction {
    let hops = folder.ancestors().take_while(|hop| is_pci_address(hop.name()));
    let mut path: Vec<_> = hops.map(|hop| Hop { name: hop.name().into(), link: link(&hop) }).collect();
    let root_bus = folder.ancestors().nth(path.len());
    path.extend(root_bus.map(|bus| Hop { name: bus.name().into(), link: PcieLink::default() }));
    path.reverse();
    PciFunction {
        address: folder.name().into(),
        model: model(folder),
        numa: folder.join("numa_node").parsed(),
        path,
    }
}

fn link(folder: &RootedPath) -> PcieLink {
    let speed = |name| leading_number(&folder.join(name).text()?);
    let width = |name| parse_width(&folder.join(name).text()?);
    PcieLink {
        speed: speed("current_link_speed"),
        width: width("current_link_width"),
        max_speed: speed("max_link_speed"),
        max_width: width("max_link_width"),
    }
}
