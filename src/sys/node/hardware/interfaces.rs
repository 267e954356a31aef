//! Network interfaces: which carry the default route, and which are bonded.

use std::collections::BTreeSet;

use crate::sys::node::rooted::Rooted;
use crate::sys::node::sysfs::pci_function;

pub struct Interfaces {
    class: Rooted,
    routed: BTreeSet<String>,
}

impl Interfaces {
    pub fn read(root: &Rooted) -> Self {
        let table = |name| root.join("proc/net").join(name).text().unwrap_or_default();
        let mut this = Self { class: root.join("sys/class/net"), routed: BTreeSet::new() };
        // IPv6 counts only alone: switches advertise default routes on rails too.
        let ipv4 = default_route(&table("route"), |row| match *row {
            [interface, "00000000", _, _, _, _, metric, "00000000", ..] => {
                Some((metric.parse().ok()?, interface))
            }
            _ => None,
        });
        let route = ipv4.or_else(|| {
            default_route(&table("ipv6_route"), |row| match *row {
                [_, "00", _, _, _, metric, _, _, _, interface] if interface != "lo" => {
                    Some((u32::from_str_radix(metric, 16).ok()?, interface))
                }
                _ => None,
            })
        });
        this.routed = route.iter().flat_map(|interface| this.with_lower(interface)).collect();
        this
    }

    pub fn carries_default_route(&self, interface: &str) -> bool {
        self.routed.contains(interface)
    }

    /// The interface, and those that it is stacked on as a VLAN, a bridge or a bond.
    fn with_lower(&self, interface: &str) -> BTreeSet<String> {
        let (mut found, mut ahead) = (BTreeSet::new(), vec![interface.to_owned()]);
        while let Some(interface) = ahead.pop() {
            let folder = self.class.join(&interface);
            if found.insert(interface) {
                ahead.extend(
                    folder.entries().iter().filter_map(|name| Some(name.strip_prefix("lower_")?.into())),
                );
            }
        }
        found
    }

    /// The PCI functions under an interface, in order.
    pub fn functions(&self, interface: &str) -> Vec<Rooted> {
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
        let bond =
            own.join("master").resolved().into_iter().chain([own]).find(|it| it.join("bonding").exists());
        bond.iter().flat_map(|bond| self.functions(bond.name())).map(|it| it.name().into()).collect()
    }
}

/// The interface of the default route with the lowest metric. Rails often have dearer ones.
fn default_route(table: &str, route: for<'a> fn(&[&'a str]) -> Option<(u32, &'a str)>) -> Option<String> {
    let routes = table.lines().filter_map(|line| route(&line.split_whitespace().collect::<Vec<_>>()));
    routes.min_by_key(|(metric, _)| *metric).map(|(_, interface)| interface.into())
}
