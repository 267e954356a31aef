//! A node's IP interfaces and host names, by which a job's processes first find each other.

use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use crate::transport::addressing::InterfaceAddress;

#[derive(Clone, Debug, Default)]
pub struct NodeNetwork {
    /// The name that `gethostname` gives.
    pub host_name: Option<String>,
    /// These are in the order of `getifaddrs`, in which the libraries try them. `None` if they cannot be read.
    pub addresses: Option<Vec<Address>>,
    /// The interface that carries the default route.
    pub management_interface: Option<String>,
    pub resolver: Option<Arc<dyn Resolver>>,
}

/// One IP address of one interface.
#[derive(Clone, Debug)]
pub struct Address {
    pub interface: String,
    pub is_running: bool,
    pub is_ipv6: bool,
    /// A copy of a node's files may show an interface and not its address, or whether it has one.
    pub value: Option<InterfaceAddress>,
    /// The interface's index, for a link-local IPv6 address. It is otherwise zero.
    pub scope: u32,
}

/// Looks host names up as the job would. A name server can be slow, so a rule asks only for a name that matters.
pub trait Resolver: Debug + Send + Sync {
    /// The list is empty for a name that has no address. `None` means that there is no answer.
    fn look_up(&self, host: &str) -> Option<Vec<IpAddr>>;
}

impl Address {
    pub fn loopback(ip: IpAddr) -> Self {
        let value = Some(InterfaceAddress { ip, prefix_length: if ip.is_ipv6() { 128 } else { 8 } });
        Self { interface: "lo".into(), is_running: true, is_ipv6: ip.is_ipv6(), value, scope: 0 }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.value.map(|value| value.ip)
    }

    pub fn is_loopback(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Docker's and libvirt's bridges, and a BMC's link-local network, usually end within the node.
    pub fn seems_internal(&self) -> bool {
        ["docker", "virbr"].iter().any(|prefix| self.interface.starts_with(prefix))
            || matches!(self.ip(), Some(IpAddr::V4(ip)) if ip.is_link_local())
    }
}

impl NodeNetwork {
    pub fn look_up(&self, host: &str) -> Option<Vec<IpAddr>> {
        match host.parse() {
            Ok(ip) => Some(vec![ip]),
            Err(_) if host == "localhost" => Some(vec![Ipv4Addr::LOCALHOST.into()]),
            Err(_) => self.resolver.as_ref()?.look_up(host),
        }
    }

    pub fn is_own_name(&self, host: &str) -> bool {
        let short = |name: &str| name.split('.').next().map(str::to_lowercase);
        self.host_name.as_deref().is_some_and(|own| short(own) == short(host))
    }

    pub fn own_address(&self, ip: IpAddr) -> Option<&Address> {
        self.addresses.iter().flatten().find(|address| address.ip() == Some(ip))
    }

    /// Whether an address that is not listed is certainly not the node's.
    pub fn knows_every_address(&self) -> bool {
        self.addresses.as_ref().is_some_and(|all| all.iter().all(|address| address.value.is_some()))
    }

    /// The address that other nodes are likeliest to reach.
    pub fn best_address(&self) -> Option<&Address> {
        let usable = self.addresses.iter().flatten().filter(|it| it.is_running && !it.is_loopback());
        usable.filter(|address| !address.seems_internal()).min_by_key(|address| {
            let is_management = self.management_interface.as_ref() == Some(&address.interface);
            (address.scope != 0, !is_management, address.value.is_none())
        })
    }
}
