//! The first all-gather, in which each node describes itself. The offers for the first round travel with the
//! descriptions, which saves an all-gather.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::plan::host::RING_CONNECTIONS;
use super::plan::round::Round;
use super::round::gather_message::GatherMessage;
use super::round::messages::{Offers, Opened};
use super::tcp::Listener;
use crate::model::finding::Finding;
use crate::model::gpu::GpuAccess;
use crate::model::node::Node;
use crate::model::port_ref::{MemoryKind, PathChoice, PortMemory, WorkerId};

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    /// The node's list of ports is left empty, since each port is in its offer.
    pub node: Node,
    pub offers: Offers,
    /// What the node found wrong as it read its own layout.
    pub findings: Vec<Finding>,
    pub full: bool,
    pub listeners: Vec<Listener>,
}

/// The first round is a ring on every rail, so each worker can open its connections before it knows any other node.
pub fn first_connections(node: &Node) -> BTreeMap<WorkerId, usize> {
    let in_host = (0..node.ports.len()).map(|port| (port, MemoryKind::Host));
    let pairs = node.gpus.pairs.iter().enumerate();
    let in_gpus = pairs
        .map(|(index, pair)| (pair.port, MemoryKind::Gpu { pair: index, choice: PathChoice::Preferred }));
    in_host.chain(in_gpus).map(|worker| (worker, RING_CONNECTIONS)).collect()
}

/// Every node's introduction, unpacked but for the offers.
#[derive(Default)]
pub struct Introductions {
    nodes: Vec<Node>,
    gpus: Vec<(PortMemory, GpuAccess)>,
    findings: Vec<Finding>,
    full: bool,
    seed: u64,
    messages: Vec<GatherMessage>,
}

/// Every node's offers for the first round. They stay compressed, since a node needs only its neighbours' offers.
pub struct FirstOffers(Vec<GatherMessage>);

impl Introductions {
    /// Each message holds an `Option<Introduction>`. If several tasks introduce one node, the first counts.
    pub fn unpack(messages: Vec<GatherMessage>) -> Result<Self> {
        let mut all = Self { full: true, ..Self::default() };
        let mut names = HashSet::new();
        for message in messages {
            if let Some(introduction) = message.unpack::<Option<Introduction>>()?
                && names.insert(introduction.node.name.clone())
            {
                all.add(introduction);
                all.messages.push(message);
            }
        }
        ensure!(
            !all.nodes.is_empty(),
            "no task is the first on its node; start fabric-check with srun or mpirun"
        );
        Ok(all)
    }

    fn add(&mut self, Introduction { mut node, offers, findings, full, .. }: Introduction) {
        node.ports = Vec::with_capacity(offers.len().saturating_sub(node.gpus.pairs.len()));
        for (worker, offer) in offers {
            self.seed = self.seed.wrapping_add(offer.connections.first().map_or(0, |first| first.seed));
            match offer.opened {
                Opened::Port(port) => node.ports.push(port),
                Opened::Gpu(access) => self.gpus.push((PortMemory::at(self.nodes.len(), worker), access)),
            }
        }
        self.findings.extend(findings.into_iter().map(|finding| finding.on_node(&node.name)));
        self.full &= full;
        self.nodes.push(node);
    }

    pub fn into_evidence(self) -> (Evidence, FirstOffers) {
        let mut evidence = Evidence::new(self.nodes);
        evidence.full = self.full;
        evidence.seed = self.seed;
        evidence.local_findings = self.findings;
        for (gpu, access) in self.gpus {
            evidence.record_opened(gpu, Opened::Gpu(access));
        }
        (evidence, FirstOffers(self.messages))
    }
}

impl FirstOffers {
    /// The rank of the task that speaks for each node.
    pub fn ranks(&self) -> Vec<usize> {
        self.0.iter().map(|message| message.rank).collect()
    }

    pub fn listeners_of(&self, node: usize) -> Result<Vec<Listener>> {
        Ok(self.0[node].unpack::<Option<Introduction>>()?.map(|it| it.listeners).unwrap_or_default())
    }

    /// The offers by node. Those of a node that has no test or flow with `me` are left empty.
    pub fn needed_by(self, me: Option<usize>, round: &Round) -> Result<Vec<Offers>> {
        let mut all = vec![Offers::new(); self.0.len()];
        let tests = round.tests.iter().map(|test| test.link.port_refs());
        let links = tests.chain(round.flows.iter().map(|(_, flow)| flow.link()));
        let pairs = links.map(|link| [link.from.node, link.to.node]);
        for node in pairs.filter(|pair| me.is_some_and(|me| pair.contains(&me))).flatten() {
            if all[node].is_empty()
                && let Some(introduction) = self.0[node].unpack::<Option<Introduction>>()?
            {
                all[node] = introduction.offers;
            }
        }
        Ok(all)
    }
}
