//! RDMA and Slingshot ports, with the facts that decide their roles.

use std::collections::BTreeMap;
use std::time::Duration;

use fabric_check_core::model::fabric::{LinkLayer, PortId};
use fabric_check_core::model::port::Port;
use fabric_check_core::topology::hardware::Nic;
use fabric_check_core::topology::pci::{PciFunction, leading_number};
use memchr::memmem;

use super::interfaces::Interfaces;
use super::pci;
use super::tables::gid_table;
use crate::sys::node::rooted::RootedPath;
use crate::sys::node::sysfs::{Sysfs, pci_function};
use crate::sys::os::clock::all_with_timeout;

const AMAZON_VENDOR_ID: u32 = 0x1d0f;
/// A function that manages NVLink switches has this text in its vital product data (VPD).
const NVLINK_VPD_MARK: &[u8] = b"SMDL=SW_MNG";
/// A card returns its VPD a few bytes at a time, and the mark is near the start.
const MAX_VPD_BYTES: u64 = 1024;

pub fn read(root: &RootedPath, timeout: Duration) -> Vec<Nic> {
    let sysfs = Sysfs::under(root);
    let interfaces = Interfaces::read(root);
    let (slingshot, ports): (Vec<_>, Vec<_>) =
        sysfs.ports().into_iter().partition(|port| sysfs.is_slingshot(&port.id.device));
    let verbs_files: BTreeMap<_, _> = sysfs.verbs_devices().map(|(file, device)| (device, file)).collect();
    let has_verbs = |port: &Port| verbs_files.contains_key(&port.id.device);
    let is_in_dev = |file: &String| !root.join("dev/infiniband").join(file).is_absent();
    let mut nics: Vec<_> = ports
        .iter()
        .map(|port| Nic {
            // The kernel gives a multi-plane card's management sub-device no verbs device file.
            subnet_management_only: !has_verbs(port)
                && ports.iter().any(|other| port.pci.is_some() && other.pci == port.pci && has_verbs(other)),
            has_device_file: verbs_files.get(&port.id.device).is_some_and(is_in_dev),
            ..rdma_port(&sysfs, &interfaces, &port.id)
        })
        .collect();

    let has_virtual = nics.iter().any(Nic::is_virtual);
    let reads = nics.iter().map(|nic| {
        let sysfs = sysfs.clone();
        let nic = nic.clone();
        move || query_firmware(&sysfs, nic, has_virtual)
    });
    let answers = all_with_timeout(timeout, reads);
    for (nic, answer) in nics.iter_mut().zip(answers) {
        if let Some(answer) = answer {
            *nic = answer;
        }
    }

    nics.extend(slingshot.iter().map(|port| slingshot_port(&sysfs, port)));
    nics
}

/// Reads only what the kernel knows without the card's help, so a stuck card cannot block it.
fn rdma_port(sysfs: &Sysfs, interfaces: &Interfaces, id: &PortId) -> Nic {
    let device = sysfs.device(&id.device);
    let parent = device.join("parent").text();
    let folder =
        sysfs.function(&id.device).or_else(|| interfaces.functions(parent.as_ref()?).into_iter().next());
    let software =
        parent.is_some() || device.join("node_desc").text().is_some_and(|text| text.starts_with("Software"));
    let names = sysfs.interface_names(id);
    let function = folder.as_ref().map(pci::function);
    Nic {
        product: device.join("hca_type").text(),
        layer: link_layer(sysfs, id, function.as_ref()),
        software,
        physical_function: folder.as_ref().and_then(physical_function),
        default_route: names.iter().any(|name| interfaces.carries_default_route(name)),
        bond: names
            .iter()
            .map(|name| interfaces.bond(name))
            .find(|members| !members.is_empty())
            .unwrap_or_default(),
        ..Nic::new(id.clone(), function)
    }
}

fn link_layer(sysfs: &Sysfs, id: &PortId, function: Option<&PciFunction>) -> LinkLayer {
    match sysfs.port(id).join("link_layer").text().as_deref() {
        Some("InfiniBand") => LinkLayer::InfiniBand,
        Some("Ethernet") => LinkLayer::Ethernet,
        _ if function.is_some_and(|function| function.model >> 16 == AMAZON_VENDOR_ID) => LinkLayer::Efa,
        _ => LinkLayer::Unknown,
    }
}

/// Asks nothing of the card's firmware.
pub fn may_manage_nvlink(sysfs: &Sysfs, id: &PortId) -> bool {
    let function = sysfs.function(&id.device).as_ref().map(pci::function);
    Nic { layer: link_layer(sysfs, id, function.as_ref()), ..Nic::new(id.clone(), function) }
        .may_manage_nvlink()
}

fn physical_function(function: &RootedPath) -> Option<String> {
    Some(function.join("physfn").resolved()?.name().into())
}

/// Each of these reads becomes a firmware command, which a stuck card never answers.
fn query_firmware(sysfs: &Sysfs, mut nic: Nic, wants_address: bool) -> Nic {
    nic.state = sysfs.state(&nic.id);
    nic.rate = sysfs.port(&nic.id).join("rate").text();
    if wants_address && nic.layer == LinkLayer::Ethernet {
        nic.has_address = gid_table(&sysfs.port(&nic.id), &[]).iter().any(|gid| !gid.is_link_local());
    }
    if nic.may_manage_nvlink() {
        let function = sysfs.function(&nic.id.device);
        let vpd = function.and_then(|function| function.join("vpd").bytes(MAX_VPD_BYTES).ok());
        nic.marked_for_nvlink = vpd.is_some_and(|vpd| memmem::find(&vpd, NVLINK_VPD_MARK).is_some());
    }
    nic
}

fn slingshot_port(sysfs: &Sysfs, port: &Port) -> Nic {
    let device = sysfs.port(&port.id);
    // The driver writes a speed as `BS_200G` or `ck400G`.
    let speed = sysfs
        .slingshot_link(&port.id, "speed", "speed")
        .and_then(|speed| leading_number(speed.trim_start_matches(|c: char| !c.is_ascii_digit())));
    let mut function = pci_function(&device).as_ref().map(pci::function);
    // The kernel does not know the extended speed at which the card's own link may run.
    let extended =
        device.join("properties/current_esm_link_speed").text().and_then(|text| leading_number(&text));
    for hop in function.iter_mut().flat_map(|function| function.path.iter_mut().rev().take(2)) {
        hop.link.speed = extended.or(hop.link.speed);
    }
    Nic {
        state: sysfs.state(&port.id),
        layer: LinkLayer::Slingshot,
        rate: speed.map(|speed| format!("{speed} Gb/sec")),
        physical_function: pci_function(&device).as_ref().and_then(physical_function),
        ..Nic::new(port.id.clone(), function)
    }
}
