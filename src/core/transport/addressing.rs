//! Choosing GIDs, partitions and paths, for InfiniBand and RoCE.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use fabric_check_contract::config;
use serde::{Deserialize, Serialize};

use crate::model::fabric::Network;
use crate::model::outcome::Fault;
use crate::model::port_problem::{AddressError, AddressSetting, PortProblem};

pub const FULL_MEMBER: u16 = 0x8000;
/// More partitions than this are not offered to a partner, to keep the all-gather small.
const MAX_PARTITIONS: usize = 8;
/// One short of the most, which Soft-RoCE takes to mean "for ever". The timeout spreads them over
/// `give_up_after`.
pub const RETRIES: u8 = 6;

/// How a worker addresses and paces its traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrafficSettings {
    /// Each pin comes with the name of the setting that made it.
    pub gid_index: Option<(u32, AddressSetting)>,
    /// `traffic.gid_index`, which NCCL's overrides only on NCCL's ports.
    pub site_gid_index: Option<u32>,
    pub partition: Option<u16>,
    pub partition_index: Option<usize>,
    pub service_level: u8,
    pub traffic_class: u8,
    pub queue_pairs: u8,
    pub sample: Duration,
    pub give_up_after: Duration,
}

impl TrafficSettings {
    pub fn of_site(traffic: &config::Traffic) -> Self {
        Self {
            gid_index: None,
            site_gid_index: traffic.gid_index.map(u32::from),
            partition: traffic.partition,
            partition_index: None,
            service_level: traffic.service_level,
            traffic_class: traffic.traffic_class,
            queue_pairs: traffic.queue_pairs,
            sample: traffic.sample,
            give_up_after: traffic.give_up_after,
        }
        .without_nccl_pins()
    }

    pub fn without_nccl_pins(self) -> Self {
        let gid_index = self.site_gid_index.map(|index| (index, AddressSetting::SiteGidIndex));
        Self { gid_index, partition_index: None, ..self }
    }

    /// Lays the job's settings over the site's. Of its libraries' levels and classes, NCCL's come first.
    pub fn for_job(mut self, variable: impl Fn(&str) -> Option<String>) -> Self {
        let number = |name| whole_number(&variable(name)?);
        let byte = |names: [&'static str; 4]| names.into_iter().find_map(|it| u8::try_from(number(it)?).ok());
        if let Some(index) = number("NCCL_IB_GID_INDEX") {
            self.gid_index = Some((index, AddressSetting::NcclGidIndex));
        }
        self.partition_index = number("NCCL_IB_PKEY").map(|index| index as usize);
        let level = byte(["NCCL_IB_SL", "NVSHMEM_IB_SL", "UCX_IB_SL", "MORI_RDMA_SL"]);
        let class = byte(["NCCL_IB_TC", "NVSHMEM_IB_TRAFFIC_CLASS", "UCX_IB_TRAFFIC_CLASS", "MORI_RDMA_TC"]);
        self.service_level = level.filter(|&level| level < 16).unwrap_or(self.service_level);
        self.traffic_class = class.unwrap_or(self.traffic_class);
        self
    }

    /// The queue pair's timeout, in the hardware's unit: each try lasts 4.096 us x 2^exponent.
    pub fn timeout_exponent(&self) -> u8 {
        let each_try = self.give_up_after / (u32::from(RETRIES) + 1);
        (1..=31).min_by_key(|exponent| (4096u128 << exponent).abs_diff(each_try.as_nanos())).unwrap_or(1)
    }
}

/// As in NCCL, what is no number, or negative, is unset.
pub fn whole_number(text: &str) -> Option<u32> {
    match text.trim().strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gid {
    pub index: u32,
    pub value: Ipv6Addr,
    pub roce_v2: bool,
}

/// Picks a RoCE port's GID from the filled slots of its table.
pub fn choose_gid(table: &[Gid], tuning: &TrafficSettings) -> Result<Gid, PortProblem> {
    let best = table.iter().copied().min_by_key(|gid| {
        (!gid.roce_v2, gid.value.is_unicast_link_local(), gid.value.to_ipv4_mapped().is_none(), gid.index)
    });
    let best = best.ok_or_else(|| PortProblem::Unsupported("the port has no GID".into()))?;
    let Some((index, setting)) = &tuning.gid_index else { return Ok(best) };
    table.iter().copied().find(|gid| gid.index == *index).ok_or_else(|| {
        PortProblem::BadSetting(AddressError::EmptyGidSlot {
            setting: *setting,
            index: *index,
            usable: best.index,
        })
    })
}

/// The network of a RoCE GID, given the node's addresses and their prefix lengths.
pub fn ip_network(gid: Ipv6Addr, interfaces: &[(IpAddr, u8)]) -> Network {
    let address = gid.to_canonical();
    let bits = interfaces.iter().find(|entry| entry.0 == address).map(|entry| entry.1);
    match address {
        IpAddr::V4(address) => {
            let bits = bits.unwrap_or(32);
            let mask = !u32::MAX.checked_shr(bits.into()).unwrap_or(0);
            Network::Ip { base: Ipv4Addr::from_bits(address.to_bits() & mask).into(), bits }
        }
        IpAddr::V6(address) => {
            let bits = bits.unwrap_or(64);
            let mask = !u128::MAX.checked_shr(bits.into()).unwrap_or(0);
            Network::Ip { base: Ipv6Addr::from_bits(address.to_bits() & mask).into(), bits }
        }
    }
}

pub fn subnet_prefix(gid: Ipv6Addr) -> u64 {
    (gid.to_bits() >> 64) as u64
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub index: u16,
    pub key: u16,
}

/// The partitions that an InfiniBand port offers its partners, from its P_Key table.
pub fn offer_partitions(table: &[u16], tuning: &TrafficSettings) -> Result<Vec<Partition>, PortProblem> {
    let filled = (0..).zip(table).map(|(index, &key)| Partition { index, key });
    let filled = filled.filter(|entry| entry.key & !FULL_MEMBER != 0);
    let (offered, complaint): (Vec<_>, _) = match (tuning.partition_index, tuning.partition) {
        (Some(index), _) => (
            filled.filter(|entry| usize::from(entry.index) == index).collect(),
            PortProblem::BadSetting(AddressError::EmptyPkeySlot { index }),
        ),
        (None, Some(key)) => (
            filled.filter(|entry| same_partition(entry.key, key)).collect(),
            PortProblem::BadSetting(AddressError::NotInPartition { key }),
        ),
        (None, None) => (
            filled.take(MAX_PARTITIONS).collect(),
            PortProblem::Unsupported("the port is in no partition".into()),
        ),
    };
    if offered.is_empty() { Err(complaint) } else { Ok(offered) }
}

pub fn same_partition(a: u16, b: u16) -> bool {
    (a ^ b) & !FULL_MEMBER == 0
}

/// How a partner reaches a port by verbs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerbsAddress {
    pub gid: Ipv6Addr,
    /// As verbs codes it: 1 is 256 bytes and 5 is 4096.
    pub mtu: u32,
    pub infiniband: Option<InfiniBand>,
}

impl VerbsAddress {
    pub fn mtu_in_bytes(&self) -> Option<u16> {
        (1..=5).contains(&self.mtu).then(|| 128 << self.mtu)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InfiniBand {
    pub lid: u16,
    pub partitions: Vec<Partition>,
    pub needs_global_header: bool,
}

#[derive(Debug, PartialEq)]
pub struct Route {
    pub lid: u16,
    /// The partner's GID, if packets carry a global header.
    pub gid: Option<Ipv6Addr>,
    pub partition_index: u16,
    pub mtu: u32,
}

/// Both ends call this, and arrive at the same MTU and partition.
pub fn path(own: &VerbsAddress, peer: &VerbsAddress) -> Result<Route, Fault> {
    let mtu = own.mtu.min(peer.mtu);
    match (&own.infiniband, &peer.infiniband) {
        (None, None) if own.gid.to_canonical().is_ipv4() == peer.gid.to_canonical().is_ipv4() => {
            Ok(Route { lid: 0, gid: Some(peer.gid), partition_index: 0, mtu })
        }
        (Some(near), Some(far)) => {
            let pairs = near.partitions.iter().flat_map(|a| far.partitions.iter().map(move |b| (a, b)));
            // Two limited members of a partition cannot talk.
            let (shared, _) = pairs
                .filter(|(a, b)| same_partition(a.key, b.key) && (a.key | b.key) & FULL_MEMBER != 0)
                .min_by_key(|(a, b)| (u32::from(a.index) + u32::from(b.index), a.key & !FULL_MEMBER))
                .ok_or(Fault::NoPartition)?;
            let global = near.needs_global_header
                || far.needs_global_header
                || subnet_prefix(own.gid) != subnet_prefix(peer.gid);
            Ok(Route { lid: far.lid, gid: global.then_some(peer.gid), partition_index: shared.index, mtu })
        }
        _ => Err(Fault::NoRoute),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site() -> TrafficSettings {
        TrafficSettings::of_site(&config::Traffic::default())
    }

    fn job(variables: &[(&str, &str)]) -> TrafficSettings {
        site().for_job(|name| variables.iter().find(|entry| entry.0 == name).map(|entry| entry.1.into()))
    }

    fn table(entries: &[(u32, &str, bool)]) -> Vec<Gid> {
        entries
            .iter()
            .map(|&(index, text, roce_v2)| Gid { index, value: text.parse().unwrap(), roce_v2 })
            .collect()
    }

    fn roce(gid: &str, mtu: u32) -> VerbsAddress {
        VerbsAddress { gid: gid.parse().unwrap(), mtu, infiniband: None }
    }

    fn infiniband(gid: &str, lid: u16, keys: &[u16]) -> VerbsAddress {
        let partitions = offer_partitions(keys, &site()).unwrap();
        VerbsAddress {
            infiniband: Some(InfiniBand { lid, partitions, needs_global_header: false }),
            ..roce(gid, 5)
        }
    }

    #[test]
    fn the_gid_is_the_first_routable_v2_entry() {
        let mut gids = table(&[
            (0, "fe80::1", false),
            (1, "fe80::1", true),
            (3, "2001:db8::1", true),
            (6, "::ffff:10.0.0.1", false),
            (7, "::ffff:10.0.0.1", true),
        ]);
        for expected in [7, 3, 1] {
            assert_eq!(choose_gid(&gids, &site()).unwrap().index, expected);
            gids.retain(|gid| gid.index != expected);
        }
    }

    #[test]
    fn a_pinned_gid_is_used_or_blamed() {
        let gids = table(&[(0, "fe80::1", true), (1, "::ffff:10.0.0.1", true)]);
        let pinned = |index| choose_gid(&gids, &job(&[("NCCL_IB_GID_INDEX", index)]));
        assert_eq!(pinned("0").unwrap().index, 0);
        assert_eq!(pinned("-1").unwrap().index, 1);
        let blame = "NCCL_IB_GID_INDEX is 3, an empty GID slot; 1 would work here";
        let Err(PortProblem::BadSetting(error)) = pinned("3") else { panic!() };
        assert_eq!((error.to_string().as_str(), error.setting()), (blame, AddressSetting::NcclGidIndex));
    }

    #[test]
    fn the_jobs_class_and_level_win_when_valid() {
        let tuning = job(&[("NCCL_IB_TC", "0x68"), ("NCCL_IB_SL", "16")]);
        assert_eq!((tuning.traffic_class, tuning.service_level), (104, 0));
        let tuning = job(&[
            ("UCX_IB_TRAFFIC_CLASS", "auto"),
            ("MORI_RDMA_TC", "96"),
            ("NVSHMEM_IB_SL", "3"),
            ("UCX_IB_SL", "5"),
        ]);
        assert_eq!((tuning.traffic_class, tuning.service_level), (96, 3));
    }

    #[test]
    fn one_second_is_seven_tries_of_134_ms() {
        assert_eq!(site().timeout_exponent(), 15);
    }

    #[test]
    fn networks_follow_the_interfaces_masks() {
        let interfaces = [("10.1.2.3".parse().unwrap(), 22), ("10.9.9.9".parse().unwrap(), 32)];
        for (gid, base, bits) in [
            ("::ffff:10.1.2.3", "10.1.0.0", 22),
            ("::ffff:10.9.9.9", "10.9.9.9", 32),
            ("fe80::7", "fe80::", 64),
        ] {
            let expected = Network::Ip { base: base.parse().unwrap(), bits };
            assert_eq!(ip_network(gid.parse().unwrap(), &interfaces), expected);
        }
    }

    #[test]
    fn roce_takes_a_global_header_and_the_smaller_mtu() {
        let far = roce("::ffff:10.0.0.2", 3);
        let expected = Route { lid: 0, gid: Some(far.gid), partition_index: 0, mtu: 3 };
        assert_eq!(path(&roce("::ffff:10.0.0.1", 5), &far), Ok(expected));
        assert_eq!(path(&roce("fe80::1", 5), &far), Err(Fault::NoRoute));
    }

    #[test]
    fn infiniband_goes_by_lid_within_a_subnet_and_by_gid_across() {
        let near = infiniband("fe80::1", 1, &[0xffff]);
        let local = path(&near, &infiniband("fe80::2", 2, &[0xffff])).unwrap();
        assert_eq!((local.lid, local.gid), (2, None));
        assert!(path(&near, &infiniband("fec0::2", 2, &[0xffff])).unwrap().gid.is_some());
    }

    #[test]
    fn partitions_are_matched_by_key_and_need_a_full_member() {
        let a = infiniband("fe80::1", 1, &[0x7fff, 0, 0x8001]);
        let b = infiniband("fe80::2", 2, &[0x0001, 0x7fff]);
        assert_eq!(path(&a, &b).unwrap().partition_index, 2);
        assert_eq!(path(&b, &a).unwrap().partition_index, 0);
        assert_eq!(path(&b, &b), Err(Fault::NoPartition));
    }

    #[test]
    fn a_pinned_partition_is_the_only_one_offered() {
        let keys = [0xffff, 0x8001, 0];
        let only = Ok(vec![Partition { index: 1, key: 0x8001 }]);
        assert_eq!(offer_partitions(&keys, &job(&[("NCCL_IB_PKEY", "1")])), only);
        assert_eq!(offer_partitions(&keys, &TrafficSettings { partition: Some(1), ..site() }), only);
        assert!(matches!(
            offer_partitions(&keys, &job(&[("NCCL_IB_PKEY", "2")])),
            Err(PortProblem::BadSetting(_))
        ));
    }
}
