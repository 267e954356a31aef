//! What workers would find and say, in place of NICs and switches.

use std::time::Duration;

use fabric_check_contract::config::DrainAction;
use fabric_check_core::check::round::link_test::{LinkTest, Sampling};
use fabric_check_core::check::round::messages::{
    Attestation, ConnectionInfo, Offer, Offers, Opened, WorkerResults,
};
use fabric_check_core::check::round::results::RoundResults;
use fabric_check_core::model::error_counters::ErrorCounters;
use fabric_check_core::model::fabric::LinkState;
use fabric_check_core::model::gpu::{GpuAccess, GpuPath};
use fabric_check_core::model::link::Link;
use fabric_check_core::model::node::Node;
use fabric_check_core::model::outcome::{BackgroundLoad, Fault, PerfSample, TestError, TestOutcome};
use fabric_check_core::model::port_ref::{MemoryKind, PathChoice, PortMemory, WorkerId};
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::VerbsAddress;

use super::world::{Ailment, Outage, Spot, User, World};
use crate::fixtures::UP;

const BYTES: u64 = 1 << 30;

impl World {
    pub fn link_state(&self, (node, rail): Spot) -> LinkState {
        match self.ailment((node, rail)) {
            Some(Ailment::Gone) => LinkState::Missing,
            Some(Ailment::LinkDown) => LinkState::Down,
            _ if self.outages.get(&rail) == Some(&Outage::SwitchOff(self.leaves[node])) => LinkState::Down,
            _ => LinkState::Active,
        }
    }

    /// As it reads itself. With no history, it does not know of a port that is gone.
    pub fn read_node(&self, index: usize) -> Node {
        let mut node = Node { leaf: self.leaf_name(index), ..self.nodes[index].clone() };
        node.reports_only = self.config.drain.action == DrainAction::Report;
        for (rail, port) in node.ports.iter_mut().enumerate() {
            port.state = self.link_state((index, rail));
            port.network = port.network.filter(|_| port.state == LinkState::Active);
        }
        let stays: Vec<_> =
            node.ports.iter().map(|it| it.expected || it.state != LinkState::Missing).collect();
        node.gpus.pairs.retain(|lane| stays[lane.port]);
        node.gpus.pairs.iter_mut().for_each(|it| it.port = stays[..it.port].iter().filter(|&&it| it).count());
        node.ports.retain(|port| port.expected || port.state != LinkState::Missing);
        node
    }
}

pub fn offers(node: &Node, stations: impl Iterator<Item = (WorkerId, usize)>) -> Offers {
    let offer = |((port, memory), ends): (WorkerId, usize)| {
        let facts = &node.ports[port];
        let found = match memory {
            MemoryKind::Host => Opened::Port(facts.clone()),
            _ if !facts.usable() => Opened::Gpu(GpuAccess::Unfinished("its port could not be opened".into())),
            MemoryKind::Gpu { choice, .. } => {
                let path = if choice == PathChoice::Preferred { GpuPath::Dmabuf } else { GpuPath::Peermem };
                Opened::Gpu(GpuAccess::Ready { path, both: true })
            }
        };
        let address = facts.usable().then_some(PortAddress::Verbs(VerbsAddress {
            gid: 1.into(),
            mtu: 5,
            infiniband: None,
        }));
        let ends = vec![ConnectionInfo { queue_pairs: Vec::new(), buffer: 0, key: 0, seed: 0 }; ends];
        ((port, memory), Offer { opened: found, address, connections: ends })
    };
    stations.map(offer).collect()
}

/// The nodes of one round, as probes or wardens count them.
pub struct Bench<'a> {
    pub world: &'a World,
    pub nodes: &'a [Node],
    pub as_the_job: bool,
    pub now: Duration,
    /// Positions whose workers have ended.
    pub absent: &'a [usize],
}

impl Bench<'_> {
    fn spot(&self, place: PortMemory) -> Spot {
        let node = &self.nodes[place.port_ref.node];
        (World::number(&node.name) - 1, World::number(&node.ports[place.port_ref.port].id.device))
    }

    fn fault_at(&self, place: PortMemory, sends: bool) -> Option<Fault> {
        let spot = self.spot(place);
        if self.world.user == User::Jams(spot) || self.absent.contains(&place.port_ref.node) {
            return Some(Fault::NoAnswer);
        }
        match self.world.ailment(spot)? {
            Ailment::Dead => Some(Fault::NoAnswer),
            Ailment::CannotSend => sends.then_some(Fault::NoAnswer),
            Ailment::Corrupts => Some(Fault::Corrupt),
            Ailment::Dies(at) if self.now > at => Some(Fault::NoAnswer),
            Ailment::Dies(at) => (self.now + Duration::from_millis(300) > at).then_some(Fault::UnderLoad),
            Ailment::DeadGpu => (!place.is_host()).then_some(Fault::Rejected(4)),
            Ailment::SmallMtu => Some(Fault::LargeLost),
            Ailment::FailsForTheJob => self.as_the_job.then_some(Fault::NoRoute),
            _ => None,
        }
    }

    fn transfer(&self, LinkTest { link: Link { from, to }, sampling: effort, .. }: LinkTest) -> TestOutcome {
        let (world, (sender, rail), (receiver, other_rail)) = (self.world, self.spot(from), self.spot(to));
        let outage = world.outages.get(&rail).copied().filter(|_| sender != receiver);
        let under = |leaf| [sender, receiver].map(|node| world.leaves[node] == leaf);
        let is_cut = match outage {
            Some(Outage::SwitchDropsAll(leaf)) => under(leaf).contains(&true),
            Some(Outage::DeadUplink(leaf)) => under(leaf)[0] != under(leaf)[1],
            loss => loss == Some(Outage::OneWayLoss(sender, receiver)),
        };
        let on_the_way = (is_cut || rail != other_rail).then_some(Fault::NoAnswer);
        if let Some(fault) = on_the_way.or(self.fault_at(from, true)).or(self.fault_at(to, false)) {
            return Err(TestError::Failed(fault));
        }
        let is_starved = world.user == User::Starves((sender, rail));
        let is_slow = is_starved
            || outage == Some(Outage::SlowPair(sender, receiver))
            || [sender, receiver].iter().any(|&node| world.ailment((node, rail)) == Some(Ailment::Slow));
        let load = BackgroundLoad {
            bytes: BYTES,
            cpu_wait_share: if is_starved { 0.8 } else { 0.0 },
            other_traffic: None,
        };
        let gbps = if is_slow { 80.0 } else { 400.0 };
        Ok(PerfSample { gbps, latency: Some(2.0), load: (effort == Sampling::Alone).then_some(load) })
    }

    fn attest(&self, place: PortMemory, is_first_end: bool) -> Attestation {
        let ailment = self.world.ailment(self.spot(place));
        let strain = ErrorCounters {
            link_drops: 2 * u64::from(ailment == Some(Ailment::Flaps)),
            lost_packets: 50 * u64::from(ailment == Some(Ailment::Lossy)),
            ..ErrorCounters::default()
        };
        let strain = strain.if_any().filter(|_| is_first_end && place.is_host()).map(Box::new);
        Attestation {
            steady: ailment != Some(Ailment::Flaps),
            error_counters: strain,
            port_bytes: Some(BYTES),
            ..UP
        }
    }

    /// What every node would say in a round, and how long that would take.
    pub fn round(&self, trials: &[LinkTest]) -> (RoundResults, Duration) {
        fn say<T>(all: &mut [WorkerResults<T>], place: PortMemory, word: T) -> usize {
            let words = all[place.port_ref.node].get_or(place.worker_id(), || Ok(Vec::new()));
            words.as_mut().map(|words| (words.push(word), words.len()).1).unwrap_or(0)
        }
        let (size, waves) = (self.nodes.len(), trials.iter().map(|trial| trial.wave + 1).max().unwrap_or(1));
        let mut said = RoundResults {
            connected: vec![WorkerResults::default(); size],
            sent: vec![vec![WorkerResults::default(); size]; waves],
            attested: vec![WorkerResults::default(); size],
        };
        let is_open = |place: &PortMemory| place.port_ref.of(self.nodes).usable();
        let mut any_failed = false;
        for &trial in trials {
            let ends = [trial.link.from, trial.link.to];
            let outcome = ends.iter().all(is_open).then(|| self.transfer(trial));
            any_failed |= outcome.as_ref().is_some_and(Result::is_err);
            for (place, sends) in ends.into_iter().zip([true, false]).filter(|end| is_open(&end.0)) {
                let ready =
                    outcome.as_ref().map(drop).ok_or(TestError::Untested("its partner has no end".into()));
                let is_first_end = say(&mut said.connected, place, ready) == 1;
                for (wave, sent) in said.sent.iter_mut().enumerate() {
                    say(sent, place, outcome.clone().filter(|_| sends && wave == trial.wave));
                }
                say(&mut said.attested, place, self.attest(place, is_first_end));
                if self.as_the_job && self.world.ailment(self.spot(place)) == Some(Ailment::WorkerCrashes) {
                    said.attested[place.port_ref.node]
                        .insert(place.worker_id(), Err("its worker died".into()));
                }
            }
        }
        let config = &self.world.config;
        let silence = config.traffic.give_up_after * if self.as_the_job { 1 } else { 2 };
        (said, config.speed.sample * waves as u32 + if any_failed { silence } else { Duration::ZERO })
    }
}
