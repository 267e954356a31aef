//! What the wardens are asked to test.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{GpuCase, HostCase, SpeedCase};
use crate::check::confirm_request::{ConfirmMethod, ConfirmRequest};
use crate::check::evidence::Evidence;
use crate::check::plan::speed::in_waves;
use crate::check::round::link_test::{LinkTest, MAX_CONNECTIONS, Sampling, connections_needed};
use crate::model::drain::FaultKey;
use crate::model::fabric::PortId;
use crate::model::finding::FaultKind;
use crate::model::link::{Link, ring};
use crate::model::port_ref::{MemoryKind, PathChoice, PortMemory, PortRef};

const MAX_CASES: usize = 8;
/// Their links are measured one after another.
const MAX_PACE_CASES: usize = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConfirmPlan {
    pub members: Vec<Member>,
    pub host_cases: Vec<HostCase>,
    pub gpu_cases: Vec<GpuCase>,
    pub speed_cases: Vec<SpeedCase>,
}

/// A node that takes part, and the ports and GPUs that it tests. Seats and lanes count within the docket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub ports: Vec<PortId>,
    /// Each as a position in `ports`, and a GPU's PCI address.
    pub pairs: Vec<(usize, String)>,
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|held| *held == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.into_iter().all(|item| seen.insert(item))
}

impl ConfirmPlan {
    /// As many of the referrals as fit: those that may drain first, then failures. Each node has one
    /// before any has a second, and so has each rail among those that cannot drain.
    pub fn new(evidence: &Evidence, referrals: &[ConfirmRequest]) -> Self {
        let (mut nodes, mut rails) = (BTreeSet::new(), BTreeSet::new());
        let by_traffic = referrals.iter().filter(|referral| !referral.is_local());
        let mut ranked: Vec<_> = by_traffic
            .map(|it| {
                let repeats_rail = !it.may_drain && !rails.insert((it.rail, it.fault_kind));
                let repeats_node = !nodes.insert(it.suspect.port_ref.node);
                ((!it.may_drain, it.fault_kind != FaultKind::Failure, repeats_rail, repeats_node), it)
            })
            .collect();
        ranked.sort_by_key(|entry| entry.0);
        let mut docket = Self::default();
        for (_, referral) in ranked.into_iter().take(8 * MAX_CASES) {
            docket = docket.with(evidence, referral).filter(Self::is_valid).unwrap_or(docket);
            if docket.len() == MAX_CASES {
                break;
            }
        }
        docket
    }

    pub fn len(&self) -> usize {
        self.host_cases.len() + self.gpu_cases.len() + self.speed_cases.len()
    }

    /// What the cases about one member are about: ports, then GPUs, then speeds.
    pub fn suspects(&self, node: usize) -> impl Iterator<Item = (PortMemory, FaultKey)> {
        let ports = self.host_cases.iter().map(|it| (it.subject.host(), it.rail, it.concern));
        let gpus = self.gpu_cases.iter().map(|it| (it.subject, it.rail, FaultKind::Failure));
        let paces = self.speed_cases.iter().map(|it| (it.subject, it.rail, FaultKind::Speed));
        let own = ports.chain(gpus).chain(paces).filter(move |it| it.0.port_ref.node == node);
        own.map(|(place, rail, concern)| {
            (place, FaultKey { rail, gpu: self.gpu(place).map(String::from), kind: concern })
        })
    }

    /// How many all-gathers the wardens need: offers, ready, each wave, checked, and disturbances.
    pub fn gathers(&self) -> usize {
        5 + self.tests().iter().map(|trial| trial.wave).max().unwrap_or(0)
    }

    fn with(&self, evidence: &Evidence, referral: &ConfirmRequest) -> Option<Self> {
        let (mut larger, &ConfirmRequest { rail, fault_kind: concern, may_drain, .. }) =
            (self.clone(), referral);
        let subject = larger.enrol(evidence, referral.suspect);
        match &referral.method {
            ConfirmMethod::LinkState | ConfirmMethod::RailCount => return None,
            &ConfirmMethod::Speed { sends, ref partners } => {
                let partners = partners.iter().map(|&place| larger.enrol(evidence, place)).collect();
                larger.speed_cases.push(SpeedCase { rail, subject, sends, partners, may_drain });
            }
            ConfirmMethod::Traffic(partners) => {
                let partners =
                    partners.iter().map(|seat| larger.enrol(evidence, seat.host()).port_ref).collect();
                larger.host_cases.push(HostCase {
                    rail,
                    subject: subject.port_ref,
                    concern,
                    partners,
                    may_drain,
                });
            }
            ConfirmMethod::Gpu { partner, witnesses } => {
                let partner = larger.enrol(evidence, partner.host()).port_ref;
                // One witness proves nothing to a warden.
                let witnesses = witnesses.iter().filter(|_| witnesses.len() == 2);
                let witnesses = witnesses.map(|&place| larger.enrol(evidence, place)).collect();
                larger.gpu_cases.push(GpuCase { rail, subject, partner, witnesses, may_drain });
            }
        }
        Some(larger)
    }

    fn enrol(&mut self, evidence: &Evidence, place: PortMemory) -> PortMemory {
        let name = evidence.name(place.port_ref);
        let node = self.position(name).unwrap_or_else(|| {
            self.members.push(Member { name: name.into(), ..Member::default() });
            self.members.len() - 1
        });
        let member = &mut self.members[node];
        let port = position_or_push(&mut member.ports, evidence.port(place.port_ref).id.clone());
        let memory = place.pair(&evidence.nodes).map_or(MemoryKind::Host, |lane| MemoryKind::Gpu {
            pair: position_or_push(&mut member.pairs, (port, lane.gpu.clone())),
            choice: PathChoice::Preferred,
        });
        PortMemory::at(node, (port, memory))
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.members.iter().position(|member| member.name == name)
    }

    /// The PCI address of the place's GPU.
    pub fn gpu(&self, place: PortMemory) -> Option<&str> {
        let MemoryKind::Gpu { pair: lane, .. } = place.memory else { return None };
        Some(&self.members.get(place.port_ref.node)?.pairs.get(lane)?.1)
    }

    /// Suspects that reach each other are behind one dead uplink.
    fn links_among_suspects(&self) -> impl Iterator<Item = Link> {
        let mut by_rail: BTreeMap<u8, Vec<PortRef>> = BTreeMap::new();
        for case in self.host_cases.iter().filter(|case| case.may_drain) {
            by_rail.entry(case.rail).or_default().push(case.subject);
        }
        by_rail.into_values().flat_map(|seats| {
            (1..=(seats.len() / 2).min(2)).flat_map(|stride| ring(&seats, stride)).collect::<Vec<_>>()
        })
    }

    pub fn tests(&self) -> Vec<LinkTest> {
        let in_host = self.host_cases.iter().flat_map(HostCase::links).chain(self.links_among_suspects());
        let in_host = in_host.map(Link::in_host_memory);
        let links: BTreeSet<_> = in_host.chain(self.gpu_cases.iter().flat_map(GpuCase::links)).collect();
        let timed: BTreeSet<_> = self.speed_cases.iter().flat_map(SpeedCase::links).collect();
        let together: Vec<_> =
            links.difference(&timed).map(|&link| LinkTest::new(link, Sampling::Concurrent)).collect();
        let first_wave = usize::from(!together.is_empty());
        let alone = in_waves(timed.into_iter().collect()).into_iter();
        together.into_iter().chain(alone.map(|it| LinkTest { wave: first_wave + it.wave, ..it })).collect()
    }

    /// Bounded in size, with every seat and lane real, and no node, port or GPU standing in for two.
    pub fn is_valid(&self) -> bool {
        let exists =
            |seat: PortRef| self.members.get(seat.node).is_some_and(|member| seat.port < member.ports.len());
        let is_lane = |place: PortMemory| match place.memory {
            MemoryKind::Gpu { pair: lane, choice: PathChoice::Preferred } if exists(place.port_ref) => self
                .members[place.port_ref.node]
                .pairs
                .get(lane)
                .is_some_and(|lane| lane.0 == place.port_ref.port),
            _ => false,
        };
        let sound_case = |case: &HostCase| {
            case.partners.len() <= 2
                && case.seats().all(exists)
                && distinct(case.seats().map(|seat| seat.node))
        };
        let sound_gpu_case = |case: &GpuCase| {
            matches!(case.witnesses.len(), 0 | 2)
                && exists(case.partner)
                && case.gpus().all(is_lane)
                && distinct(case.gpus().map(|place| place.port_ref.node))
        };
        let sound_pace_case = |case: &SpeedCase| {
            case.partners.len() <= 2
                && case
                    .places()
                    .all(|place| if place.is_host() { exists(place.port_ref) } else { is_lane(place) })
                && distinct(case.places().map(|place| place.port_ref.node))
        };
        let sound_member = |(node, member): (usize, &Member)| {
            let needed = connections_needed(&self.tests(), node);
            let ports: BTreeSet<_> = needed.keys().map(|station| station.0).collect();
            let lanes = needed
                .keys()
                .filter(|it| matches!(it.1, MemoryKind::Gpu { choice: PathChoice::Preferred, .. }));
            distinct(&member.ports)
                && distinct(&member.pairs)
                && (ports.len(), lanes.count()) == (member.ports.len(), member.pairs.len())
                && needed.values().all(|&ends| ends <= MAX_CONNECTIONS)
        };
        self.len() <= MAX_CASES
            && self.members.len() <= 4 * MAX_CASES
            && self.host_cases.iter().all(sound_case)
            && self.gpu_cases.iter().all(sound_gpu_case)
            && self.speed_cases.len() <= MAX_PACE_CASES
            && self.speed_cases.iter().all(sound_pace_case)
            && distinct(self.speed_cases.iter().map(|case| case.subject))
            && distinct(self.host_cases.iter().map(|case| case.subject))
            && distinct(self.gpu_cases.iter().map(|case| case.subject))
            && distinct(self.members.iter().map(|member| &member.name))
            && self.members.iter().enumerate().all(sound_member)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::blame::assess;
    use crate::fixtures::{cluster, dead, dead_gpus, examine, examine_with, gpu, with_gpus, with_history};

    fn docket_of(evidence: &Evidence) -> ConfirmPlan {
        ConfirmPlan::new(evidence, &assess(evidence, 2).confirm_requests)
    }

    fn docket_for(nodes: usize, broken: &[(usize, usize)]) -> ConfirmPlan {
        docket_of(&examine(with_history(cluster(nodes, 2)), dead(broken)))
    }

    fn gpu_docket(nodes: usize, broken: &[(usize, usize)]) -> ConfirmPlan {
        docket_of(&examine_with(with_gpus(cluster(nodes, 8)), dead_gpus(broken)))
    }

    #[test]
    fn only_the_suspect_and_two_witnesses_take_part() {
        let docket = docket_for(100, &[(50, 1)]);
        assert_eq!((docket.members.len(), docket.members[0].name.as_str()), (3, "n51"));
        let [subject, partners @ ..] = [0, 1, 2].map(|node| PortRef { node, port: 0 });
        assert_eq!(
            docket.host_cases,
            [HostCase {
                rail: 1,
                subject,
                concern: FaultKind::Failure,
                partners: partners.into(),
                may_drain: true
            }]
        );
    }

    #[test]
    fn a_dead_rail_makes_a_bounded_docket() {
        let docket = docket_for(100, &(0..100).map(|node| (node, 1)).collect::<Vec<_>>());
        assert!(docket.is_valid() && docket.host_cases.len() == MAX_CASES);
    }

    #[test]
    fn one_dead_rail_leaves_room_for_another() {
        let docket = docket_for(20, &(0..40).map(|port| (port / 2, port % 2)).collect::<Vec<_>>());
        assert!(docket.host_cases.iter().any(|case| case.rail == 1));
    }

    #[test]
    fn a_node_with_eight_broken_gpus_leaves_room_for_another() {
        let broken: Vec<_> = (0..8).map(|rail| (1, rail)).chain([(4, 7)]).collect();
        let docket = gpu_docket(6, &broken);
        let subject = |case: &GpuCase| docket.members[case.subject.port_ref.node].name.clone();
        assert_eq!(docket.gpu_cases.iter().map(subject).take(3).collect::<Vec<_>>(), ["n2", "n5", "n2"]);
    }

    fn assert_unsound(sound: ConfirmPlan, bends: &[fn(&mut ConfirmPlan)]) {
        assert!(sound.is_valid() && sound.len() == 1);
        for bend in bends {
            let mut docket = sound.clone();
            bend(&mut docket);
            assert!(!docket.is_valid(), "{docket:?}");
        }
    }

    #[test]
    fn a_crooked_docket_is_unsound() {
        assert_unsound(
            docket_for(3, &[(0, 0)]),
            &[
                |docket| docket.host_cases[0].partners[1] = docket.host_cases[0].partners[0],
                |docket| docket.host_cases[0].partners[0] = docket.host_cases[0].subject,
                |docket| docket.host_cases[0].subject = PortRef { node: 9, port: 0 },
                |docket| docket.host_cases[0].subject = PortRef { node: 0, port: 9 },
                |docket| docket.host_cases.push(docket.host_cases[0].clone()),
                |docket| docket.members[1].name = docket.members[2].name.clone(),
                |docket| docket.members[0].ports.push(PortId { device: "idle".into(), number: 1 }),
            ],
        );
    }

    #[test]
    fn a_crooked_gpu_case_is_unsound() {
        assert_unsound(
            gpu_docket(3, &[(0, 0)]),
            &[
                |docket| docket.gpu_cases[0].witnesses[1] = docket.gpu_cases[0].witnesses[0],
                |docket| docket.gpu_cases[0].witnesses[0] = docket.gpu_cases[0].subject,
                |docket| docket.gpu_cases[0].witnesses[0].memory = MemoryKind::Host,
                |docket| docket.gpu_cases[0].subject = docket.gpu_cases[0].subject.other_path(),
                |docket| docket.gpu_cases[0].subject = gpu(0, 9),
                |docket| docket.gpu_cases[0].partner.node = 9,
                |docket| docket.gpu_cases.push(docket.gpu_cases[0].clone()),
                |docket| docket.members[0].pairs[0].0 = 9,
                |docket| docket.members[0].pairs.push((0, "idle".into())),
            ],
        );
    }
}
