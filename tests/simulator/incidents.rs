//! The faults that befall a cluster over some days, each from its start to its repair.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::world::{Blink, Outage, PortFault, World, one_in, pick};

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    Port(usize, PortFault),
    /// The link of this node drops in about half of its jobs.
    LooseCable(usize),
    /// The link of this node drops once.
    CableBlinks(usize),
    /// The outage is that of this leaf, which is a number in [`World::leaves`].
    Switch(usize, fn(usize) -> Outage),
    SwitchBlinks(usize),
    /// This leaf drops its links in about half of all jobs.
    SwitchKeepsBlinking(usize),
}

#[derive(Debug)]
pub struct Incident {
    /// The numbers of the jobs that meet the fault. It is repaired after the last of them.
    pub jobs: Range<usize>,
    pub rails: Range<usize>,
    pub trouble: Trouble,
}

impl Incident {
    pub fn is_a_switchs(&self) -> bool {
        matches!(
            self.trouble,
            Trouble::Switch(..) | Trouble::SwitchBlinks(_) | Trouble::SwitchKeepsBlinking(_)
        )
    }

    pub fn keeps_dropping(&self, node: usize, leaf: usize) -> bool {
        matches!(self.trouble, Trouble::LooseCable(at) if at == node)
            || matches!(self.trouble, Trouble::SwitchKeepsBlinking(at) if at == leaf)
    }

    pub fn is_fault_of(&self, node: usize) -> bool {
        matches!(self.trouble, Trouble::Port(at, _) | Trouble::LooseCable(at) if at == node)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let meet = |one: &Range<usize>, other: &Range<usize>| one.start < other.end && other.start < one.end;
        meet(&self.jobs, &other.jobs) && meet(&self.rails, &other.rails)
    }

    /// Puts the fault into a step, whose nodes have the numbers `members` in the cluster.
    pub fn apply(&self, step: &mut World, members: &[usize], rng: &mut Rng) {
        let blink = Blink::new(rng, members.len());
        let (node, fault) = match self.trouble {
            Trouble::Port(node, fault) => (node, fault),
            Trouble::LooseCable(_) | Trouble::SwitchKeepsBlinking(_) if rng.bool() => return,
            Trouble::LooseCable(node) => (node, PortFault::KeepsBlinking(blink)),
            Trouble::CableBlinks(node) => (node, PortFault::Blinks(blink)),
            Trouble::Switch(leaf, outage) => {
                return step.outages.extend(self.rails.clone().map(|rail| (rail, outage(leaf))));
            }
            Trouble::SwitchBlinks(leaf) | Trouble::SwitchKeepsBlinking(leaf) => {
                return step
                    .outages
                    .extend(self.rails.clone().map(|rail| (rail, Outage::SwitchBlinks(leaf, blink))));
            }
        };
        if let Some(member) = members.iter().position(|&member| member == node) {
            for rail in self.rails.clone() {
                step.port_faults.entry((member, rail)).or_insert(fault);
            }
        }
    }

    /// A blink lasts only for its one job, so no recheck meets it.
    pub fn is_momentary(&self) -> bool {
        matches!(self.trouble, Trouble::CableBlinks(_) | Trouble::SwitchBlinks(_))
    }
}

/// Faults of nodes overlap freely. A rail has one fault of a switch at a time.
pub fn choose(cluster: &World, jobs: usize, rng: &mut Rng) -> Vec<Incident> {
    let mut incidents: Vec<Incident> = Vec::new();
    for _ in 0..rng.usize(1..=8) {
        let node = rng.usize(..cluster.nodes.len());
        let leaf = cluster.leaves[node];
        let gpu = if cluster.nodes[0].gpus.pairs.is_empty() { PortFault::Dead } else { PortFault::DeadGpu };
        let of_port = [
            PortFault::Dead,
            PortFault::LinkDown,
            PortFault::Corrupts,
            PortFault::CannotSend,
            PortFault::Gone,
            gpu,
        ];
        let trouble = match rng.u8(..11) {
            0..3 => Trouble::Port(node, pick(rng, &of_port)),
            3 => Trouble::LooseCable(node),
            4..6 => Trouble::CableBlinks(node),
            6 => Trouble::SwitchBlinks(leaf),
            7 => Trouble::SwitchKeepsBlinking(leaf),
            _ => Trouble::Switch(
                leaf,
                pick(rng, &[Outage::SwitchOff, Outage::SwitchDropsAll, Outage::DeadUplink]),
            ),
        };
        let start = rng.usize(..jobs);
        let rail = rng.usize(..cluster.rails);
        let rails = if one_in(rng, 5) { 0..cluster.rails } else { rail..rail + 1 };
        let mut incident = Incident { jobs: start..rng.usize(start + 1..=jobs), rails, trouble };
        if incident.is_momentary() {
            incident.jobs.end = start + 1;
        }
        if !incident.is_a_switchs()
            || !incidents.iter().any(|other| other.is_a_switchs() && other.overlaps(&incident))
        {
            incidents.push(incident);
        }
    }
    incidents
}

/// Jobs come in bursts, and with long gaps.
pub fn time_to_next_job(rng: &mut Rng) -> Duration {
    Duration::from_secs(pick(rng, &[30, 30, 30, 60, 300, 1800, 4 * 3600]))
}
