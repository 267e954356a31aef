//! The node's default routes and its VRFs. `/proc/net/route` has only the main table, and sysfs does not tell a
//! VRF from another interface, so the running kernel is asked over netlink.

use fabric_check_core::topology::routes::{DefaultRoute, Table};
use nix::net::if_::if_indextoname;

use super::netlink::{self, find, find_number, find_text};
use super::rooted::RootedPath;

/// The sizes of `ifinfomsg` and `rtmsg`, which come before the attributes.
const LINK_HEADER_BYTES: usize = 16;
const ROUTE_HEADER_BYTES: usize = 12;
const IFLA_VRF_TABLE: u16 = 1;

#[derive(Debug, PartialEq)]
pub struct Vrf {
    pub name: String,
    table: u32,
}

/// A copy of a node shows only what `/proc` has.
pub fn default_routes(root: &RootedPath) -> Vec<DefaultRoute> {
    let from_kernel = if root.is_live() { routes_of_every_table() } else { Vec::new() };
    if from_kernel.is_empty() { routes_in_proc(root) } else { from_kernel }
}

pub fn vrfs() -> Vec<Vrf> {
    // Naming the kind spares a host with hundreds of interfaces from listing them all.
    let kind = netlink::attribute(libc::IFLA_INFO_KIND, b"vrf");
    let filter = kind.and_then(|kind| netlink::attribute(libc::IFLA_LINKINFO, &kind)).unwrap_or_default();
    let links = netlink::dump(libc::RTM_GETLINK, &[&[0; LINK_HEADER_BYTES][..], &filter].concat());
    links.iter().filter_map(|link| parse_vrf(link)).collect()
}

fn parse_vrf(link: &[u8]) -> Option<Vrf> {
    let attributes = link.get(LINK_HEADER_BYTES..)?;
    let info = find(attributes, libc::IFLA_LINKINFO)
        .filter(|info| find_text(info, libc::IFLA_INFO_KIND) == Some("vrf"))?;
    Some(Vrf {
        name: find_text(attributes, libc::IFLA_IFNAME)?.into(),
        table: find_number(find(info, libc::IFLA_INFO_DATA)?, IFLA_VRF_TABLE)?,
    })
}

fn routes_of_every_table() -> Vec<DefaultRoute> {
    let routes = netlink::dump(libc::RTM_GETROUTE, &[0; ROUTE_HEADER_BYTES]);
    let vrfs = vrfs();
    routes.iter().filter_map(|route| parse_default_route(route, &vrfs)).collect()
}

fn parse_default_route(route: &[u8], vrfs: &[Vrf]) -> Option<DefaultRoute> {
    let (header, attributes) = route.split_first_chunk::<ROUTE_HEADER_BYTES>()?;
    // The zero is the length of the destination's prefix. A VRF also has a default route that is `unreachable`.
    let &[family, 0, _, _, _, _, _, libc::RTN_UNICAST, ..] = header else { return None };
    let is_ipv6 = match i32::from(family) {
        libc::AF_INET => false,
        libc::AF_INET6 => true,
        _ => return None,
    };
    let number = find_number(attributes, libc::RTA_TABLE)?;
    let table = match vrfs.iter().find(|vrf| vrf.table == number) {
        Some(vrf) => Table::Vrf(vrf.name.clone()),
        None if number == u32::from(libc::RT_TABLE_MAIN) => Table::Main,
        None => Table::Other(number),
    };
    // Of several next hops the first counts, as in `/proc`. Its interface is at byte 4 of a `rtnexthop`.
    let first_hop =
        || find(attributes, libc::RTA_MULTIPATH)?.get(4..)?.first_chunk().copied().map(u32::from_ne_bytes);
    let index = find_number(attributes, libc::RTA_OIF).or_else(first_hop)?;
    let interface = if_indextoname(index).ok()?.into_string().ok()?;
    Some(DefaultRoute {
        interface,
        table,
        metric: find_number(attributes, libc::RTA_PRIORITY).unwrap_or(0),
        is_ipv6,
    })
}

pub fn routes_in_proc(root: &RootedPath) -> Vec<DefaultRoute> {
    let tables =
        ["route", "ipv6_route"].map(|name| root.join("proc/net").join(name).text().unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(parse_proc_line).collect()
}

fn parse_proc_line(line: &str) -> Option<DefaultRoute> {
    let (interface, metric, is_ipv6) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        // The zeros are the destination and the mask.
        [interface, "00000000", _, _, _, _, metric, "00000000", ..] => {
            (interface, metric.parse().ok()?, false)
        }
        // The zeros are the length of the destination's prefix.
        [_, "00", _, _, _, metric, _, _, _, interface] => {
            (interface, u32::from_str_radix(metric, 16).ok()?, true)
        }
        _ => return None,
    };
    (interface != "lo").then(|| DefaultRoute {
        interface: interface.into(),
        table: Table::Main,
        metric,
        is_ipv6,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attribute(kind: u16, body: &[u8]) -> Vec<u8> {
        netlink::attribute(kind, body).unwrap()
    }

    fn link(kind: &[u8]) -> Vec<u8> {
        let data = attribute(libc::IFLA_INFO_DATA, &attribute(IFLA_VRF_TABLE, &1001u32.to_ne_bytes()));
        let info = attribute(libc::IFLA_LINKINFO, &[attribute(libc::IFLA_INFO_KIND, kind), data].concat());
        [vec![0; LINK_HEADER_BYTES], attribute(libc::IFLA_IFNAME, b"mgmt\0"), info].concat()
    }

    #[test]
    fn a_default_route_in_a_vrfs_table_names_the_vrf_and_a_bridge_is_no_vrf() {
        assert_eq!(parse_vrf(&link(b"bridge\0")), None);
        let vrfs = [parse_vrf(&link(b"vrf\0")).unwrap()];
        let table = |prefix_length, kind, number: u32| {
            let header = vec![2, prefix_length, 0, 0, 0, 0, 0, kind, 0, 0, 0, 0];
            // Interface 1 is the loopback.
            let numbers = [(libc::RTA_TABLE, number), (libc::RTA_OIF, 1)];
            let attributes = numbers.map(|(kind, number)| attribute(kind, &number.to_ne_bytes())).concat();
            parse_default_route(&[header, attributes].concat(), &vrfs).map(|route| route.table)
        };
        assert_eq!(
            [1001, 254, 7].map(|number| table(0, libc::RTN_UNICAST, number).unwrap()),
            [Table::Vrf("mgmt".into()), Table::Main, Table::Other(7)]
        );
        assert_eq!([table(24, libc::RTN_UNICAST, 254), table(0, libc::RTN_UNREACHABLE, 1001)], [None, None]);
    }
}
