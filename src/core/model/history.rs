//! A node's memory of which rails have carried a check, and from which GPUs, and so are expected to work.
//!
//! It holds only while the node has no port that it has not seen. A new name or slot means that
//! someone has rearranged the hardware, and then a port that is gone or down may be meant to be.

use fabric_check_contract::config::Rails;
use serde::{Deserialize, Serialize};

use super::fabric::{LinkState, PortId};
use super::node::Annotation;
use super::port::Port;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub schema: u32,
    ports: Vec<Seen>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotation: Option<Annotation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    device: String,
    port: u8,
    pci: Option<String>,
    carried: bool,
    /// Version 0.1.0 lacks this, and has `carried` for ports of every role.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    as_rail: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    virtual_function: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    gpus: Vec<GpuSeen>,
}

/// A GPU whose memory the warden has itself tried through a port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct GpuSeen {
    pci: String,
    worked: bool,
    /// The boot in which it was tried. A failure is tried again only after the next.
    boot: String,
}

impl Default for History {
    fn default() -> Self {
        Self { schema: SCHEMA, ports: Vec::new(), annotation: None }
    }
}

impl Seen {
    fn of(port: &Port) -> Self {
        Self {
            device: port.id.device.clone(),
            port: port.id.number,
            pci: port.pci.clone(),
            carried: false,
            as_rail: false,
            virtual_function: port.virtual_function,
            gpus: Vec::new(),
        }
    }

    fn has_name_of(&self, port: &Port) -> bool {
        (&self.device, self.port) == (&port.id.device, port.id.number)
    }

    fn has_slot_of(&self, port: &Port) -> bool {
        (self.pci.as_deref().unwrap_or(&self.device), self.port) == port.slot()
    }

    /// GPUDirect is tried only through rails.
    fn may_be_misremembered(&self) -> bool {
        self.carried && !self.as_rail && self.gpus.is_empty()
    }

    /// The kernel hands a lost card's name to the next one, so a name that is taken gives way to the address.
    fn as_missing(&self, present: &[Port]) -> Port {
        let taken = present.iter().any(|port| self.has_name_of(port));
        let device = self.pci.as_ref().filter(|_| taken).unwrap_or(&self.device).clone();
        let port = Port::new(PortId { device, number: self.port }, self.pci.clone());
        Port {
            former_name: taken.then(|| self.device.clone()),
            expected: true,
            role_in_history_unknown: self.may_be_misremembered(),
            state: LinkState::Missing,
            ..port
        }
    }
}

/// Virtual functions come and go by design, so a new one is no rearrangement, and none is missed.
fn lasting(ports: &[Port]) -> impl Iterator<Item = &Port> {
    ports.iter().filter(|port| !port.virtual_function)
}

impl History {
    fn describes(&self, present: &[Port]) -> bool {
        lasting(present)
            .all(|port| self.ports.iter().any(|seen| seen.has_name_of(port)) && self.position(port).is_some())
    }

    /// By slot, since names can swap at boot. The name only tells apart devices that share a slot.
    fn position(&self, port: &Port) -> Option<usize> {
        let in_slot = self.ports.iter().enumerate().filter(|(_, seen)| seen.has_slot_of(port));
        in_slot.min_by_key(|(_, seen)| (!seen.has_name_of(port), seen.carried)).map(|entry| entry.0)
    }

    fn start_afresh_if_rearranged(&mut self, present: &[Port]) {
        if !self.describes(present) {
            self.ports = lasting(present).map(Seen::of).collect();
        }
    }

    fn gpu(&self, present: &[Port], port: &Port, gpu: &str) -> Option<&GpuSeen> {
        let index = self.position(port).filter(|_| self.describes(present))?;
        self.ports[index].gpus.iter().find(|seen| seen.pci == gpu)
    }

    pub fn gpudirect_has_worked(&self, present: &[Port], port: &Port, gpu: &str) -> bool {
        self.gpu(present, port, gpu).is_some_and(|seen| seen.worked)
    }

    /// Whether a try by the warden could add to the history.
    pub fn is_untried_gpu(&self, present: &[Port], port: &Port, gpu: &str, boot: &str) -> bool {
        !port.virtual_function && self.gpu(present, port, gpu).is_none_or(|it| !it.worked && it.boot != boot)
    }

    pub fn remember_gpu(&mut self, present: &[Port], port: &Port, gpu: &str, worked: bool, boot: &str) {
        self.start_afresh_if_rearranged(present);
        if let Some(index) = self.position(port).filter(|_| self.is_untried_gpu(present, port, gpu, boot)) {
            let gpus = &mut self.ports[index].gpus;
            gpus.retain(|seen| seen.pci != gpu);
            gpus.push(GpuSeen { pci: gpu.into(), worked, boot: boot.into() });
        }
    }

    /// Also true of a port that the configuration expects: only the history can tell that it has gone.
    pub fn is_new_rail(&self, present: &[Port], port: &Port) -> bool {
        !(self.describes(present) && self.position(port).is_some_and(|index| self.ports[index].as_rail))
    }

    pub fn has_carried(&self, port: &Port) -> bool {
        self.position(port).is_some_and(|index| self.ports[index].carried)
    }

    /// `present` is every port of the node, ignored ones too.
    pub fn remember(&mut self, present: &[Port], carried: &[PortId]) {
        self.start_afresh_if_rearranged(present);
        for port in present.iter().filter(|port| carried.contains(&port.id)) {
            match self.position(port) {
                Some(index) => (self.ports[index].carried, self.ports[index].as_rail) = (true, true),
                None => self.ports.push(Seen { carried: true, as_rail: true, ..Seen::of(port) }),
            }
        }
    }

    pub fn forget(&mut self, present: &[Port], ports: &[PortId]) {
        for port in present.iter().filter(|port| ports.contains(&port.id)) {
            if let Some(index) = self.position(port) {
                (self.ports[index].carried, self.ports[index].as_rail) = (false, false);
            }
        }
    }

    /// The ports to check: those present and not ignored, marked if known, and known ones that are gone.
    pub fn inventory(&self, mut ports: Vec<Port>, rails: &Rails) -> Vec<Port> {
        let holds = self.describes(&ports);
        let gone = self.ports.iter().filter(|seen| {
            holds
                && seen.carried
                && !seen.virtual_function
                && !rails.ignores(&seen.device, seen.port)
                && !ports.iter().any(|port| seen.has_slot_of(port))
        });
        let gone: Vec<_> = gone.map(|seen| seen.as_missing(&ports)).collect();
        ports.retain(|port| !rails.ignores(&port.id.device, port.id.number));
        for port in &mut ports {
            port.expected =
                rails.expects(&port.id.device, port.id.number) || (holds && self.has_carried(port));
            port.role_in_history_unknown =
                self.position(port).is_some_and(|index| self.ports[index].may_be_misremembered());
        }
        ports.extend(gone);
        ports.sort_by(|a, b| (a.slot(), &a.id).cmp(&(b.slot(), &b.id)));
        ports
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two rails and an unused port, as version 0.1.0 stores them.
    fn stored() -> History {
        let json = r#"{"schema": 1, "ports": [
            {"device": "mlx5_0", "port": 1, "pci": "a", "carried": true},
            {"device": "mlx5_1", "port": 1, "pci": "b", "carried": false},
            {"device": "mlx5_2", "port": 1, "pci": "c", "carried": true}]}"#;
        serde_json::from_str(json).unwrap()
    }

    /// From `NAME@SLOT ...`. A slot that starts with `v` is a virtual function.
    fn ports(text: &str) -> Vec<Port> {
        let port = |(device, slot): (&str, &str)| Port {
            virtual_function: slot.starts_with('v'),
            ..Port::new(PortId { device: device.into(), number: 1 }, Some(slot.into()))
        };
        text.split_whitespace().map(|word| port(word.split_once('@').unwrap())).collect()
    }

    /// The known ports, with `?` after a missing one.
    fn known(history: &History, present: &str, rails: &str) -> String {
        let found = history.inventory(ports(present), &toml::from_str(rails).unwrap());
        let word =
            |port: &Port| format!("{}{}", port.id, if port.state == LinkState::Missing { "?" } else { "" });
        found.iter().filter(|port| port.expected).map(word).collect::<Vec<_>>().join(" ")
    }

    fn remember(history: &mut History, present: &str, carried: &str) {
        let carried = carried.split(' ').map(|device| PortId { device: device.into(), number: 1 });
        history.remember(&ports(present), &carried.collect::<Vec<_>>());
    }

    #[test]
    fn a_rail_is_known_by_its_slot_when_names_swap() {
        assert_eq!(known(&stored(), "mlx5_1@a mlx5_0@b mlx5_2@c", ""), "mlx5_1 mlx5_2");
    }

    #[test]
    fn a_rail_that_vanished_is_missing_unless_ignored() {
        assert_eq!(known(&stored(), "", ""), "mlx5_0? mlx5_2?");
        assert_eq!(known(&stored(), "mlx5_2@c", "ignore = ['mlx5_0']"), "mlx5_2");
    }

    #[test]
    fn a_vanished_rail_whose_name_was_reused_goes_by_its_address() {
        assert_eq!(known(&stored(), "mlx5_0@b mlx5_1@c", ""), "a? mlx5_1");
    }

    #[test]
    fn rearranged_hardware_is_expected_to_do_nothing() {
        for present in ["mlx5_0@b mlx5_1@c mlx5_2@d", "mlx5_bond_0@a mlx5_1@b", "ibp1@a ibp2@b ibp3@c"] {
            assert_eq!(known(&stored(), present, ""), "", "{present}");
        }
    }

    #[test]
    fn rearranged_hardware_is_learnt_afresh() {
        let mut history = stored();
        remember(&mut history, "mlx5_bond_0@a mlx5_1@b", "mlx5_bond_0");
        assert_eq!(known(&history, "", ""), "mlx5_bond_0?");
    }

    #[test]
    fn learning_one_port_does_not_forget_a_missing_one() {
        let mut history = stored();
        remember(&mut history, "mlx5_0@a mlx5_1@b", "mlx5_1");
        assert_eq!(known(&history, "mlx5_0@a mlx5_1@b", ""), "mlx5_0 mlx5_1 mlx5_2?");
    }

    #[test]
    fn only_a_port_that_has_not_carried_as_a_rail_is_news() {
        let mut history = stored();
        remember(&mut history, "mlx5_0@a mlx5_1@b mlx5_2@c", "mlx5_0");
        let news = |present| {
            let present = ports(present);
            present.iter().map(|port| history.is_new_rail(&present, port)).collect::<Vec<_>>()
        };
        assert_eq!(news("mlx5_0@a mlx5_1@b mlx5_2@c mlx5_3@v1"), [false, true, true, true]);
        assert_eq!(news("mlx5_0@a mlx5_1@new"), [true, true]);
    }

    #[test]
    fn a_virtual_function_is_known_while_it_is_there_and_is_never_missed() {
        let (mut history, present) = (stored(), "mlx5_0@a mlx5_1@b mlx5_2@c mlx5_3@v1");
        remember(&mut history, present, "mlx5_3");
        assert_eq!(known(&history, present, ""), "mlx5_0 mlx5_2 mlx5_3");
        assert_eq!(known(&history, "mlx5_0@a mlx5_1@b mlx5_2@c mlx5_4@v2", ""), "mlx5_0 mlx5_2");
    }

    #[test]
    fn devices_that_share_a_slot_are_known_one_by_one() {
        let mut history = History::default();
        remember(&mut history, "mlx5_0@a mlx5_1@a", "mlx5_1");
        assert_eq!(known(&history, "mlx5_0@a mlx5_1@a", ""), "mlx5_1");
    }

    #[test]
    fn gpudirect_is_tried_once_a_boot_until_it_works_and_is_then_expected() {
        let (mut history, present) = (stored(), ports("mlx5_0@a mlx5_1@b mlx5_2@c"));
        let mut try_in = |boot, worked| {
            let wanted = history.is_untried_gpu(&present, &present[0], "g", boot);
            history.remember_gpu(&present, &present[0], "g", worked, boot);
            (wanted, history.gpudirect_has_worked(&present, &present[0], "g"))
        };
        let tries = [try_in("1", false), try_in("1", true), try_in("2", true), try_in("3", false)];
        assert_eq!(tries, [(true, false), (false, false), (true, true), (false, true)]);

        assert!(!history.gpudirect_has_worked(&present, &present[1], "g"));
        assert!(!history.gpudirect_has_worked(&present, &present[0], "another"));
        assert!(!history.gpudirect_has_worked(&ports("mlx5_0@a mlx5_1@new"), &present[0], "g"));
    }

    #[test]
    fn the_configuration_expects_only_ports_that_the_node_has() {
        let expected = known(&History::default(), "mlx5_0@a mlx5_1@b", "expect = ['mlx5_1', 'mlx5_7']");
        assert_eq!(expected, "mlx5_1");
    }
}
