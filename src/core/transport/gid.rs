//! Which of a port's GIDs a test uses.

use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::model::port_problem::{AddressError, AddressSetting, PortProblem};

/// A subnet manager puts a port's FLID in this slot of its GID table, and NCCL looks for it there by default.
pub const FLID_GID_INDEX: u32 = 1;
/// The FLID takes bytes 4 and 5 of the GID.
const FLID_SEGMENT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gid {
    pub index: u32,
    pub value: Ipv6Addr,
    pub roce_v2: bool,
}

impl Gid {
    pub fn is_link_local(&self) -> bool {
        self.value.is_unicast_link_local()
    }

    pub fn is_ipv4(&self) -> bool {
        self.value.to_ipv4_mapped().is_some()
    }
}

/// How a RoCE port's GID is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum GidChoice {
    /// RoCE v2 comes first, then a routable address, and then IPv4.
    #[default]
    Best,
    Pinned {
        index: u32,
        setting: AddressSetting,
    },
    Search(GidSearch),
}

/// What NCCL and NVSHMEM look for in the GID table when no index is pinned.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GidSearch {
    pub ipv4: bool,
    pub range: Option<AddressRange>,
    pub roce_version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddressRange {
    pub base: IpAddr,
    pub bits: u8,
}

fn no_gid() -> PortProblem {
    PortProblem::Unsupported("the port has no GID".into())
}

impl GidChoice {
    /// `table` has the filled slots, in order.
    pub fn choose(self, table: &[Gid]) -> Result<Gid, PortProblem> {
        let rank = |gid: &Gid| (!gid.roce_v2, gid.is_link_local(), !gid.is_ipv4(), gid.index);
        let best = table.iter().copied().min_by_key(rank).ok_or_else(no_gid)?;
        match self {
            Self::Best => Ok(best),
            Self::Pinned { index, setting } => {
                let empty = AddressError::EmptyGidSlot { setting, index, usable: best.index };
                table.iter().copied().find(|gid| gid.index == index).ok_or(PortProblem::BadSetting(empty))
            }
            Self::Search(search) => search.choose(table).ok_or_else(no_gid),
        }
    }
}

impl Default for GidSearch {
    fn default() -> Self {
        Self { ipv4: true, range: None, roce_version: 2 }
    }
}

impl GidSearch {
    /// If nothing fits, the libraries stay on the first slot without a word, and so does this.
    pub fn choose(&self, table: &[Gid]) -> Option<Gid> {
        table.iter().copied().reduce(|held, next| if self.prefers(next, held) { next } else { held })
    }

    fn prefers(&self, next: Gid, held: Gid) -> bool {
        let has_version = |gid: Gid| self.roce_version == if gid.roce_v2 { 2 } else { 1 };
        let is_wanted = next.is_ipv4() == self.ipv4 && self.range.is_none_or(|range| range.contains(next));
        let gains_family = held.is_ipv4() != self.ipv4;
        let gains_version_or_scope =
            has_version(next) && !next.is_link_local() && (!has_version(held) || held.is_link_local());
        is_wanted && (gains_family || gains_version_or_scope)
    }
}

impl AddressRange {
    fn contains(self, gid: Gid) -> bool {
        let (base, bits) = match self.base {
            IpAddr::V4(base) => (base.to_ipv6_mapped(), u32::from(self.bits) + 96),
            IpAddr::V6(base) => (base, self.bits.into()),
        };
        (base.to_bits() ^ gid.value.to_bits()).leading_zeros() >= bits
    }
}

/// Picks an InfiniBand port's GID: the one at `flid_index` if that has a FLID, and else the first.
pub fn choose_infiniband_gid(table: &[Gid], flid_index: u32) -> Result<Gid, PortProblem> {
    let with_flid = table.iter().find(|gid| gid.index == flid_index && flid(gid.value).is_some());
    with_flid.or(table.first()).copied().ok_or_else(no_gid)
}

/// The FLID (floating LID) is the destination LID by which other InfiniBand subnets reach the port.
pub fn flid(gid: Ipv6Addr) -> Option<u16> {
    Some(gid.segments()[FLID_SEGMENT]).filter(|&flid| flid != 0)
}

/// The FLID is left out, since it differs between the leaf switches of one subnet.
pub fn is_same_subnet(one: Ipv6Addr, other: Ipv6Addr) -> bool {
    (0..4)
        .filter(|&segment| segment != FLID_SEGMENT)
        .all(|segment| one.segments()[segment] == other.segments()[segment])
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Each address takes two slots, for RoCE v1 and v2.
    pub fn table(addresses: &str) -> Vec<Gid> {
        let slots = addresses.split(' ').flat_map(|text| [(text, false), (text, true)]);
        (0..)
            .zip(slots)
            .map(|(index, (text, roce_v2))| Gid { index, value: text.parse().unwrap(), roce_v2 })
            .collect()
    }

    #[test]
    fn the_best_gid_is_the_first_routable_v2_entry() {
        let mut gids = table("fe80::1 2001:db8::1 ::ffff:10.0.0.1");
        for expected in [5, 3, 1] {
            assert_eq!(GidChoice::Best.choose(&gids).unwrap().index, expected);
            gids.retain(|gid| gid.index != expected);
        }
    }

    #[test]
    fn infiniband_takes_the_gid_with_a_flid() {
        let index = |second: &str, flid_index| {
            let gid =
                |(index, text): (u32, &str)| Gid { index, value: text.parse().unwrap(), roce_v2: false };
            choose_infiniband_gid(&[(0, "fec0:0:0:1::7"), (1, second)].map(gid), flid_index).unwrap().index
        };
        assert_eq!(
            [index("fec0:0:b000:1::7", 1), index("fec0:0:0:1::8", 1), index("fec0:0:b000:1::7", 2)],
            [1, 0, 0]
        );
    }
}
