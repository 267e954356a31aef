//! One port's firmware, tables and counters.

use fabric_check_core::inspect::baseline::{LINK_DROPS, LINK_ERRORS};
use fabric_check_core::inspect::facts::{Card, PortFacts};
use fabric_check_core::inspect::known_version;
use fabric_check_core::model::fabric::LinkLayer;
use fabric_check_core::model::layout::Role;
use fabric_check_core::topology::hardware::{Hardware, Nic};

use super::modules::Modules;
use super::{cards, qos};
use crate::sys::node::hardware::{gid_table, partition_table};
use crate::sys::node::rooted::Rooted;
use crate::sys::node::sysfs::{Sysfs, pci_function};

pub fn read(root: &Rooted, nic: &Nic, role: Role, pinned: &[u32]) -> PortFacts {
    let (sysfs, name) = (Sysfs::under(root), &nic.id.device);
    if nic.layer == LinkLayer::Slingshot {
        let device = root.join("sys/class/cxi").join(name).join("device");
        let card = pci_function(&device).map(|it| cards::card(root, &it)).unwrap_or_default();
        let firmware = version(device.join("uc/qspi_blob_version"));
        return PortFacts { card: Card { firmware, ..card }, ..PortFacts::default() };
    }
    let (device, port) = (sysfs.device(name).direct(), sysfs.port(&nic.id).direct());
    let mut card = sysfs.function(name).map(|it| cards::card(root, &it)).unwrap_or_default();
    card.firmware = version(device.join("fw_ver"));
    if nic.software {
        card.driver =
            root.join("sys/module/rdma_rxe").exists().then(|| Modules::of(root).present("rdma_rxe"));
    }
    let mut facts = PortFacts { card, ..PortFacts::default() };
    match nic.layer {
        LinkLayer::Ethernet => facts.gids = gid_table(&port, pinned),
        LinkLayer::InfiniBand => facts.partitions = partition_table(&port),
        _ => {}
    }
    // Reading the counters of a function that manages NVLink floods the kernel's log.
    if !matches!(role, Role::Rail | Role::Storage) {
        return facts;
    }
    let interface = sysfs.interface(&nic.id).filter(|_| nic.layer == LinkLayer::Ethernet).map(Rooted::direct);
    let names = LINK_ERRORS.map(|it| it.0).into_iter().chain([LINK_DROPS[0]]);
    let of_port = names.map(|name| (name, port.join("counters").join(name)));
    let files = of_port.chain(interface.as_ref().map(|it| (LINK_DROPS[1], it.join(LINK_DROPS[1]))));
    facts.card.counters.extend(files.filter_map(|(name, file)| Some((name.into(), file.parsed()?))));
    if let Some(interface) = interface {
        let members = bond_members(root, &interface);
        facts.interface_mtu = interface.join("mtu").parsed();
        if !nic.software {
            facts.qos = qos::read(root, &nic.id, members.first().unwrap_or(&interface));
        }
        let down = members.iter().filter(|it| it.join("operstate").text().as_deref() == Some("down"));
        facts.bond_members_down = down.map(|member| member.name().into()).collect();
    }
    facts
}

fn version(file: Rooted) -> Option<String> {
    known_version(&file.text()?)
}

fn bond_members(root: &Rooted, interface: &Rooted) -> Vec<Rooted> {
    let names = interface.join("bonding/slaves").text().unwrap_or_default();
    names.split_whitespace().map(|name| root.join("sys/class/net").join(name)).collect()
}

/// A copy of a node may have been made without its `/dev`.
pub fn note_missing_files(root: &Rooted, hardware: &Hardware, ports: &mut [PortFacts]) {
    let folder = root.join("dev/infiniband");
    if !root.is_live() && !folder.exists() {
        return;
    }
    for (_, device) in Sysfs::under(root).verbs_devices().filter(|(file, _)| folder.join(file).is_absent()) {
        let of_device = hardware.ports.iter().zip(&mut *ports).filter(|it| it.0.id.device == device);
        of_device.for_each(|it| it.1.lacks_device_file = true);
    }
}
