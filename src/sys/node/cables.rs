//! Each port's own addresses from sysfs, with the cable that root has recorded for it. Any user may read these.

use std::net::Ipv6Addr;
use std::path::Path;

use fabric_check_contract::budget::Budget;
use fabric_check_core::inspect::baseline::LINK_DROPS;
use fabric_check_core::inspect::facts::NodeReadings;
use fabric_check_core::model::cable::{PortCables, PortIdentity};
use fabric_check_core::model::cable_records::LinkAge;
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::topology::hardware::Hardware;

use super::rooted::RootedPath;
use super::state::StateFolder;
use super::sysfs::Sysfs;
use crate::sys::os::clock::all_with_timeout;

/// Higher LIDs are for multicast, and a port that has none shows 0 or 0xffff.
const UNICAST_LIDS: std::ops::Range<u16> = 1..0xc000;

pub fn is_infiniband(sysfs: &Sysfs, port: &PortId) -> bool {
    sysfs.port(port).join("link_layer").text().as_deref() == Some("InfiniBand")
}

pub fn identity(sysfs: &Sysfs, port: &PortId) -> PortIdentity {
    let interface = sysfs.ip_interface(port);
    let named = PortIdentity {
        interface: interface.as_ref().map(|folder| folder.name().into()),
        ..Default::default()
    };
    if !is_infiniband(sysfs, port) {
        return PortIdentity { mac: interface.and_then(|folder| folder.join("address").text()), ..named };
    }
    let folder = sysfs.port(port);
    let guid = folder.join("gids/0").parsed().map(|gid: Ipv6Addr| gid.to_bits() & u128::from(u64::MAX));
    let lid = folder.join("lid").text().and_then(|lid| u16::from_str_radix(lid.strip_prefix("0x")?, 16).ok());
    PortIdentity {
        guid: guid.filter(|&guid| guid != 0).map(|guid| format!("{guid:#018x}")),
        lid: lid.filter(|lid| UNICAST_LIDS.contains(lid)),
        ..named
    }
}

/// The sum of the same counters that an inspection reads.
pub fn link_drops(sysfs: &Sysfs, port: &PortId) -> u64 {
    let [of_port, of_interface] = LINK_DROPS;
    let of_interface = sysfs.roce_interface(port).map(|folder| folder.join(of_interface));
    let files = [sysfs.port(port).join("counters").join(of_port)].into_iter().chain(of_interface);
    files.filter_map(|file| file.parsed()).fold(0, u64::saturating_add)
}

/// Completes readings that have only each port's identity.
pub(super) fn add_records(root: &Path, hardware: &Hardware, readings: &mut NodeReadings) {
    let records = StateFolder::under(root).cables();
    let present = Sysfs::under(&RootedPath::at(root)).ports();
    for (nic, facts) in hardware.ports.iter().zip(&mut readings.ports) {
        let Some(port) = present.iter().find(|port| port.id == nic.id) else { continue };
        let counts = LINK_DROPS.iter().filter_map(|&name| facts.card.counters.get(name).copied());
        let link = LinkAge { boot: readings.now.boot.clone(), drops: counts.fold(0, u64::saturating_add) };
        let identity = facts.cable.identity.take().unwrap_or_default();
        facts.cable = records.look_up(&present, port, identity, Some(&link));
    }
}

/// For a check that has found a fault. It reads no counters, so no record counts as current.
pub fn read(budget: Budget) -> PortCables {
    let records = StateFolder::of_this_node().cables();
    let present = Sysfs::system().ports();
    let reads = present.iter().map(|port| port.id.clone()).map(|id| move || identity(&Sysfs::system(), &id));
    let identities = all_with_timeout(budget.card_read_timeout(), reads);
    let ports = present.iter().zip(identities);
    ports
        .map(|(port, identity)| {
            (port.id.clone(), records.look_up(&present, port, identity.unwrap_or_default(), None))
        })
        .collect()
}
