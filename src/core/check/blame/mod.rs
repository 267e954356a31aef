//! From evidence to findings: what is wrong, whose fault it is, and what the wardens should confirm.

mod counters;
pub mod degradation;
mod gpu;
#[cfg(test)]
mod gpu_tests;
mod islands;
mod links;
mod ports;
mod shared;
mod speed;
#[cfg(test)]
mod tests;
mod traffic;
mod wiring;

use std::cell::OnceCell;
use std::collections::BTreeSet;

use self::links::Build;
use super::confirm_request::{ConfirmMethod, ConfirmRequest, limit_local_requests};
use super::evidence::Evidence;
use super::plan::host::next_round;
use super::shortcut::empty_if;
use crate::model::finding::{Code, FaultKind, Finding, Owner, Severity};
use crate::model::layout::Role;
use crate::model::port::Port;
use crate::model::port_ref::{PortMemory, PortRef};
use crate::wording::{host_list, printable};

#[derive(Debug, Default)]
pub struct Assessment {
    pub findings: Vec<Finding>,
    pub confirm_requests: Vec<ConfirmRequest>,
}

/// A finding about one port, or about one GPU on it.
struct PortFinding {
    place: PortMemory,
    finding: Finding,
    ground: Option<ConfirmMethod>,
}

/// What the rules need to know about one rail.
struct RailView<'a> {
    evidence: &'a Evidence,
    seats: &'a [PortRef],
    usable: usize,
    proven: usize,
    /// For the whole step, and only made if some port is down or absent.
    builds: &'a OnceCell<Vec<Build<'a>>>,
    /// The schedule has run to its end, so every failure has had its retry.
    settled: bool,
}

impl<'a> RailView<'a> {
    fn build(&self, node: usize) -> &'a Build<'a> {
        &self.builds.get_or_init(|| links::builds(self.evidence))[node]
    }
}

/// A port that a list has only swept in never stands in for a rail.
fn counts_as_rail(port: &Port) -> bool {
    port.role == Role::Rail || port.is_needed()
}

fn is_proven_rail(evidence: &Evidence, seat: PortRef) -> bool {
    evidence.proven(seat) && counts_as_rail(evidence.port(seat))
}

fn has_proven_a_rail(evidence: &Evidence, node: usize) -> bool {
    evidence.ports_of(node).any(|seat| is_proven_rail(evidence, seat))
}

fn rules_out_a_pass(finding: &Finding) -> bool {
    finding.severity == Severity::Fail || finding.code.is_unchecked()
}

/// Can be called after any round. `max_drains` is the job's cap.
pub fn assess(evidence: &Evidence, max_drains: usize) -> Assessment {
    let settled = next_round(evidence).is_empty();
    let (mut charges, are_gpus_sound) = (Vec::new(), gpu::are_all_sound(evidence));
    let builds = OnceCell::new();
    for (rail, seats) in evidence.rails.iter().enumerate() {
        let usable = seats.iter().filter(|&&seat| evidence.port(seat).usable()).count();
        let proven = seats.iter().filter(|&&seat| evidence.proven(seat)).count();
        let of_rail = rail_charges(
            &RailView { evidence, seats, usable, proven, builds: &builds, settled },
            are_gpus_sound,
        );
        charges.extend(of_rail.into_iter().map(|charge| (rail, charge)));
    }
    // No node of the step has the rail that these lack, so it takes the next number.
    let counted = charges.iter().filter(|entry| entry.1.ground == Some(ConfirmMethod::RailCount));
    let counted: BTreeSet<_> = counted.map(|entry| entry.1.place.port_ref.node).collect();
    let uncounted = (0..evidence.nodes.len()).filter(|node| !counted.contains(node));
    let mut short: Vec<_> = uncounted.filter_map(|node| ports::too_few(evidence, node)).collect();
    shared::within_rail(evidence.nodes.len(), &mut short);
    charges.extend(short.into_iter().map(|charge| (evidence.rails.len(), charge)));
    shared::within_slot(evidence, &mut charges);
    shared::past_cap(&mut charges, max_drains);

    let explained = charges.iter().filter(|entry| rules_out_a_pass(&entry.1.finding));
    let explained: BTreeSet<_> = explained.map(|entry| entry.1.place.port_ref.node).collect();
    let mut judgement = Assessment::default();
    charges.into_iter().for_each(|(rail, charge)| judgement.add(evidence, rail, charge, max_drains > 0));
    let unexplained = (0..evidence.nodes.len()).filter(|node| !explained.contains(node));
    let others = Others::default();
    judgement.findings.extend(unexplained.filter_map(|node| nothing_proven(evidence, node, &others)));
    if !judgement.findings.iter().any(rules_out_a_pass) {
        judgement.findings.extend(islands::finding(evidence));
    }
    judgement.findings.extend(evidence.notes.iter().cloned());
    judgement.findings.extend(gpu::unseen(evidence));
    judgement.findings.extend(wiring::findings(evidence));

    let slow = speed::charges(evidence);
    let accused = slow.iter().filter(|entry| entry.1.finding.owner == Owner::Node);
    let is_under_cap =
        accused.map(|it| it.1.place.port_ref.node).collect::<BTreeSet<_>>().len() <= max_drains;
    slow.into_iter().for_each(|(rail, charge)| judgement.add(evidence, rail, charge, is_under_cap));
    judgement.findings.extend(speed::left_out(evidence));
    judgement.findings.retain(|finding| !finding.is_silenced(&evidence.silence));
    limit_local_requests(&mut judgement.confirm_requests);
    judgement
}

fn rail_charges(rail: &RailView<'_>, are_gpus_sound: bool) -> Vec<PortFinding> {
    let mut of_ports = ports::charges(rail);
    let is_sound = rail.proven == rail.seats.len() && rail.evidence.has_only_passes();
    of_ports.extend(empty_if(is_sound, || traffic::charges(rail)));
    if !is_sound {
        traffic::insist_on_wrong_bytes(rail, &mut of_ports);
    }
    counters::amend(rail, &mut of_ports);
    shared::within_leaf(rail, &mut of_ports);
    let mut charges = ports::absentees(rail);
    let members = rail.seats.len() + charges.len();
    charges.extend(of_ports);
    shared::within_rail(members, &mut charges);

    let mut of_gpus = empty_if(are_gpus_sound, || gpu::charges(rail));
    shared::within_rail(rail.seats.len(), &mut of_gpus);
    charges.extend(of_gpus);
    charges
}

impl Assessment {
    /// Those about what `earlier` did not refer.
    pub fn confirm_requests_since(&self, earlier: &Self) -> Vec<ConfirmRequest> {
        let known: BTreeSet<_> =
            earlier.confirm_requests.iter().map(|it| (it.suspect, it.fault_kind)).collect();
        self.confirm_requests
            .iter()
            .filter(|it| !known.contains(&(it.suspect, it.fault_kind)))
            .cloned()
            .collect()
    }

    fn add(&mut self, evidence: &Evidence, rail: usize, charge: PortFinding, is_under_cap: bool) {
        let PortFinding { place, finding, ground } = charge;
        let (node, concern) = (&evidence.nodes[place.port_ref.node], finding.fault_kind());
        let fails = finding.severity == Severity::Fail;
        let may_drain =
            is_under_cap && finding.owner == Owner::Node && (fails || concern == FaultKind::Speed);
        // A job that may start does not wait for a comment that is there already, or that cannot be made.
        let is_news =
            (node.annotation.is_none() && !node.reports_only) || (may_drain && node.drains_for_speed);
        if let (Some(ground), Ok(rail)) = (
            ground.filter(|_| fails || (is_news && !finding.is_silenced(&evidence.silence))),
            evidence.rail_number(rail).try_into(),
        ) {
            self.confirm_requests.push(ConfirmRequest {
                rail,
                suspect: place,
                fault_kind: concern,
                method: ground,
                may_drain,
            });
        }
        self.findings.push(about(evidence, rail, place, finding));
    }
}

fn about(evidence: &Evidence, rail: usize, place: PortMemory, finding: Finding) -> Finding {
    let id = evidence.nodes[place.port_ref.node].ports.get(place.port_ref.port).map(|port| &port.id);
    Finding {
        rail: Some(evidence.rail_number(rail)),
        device: id.map(|id| printable(&id.device)),
        port: id.map(|id| id.number),
        gpu: place.pair(&evidence.nodes).map(|lane| printable(&lane.gpu)),
        ..finding.on(evidence.name(place.port_ref))
    }
}

/// What [`nothing_proven`] needs to know of the whole step, found once.
#[derive(Default)]
struct Others {
    equipped: OnceCell<String>,
    any_has_a_link: OnceCell<bool>,
}

/// A node with no proven rail has not passed, whatever else is or is not said about it.
fn nothing_proven(evidence: &Evidence, node: usize, others: &Others) -> Option<Finding> {
    let facts = &evidence.nodes[node];
    let is_linked = |port: &Port| counts_as_rail(port) && !port.state.is_inactive();
    let finding = if has_proven_a_rail(evidence, node) {
        return None;
    } else if facts.ports.is_empty() {
        let names = evidence.nodes.iter().filter(|node| !node.ports.is_empty()).map(|it| it.name.as_str());
        match others.equipped.get_or_init(|| host_list(names)).as_str() {
            "" => Finding::unchecked(Code::NoRdmaDevice, "no RDMA port to check"),
            others => {
                let message = format!("no RDMA port, unlike {others}; a job that mixes the two can hang");
                let remedy =
                    "keep the job to nodes of one kind; if this one has a NIC, have its driver checked";
                Finding::new(Code::NoRdmaDevice, Severity::Warn, Owner::Job, message).with_remedy(remedy)
            }
        }
    } else if facts.ports.iter().any(is_linked) {
        Finding::unchecked(Code::NotChecked, "no RDMA port could be tested")
    } else if facts.has_fallback_port
        && !others
            .any_has_a_link
            .get_or_init(|| evidence.nodes.iter().flat_map(|it| &it.ports).any(is_linked))
    {
        // They may never have been cabled, and the job would then run over its other ports.
        Finding::unchecked(Code::NotChecked, "no rail has a link, so none was tested").with_remedy(
            "have the fabric checked; if jobs use another port, have that listed under rails.expect",
        )
    } else {
        let which = match () {
            _ if facts.has_fallback_port => "no rail",
            _ if facts.has_unselected_rail() => "no port that the job selects",
            _ => "no RDMA port",
        };
        Finding::new(
            Code::NoWorkingPort,
            Severity::Fail,
            Owner::Unknown,
            format!("{which} has an active link"),
        )
    };
    Some(finding.on(&facts.name))
}
