//! A node's memory of which ports have carried a check, and so are expected to work.

use serde::{Deserialize, Serialize};

use super::port::{LinkState, Port, PortId};
use crate::settings::config::Rails;

pub const SCHEMA: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub schema: u32,
    rails: Vec<Carrier>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Carrier {
    device: String,
    port: u8,
    pci: Option<String>,
}

impl Default for History {
    fn default() -> Self {
        Self { schema: SCHEMA, rails: Vec::new() }
    }
}

impl Carrier {
    fn as_port(&self) -> Port {
        Port::new(PortId { device: self.device.clone(), number: self.port }, self.pci.clone())
    }
}

impl History {
    pub fn remember(&mut self, port: &Port) {
        self.rails.retain(|carrier| {
            let old = carrier.as_port();
            old.slot() != port.slot() && old.id != port.id
        });
        self.rails.push(Carrier {
            device: port.id.device.clone(),
            port: port.id.number,
            pci: port.pci.clone(),
        });
    }

    /// The ports to check: those present and not ignored, marked if known, and known ones that are gone.
    pub fn inventory(&self, mut ports: Vec<Port>, rails: &Rails) -> Vec<Port> {
        let remembered: Vec<_> = self.rails.iter().map(Carrier::as_port).collect();
        for port in &mut ports {
            port.known = rails.expects(&port.id.device, port.id.number)
                || remembered.iter().any(|old| old.slot() == port.slot());
        }
        // A card that was moved keeps its name, and one that was renamed keeps its slot.
        let gone: Vec<_> = remembered
            .into_iter()
            .filter(|old| !ports.iter().any(|port| port.slot() == old.slot() || port.id == old.id))
            .collect();
        ports.extend(gone.into_iter().map(|old| Port { known: true, state: LinkState::Missing, ..old }));
        ports.retain(|port| !rails.ignores(&port.id.device, port.id.number));
        ports.sort_by(|a, b| a.slot().cmp(&b.slot()));
        ports
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(device: &str, pci: &str) -> Port {
        Port::new(PortId { device: device.into(), number: 1 }, Some(pci.into()))
    }

    fn stored() -> History {
        serde_json::from_str(r#"{"schema":1,"rails":[{"device":"mlx5_0","port":1,"pci":"a"}]}"#).unwrap()
    }

    fn survey(ports: &[Port], rails: &str) -> Vec<(String, bool, LinkState)> {
        let found = stored().inventory(ports.to_vec(), &toml::from_str(rails).unwrap());
        found.into_iter().map(|port| (port.id.device, port.known, port.state)).collect()
    }

    #[test]
    fn a_rail_is_known_by_its_slot_whatever_its_name() {
        assert_eq!(
            survey(&[port("mlx5_0", "b"), port("mlx5_1", "a")], ""),
            [("mlx5_1".into(), true, LinkState::Unknown), ("mlx5_0".into(), false, LinkState::Unknown)]
        );
    }

    #[test]
    fn a_rail_that_vanished_is_missing_unless_moved_or_ignored() {
        assert_eq!(survey(&[], ""), [("mlx5_0".into(), true, LinkState::Missing)]);
        assert_eq!(survey(&[port("mlx5_0", "b")], ""), [("mlx5_0".into(), false, LinkState::Unknown)]);
        assert_eq!(survey(&[], "ignore = ['mlx5_0']"), []);
    }

    #[test]
    fn the_configuration_expects_only_ports_that_the_node_has() {
        let found = survey(&[port("mlx5_0", "a"), port("mlx5_1", "b")], "expect = ['mlx5_1', 'mlx5_7']");
        assert_eq!(found.iter().map(|entry| entry.1).collect::<Vec<_>>(), [true, true]);
    }

    #[test]
    fn remembering_a_moved_card_forgets_its_old_slot() {
        let mut history = stored();
        history.remember(&port("mlx5_0", "b"));
        assert_eq!(history.rails, [Carrier { device: "mlx5_0".into(), port: 1, pci: Some("b".into()) }]);
    }
}
