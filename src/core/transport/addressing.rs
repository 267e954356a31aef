//! A worker's settings, and choosing partitions and routes for InfiniBand and RoCE.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use fabric_check_contract::budget::Budget;
use fabric_check_contract::config;
use fabric_check_contract::settings::Library;
use serde::{Deserialize, Serialize};

use super::gid::{self, FLID_GID_INDEX, GidChoice};
use super::variables;
use crate::model::fabric::Network;
use crate::model::outcome::Fault;
use crate::model::port::Port;
use crate::model::port_problem::{AddressError, AddressSetting, PortProblem};

/// The top bit of a P_Key is set for a full member of the partition, and clear for a limited one.
pub const PKEY_FULL_MEMBER: u16 = 0x8000;
/// A port offers its peers at most this many partitions, to keep the all-gather small.
const MAX_PARTITIONS: usize = 8;
/// A queue pair's retry count is one short of the maximum, which Soft-RoCE takes to mean "for ever". The ACK
/// timeout spreads the tries over `give_up_after`.
pub const RETRY_COUNT: u8 = 6;
/// On RoCE each queue pair takes a path of its own, and a port looks dead only if all of them are silent. With one
/// dead path of 16, that happens to one link in 4,000.
const MIN_QUEUE_PAIRS: u8 = 4;
/// The wardens' retest can drain a node. Even with half of all paths dead, this many queue pairs to each of two
/// witnesses are all silent only once in 10,000 retests.
pub const RETEST_QUEUE_PAIRS: u8 = 16;

/// How a worker addresses and times its traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrafficSettings {
    /// Until the settings are narrowed to a port, this is NCCL's choice, or else the site's.
    pub gid: GidChoice,
    /// The choice of `traffic.gid_index`, which holds on a port for which no library of the job has one.
    #[serde(skip)]
    site_gid: GidChoice,
    #[serde(skip)]
    job_gids: Vec<(Library, GidChoice)>,
    /// The slot in which an InfiniBand port has the GID with its FLID.
    pub flid_gid_index: u32,
    /// The P_Key that `traffic.partition` names.
    pub partition: Option<u16>,
    /// The slot of the P_Key table that `NCCL_IB_PKEY` names, which overrides `partition`.
    pub partition_index: Option<usize>,
    pub service_level: u8,
    pub traffic_class: u8,
    /// How many queue pairs a link has. Each must get an answer.
    pub queue_pairs: u8,
    /// How many of them carry the bandwidth sample.
    pub sampled_queue_pairs: u8,
    /// Whether links also try write with immediate, send and fetch-and-add.
    pub tries_operations: bool,
    /// How long each link sends when all links are measured at once.
    pub sample: Duration,
    /// How long a transfer is retried before it fails.
    pub give_up_after: Duration,
    /// How long the worker may take over one command before it is killed.
    pub command_timeout: Duration,
    /// How long the fabric goes on retrying by itself, whatever `give_up_after` says.
    pub fabric_retries_for: Option<Duration>,
}

impl TrafficSettings {
    pub fn from_config(traffic: &config::Traffic) -> Self {
        let pinned =
            |index: u8| GidChoice::Pinned { index: index.into(), setting: AddressSetting::SiteGidIndex };
        let site_gid = traffic.gid_index.map(pinned).unwrap_or_default();
        Self {
            gid: site_gid,
            site_gid,
            job_gids: Vec::new(),
            flid_gid_index: FLID_GID_INDEX,
            partition: traffic.partition,
            partition_index: None,
            service_level: traffic.service_level,
            traffic_class: traffic.traffic_class,
            queue_pairs: traffic.queue_pairs.max(MIN_QUEUE_PAIRS),
            sampled_queue_pairs: traffic.queue_pairs,
            tries_operations: true,
            sample: traffic.sample,
            give_up_after: traffic.give_up_after,
            command_timeout: Budget::default().deadline(),
            fabric_retries_for: None,
        }
    }

    /// Lays the job's variables over the site's settings.
    pub fn for_job(mut self, variable: impl Fn(&str) -> Option<String>) -> Self {
        let with_choice = |library| Some((library, variables::gid_choice(library, &variable)?));
        self.job_gids = Library::ALL.into_iter().filter_map(with_choice).collect();
        self.gid = self.gid_of(Some(Library::Nccl));
        self.flid_gid_index = variables::flid_gid_index(&variable).unwrap_or(FLID_GID_INDEX);
        self.partition_index = variables::nccl_pkey_index(&variable);
        self.service_level = variables::service_level(&variable).unwrap_or(self.service_level);
        self.traffic_class = variables::traffic_class(&variable).unwrap_or(self.traffic_class);
        self
    }

    /// Narrows the settings to one port, since a library's variables hold only on the ports that it uses.
    pub fn for_port(&self, port: &Port, command_timeout: Duration) -> Self {
        Self {
            gid: self.gid_of(port.gid_library),
            flid_gid_index: if port.follows_nccl { self.flid_gid_index } else { FLID_GID_INDEX },
            partition_index: self.partition_index.filter(|_| port.follows_nccl),
            command_timeout,
            fabric_retries_for: port.transport.retries_for(),
            ..self.clone()
        }
    }

    fn gid_of(&self, library: Option<Library>) -> GidChoice {
        let of_job = self.job_gids.iter().find(|&&(chooser, _)| Some(chooser) == library);
        of_job.map_or(self.site_gid, |&(_, choice)| choice)
    }

    /// How long a libfabric peer must be silent for its link to have failed. That is at least twice the time of
    /// verbs, since a first packet that is lost is sent again only after a second.
    pub fn silence_limit(&self) -> Duration {
        self.fabric_retries_for.unwrap_or_default().max(2 * self.give_up_after)
    }

    /// A transfer that has neither completed nor failed after this long is untested.
    pub fn transfer_timeout(&self) -> Duration {
        Budget::transfer_timeout(self.give_up_after) + self.fabric_retries_for.unwrap_or_default()
    }

    /// Returns a queue pair's local ACK timeout as verbs codes it: each try lasts 4.096 us x 2^exponent.
    pub fn ack_timeout_exponent(&self) -> u8 {
        let each_try = self.give_up_after / (u32::from(RETRY_COUNT) + 1);
        (1..=31).min_by_key(|exponent| (4096u128 << exponent).abs_diff(each_try.as_nanos())).unwrap_or(1)
    }
}

/// An IP address of one of the node's network interfaces.
#[derive(Clone, Copy, Debug)]
pub struct InterfaceAddress {
    pub ip: IpAddr,
    pub prefix_length: u8,
}

impl InterfaceAddress {
    pub fn shares_subnet_with(self, other: IpAddr) -> bool {
        let equal_bits = match (self.ip, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            (IpAddr::V6(own), IpAddr::V6(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            _ => return false,
        };
        equal_bits >= self.prefix_length.into()
    }
}

/// Returns the IP subnet of a RoCE GID, given the node's addresses.
pub fn ip_network(gid: Ipv6Addr, interfaces: &[InterfaceAddress]) -> Network {
    let address = gid.to_canonical();
    let bits =
        interfaces.iter().find(|interface| interface.ip == address).map(|interface| interface.prefix_length);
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

/// A filled slot of a port's P_Key table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PkeyEntry {
    pub index: u16,
    pub key: u16,
}

/// Returns the partitions that an InfiniBand port offers its peers, from its P_Key table.
pub fn offer_partitions(table: &[u16], settings: &TrafficSettings) -> Result<Vec<PkeyEntry>, PortProblem> {
    let filled = (0..).zip(table).map(|(index, &key)| PkeyEntry { index, key });
    let filled = filled.filter(|entry| entry.key & !PKEY_FULL_MEMBER != 0);
    let (offered, problem_if_none): (Vec<_>, _) = match (settings.partition_index, settings.partition) {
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
    if offered.is_empty() { Err(problem_if_none) } else { Ok(offered) }
}

pub fn same_partition(a: u16, b: u16) -> bool {
    (a ^ b) & !PKEY_FULL_MEMBER == 0
}

/// How a peer reaches a port through verbs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerbsAddress {
    pub gid: Ipv6Addr,
    /// The active MTU is an `ibv_mtu`, in which 1 is 256 bytes and 5 is 4096.
    pub mtu: u32,
    /// This is `None` on RoCE.
    pub infiniband: Option<InfiniBandAddress>,
}

impl VerbsAddress {
    pub fn mtu_in_bytes(&self) -> Option<u16> {
        (1..=5).contains(&self.mtu).then(|| 128 << self.mtu)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InfiniBandAddress {
    pub lid: u16,
    pub partitions: Vec<PkeyEntry>,
    pub grh_required: bool,
}

/// What a queue pair needs to know of the path to its peer.
#[derive(Debug, PartialEq)]
pub struct Route {
    pub lid: u16,
    /// The peer's GID is set if packets carry a global route header.
    pub gid: Option<Ipv6Addr>,
    pub pkey_index: u16,
    pub mtu: u32,
}

/// Both sides of a link call this, and arrive at the same MTU and partition.
pub fn choose_route(own: &VerbsAddress, peer: &VerbsAddress) -> Result<Route, Fault> {
    let mtu = own.mtu.min(peer.mtu);
    match (&own.infiniband, &peer.infiniband) {
        (None, None) if own.gid.to_canonical().is_ipv4() == peer.gid.to_canonical().is_ipv4() => {
            Ok(Route { lid: 0, gid: Some(peer.gid), pkey_index: 0, mtu })
        }
        (Some(own_ib), Some(peer_ib)) => {
            let partition =
                shared_partition(&own_ib.partitions, &peer_ib.partitions).ok_or(Fault::NoPartition)?;
            let is_local = gid::is_same_subnet(own.gid, peer.gid);
            let is_global = own_ib.grh_required || peer_ib.grh_required || !is_local;
            Ok(Route {
                // A LID means nothing in another subnet. Without a FLID, NCCL tries it all the same.
                lid: gid::flid(peer.gid).filter(|_| !is_local).unwrap_or(peer_ib.lid),
                gid: is_global.then_some(peer.gid),
                pkey_index: partition.index,
                mtu,
            })
        }
        (None, None) => Err(Fault::OtherAddressFamily),
        _ => Err(Fault::NoRoute),
    }
}

/// Returns our entry for the partition to use. The ranking is symmetric, so the peer picks the same partition.
fn shared_partition(own: &[PkeyEntry], peer: &[PkeyEntry]) -> Option<PkeyEntry> {
    let pairs = own.iter().flat_map(|ours| peer.iter().map(move |theirs| (ours, theirs)));
    let (ours, _) = pairs
        // Two limited members of a partition cannot talk.
        .filter(|(ours, theirs)| {
            same_partition(ours.key, theirs.key) && (ours.key | theirs.key) & PKEY_FULL_MEMBER != 0
        })
        .min_by_key(|(ours, theirs)| {
            (u32::from(ours.index) + u32::from(theirs.index), ours.key & !PKEY_FULL_MEMBER)
        })?;
    Some(*ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site() -> TrafficSettings {
        TrafficSettings::from_config(&config::Traffic::default())
    }

    fn job(variables: &[(&str, &str)]) -> TrafficSettings {
        site().for_job(|name| variables.iter().find(|(key, _)| *key == name).map(|&(_, value)| value.into()))
    }

    fn roce(gid: &str, mtu: u32) -> VerbsAddress {
        VerbsAddress { gid: gid.parse().unwrap(), mtu, infiniband: None }
    }

    fn infiniband(gid: &str, lid: u16, keys: &[u16]) -> VerbsAddress {
        let partitions = offer_partitions(keys, &site()).unwrap();
        VerbsAddress {
            infiniband: Some(InfiniBandAddress { lid, partitions, grh_required: false }),
            ..roce(gid, 5)
        }
    }

    fn port() -> Port {
        crate::fixtures::cluster(1, 1).remove(0).ports.remove(0)
    }

    #[test]
    fn a_librarys_gid_holds_only_on_its_own_ports() {
        let config = config::Traffic { gid_index: Some(1), ..config::Traffic::default() };
        let settings = TrafficSettings::from_config(&config)
            .for_job(|name| (name == "UCX_IB_GID_INDEX").then(|| "5".into()));
        let gid = |gid_library| settings.for_port(&Port { gid_library, ..port() }, Duration::MAX).gid;
        assert_eq!(
            gid(Some(Library::Ucx)),
            GidChoice::Pinned { index: 5, setting: AddressSetting::UcxGidIndex }
        );
        assert_eq!(gid(None), GidChoice::Pinned { index: 1, setting: AddressSetting::SiteGidIndex });
    }

    #[test]
    fn only_slingshot_is_given_the_time_of_its_retry_handler() {
        let limits = ["cxi", "efa"].map(|provider| {
            let port =
                Port { transport: crate::model::transport::Transport::Libfabric(provider.into()), ..port() };
            let settings = site().for_port(&port, Duration::MAX);
            assert!(settings.transfer_timeout() > settings.silence_limit());
            settings.silence_limit().as_secs()
        });
        assert_eq!(limits, [26, 2]);
    }

    #[test]
    fn the_jobs_class_and_level_win_when_valid() {
        let settings = job(&[("NCCL_IB_TC", "0x68"), ("NCCL_IB_SL", "16")]);
        assert_eq!((settings.traffic_class, settings.service_level), (104, 0));
        let settings = job(&[
            ("UCX_IB_TRAFFIC_CLASS", "auto"),
            ("MORI_RDMA_TC", "96"),
            ("NVSHMEM_IB_SL", "3"),
            ("UCX_IB_SL", "5"),
        ]);
        assert_eq!((settings.traffic_class, settings.service_level), (96, 3));
    }

    #[test]
    fn one_second_is_seven_tries_of_134_ms() {
        assert_eq!(site().ack_timeout_exponent(), 15);
    }

    #[test]
    fn networks_follow_the_interfaces_masks() {
        let interfaces = [("10.1.2.3", 22), ("10.9.9.9", 32)]
            .map(|(ip, prefix_length)| InterfaceAddress { ip: ip.parse().unwrap(), prefix_length });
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
        let peer = roce("::ffff:10.0.0.2", 3);
        let expected = Route { lid: 0, gid: Some(peer.gid), pkey_index: 0, mtu: 3 };
        assert_eq!(choose_route(&roce("::ffff:10.0.0.1", 5), &peer), Ok(expected));
        assert_eq!(choose_route(&roce("fe80::1", 5), &peer), Err(Fault::OtherAddressFamily));
    }

    #[test]
    fn infiniband_goes_by_lid_within_a_subnet_and_by_gid_across() {
        let own = infiniband("fe80::1", 1, &[0xffff]);
        let local = choose_route(&own, &infiniband("fe80::2", 2, &[0xffff])).unwrap();
        assert_eq!((local.lid, local.gid), (2, None));
        assert!(choose_route(&own, &infiniband("fec0::2", 2, &[0xffff])).unwrap().gid.is_some());
    }

    #[test]
    fn another_subnet_is_reached_by_its_flid_and_another_leaf_of_this_one_by_its_lid() {
        let own = infiniband("fec0:0:b000:1::1", 1, &[0xffff]);
        let route = |gid| choose_route(&own, &infiniband(gid, 2, &[0xffff])).unwrap();
        let [local, routed, without_flid] =
            ["fec0:0:b001:1::2", "fec0:0:b002:2::2", "fec0:0:0:2::2"].map(route);
        assert_eq!([local.lid, routed.lid, without_flid.lid], [2, 0xb002, 2]);
        assert_eq!((local.gid, routed.gid), (None, "fec0:0:b002:2::2".parse().ok()));
    }

    #[test]
    fn partitions_are_matched_by_key_and_need_a_full_member() {
        let a = infiniband("fe80::1", 1, &[0x7fff, 0, 0x8001]);
        let b = infiniband("fe80::2", 2, &[0x0001, 0x7fff]);
        assert_eq!(choose_route(&a, &b).unwrap().pkey_index, 2);
        assert_eq!(choose_route(&b, &a).unwrap().pkey_index, 0);
        assert_eq!(choose_route(&b, &b), Err(Fault::NoPartition));
    }

    #[test]
    fn a_pinned_partition_is_the_only_one_offered() {
        let keys = [0xffff, 0x8001, 0];
        let only = Ok(vec![PkeyEntry { index: 1, key: 0x8001 }]);
        assert_eq!(offer_partitions(&keys, &job(&[("NCCL_IB_PKEY", "1")])), only);
        assert_eq!(offer_partitions(&keys, &TrafficSettings { partition: Some(1), ..site() }), only);
        assert!(matches!(
            offer_partitions(&keys, &job(&[("NCCL_IB_PKEY", "2")])),
            Err(PortProblem::BadSetting(_))
        ));
    }
}
