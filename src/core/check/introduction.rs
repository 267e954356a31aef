//! The first all-gather, in which each node says what it has and offers the ends of the first ring.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::gather_message::GatherMessage;
use super::round::link_test::LinkTest;
use super::round::messages::{Offers, Opened};
use crate::model::finding::Finding;
use crate::model::gpu::GpuAccess;
use crate::model::node::Node;
use crate::model::port_ref::PortMemory;

/// Its ports are in its offers.
#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub node: Node,
    pub offers: Offers,
    pub notes: Vec<Finding>,
    pub full: bool,
}

/// One for each node. They stay packed, since a node needs the handles of only its neighbours.
pub struct Introductions(Vec<GatherMessage>);

#[derive(Default)]
pub struct Meeting {
    nodes: Vec<Node>,
    gpus: Vec<(PortMemory, GpuAccess)>,
    notes: Vec<Finding>,
    full: bool,
    parcels: Vec<GatherMessage>,
}

/// Each parcel holds an `Option<Introduction>`. Of a node's tasks, the first that speaks counts.
pub fn meet(parcels: Vec<GatherMessage>) -> Result<Meeting, String> {
    let (mut all, mut names) = (Meeting { full: true, ..Meeting::default() }, HashSet::new());
    for parcel in parcels {
        let speaker =
            parcel.unpack::<Option<Introduction>>()?.filter(|it| names.insert(it.node.name.clone()));
        let Some(Introduction { mut node, offers, notes, full }) = speaker else { continue };
        node.ports = Vec::with_capacity(offers.len().saturating_sub(node.gpus.pairs.len()));
        for (station, offer) in offers {
            match offer.opened {
                Opened::Port(port) => node.ports.push(port),
                Opened::Gpu(access) => all.gpus.push((PortMemory::at(all.nodes.len(), station), access)),
            }
        }
        all.notes.extend(notes.into_iter().map(|note| note.on(&node.name)));
        all.full &= full;
        all.nodes.push(node);
        all.parcels.push(parcel);
    }
    if all.nodes.is_empty() {
        return Err("no task is the first on its node; start fabric-check with srun or mpirun".into());
    }
    Ok(all)
}

impl Meeting {
    pub fn into_evidence(self) -> (Evidence, Introductions) {
        let mut evidence = Evidence::new(self.nodes);
        (evidence.full, evidence.notes) = (self.full, self.notes);
        self.gpus.into_iter().for_each(|(place, access)| evidence.update(place, Opened::Gpu(access)));
        (evidence, Introductions(self.parcels))
    }
}

impl Introductions {
    pub fn ranks(&self) -> Vec<usize> {
        self.0.iter().map(|parcel| parcel.rank).collect()
    }

    /// By node, and empty but for those with which `me` has a trial.
    pub fn offers_to(self, me: Option<usize>, trials: &[LinkTest]) -> Result<Vec<Offers>, String> {
        let mut all = vec![Offers::new(); self.0.len()];
        let pairs = trials.iter().map(|trial| [trial.link.from.port_ref.node, trial.link.to.port_ref.node]);
        for node in pairs.filter(|pair| me.is_some_and(|me| pair.contains(&me))).flatten() {
            if all[node].is_empty() {
                all[node] =
                    self.0[node].unpack::<Option<Introduction>>()?.map(|it| it.offers).unwrap_or_default();
            }
        }
        Ok(all)
    }
}
