//! How NCCL chooses its address. NVSHMEM has a copy of that code from an older NCCL, with variables of its own.

use fabric_check_contract::settings::nccl::{DEFAULT_INTERFACES, interfaces_matching};

use super::choice::{Basis, Choice, Fault};
use crate::doctor::network::{Address, NodeNetwork};

pub struct Search {
    interfaces: &'static str,
    pub family: &'static str,
    /// This gives the `host:port` of the first rank. It outranks the other two.
    pub root: &'static str,
    /// The lists that are tried in turn if the user gives none.
    default_order: &'static [&'static str],
    needs_running: bool,
}

pub const NCCL: Search = Search {
    interfaces: "NCCL_SOCKET_IFNAME",
    family: "NCCL_SOCKET_FAMILY",
    root: "NCCL_COMM_ID",
    default_order: &DEFAULT_INTERFACES,
    needs_running: true,
};
pub const OLDER_NCCL: Search =
    Search { default_order: &["ib", "^docker,lo", "docker", "lo"], needs_running: false, ..NCCL };
pub const NVSHMEM: Search = Search {
    interfaces: "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME",
    family: "NVSHMEM_BOOTSTRAP_UID_SOCK_FAMILY",
    root: "NVSHMEM_BOOTSTRAP_UID_SESSION_ID",
    ..OLDER_NCCL
};

impl Search {
    pub fn choose(&self, network: &NodeNetwork, variable: &dyn Fn(&str) -> Option<String>) -> Option<Choice> {
        let addresses = network.addresses.as_deref()?;
        if let Some(root) = variable(self.root) {
            return Some(Choice::by(self.root, in_subnet_of(&root, network)?));
        }
        // A value of one character is ignored.
        let list = variable(self.interfaces).filter(|list| list.len() > 1);
        let list = list.as_deref();
        let lists = list.map_or(self.default_order.to_vec(), |list| vec![list]);
        let first = |is_eligible: &dyn Fn(&Address) -> bool| {
            lists.iter().find_map(|list| first_matching(list, addresses, is_eligible)).cloned()
        };
        let family = variable(self.family);
        let has_family = |address: &Address| match family.as_deref() {
            Some("AF_INET") => !address.is_ipv6,
            Some("AF_INET6") => address.is_ipv6,
            _ => true,
        };
        let is_up = |address: &Address| address.is_running || !self.needs_running;
        let basis = if list.is_some() { Basis::Variable(self.interfaces) } else { Basis::DefaultOrder };
        Some(if let Some(address) = first(&|address| has_family(address) && is_up(address)) {
            Choice { basis, address: Ok(address) }
        } else if first(&is_up).is_some() {
            Choice::by(self.family, Err(Fault::NoInterface))
        } else {
            let fault = first(&|_| true).map_or(Fault::NoInterface, |down| Fault::NotRunning(down.interface));
            Choice { basis, address: Err(fault) }
        })
    }
}

/// The kernel's order decides among the interfaces that match, and not the list's.
pub fn first_matching<'a>(
    list: &str,
    addresses: &'a [Address],
    is_eligible: &dyn Fn(&Address) -> bool,
) -> Option<&'a Address> {
    addresses.iter().find(|address| {
        is_eligible(address)
            && !(address.is_ipv6 && address.is_loopback())
            && !interfaces_matching(list, &[address.interface.as_str()]).is_empty()
    })
}

/// Gives `None` if the answer depends on something that is not known.
fn in_subnet_of(root: &str, network: &NodeNetwork) -> Option<Result<Address, Fault>> {
    let host = match root.strip_prefix('[') {
        Some(rest) => rest.split_once(']').map(|(host, _)| host),
        None => root.split([':', ',']).find(|host| !host.is_empty()).filter(|_| root.len() > 1),
    };
    let Some(host) = host else { return Some(Err(Fault::Malformed)) };
    if host.contains('%') {
        return None;
    }
    let Some(ip) = network.look_up(host)?.first().copied() else {
        return Some(Err(Fault::UnknownHost));
    };
    let mut addresses = network.addresses.iter().flatten();
    match addresses.find(|address| address.value.is_some_and(|value| value.shares_subnet_with(ip))) {
        Some(address) => Some(Ok(address.clone())),
        None => network.knows_every_address().then_some(Err(Fault::OtherSubnet)),
    }
}
