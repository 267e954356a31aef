//! Confirms the faults that a warden can read in sysfs, with no traffic.

use std::time::Duration;

use fabric_check_contract::fault_label::FaultLabel;

use crate::model::drain::{ConfirmedFault, DrainBlocker, DrainOutcome, FaultKey};
use crate::model::fabric::LinkState;
use crate::model::layout::Role;
use crate::model::node::Node;
use crate::model::port::Port;

pub const READING_INTERVAL: Duration = Duration::from_millis(250);
/// A link that is up is read this many times, in case it drops again.
const MAX_READINGS: usize = 9;

#[derive(Clone, Copy)]
pub struct PortReading {
    pub state: LinkState,
    /// How often the link has gone down since the warden started.
    pub drops: u64,
    pub lacks_device_file: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortSymptom {
    Down,
    DroppedOnce,
    Flapping { drops: u64 },
    Inactive,
    Gone,
    NoDeviceFile,
}

/// A symptom is confirmed if two readings in a row show it, or if the link has dropped. `None` asks for another
/// reading, after [`READING_INTERVAL`].
pub fn confirm_symptom(readings: &[PortReading]) -> Option<Result<PortSymptom, DrainOutcome>> {
    let [.., previous, last] = readings else { return None };
    let is_steady = previous.state == last.state;
    Some(Ok(match last.state {
        LinkState::Unknown => {
            return Some(Err(DrainOutcome::Unconfirmed("the port's state cannot be read".into())));
        }
        _ if last.drops > 1 => PortSymptom::Flapping { drops: last.drops },
        LinkState::Down if is_steady => PortSymptom::Down,
        LinkState::Missing if is_steady => PortSymptom::Gone,
        LinkState::Waiting if is_steady => PortSymptom::Inactive,
        _ if previous.lacks_device_file && last.lacks_device_file => PortSymptom::NoDeviceFile,
        LinkState::Active if is_steady && last.drops == 1 => PortSymptom::DroppedOnce,
        _ if readings.len() < MAX_READINGS => return None,
        _ => return Some(Err(DrainOutcome::NotReproduced)),
    }))
}

impl PortSymptom {
    /// A switch that is off or restarting shows these on every port that it serves.
    pub fn needs_witness(self) -> bool {
        matches!(self, Self::Down | Self::DroppedOnce | Self::Flapping { .. })
    }

    /// The fault has only the blockers that follow from the port itself.
    pub fn into_fault(self, port: &Port, rail: u8, may_drain: bool) -> ConfirmedFault {
        let (label, evidence) = match self {
            Self::Down => (FaultLabel::LinkDown, "port state DOWN".into()),
            Self::DroppedOnce => (FaultLabel::Flapping, "link down once during the check".into()),
            Self::Flapping { drops } => {
                (FaultLabel::Flapping, format!("link down {drops} times during the check"))
            }
            Self::Inactive => (FaultLabel::Inactive, "link up, not activated by a subnet manager".into()),
            Self::Gone => (FaultLabel::NicGone, "absent from sysfs".into()),
            Self::NoDeviceFile => {
                (FaultLabel::NoDeviceFile, "its file is missing from /dev/infiniband".into())
            }
        };
        let blocker = if matches!(port.role, Role::Storage | Role::Management) {
            Some(DrainBlocker::NotARail)
        } else if !port.expected && self != Self::DroppedOnce {
            Some(DrainBlocker::PortNeverWorked)
        } else {
            (!may_drain || self == Self::Inactive).then_some(DrainBlocker::MayBeFabric)
        };
        let pci_address = port.pci.as_ref().map(|pci| format!(" at {pci}")).unwrap_or_default();
        ConfirmedFault {
            key: FaultKey::rail(rail),
            label,
            port: Some(port.id.clone()),
            other_ports_in_doubt: Vec::new(),
            may_be_site_wide: false,
            evidence: format!("{evidence}{pci_address}"),
            blocker,
        }
    }
}

pub fn confirm_too_few_rails(node: &Node, rail: u8, may_drain: bool) -> Result<ConfirmedFault, DrainOutcome> {
    if !node.has_too_few_rails() {
        return Err(DrainOutcome::NotReproduced);
    }
    let blocker = if node.rail_count() + node.ports_without_link >= node.min_rails {
        Some(DrainBlocker::SwitchMayBeOff)
    } else if !may_drain {
        Some(DrainBlocker::MayBeSiteWide)
    } else {
        None
    };
    Ok(ConfirmedFault {
        key: FaultKey::rail(rail),
        label: FaultLabel::NicGone,
        port: None,
        other_ports_in_doubt: Vec::new(),
        may_be_site_wide: false,
        evidence: format!("{} of the {} ports of rails.at_least", node.rail_count(), node.min_rails),
        blocker,
    })
}

#[cfg(test)]
mod tests {
    use LinkState::*;

    use super::*;
    use crate::fixtures::cluster;

    /// The port goes through `states`, and stays in the last one.
    fn watch(states: &[LinkState], drops: u64, lacks_device_file: bool) -> Result<PortSymptom, DrainOutcome> {
        let reading = |index: usize| PortReading {
            state: states[index.min(states.len() - 1)],
            drops,
            lacks_device_file,
        };
        let readings: Vec<_> = (0..MAX_READINGS).map(reading).collect();
        (1..=MAX_READINGS).find_map(|taken| confirm_symptom(&readings[..taken])).unwrap()
    }

    #[test]
    fn a_symptom_drains_only_on_a_known_rail() {
        for (states, drops, symptom, blocker) in [
            (&[Down][..], 1, PortSymptom::Down, None),
            (&[Missing], 1, PortSymptom::Gone, None),
            (&[Waiting], 1, PortSymptom::Inactive, Some(DrainBlocker::MayBeFabric)),
            (&[Active], 2, PortSymptom::Flapping { drops: 2 }, None),
        ] {
            assert_eq!(watch(states, drops, false), Ok(symptom));
            let port = |expected| Port { expected, ..cluster(1, 1).remove(0).ports.remove(0) };
            let blockers = [true, false].map(|expected| symptom.into_fault(&port(expected), 1, true).blocker);
            assert_eq!(blockers, [blocker, Some(DrainBlocker::PortNeverWorked)]);
        }
        assert_eq!(watch(&[Down, Active], 1, false), Ok(PortSymptom::DroppedOnce));
        assert_eq!(watch(&[Active], 0, true), Ok(PortSymptom::NoDeviceFile));
    }

    #[test]
    fn a_link_that_stays_up_or_cannot_be_read_confirms_nothing() {
        assert_eq!(watch(&[Active], 0, false), Err(DrainOutcome::NotReproduced));
        assert!(matches!(watch(&[Unknown], 0, false), Err(DrainOutcome::Unconfirmed(_))));
    }

    #[test]
    fn too_few_rails_is_confirmed_only_below_the_nodes_own_minimum() {
        let is_confirmed = |min_rails| {
            confirm_too_few_rails(&Node { min_rails, ..cluster(1, 2).remove(0) }, 2, true).is_ok()
        };
        assert_eq!([0, 2, 3].map(is_confirmed), [false, false, true]);
    }
}
