//! The node's IP addresses, which tell the subnet of a RoCE GID or of a libfabric endpoint.

use fabric_check_core::transport::addressing::InterfaceAddress;
use nix::ifaddrs::getifaddrs;

use crate::sys::os::addresses::with_prefix_length;

/// Returns the addresses of the network interfaces whose names `is_wanted` accepts.
pub(super) fn interface_addresses(is_wanted: impl Fn(&str) -> bool) -> Vec<InterfaceAddress> {
    getifaddrs()
        .into_iter()
        .flatten()
        .filter(|interface| is_wanted(&interface.interface_name))
        .filter_map(|interface| with_prefix_length(&interface.address?, &interface.netmask?))
        .collect()
}
