//! The node's IP addresses, which tell the subnet of a RoCE GID or of a libfabric endpoint.

use fabric_check_core::transport::addressing::InterfaceAddress;
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::SockaddrStorage;

/// Returns the addresses of the network interfaces whose names `is_wanted` accepts.
pub(super) fn interface_addresses(is_wanted: impl Fn(&str) -> bool) -> Vec<InterfaceAddress> {
    getifaddrs()
        .into_iter()
        .flatten()
        .filter(|interface| is_wanted(&interface.interface_name))
        .filter_map(|interface| with_prefix_length(&interface.address?, &interface.netmask?))
        .collect()
}

fn with_prefix_length(address: &SockaddrStorage, netmask: &SockaddrStorage) -> Option<InterfaceAddress> {
    let (ip, mask_bits) = match address.as_sockaddr_in() {
        Some(v4) => (v4.ip().into(), netmask.as_sockaddr_in()?.ip().to_bits().count_ones()),
        None => {
            (address.as_sockaddr_in6()?.ip().into(), netmask.as_sockaddr_in6()?.ip().to_bits().count_ones())
        }
    };
    Some(InterfaceAddress { ip, prefix_length: mask_bits.try_into().ok()? })
}
