//! The plan of a retest: which nodes take part, and which links they test.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::case::{CaseKind, ConfirmCase, GpuCase, HostCase, SpeedCase};
use super::choice::{by_priority, nodes_to_compare_links, other_rail};
use crate::check::confirm_request::{ConfirmMethod, ConfirmRequest};
use crate::check::evidence::Evidence;
use crate::check::plan::speed::in_waves;
use crate::check::round::link_test::{LinkTest, MAX_CONNECTIONS, Sampling, connections_needed};
use crate::model::drain::FaultKey;
use crate::model::fabric::{LinkState, PortId};
use crate::model::finding::FaultKind;
use crate::model::gpu::GpuNicPair;
use crate::model::link::{Link, ring};
use crate::model::node::Node;
use crate::model::port::Port;
use crate::model::port_ref::{MemoryKind, PathChoice, PortMemory, PortRef};

const MAX_CASES: usize = 8;
/// Speed cases take longest, since their links are measured one after another.
const MAX_SPEED_CASES: usize = 2;
/// The largest case has a suspect, a partner and two witnesses.
const MAX_MEMBERS: usize = 4 * MAX_CASES;
/// A dead rail makes a request for every node, and each attempt to add one validates the whole plan.
const MAX_REQUESTS_TRIED: usize = 8 * MAX_CASES;

/// The probes make the plan, so a warden must check it with [`ConfirmPlan::is_valid`] before any other use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConfirmPlan {
    pub members: Vec<Member>,
    /// The cases refer to nodes, ports and GPUs by their positions in `members`.
    pub cases: Vec<ConfirmCase>,
}

/// A node that takes part in a retest, with the ports and GPUs that it tests. Every member also tells the others
/// which of its links are up, and some do nothing else.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub ports: Vec<PortId>,
    /// Each pair is a position in `ports` and a GPU's PCI address.
    pub pairs: Vec<(usize, String)>,
}

impl Member {
    /// Numbers a warden's own ports and GPU pairs as the plan does. The plan's ports come first, and the
    /// node's other ports follow.
    ///
    /// Only the node's own pairs are accepted, or a user could name a GPU and a port that were never meant
    /// to work together.
    pub fn arrange(&self, node: Node) -> Result<(Vec<Port>, Vec<GpuNicPair>)> {
        let mut pairs = Vec::new();
        for (port, gpu) in &self.pairs {
            let id = self.ports.get(*port);
            let own =
                node.gpus.pairs.iter().find(|own| own.gpu == *gpu && Some(&node.ports[own.port].id) == id);
            let own = own.context("the node's own layout does not pair this GPU and port")?;
            pairs.push(GpuNicPair { port: *port, ..own.clone() });
        }
        let mut ports = node.ports;
        ports.retain(|port| port.state != LinkState::Missing);
        ports.sort_by_key(|port| self.ports.iter().position(|id| *id == port.id).unwrap_or(usize::MAX));
        ensure!(ports.iter().map(|port| &port.id).take(self.ports.len()).eq(&self.ports), "no such port");
        Ok((ports, pairs))
    }
}

impl ConfirmPlan {
    /// Plans as many of the requests as fit.
    pub fn new(evidence: &Evidence, requests: &[ConfirmRequest]) -> Self {
        let mut plan = Self::default();
        for node in requests.iter().flat_map(|request| nodes_to_compare_links(evidence, request)) {
            plan.enrol_node(&evidence.nodes[node].name);
        }
        for request in by_priority(requests).take(MAX_REQUESTS_TRIED) {
            plan = plan.with_request(evidence, request).filter(Self::is_valid).unwrap_or(plan);
            if plan.cases.len() == MAX_CASES {
                break;
            }
        }
        // The first fault that drains a node gives the reason, so ports come before GPUs and speeds.
        plan.cases.sort_by_key(ConfirmCase::kind);
        plan
    }

    /// Gives `None` for a request that takes no traffic.
    fn with_request(&self, evidence: &Evidence, request: &ConfirmRequest) -> Option<Self> {
        let &ConfirmRequest { rail, fault_kind, may_drain, .. } = request;
        let mut plan = self.clone();
        let mut enrol = |memory| plan.enrol(evidence, memory);
        let suspect = enrol(request.suspect);
        let case = match &request.method {
            ConfirmMethod::LinkState | ConfirmMethod::RailCount => return None,
            ConfirmMethod::Traffic(partners) => {
                let witnesses = partners.iter().map(|partner| enrol(partner.host()).port_ref).collect();
                // A step of two nodes blames neither, but its failure may settle what earlier ones have left open.
                let may_drain = may_drain || (evidence.nodes.len() == 2 && fault_kind == FaultKind::Failure);
                let other_rail = partners.first().filter(|_| may_drain).and_then(|partner| {
                    let Link { from, to } = other_rail(evidence, request.suspect.port_ref, partner.node)?;
                    Some(Link { from: enrol(from.host()).port_ref, to: enrol(to.host()).port_ref })
                });
                ConfirmCase::Host(HostCase {
                    rail,
                    suspect: suspect.port_ref,
                    fault_kind,
                    witnesses,
                    other_rail,
                    may_drain,
                })
            }
            ConfirmMethod::Gpu { partner, witnesses } => {
                let partner = enrol(partner.host()).port_ref;
                // Witnesses are tested with each other, so a single one would prove nothing.
                let witnesses = match witnesses[..] {
                    [first, second] => vec![enrol(first), enrol(second)],
                    _ => Vec::new(),
                };
                ConfirmCase::Gpu(GpuCase { rail, suspect, partner, witnesses, may_drain })
            }
            ConfirmMethod::Speed { sends, partners } => {
                let witnesses = partners.iter().copied().map(enrol).collect();
                ConfirmCase::Speed(SpeedCase { rail, suspect, sends: *sends, witnesses, may_drain })
            }
        };
        plan.cases.push(case);
        Some(plan)
    }

    fn enrol_node(&mut self, name: &str) -> usize {
        self.position(name).unwrap_or_else(|| {
            self.members.push(Member { name: name.into(), ..Member::default() });
            self.members.len() - 1
        })
    }

    /// Adds a node, port and GPU of the step to the members, and gives their positions within the plan.
    fn enrol(&mut self, evidence: &Evidence, in_step: PortMemory) -> PortMemory {
        let node = self.enrol_node(evidence.node_name(in_step.port_ref));
        let member = &mut self.members[node];
        let port = position_or_push(&mut member.ports, evidence.port(in_step.port_ref).id.clone());
        let memory = match in_step.pair(&evidence.nodes) {
            Some(pair) => MemoryKind::Gpu {
                pair: position_or_push(&mut member.pairs, (port, pair.gpu.clone())),
                choice: PathChoice::Preferred,
            },
            None => MemoryKind::Host,
        };
        PortMemory::at(node, (port, memory))
    }

    pub fn measures_speed(&self) -> bool {
        self.cases.iter().any(|case| case.kind() == CaseKind::Speed)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.members.iter().position(|member| member.name == name)
    }

    pub(super) fn cases_about(&self, member: usize) -> impl Iterator<Item = &ConfirmCase> {
        self.cases.iter().filter(move |case| case.suspect().port_ref.node == member)
    }

    /// Gives the suspected faults of one member.
    pub fn suspects(&self, member: usize) -> impl Iterator<Item = (PortMemory, FaultKey)> {
        self.cases_about(member).map(|case| (case.suspect(), self.fault_key(case)))
    }

    pub(super) fn fault_key(&self, case: &ConfirmCase) -> FaultKey {
        FaultKey { rail: case.rail(), gpu: self.gpu_address(case.suspect()), kind: case.fault_kind() }
    }

    fn gpu_address(&self, memory: PortMemory) -> Option<String> {
        let MemoryKind::Gpu { pair, .. } = memory.memory else { return None };
        let (_, address) = self.members.get(memory.port_ref.node)?.pairs.get(pair)?;
        Some(address.clone())
    }

    /// The first wave tests every link that only has to work. Later waves measure speeds.
    pub fn tests(&self) -> Vec<LinkTest> {
        let mut links: BTreeSet<_> =
            self.links_among_suspects().into_iter().map(Link::in_host_memory).collect();
        let mut measured = BTreeSet::new();
        for case in &self.cases {
            match case {
                ConfirmCase::Host(case) => links.extend(case.links()),
                ConfirmCase::Gpu(case) => links.extend(case.links()),
                ConfirmCase::Speed(case) => measured.extend(case.links()),
            }
        }
        let mut tests: Vec<_> =
            links.difference(&measured).map(|&link| LinkTest::new(link, Sampling::Concurrent)).collect();
        let first_speed_wave = usize::from(!tests.is_empty());
        for test in in_waves(measured.into_iter().collect()) {
            tests.push(LinkTest { wave: first_speed_wave + test.wave, ..test });
        }
        tests
    }

    /// The suspects of one rail are tested with each other too. If they reach each other, they are behind a
    /// dead uplink and none of them is at fault.
    fn links_among_suspects(&self) -> Vec<Link> {
        let mut by_rail: BTreeMap<u8, Vec<PortRef>> = BTreeMap::new();
        for case in &self.cases {
            if let ConfirmCase::Host(HostCase { rail, suspect, may_drain: true, .. }) = case {
                by_rail.entry(*rail).or_default().push(*suspect);
            }
        }
        let mut links = Vec::new();
        for suspects in by_rail.values() {
            for stride in 1..=(suspects.len() / 2).min(2) {
                links.extend(ring(suspects, stride));
            }
        }
        links
    }

    /// A valid plan is bounded in size, refers only to what its members list, and lists nothing twice.
    pub fn is_valid(&self) -> bool {
        let speed_cases = self.cases.iter().filter(|case| case.kind() == CaseKind::Speed);
        self.cases.len() <= MAX_CASES
            && speed_cases.count() <= MAX_SPEED_CASES
            && self.members.len() <= MAX_MEMBERS
            && self.cases.iter().all(|case| self.is_valid_case(case))
            && are_distinct(self.cases.iter().map(|case| (case.kind(), case.suspect())))
            && are_distinct(self.members.iter().map(|member| &member.name))
            && self.are_members_valid()
    }

    /// The suspect and its witnesses must be on different nodes, or a node could be its own witness.
    fn is_valid_case(&self, case: &ConfirmCase) -> bool {
        let witnesses = case.witnesses();
        let participants = || [case.suspect()].into_iter().chain(witnesses.iter().copied());
        let has_valid_shape = match case {
            ConfirmCase::Host(case) => {
                let is_valid_link = |Link { from, to }: Link| {
                    from.node == case.suspect.node
                        && from != case.suspect
                        && case.witnesses.iter().any(|witness| witness.node == to.node)
                        && [from, to].into_iter().all(|port| self.lists(port.host()))
                };
                witnesses.len() <= 2 && case.other_rail.is_none_or(is_valid_link)
            }
            ConfirmCase::Speed(_) => witnesses.len() <= 2,
            ConfirmCase::Gpu(case) => {
                matches!(witnesses.len(), 0 | 2)
                    && self.lists(case.partner.host())
                    && !participants().any(PortMemory::is_host)
            }
        };
        has_valid_shape
            && participants().all(|memory| self.lists(memory))
            && are_distinct(participants().map(|memory| memory.port_ref.node))
    }

    /// Whether a member lists this port, and this GPU as paired with that port.
    fn lists(&self, PortMemory { port_ref, memory }: PortMemory) -> bool {
        let Some(member) = self.members.get(port_ref.node) else { return false };
        let lists_memory = match memory {
            MemoryKind::Host => true,
            MemoryKind::Gpu { pair, choice: PathChoice::Preferred } => {
                member.pairs.get(pair).is_some_and(|&(port, _)| port == port_ref.port)
            }
            MemoryKind::Gpu { choice: PathChoice::Fallback, .. } => false,
        };
        port_ref.port < member.ports.len() && lists_memory
    }

    /// Each member must list exactly the ports and GPUs that the tests use, so that a user cannot have a
    /// warden open any others. The cases must be valid already.
    fn are_members_valid(&self) -> bool {
        let tests = self.tests();
        self.members.iter().enumerate().all(|(node, member)| {
            let connections = connections_needed(&tests, node);
            let used_ports: BTreeSet<_> = connections.keys().map(|(port, _)| port).collect();
            let used_pairs = connections.keys().filter(|(_, memory)| {
                matches!(memory, MemoryKind::Gpu { choice: PathChoice::Preferred, .. })
            });
            are_distinct(&member.ports)
                && are_distinct(&member.pairs)
                && used_ports.len() == member.ports.len()
                && used_pairs.count() == member.pairs.len()
                && connections.values().all(|&count| count <= MAX_CONNECTIONS)
        })
    }
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|existing| *existing == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

fn are_distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.into_iter().all(|item| seen.insert(item))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::blame::assess;
    use crate::fixtures::{
        cluster, dead, dead_gpus, examine, examine_with, gpu, unplug, with_gpus, with_history,
    };

    fn plan_of(evidence: &Evidence) -> ConfirmPlan {
        ConfirmPlan::new(evidence, &assess(evidence, 2).confirm_requests)
    }

    fn plan_for_dead_ports(nodes: usize, broken: &[(usize, usize)]) -> ConfirmPlan {
        plan_of(&examine(with_history(cluster(nodes, 2)), dead(broken)))
    }

    fn plan_for_dead_gpus(nodes: usize, broken: &[(usize, usize)]) -> ConfirmPlan {
        plan_of(&examine_with(with_gpus(cluster(nodes, 8)), dead_gpus(broken)))
    }

    /// Each of the first `ports` ports of the first node is slow with the next two nodes.
    fn slow_ports(ports: u8) -> Vec<ConfirmRequest> {
        let request = |rail: u8| {
            let [suspect, partners @ ..] = [0, 1, 2].map(|node| PortRef { node, port: rail.into() }.host());
            let method = ConfirmMethod::Speed { sends: true, partners: partners.into() };
            ConfirmRequest { rail, suspect, fault_kind: FaultKind::Speed, method, may_drain: true }
        };
        (0..ports).map(request).collect()
    }

    fn host_case(plan: &mut ConfirmPlan) -> &mut HostCase {
        let ConfirmCase::Host(case) = &mut plan.cases[0] else { panic!("not a host case") };
        case
    }

    fn gpu_case(plan: &mut ConfirmPlan) -> &mut GpuCase {
        let ConfirmCase::Gpu(case) = &mut plan.cases[0] else { panic!("not a GPU case") };
        case
    }

    fn speed_case(plan: &mut ConfirmPlan) -> &mut SpeedCase {
        let ConfirmCase::Speed(case) = &mut plan.cases[0] else { panic!("not a speed case") };
        case
    }

    #[test]
    fn only_the_suspect_and_two_witnesses_take_part() {
        let plan = plan_for_dead_ports(100, &[(50, 1)]);
        assert_eq!((plan.members.len(), plan.members[0].name.as_str()), (3, "n51"));
        let [suspect, witnesses @ ..] = [0, 1, 2].map(|node| PortRef { node, port: 0 });
        let witnesses = witnesses.into();
        let other_rail = Some(Link { from: PortRef { node: 0, port: 1 }, to: PortRef { node: 1, port: 1 } });
        let fault_kind = FaultKind::Failure;
        let case = HostCase { rail: 1, suspect, fault_kind, witnesses, other_rail, may_drain: true };
        assert_eq!(plan.cases, [ConfirmCase::Host(case)]);
        assert!(!plan.measures_speed());
    }

    #[test]
    fn a_dead_rail_makes_a_bounded_plan() {
        let plan = plan_for_dead_ports(100, &(0..100).map(|node| (node, 1)).collect::<Vec<_>>());
        assert!(plan.is_valid() && plan.cases.len() == MAX_CASES);
        assert!(plan.cases.iter().all(|case| case.kind() == CaseKind::Host));
    }

    #[test]
    fn one_dead_rail_leaves_room_for_another() {
        let plan = plan_for_dead_ports(20, &(0..40).map(|port| (port / 2, port % 2)).collect::<Vec<_>>());
        assert!(plan.cases.iter().any(|case| case.kind() == CaseKind::Host && case.rail() == 1));
    }

    #[test]
    fn a_switch_that_takes_every_rail_of_several_nodes_gives_each_node_a_case() {
        let broken: Vec<_> = (0..4).flat_map(|node| (0..8).map(move |rail| (node, rail))).collect();
        let plan = plan_of(&examine(cluster(12, 8), dead(&broken)));
        assert!(
            ["n1", "n2", "n3", "n4"]
                .iter()
                .all(|node| plan.suspects(plan.position(node).unwrap()).count() > 0)
        );
    }

    #[test]
    fn a_link_that_is_down_is_compared_with_nodes_of_its_leaf_that_have_all_their_links() {
        let mut nodes = with_history(cluster(9, 2));
        (0..9).for_each(|node| nodes[node].location = crate::fixtures::leaf(&format!("leaf{}", node % 2)));
        unplug(&mut nodes[0].ports[1]);
        unplug(&mut nodes[2].ports[0]);
        let plan = plan_of(&examine(nodes, dead(&[])));
        let names: BTreeSet<_> = plan.members.iter().map(|member| member.name.as_str()).collect();
        assert!(plan.is_valid() && plan.cases.is_empty());
        assert_eq!(names, ["n1", "n3", "n5", "n7"].into());
    }

    #[test]
    fn a_node_with_eight_broken_gpus_leaves_room_for_another() {
        let broken: Vec<_> = (0..8).map(|rail| (1, rail)).chain([(4, 7)]).collect();
        let plan = plan_for_dead_gpus(6, &broken);
        let gpu_cases = plan.cases.iter().filter(|case| case.kind() == CaseKind::Gpu);
        let suspects: Vec<_> =
            gpu_cases.map(|case| &plan.members[case.suspect().port_ref.node].name).collect();
        assert_eq!(suspects[..3], ["n2", "n5", "n2"]);
    }

    #[test]
    fn at_most_two_speeds_are_measured_and_they_are_acted_on_last() {
        let mut requests = slow_ports(4);
        requests[3].fault_kind = FaultKind::Errors;
        requests[3].method = ConfirmMethod::Traffic(Vec::new());
        let plan = ConfirmPlan::new(&Evidence::new(cluster(3, 4)), &requests);
        let kinds: Vec<_> = plan.suspects(0).map(|(_, key)| key.kind).collect();
        assert_eq!(kinds, [FaultKind::Errors, FaultKind::Speed, FaultKind::Speed]);
        assert!(plan.measures_speed());
    }

    #[test]
    fn a_warden_accepts_only_its_own_gpu_and_port_pairs() {
        let node = with_gpus(cluster(1, 2)).remove(0);
        let member = |gpu: usize| Member {
            name: node.name.clone(),
            ports: vec![node.ports[1].id.clone()],
            pairs: vec![(0, node.gpus.pairs[gpu].gpu.clone())],
        };
        let (ports, pairs) = member(1).arrange(node.clone()).unwrap();
        assert_eq!((&ports[pairs[0].port], ports.len()), (&node.ports[1], 2));
        assert!(member(0).arrange(node.clone()).is_err());
    }

    fn assert_each_edit_invalidates(valid: ConfirmPlan, edits: &[fn(&mut ConfirmPlan)]) {
        assert!(valid.is_valid() && valid.cases.len() == 1);
        for edit in edits {
            let mut plan = valid.clone();
            edit(&mut plan);
            assert!(!plan.is_valid(), "{plan:?}");
        }
    }

    #[test]
    fn a_malformed_host_case_is_invalid() {
        assert_each_edit_invalidates(
            plan_for_dead_ports(3, &[(0, 0)]),
            &[
                |plan| host_case(plan).witnesses[1] = host_case(plan).witnesses[0],
                |plan| host_case(plan).witnesses[0] = host_case(plan).suspect,
                |plan| host_case(plan).suspect = PortRef { node: 9, port: 0 },
                |plan| host_case(plan).suspect = PortRef { node: 0, port: 9 },
                |plan| host_case(plan).other_rail.as_mut().unwrap().to.port = 9,
                |plan| host_case(plan).other_rail = host_case(plan).other_rail.map(Link::reversed),
                |plan| plan.cases.push(plan.cases[0].clone()),
                |plan| plan.members[1].name = plan.members[2].name.clone(),
                |plan| plan.members[0].ports.push(PortId { device: "idle".into(), number: 1 }),
            ],
        );
    }

    #[test]
    fn a_malformed_gpu_case_is_invalid() {
        assert_each_edit_invalidates(
            plan_for_dead_gpus(3, &[(0, 0)]),
            &[
                |plan| gpu_case(plan).witnesses[1] = gpu_case(plan).witnesses[0],
                |plan| gpu_case(plan).witnesses[0] = gpu_case(plan).suspect,
                |plan| gpu_case(plan).witnesses[0].memory = MemoryKind::Host,
                |plan| gpu_case(plan).suspect = gpu_case(plan).suspect.other_path(),
                |plan| gpu_case(plan).suspect = gpu(0, 9),
                |plan| gpu_case(plan).partner.node = 9,
                |plan| plan.cases.push(plan.cases[0].clone()),
                |plan| plan.members[0].pairs.iter_mut().for_each(|(port, _)| *port = 9),
                |plan| plan.members[0].pairs.push((0, "idle".into())),
            ],
        );
    }

    #[test]
    fn a_malformed_speed_case_is_invalid() {
        assert_each_edit_invalidates(
            ConfirmPlan::new(&Evidence::new(cluster(3, 1)), &slow_ports(1)),
            &[
                |plan| speed_case(plan).witnesses[1] = speed_case(plan).witnesses[0],
                |plan| speed_case(plan).witnesses[0] = speed_case(plan).suspect,
                |plan| speed_case(plan).suspect = gpu(0, 0),
                |plan| speed_case(plan).suspect.port_ref.port = 9,
                |plan| plan.cases.push(plan.cases[0].clone()),
            ],
        );
    }
}
