//! The cluster's IP networks, as batches for `ip`: a bridge for each, and a veth for each cable.

use super::site::{Site, SitePort};

/// Each network that has an interface on it, in the order of the bridges' numbers.
pub struct Bridges(Vec<String>);

pub fn management_address(node: usize) -> String {
    format!("10.77.{}.{}", node / 250, 1 + node % 250)
}

/// The far end of a port's cable, in the cluster's own namespace.
pub fn switch_port(node: usize, interface: &str) -> String {
    format!("n{node}-{interface}")
}

/// Without automatic IPv6 link-local addresses, a bridge of many nodes stays quiet.
fn bring_up(interface: &str) -> String {
    format!("link set {interface} addrgenmode none\nlink set {interface} up\n")
}

impl Bridges {
    pub fn of(site: &Site, nodes: usize) -> Self {
        let ports = (1..=nodes).flat_map(|node| site.ports_of(node));
        let mut networks: Vec<_> = ports.filter_map(|port| port.interface().and(port.network())).collect();
        networks.sort();
        networks.dedup();
        Self(networks)
    }

    pub fn name(&self, network: &str) -> Option<String> {
        self.0.iter().position(|name| name == network).map(|number| format!("switch{number}"))
    }

    pub fn batch(&self) -> String {
        let names = self.0.iter().filter_map(|network| self.name(network)).chain(["mgmt".into()]);
        names.map(|name| format!("link add {name} type bridge\n{}", bring_up(&name))).collect()
    }

    /// Returns one batch for the node's namespace, and then one for the cluster's, which `outside` names.
    pub fn batches_of(&self, node: usize, ports: &[SitePort<'_>], outside: &str) -> [String; 2] {
        let mut interfaces = bring_up("lo");
        let mut cables = String::new();
        let mut connect = |interface: &str,
                           bridge: Option<String>,
                           addresses: &[String],
                           routes: &[String]| {
            let far = switch_port(node, interface);
            interfaces += &format!(
                "link add {interface} mtu 9000 type veth peer name {far} mtu 9000 netns {outside}\n"
            );
            interfaces += &bring_up(interface);
            for address in addresses {
                let skip_dad = if address.contains(':') { "nodad" } else { "" };
                interfaces += &format!("address add {address} dev {interface} {skip_dad}\n");
            }
            interfaces.extend(routes.iter().map(|route| format!("route add {route} dev {interface}\n")));
            cables.extend(bridge.map(|bridge| format!("link set {far} master {bridge}\n{}", bring_up(&far))));
        };
        let address = format!("{}/16", management_address(node));
        connect("mgmt", Some("mgmt".into()), &[address], &["default via 10.77.255.254 metric 100".into()]);
        for port in ports {
            let Some(interface) = port.interface() else { continue };
            let mut routes: Vec<_> = port.nics.routes.iter().map(|route| port.fill_in(route)).collect();
            routes.extend(port.nics.default_route.then(|| format!("default metric {}", 1 + port.index)));
            let bridge = port.network().and_then(|network| self.name(&network));
            connect(&interface, bridge, &port.addresses(), &routes);
        }
        [interfaces, cables]
    }
}
