//! A node's record of the rails and GPUs that have passed a check, and that are therefore expected to work.
//!
//! The record is valid only while it lists every port that the node has. A new name or PCI slot means that
//! someone has rearranged the hardware, and a port that is gone or down may then be so on purpose.

use fabric_check_contract::config::Rails;
use serde::{Deserialize, Serialize};

use super::fabric::{LinkState, PortId};
use super::link_drops::LinkDrops;
use super::node::Annotation;
use super::port::Port;

pub const SCHEMA: u32 = 1;

/// The content of `history.json`. In each method, `present` is every port of the node, ignored ones too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub schema: u32,
    ports: Vec<PortRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotation: Option<Annotation>,
    #[serde(default, skip_serializing_if = "LinkDrops::is_empty")]
    pub link_drops: LinkDrops,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct PortRecord {
    device: String,
    port: u8,
    pci: Option<String>,
    /// The port has carried the traffic of a check.
    carried: bool,
    /// The port was a rail then. Version 0.1.0 lacks this field, and sets `carried` for ports of every role.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    as_rail: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    virtual_function: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    gpus: Vec<GpuRecord>,
}

/// A GPU whose memory the warden has itself tested through a port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct GpuRecord {
    pci: String,
    worked: bool,
    /// The ID of the boot in which the GPU was tested. One that failed is tested again only after a reboot.
    boot: String,
}

impl Default for History {
    fn default() -> Self {
        Self { schema: SCHEMA, ports: Vec::new(), annotation: None, link_drops: LinkDrops::default() }
    }
}

impl PortRecord {
    fn new(port: &Port) -> Self {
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
        self.device == port.id.device && self.port == port.id.number
    }

    fn has_slot_of(&self, port: &Port) -> bool {
        (self.pci.as_deref().unwrap_or(&self.device), self.port) == port.slot()
    }

    fn set_carried_as_rail(&mut self, carried: bool) {
        self.carried = carried;
        self.as_rail = carried;
    }

    /// GPUDirect is tested only through rails, so a record with a GPU is a rail's even without `as_rail`.
    fn is_role_unknown(&self) -> bool {
        self.carried && !self.as_rail && self.gpus.is_empty()
    }

    fn is_missing_rail(&self, present: &[Port], rails: &Rails) -> bool {
        self.carried
            && !self.virtual_function
            && !rails.ignores(&self.device, self.port)
            && !present.iter().any(|port| self.has_slot_of(port))
    }

    /// The kernel gives a lost card's name to the next card. The lost one then goes by its PCI address.
    fn to_missing_port(&self, present: &[Port]) -> Port {
        let is_name_taken = present.iter().any(|port| self.has_name_of(port));
        let device = self.pci.as_ref().filter(|_| is_name_taken).unwrap_or(&self.device).clone();
        Port {
            former_name: is_name_taken.then(|| self.device.clone()),
            expected: true,
            role_in_history_unknown: self.is_role_unknown(),
            state: LinkState::Missing,
            ..Port::new(PortId { device, number: self.port }, self.pci.clone())
        }
    }
}

/// Virtual functions come and go by design, so a new one is not a change of hardware.
fn physical_ports(ports: &[Port]) -> impl Iterator<Item = &Port> {
    ports.iter().filter(|port| !port.virtual_function)
}

impl History {
    fn matches_hardware(&self, present: &[Port]) -> bool {
        physical_ports(present).all(|port| {
            self.ports.iter().any(|record| record.has_name_of(port)) && self.record_of(port).is_some()
        })
    }

    /// Ports are found by slot, since names can swap at boot. The name only tells apart devices in one slot.
    fn index_of(&self, port: &Port) -> Option<usize> {
        let in_slot = self.ports.iter().enumerate().filter(|(_, record)| record.has_slot_of(port));
        let (index, _) = in_slot.min_by_key(|(_, record)| (!record.has_name_of(port), record.carried))?;
        Some(index)
    }

    fn record_of(&self, port: &Port) -> Option<&PortRecord> {
        self.index_of(port).map(|index| &self.ports[index])
    }

    fn reset_if_hardware_changed(&mut self, present: &[Port]) {
        if !self.matches_hardware(present) {
            self.ports = physical_ports(present).map(PortRecord::new).collect();
        }
    }

    fn gpu_record(&self, present: &[Port], port: &Port, gpu: &str) -> Option<&GpuRecord> {
        let port_record = self.record_of(port).filter(|_| self.matches_hardware(present))?;
        port_record.gpus.iter().find(|record| record.pci == gpu)
    }

    pub fn gpudirect_has_worked(&self, present: &[Port], port: &Port, gpu: &str) -> bool {
        self.gpu_record(present, port, gpu).is_some_and(|record| record.worked)
    }

    /// Whether a test of this GPU by the warden could add anything to the history.
    pub fn is_untried_gpu(&self, present: &[Port], port: &Port, gpu: &str, boot: &str) -> bool {
        !port.virtual_function
            && self.gpu_record(present, port, gpu).is_none_or(|record| !record.worked && record.boot != boot)
    }

    pub fn record_gpu_test(&mut self, present: &[Port], port: &Port, gpu: &str, worked: bool, boot: &str) {
        self.reset_if_hardware_changed(present);
        if let Some(index) = self.index_of(port).filter(|_| self.is_untried_gpu(present, port, gpu, boot)) {
            let gpus = &mut self.ports[index].gpus;
            gpus.retain(|record| record.pci != gpu);
            gpus.push(GpuRecord { pci: gpu.into(), worked, boot: boot.into() });
        }
    }

    /// A port that the configuration expects can be new too, since only the history can show that it has gone.
    pub fn is_new_rail(&self, present: &[Port], port: &Port) -> bool {
        !(self.matches_hardware(present) && self.record_of(port).is_some_and(|record| record.as_rail))
    }

    pub fn has_carried(&self, port: &Port) -> bool {
        self.record_of(port).is_some_and(|record| record.carried)
    }

    /// Records that these rails have carried a check.
    pub fn record_rails(&mut self, present: &[Port], rails: &[PortId]) {
        self.reset_if_hardware_changed(present);
        for port in present.iter().filter(|port| rails.contains(&port.id)) {
            match self.index_of(port) {
                Some(index) => self.ports[index].set_carried_as_rail(true),
                None => self.ports.push(PortRecord { carried: true, as_rail: true, ..PortRecord::new(port) }),
            }
        }
    }

    /// Stops expecting these ports to work.
    pub fn forget_ports(&mut self, present: &[Port], ports: &[PortId]) {
        for port in present.iter().filter(|port| ports.contains(&port.id)) {
            if let Some(index) = self.index_of(port) {
                self.ports[index].set_carried_as_rail(false);
            }
        }
    }

    /// The ports to check, in slot order: the present ports that the site does not ignore, each marked if it
    /// is expected to work, and the recorded rails that are gone.
    pub fn inventory(&self, present: Vec<Port>, rails: &Rails) -> Vec<Port> {
        let is_valid = self.matches_hardware(&present);
        let missing = self.ports.iter().filter(|record| is_valid && record.is_missing_rail(&present, rails));
        let missing: Vec<_> = missing.map(|record| record.to_missing_port(&present)).collect();

        let mut ports = present;
        ports.retain(|port| !rails.ignores(&port.id.device, port.id.number));
        for port in &mut ports {
            port.expected =
                rails.expects(&port.id.device, port.id.number) || (is_valid && self.has_carried(port));
            port.role_in_history_unknown = self.record_of(port).is_some_and(PortRecord::is_role_unknown);
        }
        ports.extend(missing);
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

    /// Parses `NAME@SLOT ...`. A slot that starts with `v` is a virtual function.
    fn ports(text: &str) -> Vec<Port> {
        let port = |(device, slot): (&str, &str)| Port {
            virtual_function: slot.starts_with('v'),
            ..Port::new(PortId { device: device.into(), number: 1 }, Some(slot.into()))
        };
        text.split_whitespace().map(|entry| port(entry.split_once('@').unwrap())).collect()
    }

    /// The ports that are expected to work, with `?` after a missing one.
    fn expected_ports(history: &History, present: &str, rails: &str) -> String {
        let inventory = history.inventory(ports(present), &toml::from_str(rails).unwrap());
        let name =
            |port: &Port| format!("{}{}", port.id, if port.state == LinkState::Missing { "?" } else { "" });
        inventory.iter().filter(|port| port.expected).map(name).collect::<Vec<_>>().join(" ")
    }

    fn record_rails(history: &mut History, present: &str, carried: &str) {
        let carried = carried.split(' ').map(|device| PortId { device: device.into(), number: 1 });
        history.record_rails(&ports(present), &carried.collect::<Vec<_>>());
    }

    #[test]
    fn a_rail_is_known_by_its_slot_when_names_swap() {
        assert_eq!(expected_ports(&stored(), "mlx5_1@a mlx5_0@b mlx5_2@c", ""), "mlx5_1 mlx5_2");
    }

    #[test]
    fn a_rail_that_vanished_is_missing_unless_ignored() {
        assert_eq!(expected_ports(&stored(), "", ""), "mlx5_0? mlx5_2?");
        assert_eq!(expected_ports(&stored(), "mlx5_2@c", "ignore = ['mlx5_0']"), "mlx5_2");
    }

    #[test]
    fn a_vanished_rail_whose_name_was_reused_goes_by_its_address() {
        assert_eq!(expected_ports(&stored(), "mlx5_0@b mlx5_1@c", ""), "a? mlx5_1");
    }

    #[test]
    fn no_port_is_expected_after_the_hardware_is_rearranged() {
        for present in ["mlx5_0@b mlx5_1@c mlx5_2@d", "mlx5_bond_0@a mlx5_1@b", "ibp1@a ibp2@b ibp3@c"] {
            assert_eq!(expected_ports(&stored(), present, ""), "", "{present}");
        }
    }

    #[test]
    fn rearranged_hardware_starts_a_new_history() {
        let mut history = stored();
        record_rails(&mut history, "mlx5_bond_0@a mlx5_1@b", "mlx5_bond_0");
        assert_eq!(expected_ports(&history, "", ""), "mlx5_bond_0?");
    }

    #[test]
    fn recording_one_port_does_not_forget_a_missing_one() {
        let mut history = stored();
        record_rails(&mut history, "mlx5_0@a mlx5_1@b", "mlx5_1");
        assert_eq!(expected_ports(&history, "mlx5_0@a mlx5_1@b", ""), "mlx5_0 mlx5_1 mlx5_2?");
    }

    #[test]
    fn only_a_port_that_has_not_carried_as_a_rail_is_new() {
        let mut history = stored();
        record_rails(&mut history, "mlx5_0@a mlx5_1@b mlx5_2@c", "mlx5_0");
        let are_new = |present| {
            let present = ports(present);
            present.iter().map(|port| history.is_new_rail(&present, port)).collect::<Vec<_>>()
        };
        assert_eq!(are_new("mlx5_0@a mlx5_1@b mlx5_2@c mlx5_3@v1"), [false, true, true, true]);
        assert_eq!(are_new("mlx5_0@a mlx5_1@new"), [true, true]);
    }

    #[test]
    fn a_virtual_function_is_known_while_it_is_there_and_is_never_missed() {
        let mut history = stored();
        let present = "mlx5_0@a mlx5_1@b mlx5_2@c mlx5_3@v1";
        record_rails(&mut history, present, "mlx5_3");
        assert_eq!(expected_ports(&history, present, ""), "mlx5_0 mlx5_2 mlx5_3");
        assert_eq!(expected_ports(&history, "mlx5_0@a mlx5_1@b mlx5_2@c mlx5_4@v2", ""), "mlx5_0 mlx5_2");
    }

    #[test]
    fn devices_that_share_a_slot_are_known_one_by_one() {
        let mut history = History::default();
        record_rails(&mut history, "mlx5_0@a mlx5_1@a", "mlx5_1");
        assert_eq!(expected_ports(&history, "mlx5_0@a mlx5_1@a", ""), "mlx5_1");
    }

    #[test]
    fn gpudirect_is_tried_once_a_boot_until_it_works_and_is_then_expected() {
        let mut history = stored();
        let present = ports("mlx5_0@a mlx5_1@b mlx5_2@c");
        let mut try_in = |boot, worked| {
            let is_untried = history.is_untried_gpu(&present, &present[0], "g", boot);
            history.record_gpu_test(&present, &present[0], "g", worked, boot);
            (is_untried, history.gpudirect_has_worked(&present, &present[0], "g"))
        };
        let tries = [try_in("1", false), try_in("1", true), try_in("2", true), try_in("3", false)];
        assert_eq!(tries, [(true, false), (false, false), (true, true), (false, true)]);

        assert!(!history.gpudirect_has_worked(&present, &present[1], "g"));
        assert!(!history.gpudirect_has_worked(&present, &present[0], "another"));
        assert!(!history.gpudirect_has_worked(&ports("mlx5_0@a mlx5_1@new"), &present[0], "g"));
    }

    #[test]
    fn the_configuration_expects_only_ports_that_the_node_has() {
        let expected =
            expected_ports(&History::default(), "mlx5_0@a mlx5_1@b", "expect = ['mlx5_1', 'mlx5_7']");
        assert_eq!(expected, "mlx5_1");
    }
}
