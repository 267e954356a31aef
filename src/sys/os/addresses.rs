//! Converts the addresses that `getifaddrs` gives.

use fabric_check_core::transport::addressing::InterfaceAddress;
use nix::sys::socket::SockaddrStorage;

pub fn with_prefix_length(address: &SockaddrStorage, netmask: &SockaddrStorage) -> Option<InterfaceAddress> {
    let (ip, mask_bits) = match address.as_sockaddr_in() {
        Some(v4) => (v4.ip().into(), netmask.as_sockaddr_in()?.ip().to_bits().count_ones()),
        None => {
            (address.as_sockaddr_in6()?.ip().into(), netmask.as_sockaddr_in6()?.ip().to_bits().count_ones())
        }
    };
    Some(InterfaceAddress { ip, prefix_length: mask_bits.try_into().ok()? })
}
