//! Confirms the faults that a warden can read in sysfs, with no traffic and no witness.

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
    /// How often the link has gone down since the warden started, by the port's counter.
    pub drops: u64,
    pub lacks_device_file: bool,
}

/// A fault is confirmed if two readings in a row show it, or if the link has dropped. `None` asks for another
/// reading, after [`READING_INTERVAL`].
pub fn confirm_link_fault(
    port: &Port,
    readings: &[PortReading],
    rail: u8,
    may_drain: bool,
) -> Option<Result<ConfirmedFault, DrainOutcome>> {
    let [.., previous, last] = readings else { return None };
    let drops = last.drops.max(drops_between(readings));
    let is_steady = previous.state == last.state;
    let (label, evidence, symptom_blocker) = match last.state {
        LinkState::Unknown => {
            return Some(Err(DrainOutcome::Unconfirmed("the port's state cannot be read".into())));
        }
        _ if drops > 1 => (FaultLabel::Flapping, format!("link down {drops} times during the check"), None),
        LinkState::Down if is_steady => (FaultLabel::LinkDown, "port state DOWN".into(), None),
        LinkState::Missing if is_steady => (FaultLabel::NicGone, "absent from sysfs".into(), None),
        LinkState::Waiting if is_steady => {
            let evidence = "link up, not activated by a subnet manager";
            (FaultLabel::Inactive, evidence.into(), Some(DrainBlocker::MayBeFabric))
        }
        _ if previous.lacks_device_file && last.lacks_device_file => {
            (FaultLabel::NoDeviceFile, "its file is missing from /dev/infiniband".into(), None)
        }
        _ if readings.len() < MAX_READINGS => return None,
        _ if drops == 1 => {
            let evidence = "link down once during the check";
            (FaultLabel::Flapping, evidence.into(), Some(DrainBlocker::LinkDroppedOnce))
        }
        _ => return Some(Err(DrainOutcome::NotReproduced)),
    };
    let blocker = if matches!(port.role, Role::Storage | Role::Management) {
        Some(DrainBlocker::NotARail)
    } else if !port.expected {
        Some(DrainBlocker::PortNeverWorked)
    } else {
        symptom_blocker.or((!may_drain).then_some(DrainBlocker::MayBeFabric))
    };
    let pci_address = port.pci.as_ref().map(|pci| format!(" at {pci}")).unwrap_or_default();
    Some(Ok(ConfirmedFault {
        key: FaultKey::rail(rail),
        label,
        port: Some(port.id.clone()),
        evidence: format!("{evidence}{pci_address}"),
        blocker,
    }))
}

/// Not every port has a counter of drops, so the readings are compared too.
fn drops_between(readings: &[PortReading]) -> u64 {
    let is_up = |reading: &PortReading| reading.state == LinkState::Active;
    readings.windows(2).filter(|pair| is_up(&pair[0]) && !is_up(&pair[1])).count() as u64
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
    fn watch(
        expected: bool,
        states: &[LinkState],
        drops: u64,
        lacks_device_file: bool,
    ) -> Result<(FaultLabel, Option<DrainBlocker>), DrainOutcome> {
        let port = Port { expected, ..cluster(1, 1).remove(0).ports.remove(0) };
        let reading = |index: usize| PortReading {
            state: states[index.min(states.len() - 1)],
            drops,
            lacks_device_file,
        };
        let readings: Vec<_> = (0..MAX_READINGS).map(reading).collect();
        let result =
            (1..=MAX_READINGS).find_map(|taken| confirm_link_fault(&port, &readings[..taken], 1, true));
        result.unwrap().map(|fault| (fault.label, fault.blocker))
    }

    #[test]
    fn a_known_link_drains_if_it_stays_down_or_drops_twice() {
        for (states, drops, label, blocker) in [
            (&[Down][..], 0, FaultLabel::LinkDown, None),
            (&[Missing], 0, FaultLabel::NicGone, None),
            (&[Waiting], 0, FaultLabel::Inactive, Some(DrainBlocker::MayBeFabric)),
            (&[Down, Active], 1, FaultLabel::Flapping, Some(DrainBlocker::LinkDroppedOnce)),
            (&[Active], 2, FaultLabel::Flapping, None),
            (&[Active, Down, Active, Down, Active], 0, FaultLabel::Flapping, None),
        ] {
            assert_eq!(watch(true, states, drops, false), Ok((label, blocker)));
            assert_eq!(watch(false, states, drops, false), Ok((label, Some(DrainBlocker::PortNeverWorked))));
        }
        assert_eq!(watch(true, &[Active], 0, true), Ok((FaultLabel::NoDeviceFile, None)));
    }

    #[test]
    fn a_link_that_stays_up_or_cannot_be_read_confirms_nothing() {
        for expected in [true, false] {
            assert_eq!(watch(expected, &[Active], 0, false), Err(DrainOutcome::NotReproduced));
            assert!(matches!(watch(expected, &[Unknown], 0, false), Err(DrainOutcome::Unconfirmed(_))));
        }
    }

    #[test]
    fn too_few_rails_is_confirmed_only_below_the_nodes_own_minimum() {
        let is_confirmed = |min_rails| {
            confirm_too_few_rails(&Node { min_rails, ..cluster(1, 2).remove(0) }, 2, true).is_ok()
        };
        assert_eq!([0, 2, 3].map(is_confirmed), [false, false, true]);
    }
}
