//! One port's firmware, tables and counters.

use fabric_check_core::inspect::baseline::{LINK_DROPS, LINK_ERRORS};
use fabric_check_core::inspect::facts::{Card, PortFacts};
use fabric_check_core::inspect::known_version;
use fabric_check_core::model::fabric::LinkLayer;
use fabric_check_core::model::layout::Role;
use fabric_check_core::topology::hardware::{Hardware, Nic};

use super::modules::Modules;
use super::{cards, qos};
use crate::sys::node::cables;
use crate::sys::node::hardware::{gid_table, partition_table};
use crate::sys::node::rooted::RootedPath;
use crate::sys::node::sysfs::{Sysfs, pci_function};

pub fn read(root: &RootedPath, nic: &Nic, role: Role, pinned_gids: &[u32]) -> PortFacts {
    if nic.layer == LinkLayer::Slingshot {
        return PortFacts { card: slingshot_card(root, nic), ..PortFacts::default() };
    }
    let sysfs = Sysfs::under(root);
    let port = sysfs.port(&nic.id).resolved_or_same();
    let mut facts = PortFacts { card: rdma_card(root, &sysfs, nic), ..PortFacts::default() };
    facts.cable.identity = Some(cables::identity(&sysfs, &nic.id));
    match nic.layer {
        LinkLayer::Ethernet => facts.gids = gid_table(&port, pinned_gids),
        LinkLayer::InfiniBand => {
            facts.pkeys = partition_table(&port);
            facts.gids = gid_table(&port, &[]);
        }
        _ => {}
    }
    // Reading the counters of a function that manages NVLink floods the kernel's log.
    if !matches!(role, Role::Rail | Role::Storage) {
        return facts;
    }
    let [link_downed, _] = LINK_DROPS;
    for name in LINK_ERRORS.map(|(name, _)| name).into_iter().chain([link_downed]) {
        add_counter(&mut facts.card, &port.join("counters"), name);
    }
    if nic.layer == LinkLayer::Ethernet
        && let Some(interface) = sysfs.roce_interface(&nic.id)
    {
        add_interface_facts(&mut facts, root, nic, &interface.resolved_or_same());
    }
    facts
}

fn slingshot_card(root: &RootedPath, nic: &Nic) -> Card {
    let device = root.join("sys/class/cxi").join(&nic.id.device).join("device");
    let card = pci_function(&device).map(|function| cards::card(root, &function)).unwrap_or_default();
    Card { firmware: version(device.join("uc/qspi_blob_version")), ..card }
}

fn rdma_card(root: &RootedPath, sysfs: &Sysfs, nic: &Nic) -> Card {
    let device = &nic.id.device;
    let mut card = sysfs.function(device).map(|function| cards::card(root, &function)).unwrap_or_default();
    card.firmware = version(sysfs.device(device).join("fw_ver"));
    if nic.software {
        card.driver =
            root.join("sys/module/rdma_rxe").exists().then(|| Modules::of(root).present("rdma_rxe"));
    }
    card
}

fn add_counter(card: &mut Card, folder: &RootedPath, name: &str) {
    if let Some(value) = folder.join(name).parsed() {
        card.counters.insert(name.into(), value);
    }
}

fn add_interface_facts(facts: &mut PortFacts, root: &RootedPath, nic: &Nic, interface: &RootedPath) {
    let [_, carrier_down_count] = LINK_DROPS;
    add_counter(&mut facts.card, interface, carrier_down_count);
    facts.interface_mtu = interface.join("mtu").parsed();
    let members = bond_members(root, interface);
    if !nic.software {
        facts.qos = qos::read(root, &nic.id, members.first().unwrap_or(interface));
    }
    let down = members.iter().filter(|member| member.join("operstate").text().as_deref() == Some("down"));
    facts.bond_members_down = down.map(|member| member.name().into()).collect();
}

fn version(file: RootedPath) -> Option<String> {
    known_version(&file.text()?)
}

fn bond_members(root: &RootedPath, interface: &RootedPath) -> Vec<RootedPath> {
    let names = interface.join("bonding/slaves").text().unwrap_or_default();
    names.split_whitespace().map(|name| root.join("sys/class/net").join(name)).collect()
}

pub fn mark_missing_device_files(root: &RootedPath, hardware: &Hardware, ports: &mut [PortFacts]) {
    let folder = root.join("dev/infiniband");
    // A copy of a node may have been made without its `/dev`.
    if !root.is_live() && root.join("dev").entries().is_empty() {
        return;
    }
    for (_, device) in Sysfs::under(root).verbs_devices().filter(|(file, _)| folder.join(file).is_absent()) {
        for (nic, facts) in hardware.ports.iter().zip(&mut *ports) {
            facts.lacks_device_file |= nic.id.device == device;
        }
    }
}
