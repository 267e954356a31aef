//! The variables by which a job's libraries choose a GID, a partition, a service level and a traffic class.
//! No other file reads them.

use std::net::IpAddr;

use fabric_check_contract::settings::{self, Library, Variables};

use super::gid::{AddressRange, GidChoice, GidSearch};
use crate::model::port_problem::AddressSetting;

/// A negative number leaves the choice to the library.
fn number(name: &str, variable: Variables<'_>) -> Option<u32> {
    settings::number(name, variable)?.try_into().ok()
}

/// How the library's variables choose a RoCE GID, or `None` if the job sets none of them.
pub fn gid_choice(library: Library, variable: Variables<'_>) -> Option<GidChoice> {
    match pinned_gid(library, variable) {
        Some((index, setting)) => Some(GidChoice::Pinned { index, setting }),
        None => gid_search(library, variable).map(GidChoice::Search),
    }
}

/// The GID index that the library is given, with the variable that gives it.
pub fn pinned_gid(library: Library, variable: Variables<'_>) -> Option<(u32, AddressSetting)> {
    let setting = match library {
        Library::Nccl => AddressSetting::NcclGidIndex,
        Library::Ucx => AddressSetting::UcxGidIndex,
        Library::Nvshmem => AddressSetting::NvshmemGidIndex,
        Library::Mori => AddressSetting::MoriGidIndex,
    };
    Some((number(&setting.to_string(), variable)?, setting))
}

/// Every GID index that a variable names.
pub fn named_gid_indices(variable: Variables<'_>) -> impl Iterator<Item = u32> {
    let pinned = Library::ALL.into_iter().filter_map(move |library| pinned_gid(library, variable));
    pinned.map(|(index, _)| index)
}

/// NVSHMEM has NCCL's rule, under its own prefix.
fn searches_for_gid(library: Library) -> bool {
    matches!(library, Library::Nccl | Library::Nvshmem)
}

pub fn family_variable(library: Library) -> String {
    format!("{}IB_ADDR_FAMILY", library.prefix())
}

pub fn range_variable(library: Library) -> String {
    format!("{}IB_ADDR_RANGE", library.prefix())
}

fn gid_search(library: Library, variable: Variables<'_>) -> Option<GidSearch> {
    let text = |name: String| variable(&name).filter(|text| !text.is_empty());
    let family = text(family_variable(library));
    let range = text(range_variable(library));
    let version = number(&format!("{}IB_ROCE_VERSION_NUM", library.prefix()), variable);
    let is_set = family.is_some() || range.is_some() || version.is_some();
    let ipv4 = family.as_deref() != Some("AF_INET6");
    (searches_for_gid(library) && is_set).then(|| GidSearch {
        ipv4,
        range: range.and_then(|text| parse_range(&text, ipv4)),
        roce_version: version.unwrap_or(GidSearch::default().roce_version),
    })
}

/// The libraries ignore a range that is malformed, or of the other address family.
fn parse_range(text: &str, ipv4: bool) -> Option<AddressRange> {
    let (base, bits) = text.split_once('/')?;
    let range = AddressRange { base: base.parse::<IpAddr>().ok()?, bits: bits.parse().ok()? };
    (range.base.is_ipv4() == ipv4 && range.bits <= if ipv4 { 32 } else { 128 }).then_some(range)
}

/// The slot of the GID table in which NCCL is told to look for an InfiniBand port's FLID.
pub fn flid_gid_index(variable: Variables<'_>) -> Option<u32> {
    number("NCCL_IB_ROUTABLE_FLID_GID_INDEX", variable)
}

/// The slot of the P_Key table that NCCL is given.
pub fn nccl_pkey_index(variable: Variables<'_>) -> Option<usize> {
    number(&AddressSetting::NcclPkeyIndex.to_string(), variable).map(|index| index as usize)
}

/// If several libraries set a service level or a traffic class, NCCL's wins.
fn first_set(names: [&str; 4], variable: Variables<'_>) -> Option<u8> {
    names.into_iter().find_map(|name| u8::try_from(number(name, variable)?).ok())
}

pub fn service_level(variable: Variables<'_>) -> Option<u8> {
    first_set(["NCCL_IB_SL", "NVSHMEM_IB_SL", "UCX_IB_SL", "MORI_RDMA_SL"], variable)
        .filter(|&level| level < 16)
}

pub fn traffic_class(variable: Variables<'_>) -> Option<u8> {
    first_set(["NCCL_IB_TC", "NVSHMEM_IB_TRAFFIC_CLASS", "UCX_IB_TRAFFIC_CLASS", "MORI_RDMA_TC"], variable)
}

/// NCCL uses a NIC's data direct function wherever there is one, unless this says no.
pub fn allows_data_direct(variable: Variables<'_>) -> bool {
    number("NCCL_IB_DATA_DIRECT", variable) != Some(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::port_problem::PortProblem;
    use crate::transport::gid::tests::table;

    fn choice(library: Library, variables: &str) -> Option<GidChoice> {
        let value =
            |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        gid_choice(library, &|name| value(name).map(String::from))
    }

    #[test]
    fn the_gid_is_the_one_that_nccl_would_find() {
        let gids = table("fe80::1 ::ffff:10.0.0.1 fd00:1::1 ::ffff:10.9.0.1 fd00:2::1");
        for (variables, expected) in [
            ("NCCL_IB_ADDR_FAMILY=AF_INET", 3),
            ("NCCL_IB_ADDR_FAMILY=ipv6", 3),
            ("NCCL_IB_ADDR_FAMILY=AF_INET6", 5),
            ("NCCL_IB_ADDR_FAMILY=AF_INET6 NCCL_IB_ADDR_RANGE=fd00:2::/32", 9),
            ("NCCL_IB_ADDR_FAMILY=AF_INET6 NCCL_IB_ROCE_VERSION_NUM=1", 4),
            ("NCCL_IB_ROCE_VERSION_NUM=1", 2),
            ("NCCL_IB_ADDR_RANGE=10.8.0.0/15", 7),
            ("NCCL_IB_ADDR_RANGE=10.9.0.1/32 NCCL_IB_ROCE_VERSION_NUM=1", 6),
            ("NCCL_IB_ADDR_RANGE=192.168.0.0/16", 0),
            ("NCCL_IB_ADDR_RANGE=192.168.0.0/0", 3),
            ("NCCL_IB_ADDR_RANGE=10.9.0.0", 3),
            ("NCCL_IB_ADDR_RANGE=10.9.0.0/33", 3),
            ("NCCL_IB_ADDR_RANGE=fd00:2::/32", 3),
            ("NCCL_IB_ADDR_RANGE=10.9.0.0/16 NCCL_IB_GID_INDEX=1", 1),
            ("NCCL_IB_ADDR_RANGE=10.9.0.0/16 NCCL_IB_GID_INDEX=-1", 7),
        ] {
            let chosen = choice(Library::Nccl, variables).unwrap().choose(&gids).unwrap();
            assert_eq!(chosen.index, expected, "{variables}");
        }
    }

    #[test]
    fn each_library_heeds_only_its_own_variables() {
        let heeding = |variables| Library::ALL.map(|library| u8::from(choice(library, variables).is_some()));
        assert_eq!(heeding("UCX_IB_GID_INDEX=3 NVSHMEM_IB_ADDR_RANGE=10.0.0.0/8"), [0, 1, 1, 0]);
        assert_eq!(heeding("MORI_IB_GID_INDEX=3 UCX_IB_ADDR_FAMILY=AF_INET6"), [0, 0, 0, 1]);
        assert_eq!(heeding("UCX_IB_GID_INDEX=auto NCCL_IB_GID_INDEX=-1 NCCL_IB_ADDR_RANGE="), [0; 4]);
    }

    #[test]
    fn an_empty_slot_names_its_variable() {
        let chosen =
            choice(Library::Ucx, "UCX_IB_GID_INDEX=5").unwrap().choose(&table("fe80::1 ::ffff:10.0.0.1"));
        let Err(PortProblem::BadSetting(error)) = chosen else { panic!() };
        assert_eq!(error.to_string(), "UCX_IB_GID_INDEX is 5, an empty GID slot; 3 would work here");
    }
}
