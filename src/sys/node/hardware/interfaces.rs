//! Network interfaces: which carry the default route, and which are bonded.

use std::collections::BTreeSet;

use crate::sys::node::rooted::RootedPath;
use crate::sys::node::sysfs::pci_function;

pub struct Interfaces {
    class: RootedPath,
    under_default_route: BTreeSet<String>,
}

struct DefaultRoute<'a> {
    interface: &'a str,
    metric: u32,
}

impl Interfaces {
    pub fn read(root: &RootedPath) -> Self {
        let table = |name| root.join("proc/net").join(name).text().unwrap_or_default();
        // IPv6 counts only where IPv4 has no default route, since switches advertise IPv6 routes on rails too.
        let routed = preferred_interface(&table("route"), ipv4_default_route)
            .or_else(|| preferred_interface(&table("ipv6_route"), ipv6_default_route));
        let mut interfaces = Self { class: root.join("sys/class/net"), under_default_route: BTreeSet::new() };
        if let Some(interface) = routed {
            interfaces.under_default_route = interfaces.with_lower(&interface);
        }
        interfaces
    }

    pub fn carries_default_route(&self, interface: &str) -> bool {
        self.under_default_route.contains(interface)
    }

    /// The interface, and those that it is stacked on as a VLAN, a bridge or a bond.
    fn with_lower(&self, interface: &str) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        let mut remaining = vec![interface.to_owned()];
        while let Some(interface) = remaining.pop() {
            let folder = self.class.join(&interface);
            if found.insert(interface) {
                remaining.extend(
                    folder.entries().iter().filter_map(|name| Some(name.strip_prefix("lower_")?.into())),
                );
            }
        }
        found
    }

    /// The PCI functions under an interface, in order.
    pub fn functions(&self, interface: &str) -> Vec<RootedPath> {
        let lower = self.with_lower(interface);
        let mut functions: Vec<_> =
            lower.iter().filter_map(|name| pci_function(&self.class.join(name).join("device"))).collect();
        functions.sort_by(|a, b| a.name().cmp(b.name()));
        functions.dedup_by(|a, b| a.name() == b.name());
        functions
    }

    /// The PCI functions of the bond that the interface is, or is in.
    pub fn bond(&self, interface: &str) -> Vec<String> {
        let own = self.class.join(interface);
        let master = own.join("master").resolved();
        let bond = master.into_iter().chain([own]).find(|folder| folder.join("bonding").exists());
        bond.iter()
            .flat_map(|bond| self.functions(bond.name()))
            .map(|function| function.name().into())
            .collect()
    }
}

fn ipv4_default_route<'a>(columns: &[&'a str]) -> Option<DefaultRoute<'a>> {
    // The zeros are the destination and the mask.
    let &[interface, "00000000", _, _, _, _, metric, "00000000", ..] = columns else { return None };
    Some(DefaultRoute { interface, metric: metric.parse().ok()? })
}

fn ipv6_default_route<'a>(columns: &[&'a str]) -> Option<DefaultRoute<'a>> {
    // The zeros are the length of the destination's prefix.
    let &[_, "00", _, _, _, metric, _, _, _, interface] = columns else { return None };
    let metric = u32::from_str_radix(metric, 16).ok()?;
    (interface != "lo").then_some(DefaultRoute { interface, metric })
}

/// The interface of the default route with the lowest metric. Rails often have default routes with higher metrics.
fn preferred_interface(
    table: &str,
    parse: for<'a> fn(&[&'a str]) -> Option<DefaultRoute<'a>>,
) -> Option<String> {
    let routes = table.lines().filter_map(|line| parse(&line.split_whitespace().collect::<Vec<_>>()));
    routes.min_by_key(|route| route.metric).map(|route| route.interface.into())
}
