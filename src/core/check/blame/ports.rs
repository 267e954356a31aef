//! Ports that could carry no traffic at all: the link, or the job's own circumstances.

use std::cell::OnceCell;

use super::links::{self, Census};
use super::{ConfirmMethod, PortFinding, RailView, counts_as_rail};
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::layout::Role;
use crate::model::node::Node;
use crate::model::port::{Port, Usage};
use crate::model::port_problem::PortProblem;
use crate::model::port_ref::PortRef;
use crate::topology::findings;
use crate::wording as text;

pub(super) fn charges(rail: &RailView<'_>) -> Vec<PortFinding> {
    let census = OnceCell::new();
    let charge = |&seat: &PortRef| {
        let port = rail.evidence.port(seat);
        if let Some(fault) = links::fault(port.state) {
            let finding = census.get_or_init(|| Census::of(rail)).judge(rail, seat, fault)?;
            let ground = (finding.severity == Severity::Fail).then_some(ConfirmMethod::LinkState);
            return Some(PortFinding { place: seat.host(), finding, ground });
        }
        let finding = match &port.problem {
            Some(trouble) => blame_trouble(rail, seat, trouble),
            None if port.usable() => return None,
            None => Finding::unchecked(Code::NotChecked, "the port's state cannot be read"),
        };
        let ground = (finding.owner == Owner::Node).then_some(ConfirmMethod::LinkState);
        Some(PortFinding { place: seat.host(), finding, ground })
    };
    rail.seats.iter().filter_map(charge).collect()
}

pub(super) fn too_few(evidence: &Evidence, node: usize) -> Option<PortFinding> {
    let facts = &evidence.nodes[node];
    let finding = findings::too_few(facts.rail_ports(), facts.ports_without_link, facts.min_rails)?;
    Some(PortFinding { place: PortRef::absent(node).host(), finding, ground: Some(ConfirmMethod::RailCount) })
}

/// Nodes that are like those on which the rail works, but for lacking its port. With no history or
/// count to say that they should have it, that only warns.
pub(super) fn absentees(rail: &RailView<'_>) -> Vec<PortFinding> {
    let nodes = &rail.evidence.nodes;
    let models: Vec<_> = rail.seats.iter().filter(|&&seat| rail.evidence.proven(seat)).take(2).collect();
    let lacks_only_ports = |node: usize, model: &&PortRef| {
        let (slots, wanted) = (rail.build(model.node), rail.evidence.port(**model).slot());
        let own = rail.build(node);
        !own.is_empty() && own.iter().all(|slot| *slot != wanted && slots.contains(slot))
    };
    let is_rail = models.iter().any(|&&seat| rail.evidence.port(seat).role == Role::Rail);
    let charge = |(index, node): (usize, &Node)| {
        if node.has_too_few_rails() && is_rail {
            return too_few(rail.evidence, index);
        }
        let is_alike = models.len() == 2 && models.iter().all(|model| lacks_only_ports(index, model));
        let message =
            format!("has no port on this rail, which works on {}", text::count(rail.proven, "node"));
        let finding = Finding::new(Code::PortMissing, Severity::Warn, Owner::Unknown, message)
            .with_remedy("if the node should have this NIC, have the card and its driver checked");
        let place = PortRef::absent(index).host();
        is_alike.then_some(PortFinding { place, finding, ground: None })
    };
    let is_absent = |entry: &(usize, _)| rail.seats.binary_search_by_key(&entry.0, |seat| seat.node).is_err();
    nodes.iter().enumerate().filter(is_absent).filter_map(charge).collect()
}

fn blame_trouble(rail: &RailView<'_>, seat: PortRef, trouble: &PortProblem) -> Finding {
    let port = rail.evidence.port(seat);
    // While another port is open to it, the job may well mean to use that one.
    let has_another = rail.evidence.nodes[seat.node].ports.iter().any(Port::usable);
    let severity = if has_another { Severity::Warn } else { Severity::Fail };
    let is_bypassed = has_another && rail.usable == 0;
    let note = |why: &str| {
        Finding::new(Code::PortUnsupported, Severity::Info, Owner::Unknown, format!("not probed: {why}"))
    };
    match trouble {
        PortProblem::Memlock { soft, hard } => {
            let limit = text::bytes(*soft);
            let message = format!("the locked-memory limit (memlock) is {limit}, too low for RDMA");
            if *hard == Some(*soft) {
                Finding::new(Code::MemlockLimit, severity, Owner::Site, message).with_remedy(
                    "that is the hard limit too, which `ulimit -l` cannot raise: have slurmd run with \
                     LimitMEMLOCK=infinity, and memlock set to unlimited in limits.conf",
                )
            } else {
                Finding::new(Code::MemlockLimit, severity, Owner::Job, message)
            }
        }
        PortProblem::BadSetting(error) => {
Finding::new(Code::AddressSetting, severity, error.setting().owner(), error.to_string())
        }
        PortProblem::CannotOpen(why) => Finding::new(Code::DeviceUnusable, severity, Owner::Job, why),
        PortProblem::NoDeviceFile => {
            let message = "the port is ACTIVE, and its file is missing from /dev/infiniband";
            // A container is given only some of the files, which only a warden can tell from a node's fault.
            if port.expected && rail.evidence.has_wardens {
                return Finding::new(Code::DeviceUnusable, Severity::Fail, Owner::Node, message)
                    .with_remedy("have udev and the NIC's driver checked; resubmit on other nodes");
            }
            // libibverbs does not list such a device, so the job takes the others.
            let is_spare = is_bypassed && port.usage != Usage::Named;
            Finding::new(Code::DeviceUnusable, if is_spare { Severity::Info } else { severity }, Owner::Job, message)
                .with_remedy("give the job's container this file, or keep the job to the devices that all nodes have")
        }
        // Such as a virtual machine's Ethernet NIC, which makes no reliable connections.
        PortProblem::Unsupported(why) if is_bypassed && !port.is_needed() => note(why),
        PortProblem::Unfinished(why) if is_bypassed && !counts_as_rail(port) => note(why),
        PortProblem::NoProvider(why) => {
            Finding::new(Code::TransportMissing, Severity::Warn, Owner::Job, format!("not probed: {why}"))
        }
        PortProblem::NoAccess(why) => Finding::unchecked(Code::NotChecked, format!("not probed: {why}")).with_remedy(
            "see why with `FI_LOG_LEVEL=warn fi_info` in the job; on Slingshot, the step needs a VNI from Slurm",
        ),
        PortProblem::Unsupported(why) => {
            Finding::new(Code::PortUnsupported, Severity::Warn, Owner::Unknown, format!("not probed: {why}"))
        }
        PortProblem::Unfinished(why) => Finding::unchecked(Code::NotChecked, why),
    }
}
