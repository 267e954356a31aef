//! What a warden concludes from its own node alone.

use std::time::Duration;

use fabric_check_contract::fault_label::FaultLabel;

use super::NO_RAIL;
use crate::model::drain::{ConfirmedFault, DrainOutcome, FaultKey};
use crate::model::fabric::LinkState;
use crate::model::layout::Role;
use crate::model::node::Node;
use crate::model::port::Port;

pub const READING_INTERVAL: Duration = Duration::from_millis(250);
/// A link that is up is watched this often for another drop.
const MAX_LOOKS: usize = 9;

/// One reading of a port.
#[derive(Clone, Copy)]
pub struct PortReading {
    pub state: LinkState,
    /// By its counters, since the warden started.
    pub drops: u64,
    pub lacks_device_file: bool,
}

/// `None` while it takes another look.
pub fn confirm_link_fault(
    port: &Port,
    looks: &[PortReading],
    rail: u8,
    may_drain: bool,
) -> Option<Result<ConfirmedFault, DrainOutcome>> {
    let [.., earlier, last] = looks else { return None };
    let is_up = |look: &PortReading| look.state == LinkState::Active;
    let drops = last.drops.max(looks.windows(2).filter(|it| is_up(&it[0]) && !is_up(&it[1])).count() as u64);
    let is_steady = earlier.state == last.state;
    let (label, evidence, doubt) = match last.state {
        LinkState::Unknown => {
            return Some(Err(DrainOutcome::Unconfirmed("the port's state cannot be read".into())));
        }
        _ if drops > 1 => (FaultLabel::Flapping, format!("link down {drops} times during the check"), None),
        LinkState::Down if is_steady => (FaultLabel::LinkDown, "port state DOWN".into(), None),
        LinkState::Missing if is_steady => (FaultLabel::NicGone, "absent from sysfs".into(), None),
        LinkState::Waiting if is_steady => {
            (FaultLabel::Inactive, "link up, not activated by a subnet manager".into(), Some(FABRIC))
        }
        _ if earlier.lacks_device_file && last.lacks_device_file => {
            (FaultLabel::NoDeviceFile, "its file is missing from /dev/infiniband".into(), None)
        }
        _ if looks.len() < MAX_LOOKS => return None,
        _ if drops == 1 => {
            (FaultLabel::Flapping, "link down once during the check".into(), Some("it happened only once"))
        }
        _ => return Some(Err(DrainOutcome::NotReproduced)),
    };
    let unknown = match port.role {
        Role::Storage | Role::Management => Some(NO_RAIL),
        _ => (!port.expected).then_some("the port has never carried a check on this node"),
    };
    let place = port.pci.as_ref().map(|pci| format!(" at {pci}")).unwrap_or_default();
    Some(Ok(ConfirmedFault {
        key: FaultKey::rail(rail),
        label,
        port: Some(port.id.clone()),
        evidence: format!("{evidence}{place}"),
        blocker: unknown.or(doubt).or((!may_drain).then_some(FABRIC)),
    }))
}

const FABRIC: &str = "the fault may be the fabric's";

pub fn confirm_too_few_rails(node: &Node, rail: u8, may_drain: bool) -> Result<ConfirmedFault, DrainOutcome> {
    if !node.has_too_few_rails() {
        return Err(DrainOutcome::NotReproduced);
    }
    Ok(ConfirmedFault {
        key: FaultKey::rail(rail),
        label: FaultLabel::NicGone,
        port: None,
        evidence: format!("{} of the {} ports of rails.at_least", node.rail_ports(), node.min_rails),
        blocker: (node.rail_ports() + node.ports_without_link >= node.min_rails)
            .then_some("the rail may be a port without a link, whose switch is off")
            .or((!may_drain).then_some("the fault may be shared by many nodes")),
    })
}

#[cfg(test)]
mod tests {
    use LinkState::*;

    use super::*;
    use crate::fixtures::cluster;

    /// The last of `states` lasts.
    fn verdict(known: bool, states: &[LinkState], drops: u64, lacks_device_file: bool) -> String {
        let port = Port { expected: known, ..cluster(1, 1).remove(0).ports.remove(0) };
        let look =
            |at: usize| PortReading { state: states[at.min(states.len() - 1)], drops, lacks_device_file };
        let looks: Vec<_> = (0..MAX_LOOKS).map(look).collect();
        match (1..=MAX_LOOKS).find_map(|taken| confirm_link_fault(&port, &looks[..taken], 1, true)).unwrap() {
            Ok(it) => format!("{}{}", it.label, if it.blocker.is_none() { "!" } else { "" }),
            Err(ruling) => format!("{ruling:?}").chars().take(7).collect(),
        }
    }

    #[test]
    fn a_known_link_drains_if_it_stays_down_or_drops_twice() {
        for (states, drops, expected) in [
            (&[Active][..], 0, "NotRepr"),
            (&[Unknown], 0, "Unconfi"),
            (&[Down], 0, "link down!"),
            (&[Missing], 0, "NIC gone!"),
            (&[Waiting], 0, "inactive"),
            (&[Down, Active], 1, "flapping"),
            (&[Active], 2, "flapping!"),
            (&[Active, Down, Active, Down, Active], 0, "flapping!"),
        ] {
            assert_eq!(verdict(true, states, drops, false), expected);
            assert_eq!(verdict(false, states, drops, false), expected.trim_end_matches('!'));
        }
        assert_eq!(verdict(true, &[Active], 0, true), "no device!");
    }

    #[test]
    fn a_node_is_convicted_only_below_its_own_count() {
        let with = |fewest_ports| {
            confirm_too_few_rails(&Node { min_rails: fewest_ports, ..cluster(1, 2).remove(0) }, 2, true)
                .is_ok()
        };
        assert_eq!([0, 2, 3].map(with), [false, false, true]);
    }
}
