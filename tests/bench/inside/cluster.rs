//! What the nodes of a healthy InfiniBand cluster result, with values as varied as real ones.

use fabric_check_core::check::introduction::Introduction;
use fabric_check_core::check::round::flows::FlowOffer;
use fabric_check_core::check::round::gather_message::{GatherMessage, pack};
use fabric_check_core::check::round::messages::{ConnectionInfo, Offer, Opened, Verification, WorkerResults};
use fabric_check_core::check::round::sweep::{ByPort, FlowError};
use fabric_check_core::doctor::Diagnosis;
use fabric_check_core::model::fabric::{Network, PortId};
use fabric_check_core::model::gpu::GpuNicPair;
use fabric_check_core::model::node::Node;
use fabric_check_core::model::operation::{ByOperation, OperationOutcome};
use fabric_check_core::model::outcome::{PerfSample, TestError, TestOutcome};
use fabric_check_core::model::port::Port;
use fabric_check_core::model::port_ref::{MemoryKind, PathChoice, WorkerId};
use fabric_check_core::report::inspection::NodeInspection;
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::{InfiniBandAddress, PkeyEntry, VerbsAddress};
use fastrand::Rng;
use serde::Serialize;
use serde_json::json;

use crate::fixtures::{self, BOTH_PATHS, UP};

const RAILS: u8 = 8;
/// Under leaves of 32 nodes, a port has 16 flows and now and then one more.
const FLOWS_PER_PORT: usize = 17;
const BUSES: [u8; 8] = [0x18, 0x40, 0x4f, 0x5e, 0x9a, 0xaa, 0xc0, 0xdc];

#[derive(Clone, Copy)]
pub struct Cluster {
    pub nodes: usize,
    pub has_gpus: bool,
}

fn no_flow_errors(_: &mut Rng) -> Vec<(u16, FlowError)> {
    Vec::new()
}

fn pci(rail: usize, device: u8) -> String {
    format!("0000:{:02x}:00.0", BUSES[rail] + device)
}

impl Cluster {
    pub fn name(node: usize) -> String {
        format!("gpu-node-{node:04}")
    }

    fn workers(self) -> impl Iterator<Item = WorkerId> {
        let gpu = move |pair| {
            self.has_gpus.then_some((pair, MemoryKind::Gpu { pair, choice: PathChoice::Preferred }))
        };
        (0..RAILS.into()).flat_map(move |port| [Some((port, MemoryKind::Host)), gpu(port)]).flatten()
    }

    /// What each node contributes.
    fn gather<T: Serialize>(self, result: impl Fn(usize, &mut Rng) -> T) -> Vec<GatherMessage> {
        let message = |rank| GatherMessage {
            rank,
            bytes: pack(&result(rank, &mut Rng::with_seed(rank as u64))).unwrap(),
        };
        (0..self.nodes).map(message).collect()
    }

    fn introduce(self, index: usize, rng: &mut Rng) -> Introduction {
        let mut nodes = fixtures::cluster(1, RAILS);
        nodes = if self.has_gpus { fixtures::with_gpus(nodes) } else { nodes };
        let mut node = Node {
            name: Self::name(index),
            location: crate::fixtures::leaf(&format!("leaf{}", index / 32)),
            sweeps_paths: true,
            ..nodes.remove(0)
        };
        for pair in &mut node.gpus.pairs {
            let gpu = pci(pair.port, 3);
            *pair =
                GpuNicPair { gpu, model: 0x10de_2330, capacity: Some(400.0), expected: true, ..pair.clone() };
        }
        let ports = std::mem::take(&mut node.ports);
        let cards: Vec<_> =
            ports.iter().map(|_| (rng.u32(..), rng.u16(..0xc000), rng.u32(1 << 23..1 << 24))).collect();
        let offer = |worker @ (rail, memory): WorkerId| {
            let port = Port {
                id: PortId { device: format!("mlx5_{rail}"), number: 1 },
                pci: Some(pci(rail, 0)),
                model: 0x15b3_1021,
                capacity: Some(400.0),
                expected: true,
                network: Some(Network::InfiniBand { prefix: 0xfe80 << 48, sm_lid: 1 }),
                mtu: Some(4096),
                ..ports[rail].clone()
            };
            let (guid, lid, first_pair) = cards[rail];
            let partitions = vec![PkeyEntry { index: 0, key: 0xffff }];
            let infiniband = Some(InfiniBandAddress { lid, partitions, grh_required: false });
            let gid = (0xfe80 << 112 | 0xa088_c203 << 32 | u128::from(guid)).into();
            // Each worker has an address space of its own, and shares its card's numbers with another.
            let buffer = 0x7f00_0000_0000 | rng.u64(..1 << 28) << 12;
            let mut pair = first_pair;
            let end = |end: u64| {
                let mut next = || (pair += rng.u32(1..3), pair).1;
                let queue_pairs = (0..4).map(|_| next()).collect();
                let key = rng.u64(1 << 21..1 << 24);
                let seed = rng.u32(..).into();
                ConnectionInfo {
                    qp_nums: queue_pairs,
                    remote_addr: buffer + end * 0x21000,
                    rkey: key,
                    seed,
                    takes_atomics: true,
                }
            };
            let opened =
                if memory == MemoryKind::Host { Opened::Port(port) } else { Opened::Gpu(BOTH_PATHS) };
            let address = Some(PortAddress::Verbs(VerbsAddress { gid, mtu: 5, infiniband }));
            (worker, Offer { opened, address, connections: (0..2).map(end).collect() })
        };
        Introduction {
            listeners: Vec::new(),
            node,
            offers: self.workers().map(offer).collect(),
            findings: Vec::new(),
            full: false,
        }
    }

    pub fn introductions(self) -> Vec<GatherMessage> {
        self.gather(|node, rng| Some(self.introduce(node, rng)))
    }

    /// `result` is told whether the end sends. `of_flows` gives a port's part in the path sweep.
    fn results<T: Serialize, OfFlows: Serialize>(
        self,
        result: impl Fn(bool, &mut Rng) -> T,
        of_flows: impl Fn(&mut Rng) -> OfFlows,
    ) -> Vec<GatherMessage> {
        self.gather(|node, rng| {
            let ends = |worker| (worker, Ok([node == 0, node != 0].map(|sends| result(sends, rng)).into()));
            let links: WorkerResults<T> = self.workers().map(ends).collect();
            (links, (0..RAILS.into()).map(|port| (port, of_flows(rng))).collect::<ByPort<_>>())
        })
    }

    pub fn connected(self) -> Vec<GatherMessage> {
        let offer = |rng: &mut Rng| {
            let mut number = rng.u32(1 << 23..1 << 24);
            let qp_nums = (0..FLOWS_PER_PORT).map(|_| (number += rng.u32(1..3), number).1).collect();
            let remote_addr = 0x7f00_0000_0000 | rng.u64(..1 << 28) << 12;
            Ok::<_, String>(FlowOffer {
                qp_nums,
                remote_addr,
                rkey: rng.u32(1 << 21..1 << 24),
                seed: rng.u32(..),
            })
        };
        self.results(|_, _| Ok::<(), TestError>(()), offer)
    }

    pub fn transferred(self) -> Vec<GatherMessage> {
        let sample = |rng: &mut Rng| PerfSample { gbps: 300.0 + 90.0 * rng.f32(), ..PerfSample::default() };
        self.results(|sends, rng| sends.then(|| TestOutcome::Ok(sample(rng))), no_flow_errors)
    }

    pub fn verified(self) -> Vec<GatherMessage> {
        let operations = Some(Box::new(ByOperation::from_fn(|_| OperationOutcome::Passed)));
        self.results(|_, _| Verification { operations: operations.clone(), ..UP }, no_flow_errors)
    }

    pub fn inspection(self) -> NodeInspection {
        let component = |(rail, memory): WorkerId| match memory {
            MemoryKind::Host => {
                json!({"port": {"device": format!("mlx5_{rail}"), "number": 1}, "pci": pci(rail, 0),
                "model": 1, "firmware": "28.39.1002", "driver": "mlx5_core 24.10-1.1.4", "link_mbps": 400_000})
            }
            MemoryKind::Gpu { .. } => json!({"pci": pci(rail, 3), "model": 2, "firmware": "96.00.74.00.0d",
                "driver": "nvidia 570.86.15", "bar_bytes": 128u64 << 30}),
        };
        let components: Vec<_> = self.workers().map(component).collect();
        let cable = |rail: u8| {
            let identity =
                json!({"interface": format!("ib{rail}"), "guid": "0xa088c20300d1e2f4", "lid": 4711});
            let cable = json!({"switch": format!("leaf{rail}-017"), "switch_id": "0xfc6a1c0300a1b2c0", "switch_port": "18",
                "serial": "MT2231FT00009", "rx_power_dbm": -2.1, "last_seen": 1_800_000_000});
            let port = json!({"device": format!("mlx5_{rail}"), "number": 1});
            json!([port, {"identity": identity, "cable": cable, "is_current": true}])
        };
        let cables: Vec<_> = (0..RAILS).map(cable).collect();
        let diagnosis = Diagnosis::default();
        serde_json::from_value(
            json!({"findings": [], "components": components, "cables": cables, "diagnosis": diagnosis, "is_complete": true,
                "tcp_attempts": []}),
        )
        .unwrap()
    }
}
