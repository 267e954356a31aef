//! The node's host name and IP addresses, and its answers to name lookups.

mod copy;

use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use fabric_check_core::doctor::network::{Address, NodeNetwork, Resolver};
use fabric_check_core::topology::routes::management_interface;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::unistd::gethostname;

use super::rooted::RootedPath;
use super::routes::routes_in_proc;
use crate::sys::os::addresses::with_prefix_length;
use crate::sys::os::clock::with_timeout;

/// A name that takes longer than `lookup_timeout` has no answer.
pub fn read(root: &RootedPath, lookup_timeout: Duration) -> NodeNetwork {
    let management_interface = management_interface(&routes_in_proc(root)).map(String::from);
    if !root.is_live() {
        return NodeNetwork { management_interface, ..copy::read(root) };
    }
    NodeNetwork {
        host_name: gethostname().ok().and_then(|name| name.into_string().ok()),
        addresses: getifaddrs().ok().map(|all| all.filter_map(ip_address).collect()),
        management_interface,
        resolver: Some(Arc::new(SystemResolver { timeout: lookup_timeout })),
    }
}

fn ip_address(entry: InterfaceAddress) -> Option<Address> {
    let address = entry.address?;
    let value = with_prefix_length(&address, &entry.netmask?)?;
    Some(Address {
        interface: entry.interface_name,
        is_running: entry.flags.contains(InterfaceFlags::IFF_RUNNING),
        is_ipv6: value.ip.is_ipv6(),
        value: Some(value),
        scope: address.as_sockaddr_in6().map_or(0, |address| address.scope_id()),
    })
}

#[derive(Debug)]
struct SystemResolver {
    timeout: Duration,
}

impl Resolver for SystemResolver {
    fn look_up(&self, host: &str) -> Option<Vec<IpAddr>> {
        let host = host.to_owned();
        let look_up = move || (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()).collect();
        with_timeout(self.timeout, look_up)
    }
}
