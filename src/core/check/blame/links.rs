//! Ports without an active link: which of them should have one.

use std::collections::HashMap;

use super::RailView;
use crate::check::evidence::Evidence;
use crate::model::fabric::LinkState;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::layout::Role;
use crate::model::port::{Slot, Usage};
use crate::model::port_ref::PortRef;
use crate::topology::findings;
use crate::wording::count;

/// A node's slots on the rails that span nodes. Like nodes have the same, whichever links they have lost.
pub(super) type Build<'a> = Vec<Slot<'a>>;

/// One for each node.
pub(super) fn builds(evidence: &Evidence) -> Vec<Build<'_>> {
    let mut builds = vec![Build::new(); evidence.nodes.len()];
    for &seat in evidence.rails.iter().filter(|rail| rail.len() > 1).flatten() {
        builds[seat.node].push(evidence.port(seat).slot());
    }
    builds.iter_mut().for_each(|build| build.sort_unstable());
    builds
}

/// How one rail's ports stand on some nodes.
#[derive(Clone, Copy, Default)]
struct Count {
    active: usize,
    /// Of those: the ones that the job needs, and the ones that have passed as rails.
    needed: usize,
    proven: usize,
    inactive: usize,
}

pub(super) struct Census<'a> {
    all: Count,
    by_build: HashMap<&'a Build<'a>, Count>,
}

impl<'a> Census<'a> {
    pub fn of(rail: &RailView<'a>) -> Self {
        let mut census = Self { all: Count::default(), by_build: HashMap::new() };
        for &seat in rail.seats {
            let (port, like) = (rail.evidence.port(seat), census.by_build.entry(rail.build(seat.node)));
            for count in [&mut census.all, like.or_default()] {
                let is_active = port.state == LinkState::Active;
                count.active += usize::from(is_active);
                count.needed += usize::from(is_active && port.is_needed());
                count.proven += usize::from(rail.evidence.proven(seat) && port.role == Role::Rail);
                count.inactive += usize::from(!is_active);
            }
        }
        census
    }

    /// `None` for a port that is taken as never cabled.
    pub fn judge(&self, rail: &RailView<'_>, seat: PortRef, (code, what): (Code, &str)) -> Option<Finding> {
        let (port, all, like) = (rail.evidence.port(seat), self.all, self.by_build[rail.build(seat.node)]);
        let fail = |owner, message: &str| Some(Finding::new(code, Severity::Fail, owner, message));
        let beside = |others: usize, which: &str| {
            let is_shared = all.inactive > 1 && all.inactive * 2 > rail.seats.len();
            let owner = if is_shared { Owner::Fabric } else { Owner::Unknown };
            fail(owner, &format!("{what}, while this port is active on {}", count(others, which)))
        };
        match port.usage {
            // A link that waits for its subnet manager has a cable.
            _ if port.is_needed() && port.state == LinkState::Waiting => fail(Owner::Fabric, what),
            _ if port.expected => fail(Owner::Node, what),
            _ if like.proven >= 2 && like.inactive == 1 => {
                fail(Owner::Unknown, &format!("{what}, while this port works on every like node"))
            }
            _ if port.is_needed() && all.active > 0 => beside(all.active, "other node"),
            _ if like.needed >= like.inactive => beside(like.needed, "like node"),
            _ if like.active > 0 => {
                let message =
                    format!("{what}, while this port is active on {}", count(like.active, "like node"));
                Some(Finding::new(Code::PortUnproven, Severity::Warn, Owner::Unknown, message))
            }
            Usage::Idle => None,
            _ => {
                let message = format!("{what}, and no node of the step has an active port on this rail");
                let remedy = "have the rail's cables and switches checked; if it is not meant to work, \
                              have its ports listed under rails.ignore";
                let owner = if all.inactive > 1 { Owner::Fabric } else { Owner::Unknown };
                Some(Finding::new(code, Severity::Warn, owner, message).with_remedy(remedy))
            }
        }
    }
}

pub(super) fn fault(state: LinkState) -> Option<(Code, &'static str)> {
    match state {
        LinkState::Down => Some((Code::PortDown, "the link is down")),
        LinkState::Missing => Some((Code::PortMissing, findings::GONE)),
        LinkState::Waiting => {
            Some((Code::PortInactive, "the link is up but no subnet manager has activated it"))
        }
        LinkState::Active | LinkState::Unknown => None,
    }
}
