//! A look at a node: a few reads of sysfs, with no traffic and no exchange. It tells whether a pass still holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::fabric::{LinkState, PortId};
use crate::report::{NodeReport, Report};

/// InfiniBand's count of link drops has eight bits, and stays at its largest value.
pub const SATURATED: u64 = 255;

/// Each node's readings, by the node's name.
pub type LinksByNode = BTreeMap<String, NodeLinks>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeLinks {
    pub boot_id: String,
    /// When a warden last drained the node, in seconds since 1970. The check of another job can do that.
    pub last_drain: Option<u64>,
    /// A port whose driver did not answer in time is left out.
    pub ports: Vec<LinkReading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkReading {
    pub port: PortId,
    pub state: LinkState,
    /// The inode of the port's folder in sysfs. A driver that resets its NIC makes a new folder, and counts from 0.
    pub inode: u64,
    /// Every count of link drops that the port has.
    pub drops: Vec<u64>,
}

/// Why a pass may no longer hold.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Doubt {
    #[error("a node has not reported its ports")]
    NoAnswer,
    #[error("{0} has been drained or rebooted")]
    NodeChanged(String),
    #[error("{0} {1} is not active")]
    NotActive(String, PortId),
    #[error("the link of {0} {1} has dropped")]
    Dropped(String, PortId),
    #[error("{0} {1} has no counter that would show a drop of its link")]
    DropsNotCounted(String, PortId),
}

impl NodeLinks {
    fn reading(&self, port: &PortId) -> Option<&LinkReading> {
        self.ports.iter().find(|reading| reading.port == *port)
    }
}

/// Confirms that each port that passed in `report` has been up ever since the readings in `before`, which the probes
/// took ahead of their test. The step has so many `nodes`, which may be only some of the report's.
pub fn confirm(report: &Report, before: &LinksByNode, now: &LinksByNode, nodes: usize) -> Result<(), Doubt> {
    let readings = |node: &NodeReport| before.get(&node.name).zip(now.get(&node.name));
    let answers: Vec<_> = report.nodes.iter().filter_map(|node| Some((node, readings(node)?))).collect();
    if answers.len() < nodes {
        return Err(Doubt::NoAnswer);
    }
    let drained_by_this_check: Vec<_> = report.drained_nodes().collect();
    for (node, (before, now)) in answers {
        let name = || node.name.clone();
        let is_newly_drained =
            before.last_drain != now.last_drain && !drained_by_this_check.contains(&&*node.name);
        if before.boot_id != now.boot_id || is_newly_drained {
            return Err(Doubt::NodeChanged(name()));
        }
        for port in node.passed_ports().map(|port| port.id()) {
            let Some(now) = now.reading(&port).filter(|now| now.state == LinkState::Active) else {
                return Err(Doubt::NotActive(name(), port));
            };
            if before
                .reading(&port)
                .is_none_or(|before| before.inode != now.inode || before.drops != now.drops)
            {
                return Err(Doubt::Dropped(name(), port));
            } else if now.drops.iter().all(|&count| count == SATURATED) {
                return Err(Doubt::DropsNotCounted(name(), port));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, dead, report};

    fn port(device: &str) -> PortId {
        PortId { device: device.into(), number: 1 }
    }

    /// The third port is one that the check does not test.
    fn links(drops: &[u64]) -> LinksByNode {
        let reading = |device| LinkReading {
            port: port(device),
            state: LinkState::Active,
            inode: 1,
            drops: drops.into(),
        };
        let node =
            NodeLinks { ports: ["rxe0", "rxe1", "storage"].map(reading).into(), ..NodeLinks::default() };
        ["n1", "n2", "n3"].map(|name| (name.into(), node.clone())).into()
    }

    fn after(change: impl FnOnce(&mut NodeLinks)) -> Result<(), Doubt> {
        let mut now = links(&[7]);
        change(now.get_mut("n2").unwrap());
        confirm(&report(cluster(3, 2), dead(&[])), &links(&[7]), &now, 3)
    }

    #[test]
    fn a_pass_holds_while_its_own_ports_have_stayed_up() {
        assert_eq!(after(|_| {}), Ok(()));
        assert_eq!(after(|node| node.ports[2].state = LinkState::Down), Ok(()));
        let not_active = Err(Doubt::NotActive("n2".into(), port("rxe1")));
        for state in [LinkState::Down, LinkState::Waiting, LinkState::Unknown] {
            assert_eq!(after(|node| node.ports[1].state = state), not_active);
        }
        assert_eq!(after(|node| _ = node.ports.remove(1)), not_active);
    }

    #[test]
    fn a_drop_a_reset_a_reboot_and_a_drain_each_end_a_pass() {
        let dropped = Err(Doubt::Dropped("n2".into(), port("rxe0")));
        for drops in [vec![8], vec![0], vec![]] {
            assert_eq!(after(|node| node.ports[0].drops = drops), dropped);
        }
        assert_eq!(after(|node| node.ports[0].inode = 2), dropped);
        assert_eq!(after(|node| node.boot_id = "new".into()), Err(Doubt::NodeChanged("n2".into())));
        assert_eq!(after(|node| node.last_drain = Some(1)), Err(Doubt::NodeChanged("n2".into())));
    }

    #[test]
    fn what_cannot_be_confirmed_does_not_hold() {
        let passed = report(cluster(3, 2), dead(&[]));
        let unchanged = |drops: &[u64]| confirm(&passed, &links(drops), &links(drops), 3);
        for drops in [&[][..], &[SATURATED]] {
            assert_eq!(unchanged(drops), Err(Doubt::DropsNotCounted("n1".into(), port("rxe0"))));
        }
        assert_eq!(unchanged(&[SATURATED, 300]), Ok(()));
        let mut without_n3 = links(&[0]);
        without_n3.remove("n3");
        assert_eq!(confirm(&passed, &links(&[0]), &without_n3, 3), Err(Doubt::NoAnswer));
        assert_eq!(confirm(&passed, &links(&[0]), &without_n3, 2), Ok(()));
    }
}
