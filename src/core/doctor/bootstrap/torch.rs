//! How PyTorch chooses its addresses: that of its rendezvous, and those of Gloo.

use std::net::IpAddr;

use super::choice::{Basis, Choice, Fault};
use crate::doctor::network::{Address, NodeNetwork};
use crate::doctor::offers::TcpLibrary;
use crate::doctor::torch_command::Endpoint;

/// Every name in Gloo's list must be exact, and must have an address.
pub fn gloo(network: &NodeNetwork, variable: &dyn Fn(&str) -> Option<String>) -> Vec<Choice> {
    let name = TcpLibrary::Gloo.variable();
    let Some(list) = variable(name).filter(|list| list.len() > 1) else {
        return Vec::from_iter(
            by_own_name(network).map(|address| Choice { basis: Basis::HostName, address }),
        );
    };
    let Some(addresses) = &network.addresses else { return Vec::new() };
    let choose = |interface: &str| {
        let address = addresses.iter().find(|address| address.interface == interface);
        Choice::by(name, address.cloned().ok_or_else(|| Fault::Absent(interface.into())))
    };
    list.split(',').filter(|interface| !interface.is_empty()).map(choose).collect()
}

/// Gloo takes the first of the name's addresses that it can bind.
fn by_own_name(network: &NodeNetwork) -> Option<Result<Address, Fault>> {
    for ip in network.look_up(network.host_name.as_ref()?)? {
        if ip.is_loopback() {
            return Some(Ok(Address::loopback(ip)));
        } else if let Some(address) = network.own_address(ip) {
            return Some(Ok(address.clone()));
        } else if !network.knows_every_address() {
            return None;
        }
    }
    Some(Err(Fault::NotOwnAddress))
}

pub fn rendezvous(network: &NodeNetwork, variable: &dyn Fn(&str) -> Option<String>) -> Option<Choice> {
    let name = TcpLibrary::TorchRendezvous.variable();
    Some(Choice::by(name, server_at(&variable(name)?, false, network)?))
}

pub fn of_torchrun(network: &NodeNetwork, endpoint: &Endpoint) -> Option<Choice> {
    let address = match endpoint.host.as_str() {
        "" => Err(Fault::Malformed),
        host => server_at(host, endpoint.must_be_own_name, network)?,
    };
    Some(Choice { basis: Basis::Torchrun, address })
}

/// Every node looks the host up, and the node that has the address offers it.
fn server_at(host: &str, must_be_own_name: bool, network: &NodeNetwork) -> Option<Result<Address, Fault>> {
    let ips = network.look_up(host.trim_matches(['[', ']']))?;
    Some(match ips.iter().find(|ip| !ip.is_loopback()) {
        Some(_) if must_be_own_name && is_own_by_another_name(host, &ips, network) => Err(Fault::NotOwnName),
        // PyTorch tries each of a name's addresses, so no one of several is needed.
        Some(_) if ips.len() > 1 => return None,
        Some(&ip) => Ok(network.own_address(ip)?.clone()),
        None if ips.is_empty() => Err(Fault::UnknownHost),
        // The server listens on every address, so its own node may reach it by the loopback.
        None if network.is_own_name(host) => return None,
        None => Ok(Address::loopback(ips[0])),
    })
}

fn is_own_by_another_name(host: &str, ips: &[IpAddr], network: &NodeNetwork) -> bool {
    let own_name = network.host_name.as_deref().filter(|&name| name != host);
    ips.iter().any(|&ip| network.own_address(ip).is_some())
        && own_name
            .and_then(|name| network.look_up(name))
            .is_some_and(|own| own.iter().all(|ip| !ips.contains(ip)))
}
