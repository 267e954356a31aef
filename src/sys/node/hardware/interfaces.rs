//! Network interfaces: which carry the default route, and which are bonded.

use std::collections::BTreeSet;

use fabric_check_core::topology::routes::management_interface;

use crate::sys::node::rooted::RootedPath;
use crate::sys::node::routes::default_routes;
use crate::sys::node::sysfs::pci_function;

pub struct Interfaces {
    class: RootedPath,
    under_default_route: BTreeSet<String>,
}

impl Interfaces {
    pub fn read(root: &RootedPath) -> Self {
        let mut interfaces = Self { class: root.join("sys/class/net"), under_default_route: BTreeSet::new() };
        if let Some(interface) = management_interface(&default_routes(root)) {
            interfaces.under_default_route = interfaces.with_lower(interface);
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
