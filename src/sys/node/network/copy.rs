//! The network of a node, as a copy of its `/sys`, `/proc` and `/etc` shows it. Any of the files may be missing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use fabric_check_core::doctor::network::{Address, NodeNetwork, Resolver};
use fabric_check_core::transport::addressing::InterfaceAddress;

use crate::sys::node::rooted::RootedPath;

/// The hosts file of a cluster with 100,000 interfaces is smaller than this.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub fn read(root: &RootedPath) -> NodeNetwork {
    let first_word = |file| words(&root.join(file))?.into_iter().flatten().next();
    NodeNetwork {
        host_name: first_word("proc/sys/kernel/hostname").or_else(|| first_word("etc/hostname")),
        addresses: addresses(root),
        management_interface: None,
        resolver: Some(Arc::new(HostsFile { root: root.clone() })),
    }
}

/// The words of each line, up to a `#`. A file that is too long tells nothing, since its end may be what matters.
fn words(file: &RootedPath) -> Option<Vec<Vec<String>>> {
    let bytes = file.bytes(MAX_FILE_BYTES).ok().filter(|bytes| (bytes.len() as u64) < MAX_FILE_BYTES)?;
    let of_line = |line: &str| {
        line.split('#').next().unwrap_or_default().split_whitespace().map(String::from).collect()
    };
    Some(String::from_utf8_lossy(&bytes).lines().map(of_line).collect())
}

/// The kernel lists every IPv4 address before the first IPv6 address, and each kind by the interfaces' indices.
fn addresses(root: &RootedPath) -> Option<Vec<Address>> {
    let class = root.join("sys/class/net");
    let mut interfaces = class.entries();
    interfaces.retain(|name| name != "lo" && name != "bonding_masters");
    if interfaces.is_empty() && !class.join("lo").exists() {
        return None;
    }

    let ipv4 = Ipv4Tables::read(root);
    let ipv6 = words(&root.join("proc/net/if_inet6"));
    let mut addresses = vec![Address::loopback(Ipv4Addr::LOCALHOST.into())];
    for interface in interfaces {
        let is_running = is_running(&class.join(&interface));
        let address = |is_ipv6, value, scope| Address {
            interface: interface.clone(),
            is_running,
            is_ipv6,
            value,
            scope,
        };
        addresses.extend(ipv4.of(&interface).into_iter().map(|value| address(false, value, 0)));
        match &ipv6 {
            Some(lines) => {
                let own = lines.iter().filter_map(|line| parse_ipv6(line, &interface));
                addresses.extend(own.map(|(value, scope)| address(true, Some(value), scope)));
            }
            // A kernel without IPv6 has the other tables and not this one.
            None if ipv4.local.is_some() => {}
            None => addresses.push(address(true, None, 0)),
        }
    }
    // Where the indices are missing, the order that does no harm is assumed.
    addresses[1..].sort_by_cached_key(|address| {
        let index = class.join(&address.interface).join("ifindex").parsed().unwrap_or(u32::MAX);
        (address.is_ipv6, index, address.seems_internal(), address.scope != 0)
    });
    Some(addresses)
}

fn is_running(interface: &RootedPath) -> bool {
    let text = |file| interface.join(file).text();
    let flags = text("flags").and_then(|flags| i32::from_str_radix(flags.trim_start_matches("0x"), 16).ok());
    flags.is_none_or(|flags| flags & libc::IFF_UP != 0)
        && text("carrier").is_none_or(|carrier| carrier != "0")
        && text("operstate").is_none_or(|state| state == "up" || state == "unknown")
}

/// Gives an address of this interface, and its scope.
fn parse_ipv6(line: &[String], interface: &str) -> Option<(InterfaceAddress, u32)> {
    let [ip, index, prefix_length, _, _, name] = line else { return None };
    let ip = Ipv6Addr::from_bits(u128::from_str_radix(ip, 16).ok()?);
    let value =
        InterfaceAddress { ip: ip.into(), prefix_length: u8::from_str_radix(prefix_length, 16).ok()? };
    let scope = if ip.is_unicast_link_local() { u32::from_str_radix(index, 16).ok()? } else { 0 };
    (name == interface).then_some((value, scope))
}

/// No file gives an interface's IPv4 address. One has the node's addresses, and another each interface's subnets.
struct Ipv4Tables {
    local: Option<Vec<IpAddr>>,
    subnets: Vec<(String, InterfaceAddress)>,
}

impl Ipv4Tables {
    fn read(root: &RootedPath) -> Self {
        let routes = words(&root.join("proc/net/route")).unwrap_or_default();
        Self {
            local: words(&root.join("proc/net/fib_trie")).map(|lines| local_addresses(&lines)),
            subnets: routes.iter().filter_map(|line| parse_subnet(line)).collect(),
        }
    }

    /// `None` stands for an address that the interface may have.
    fn of(&self, interface: &str) -> Vec<Option<InterfaceAddress>> {
        let Some(local) = &self.local else { return vec![None] };
        let mut own = Vec::new();
        for &ip in local {
            let around = || self.subnets.iter().filter(|(_, subnet)| subnet.shares_subnet_with(ip));
            let narrowest = around().map(|(_, subnet)| subnet.prefix_length).max();
            let owners: Vec<_> = around().filter(|(_, it)| Some(it.prefix_length) == narrowest).collect();
            // An interface that is down, or that has a table of its own, has no route here.
            if owners.is_empty() && self.subnets.iter().all(|(name, _)| name != interface) {
                own.push(None);
            } else if let Some((_, subnet)) = owners.iter().find(|(name, _)| name == interface) {
                let is_only_owner = owners.iter().all(|(name, _)| name == interface);
                own.push(is_only_owner.then_some(InterfaceAddress { ip, ..*subnet }));
            }
        }
        own
    }
}

/// In `fib_trie`, a line `|-- ADDRESS` is followed by its routes, among which `/32 host LOCAL` marks the node's own.
fn local_addresses(lines: &[Vec<String>]) -> Vec<IpAddr> {
    let mut local = Vec::new();
    let mut leaf: Option<IpAddr> = None;
    for line in lines {
        match &line[..] {
            [mark, ip] if mark == "|--" => leaf = ip.parse().ok(),
            route if route == ["/32", "host", "LOCAL"] => {
                local.extend(leaf.filter(|ip| !ip.is_loopback() && !local.contains(ip)));
            }
            _ => {}
        }
    }
    local
}

/// Gives a route that has no gateway. The file has each address as the processor reads its four bytes.
fn parse_subnet(line: &[String]) -> Option<(String, InterfaceAddress)> {
    let [interface, destination, gateway, _, _, _, _, mask, ..] = line else { return None };
    let [destination, gateway, mask] =
        [destination, gateway, mask].map(|it| u32::from_str_radix(it, 16).ok());
    let prefix_length = mask?.count_ones().try_into().ok().filter(|&bits| bits > 0 && gateway == Some(0))?;
    Some((interface.clone(), InterfaceAddress { ip: destination?.to_le_bytes().into(), prefix_length }))
}

#[derive(Debug)]
struct HostsFile {
    root: RootedPath,
}

impl Resolver for HostsFile {
    /// A name server that the node would ask cannot be asked from here.
    fn look_up(&self, host: &str) -> Option<Vec<IpAddr>> {
        let switch = words(&self.root.join("etc/nsswitch.conf")).unwrap_or_default();
        let line = switch.iter().find(|line| line.first().is_some_and(|database| database == "hosts:"));
        let sources: Vec<_> =
            line.map_or(vec!["files", "dns"], |line| line[1..].iter().map(String::as_str).collect());
        sources.iter().find(|source| ["files", "dns"].contains(source)).filter(|&&first| first == "files")?;

        let address_in = |line: &Vec<String>| {
            let (ip, names) = line.split_first()?;
            names.iter().any(|name| name.eq_ignore_ascii_case(host)).then(|| ip.parse().ok())?
        };
        let found: Vec<_> = words(&self.root.join("etc/hosts"))?.iter().filter_map(address_in).collect();
        (!found.is_empty() || sources == ["files"]).then_some(found)
    }
}
