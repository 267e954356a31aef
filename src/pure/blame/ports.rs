//! Ports that could carry no traffic at all: the link, or the job's own circumstances.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::{Charge, Ground, RailView};
use crate::pure::finding::{Code, Finding, Owner, Severity};
use crate::pure::port::{LinkState, Port, Seat, Slot, Trouble};
use crate::pure::text;

pub(super) fn charges(rail: &RailView<'_>) -> Vec<Charge> {
    let census = OnceCell::new();
    let charge = |&seat: &Seat| {
        let port = rail.evidence.port(seat);
        if let Some((code, message)) = link_fault(port.state) {
            let finding = if port.known {
                let owner = if code == Code::PortInactive { Owner::Fabric } else { Owner::Node };
                Finding::new(code, Severity::Fail, owner, message)
            } else if census
                .get_or_init(|| take_census(rail))
                .get(&kind(rail, seat))
                .is_some_and(Census::one_odd)
            {
                let message = format!("{message}, while this port works on every like node");
                Finding::new(code, Severity::Fail, Owner::Unknown, message)
            } else {
                return None;
            };
            return Some(Charge { seat, finding, ground: Some(Ground::Link) });
        }
        let finding = match &port.trouble {
            Some(trouble) => blame_trouble(rail, seat, trouble),
            None if port.usable() => return None,
            None => Finding::unchecked(Code::NotChecked, "the port's state cannot be read"),
        };
        Some(Charge { seat, finding, ground: None })
    };
    rail.seats.iter().filter_map(charge).collect()
}

fn link_fault(state: LinkState) -> Option<(Code, &'static str)> {
    match state {
        LinkState::Down => Some((Code::PortDown, "the link is down")),
        LinkState::Missing => Some((Code::PortMissing, "the device carried an earlier check and is gone")),
        LinkState::Waiting => {
            Some((Code::PortInactive, "the link is up but no subnet manager has activated it"))
        }
        LinkState::Active | LinkState::Unknown => None,
    }
}

/// Nodes are alike when they have ports in the same slots.
fn kind<'a>(rail: &RailView<'a>, seat: Seat) -> Vec<Slot<'a>> {
    rail.evidence.nodes[seat.node].ports.iter().map(Port::slot).collect()
}

#[derive(Default)]
struct Census {
    proven: usize,
    others: usize,
}

impl Census {
    fn one_odd(&self) -> bool {
        self.proven >= 2 && self.others == 1
    }
}

fn take_census<'a>(rail: &RailView<'a>) -> HashMap<Vec<Slot<'a>>, Census> {
    let mut census: HashMap<_, Census> = HashMap::new();
    for &seat in rail.seats {
        let entry = census.entry(kind(rail, seat)).or_default();
        *(if rail.evidence.proven(seat) { &mut entry.proven } else { &mut entry.others }) += 1;
    }
    census
}

fn blame_trouble(rail: &RailView<'_>, seat: Seat, trouble: &Trouble) -> Finding {
    // While another port is open to it, the job may well mean to use that one.
    let has_another = rail.evidence.nodes[seat.node].ports.iter().any(Port::usable);
    let severity = if has_another { Severity::Warn } else { Severity::Fail };
    match trouble {
        Trouble::Memlock { soft, hard } => {
            let limit = text::bytes(*soft);
            let message = format!("the locked-memory limit (memlock) is {limit}, too low for RDMA");
            if *hard == Some(*soft) {
                Finding::new(Code::MemlockLimit, severity, Owner::Site, message).advising(
                    "that is the hard limit too, which `ulimit -l` cannot raise: have slurmd run with \
                     LimitMEMLOCK=infinity, and memlock set to unlimited in limits.conf",
                )
            } else {
                Finding::new(Code::MemlockLimit, severity, Owner::Job, message)
            }
        }
        Trouble::BadSetting(what) => {
            let owner = if what.starts_with("traffic.") { Owner::Site } else { Owner::Job };
            Finding::new(Code::AddressSetting, severity, owner, what)
        }
        Trouble::CannotOpen(why) => Finding::new(Code::DeviceUnusable, severity, Owner::Job, why),
        Trouble::Unsupported(why) => {
            Finding::new(Code::PortUnsupported, Severity::Warn, Owner::Unknown, format!("not tested: {why}"))
        }
        Trouble::Unfinished(why) => Finding::unchecked(Code::NotChecked, why),
    }
}
