//! What becomes of a transfer, in place of NICs and switches.

use std::net::Ipv6Addr;
use std::time::Duration;

use fabric_check_core::check::round::messages::{ConnectionInfo, Offer, Opened, Verification};
use fabric_check_core::model::error_counters::ErrorCounters;
use fabric_check_core::model::fabric::{LinkState, Network};
use fabric_check_core::model::gpu::{GpuAccess, GpuPath};
use fabric_check_core::model::outcome::{BackgroundLoad, Fault, PerfSample, TestError, TestOutcome};
use fabric_check_core::model::port::Port;
use fabric_check_core::model::port_ref::{MemoryKind, PathChoice};
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::{InfiniBandAddress, VerbsAddress};
use fabric_check_core::warden::confirm::path_query::PathQuery;

use crate::fixtures::{UP, at};
use crate::tree::{Packet, hash};
use crate::world::{NodeRail, Outage, PortFault, Sabotage, User, World, rail_of};

/// The bytes that each measured link moves, which is also all that its ports' counters show.
const BYTES: u64 = 1 << 30;

/// One end of a link.
#[derive(Clone, Copy)]
pub struct End {
    pub port: NodeRail,
    pub is_gpu: bool,
}

impl End {
    pub fn new(node: usize, port: &Port, memory: MemoryKind) -> Self {
        Self { port: (node, rail_of(&port.id.device)), is_gpu: memory != MemoryKind::Host }
    }

    /// The handles name the end itself, so a worker that is connected to the wrong peer tests the wrong link.
    fn handles(self, world: &World) -> ConnectionInfo {
        let (node, rail) = self.port;
        ConnectionInfo {
            qp_nums: Vec::new(),
            remote_addr: node as u64,
            rkey: rail as u64,
            takes_atomics: false,
            seed: hash((world.seed, world.job)) << 32 | u64::from(self.is_gpu),
        }
    }

    fn gid(self) -> Ipv6Addr {
        let (node, rail) = self.port;
        Ipv6Addr::from((node as u128) << 8 | rail as u128)
    }

    pub fn of_handles(handles: &ConnectionInfo) -> Self {
        Self { port: (handles.remote_addr as usize, handles.rkey as usize), is_gpu: handles.seed & 1 == 1 }
    }
}

pub fn offer(world: &World, node: usize, port: &Port, memory: MemoryKind, connections: usize) -> Offer {
    let opened = match memory {
        MemoryKind::Host => Opened::Port(port.clone()),
        _ if !port.is_usable() => Opened::Gpu(GpuAccess::Unfinished("its port could not be opened".into())),
        MemoryKind::Gpu { choice, .. } => {
            let path = if choice == PathChoice::Preferred { GpuPath::Dmabuf } else { GpuPath::Peermem };
            Opened::Gpu(GpuAccess::Ready { path, both: true })
        }
    };
    if !port.is_usable() {
        return Offer::without_connections(opened);
    }
    let end = End::new(node, port, memory);
    let infiniband = matches!(port.network, Some(Network::InfiniBand { .. })).then_some(InfiniBandAddress {
        lid: 1,
        partitions: Vec::new(),
        grh_required: false,
    });
    let address = PortAddress::Verbs(VerbsAddress { gid: end.gid(), mtu: 5, infiniband });
    Offer { opened, address: Some(address), connections: vec![end.handles(world); connections] }
}

#[derive(Clone, Copy)]
pub struct Fabric<'a> {
    pub world: &'a World,
    /// The traffic is a probe's, in the job's environment, and not a warden's.
    pub as_the_job: bool,
}

impl Fabric<'_> {
    pub fn transfer(self, from: End, to: End, is_alone: bool, now: Duration) -> TestOutcome {
        let world = self.world;
        if world.sabotage == Some(Sabotage::WorkersHideFailures) {
            return at(400.0);
        }
        // The labels of a link's queue pairs come from their numbers, which differ each time.
        let queue_pairs = if self.as_the_job { 4 } else { 16 };
        let labels = (0..queue_pairs).map(|qp| hash((world.seed, now, from.is_gpu, qp)));
        let silent = labels.filter(|&label| self.takes_a_dead_path(from, to, label)).count();
        let on_a_path = (silent > 0).then_some(if silent < queue_pairs {
            Fault::SomeQueuePairsSilent
        } else {
            Fault::NoAnswer
        });
        if let Some(fault) = self.fault_between(from, to, now).or(on_a_path) {
            return Err(TestError::Failed(fault));
        }
        self.sample(from, to, is_alone)
    }

    /// A flow sends one large packet, and no load.
    pub fn flow(self, from: End, to: End, label: u16, now: Duration) -> Result<(), TestError> {
        match self.fault_between(from, to, now) {
            _ if self.world.sabotage == Some(Sabotage::WorkersHideFailures) => Ok(()),
            Some(Fault::LargePacketsLost | Fault::FailsUnderLoad) => Err(TestError::Failed(Fault::NoAnswer)),
            Some(fault) => Err(TestError::Failed(fault)),
            None if self.takes_a_dead_path(from, to, label.into())
                || self.is_lost_by_chance(from, to, label, now) =>
            {
                Err(TestError::Failed(Fault::NoAnswer))
            }
            None => Ok(()),
        }
    }

    pub fn packet(self, from: End, to: End, label: u64) -> Packet {
        let nodes = [from.port.0, to.port.0];
        let label = (!self.world.is_infiniband(from.port.1)).then_some(label);
        Packet { nodes, leaves: nodes.map(|node| self.world.leaves[node]), label }
    }

    fn takes_a_dead_path(self, from: End, to: End, label: u64) -> bool {
        let outage = self.world.outages.get(&from.port.1);
        matches!(outage, Some(&Outage::DeadPath(cable)) if self.world.tree.breaks(self.packet(from, to, label), cable))
    }

    fn is_lost_by_chance(self, from: End, to: End, label: u16, now: Duration) -> bool {
        let [near, far] = self.packet(from, to, 0).leaves;
        matches!(self.world.outages.get(&from.port.1), Some(&Outage::LosesSomeFlows(leaf)) if (near == leaf) != (far == leaf))
            && hash((from.port, to.port, label, now)).is_multiple_of(16)
    }

    fn fault_between(self, from: End, to: End, now: Duration) -> Option<Fault> {
        let world = self.world;
        let (sender, rail) = from.port;
        let (receiver, other_rail) = to.port;
        let outage = world.outages.get(&rail).copied().filter(|_| sender != receiver);
        let under = |leaf| [sender, receiver].map(|node| world.leaves[node] == leaf);
        let is_cut = match outage {
            Some(Outage::SwitchDropsAll(leaf)) => under(leaf).contains(&true),
            Some(Outage::DeadUplink(leaf)) => under(leaf)[0] != under(leaf)[1],
            loss => loss == Some(Outage::OneWayLoss(sender, receiver)),
        };
        let on_the_way = (is_cut || rail != other_rail).then_some(Fault::NoAnswer);
        on_the_way.or(self.fault_at(from, true, now)).or(self.fault_at(to, false, now))
    }

    fn sample(self, from: End, to: End, is_alone: bool) -> TestOutcome {
        let world = self.world;
        let ((sender, rail), (receiver, _)) = (from.port, to.port);
        let outage = world.outages.get(&rail).copied();
        let is_starved = world.user == User::Starves(from.port);
        let is_slow = is_starved
            || outage == Some(Outage::SlowPair(sender, receiver))
            || [from, to].iter().any(|end| world.port_fault(end.port) == Some(PortFault::Slow));
        let load = BackgroundLoad {
            bytes: BYTES,
            cpu_wait_share: if is_starved { 0.8 } else { 0.0 },
            other_traffic: None,
        };
        Ok(PerfSample {
            gbps: if is_slow { 80.0 } else { 400.0 },
            latency: Some(2.0),
            load: is_alone.then_some(load),
        })
    }

    /// A subnet manager knows every port of its rail that has a link, however little that port passes. `None` is silence.
    pub fn has_path_record(self, node: usize, query: &PathQuery, now: Duration) -> Option<bool> {
        let from = End { port: (node, rail_of(&query.port.device)), is_gpu: false };
        let gid = u128::from(query.destination) as usize;
        let to = (gid >> 8, gid & 0xff);
        let is_known = to.1 == from.port.1 && self.world.link_state(to, now) == LinkState::Active;
        self.fault_at(from, true, now).is_none().then_some(is_known)
    }

    fn fault_at(self, end: End, sends: bool, now: Duration) -> Option<Fault> {
        if self.world.user == User::Jams(end.port)
            || self.world.link_state(end.port, now) != LinkState::Active
        {
            return Some(Fault::NoAnswer);
        }
        match self.world.port_fault(end.port)? {
            PortFault::Dead => Some(Fault::NoAnswer),
            PortFault::CannotSend => sends.then_some(Fault::NoAnswer),
            PortFault::Corrupts => Some(Fault::Corrupt),
            PortFault::Dies(at) if now > at => Some(Fault::NoAnswer),
            PortFault::Dies(at) => (now + Duration::from_millis(300) > at).then_some(Fault::FailsUnderLoad),
            PortFault::DeadGpu => end.is_gpu.then_some(Fault::CompletionStatus(4)),
            PortFault::SmallMtu => Some(Fault::LargePacketsLost),
            PortFault::FailsForTheJob => self.as_the_job.then_some(Fault::NoRoute),
            _ => None,
        }
    }

    /// A port's first connection in host memory reports how the port's counters have grown since it was opened.
    pub fn verify(
        self,
        end: End,
        is_first_connection: bool,
        opened: Duration,
        now: Duration,
    ) -> Verification {
        let link_drops = self.world.link_drops(end.port, opened, now);
        let fault = self.world.port_fault(end.port);
        let (leaves, own_leaf) = (&self.world.leaves, self.world.leaves[end.port.0]);
        let sprays = self.world.outages.get(&end.port.1) == Some(&Outage::SprayedOverDeadPath(own_leaf))
            && leaves.iter().any(|&leaf| leaf != own_leaf);
        let counters = ErrorCounters {
            link_drops,
            lost_packets: 50 * u64::from(sprays || fault == Some(PortFault::Lossy)),
            ..ErrorCounters::default()
        };
        let error_counters =
            counters.if_any_error().filter(|_| is_first_connection && !end.is_gpu).map(Box::new);
        Verification {
            port_active: self.world.link_state(end.port, now) == LinkState::Active,
            steady: link_drops == 0,
            error_counters,
            port_bytes: Some(BYTES),
            ..UP
        }
    }

    /// Such a worker dies as it is asked to verify.
    pub fn crashes(self, end: End) -> bool {
        self.as_the_job && self.world.port_fault(end.port) == Some(PortFault::WorkerCrashes)
    }
}
