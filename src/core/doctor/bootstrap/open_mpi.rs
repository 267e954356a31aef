//! How Open MPI chooses the interfaces of its TCP transport. Under srun, it needs no other address to start.

use super::choice::{Choice, Fault};
use crate::doctor::network::{Address, NodeNetwork};
use crate::doctor::offers::TcpLibrary;
use crate::transport::addressing::InterfaceAddress;

/// Beside RDMA rails, Open MPI prefers UCX or libfabric, unless the job chooses its own point-to-point layer.
pub fn is_told_to_use_tcp(variable: &dyn Fn(&str) -> Option<String>) -> bool {
    let names_tcp = |list: &str| list.split(',').any(|name| name == "tcp");
    let has_only_tcp = |list: String| {
        names_tcp(&list)
            && list.split(',').all(|name| ["tcp", "self", "sm", "vader", "smcuda"].contains(&name))
    };
    let transports = variable("OMPI_MCA_btl");
    match variable("OMPI_MCA_pml").as_deref() {
        Some("ob1" | "^ucx") => transports
            .is_none_or(|list| list.strip_prefix('^').map_or(names_tcp(&list), |not| !names_tcp(not))),
        Some(_) => false,
        None => transports.is_some_and(has_only_tcp),
    }
}

/// Open MPI uses every running interface that an entry gives, by its exact name or by its subnet. One wrong name
/// turns its TCP transport off, while a subnet that matches nothing is passed over.
pub fn choose(network: &NodeNetwork, variable: &dyn Fn(&str) -> Option<String>) -> Vec<Choice> {
    let name = TcpLibrary::OpenMpi.variable();
    let (Some(list), Some(addresses)) = (variable(name), &network.addresses) else { return Vec::new() };
    let usable: Vec<_> = addresses.iter().filter(|it| it.is_running && it.scope == 0).collect();
    let is_absent = |entry: &&str| {
        entry.starts_with(char::is_alphabetic) && !usable.iter().any(|address| names(entry, address))
    };
    if let Some(entry) = list.split(',').find(is_absent) {
        return vec![Choice::by(name, Err(Fault::Absent(entry.into())))];
    }
    let is_named = |address: &&Address| list.split(',').any(|entry| names(entry, address));
    let named: Vec<_> = usable.into_iter().filter(is_named).collect();
    let has_other = named.iter().any(|address| !address.is_loopback());
    let has_ipv4 = named.iter().any(|address| !address.is_ipv6);
    // The loopback serves only processes of one node, and IPv6 is usually not built in.
    let used = named.into_iter().filter(|it| !((has_other && it.is_loopback()) || (has_ipv4 && it.is_ipv6)));
    used.map(|address| Choice::by(name, Ok(address.clone()))).collect()
}

fn names(entry: &str, address: &Address) -> bool {
    let subnet = entry.split_once('/').and_then(|(ip, bits)| {
        Some(InterfaceAddress { ip: ip.parse().ok()?, prefix_length: bits.parse().ok()? })
    });
    match subnet {
        Some(subnet) => address.ip().is_none_or(|ip| subnet.shares_subnet_with(ip)),
        None => entry == address.interface,
    }
}
