//! The three kinds of fault that wardens can retest, and the links that each retest takes.

use serde::{Deserialize, Serialize};

use crate::model::finding::FaultKind;
use crate::model::link::Link;
use crate::model::port_ref::{PortMemory, PortRef};

/// One suspected fault, and the other nodes to retest it with.
///
/// Each kind has a `may_drain`, which is false if the job's check did not blame the node alone. The job's
/// user can set it, so it can only ever prevent a drain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::EnumDiscriminants)]
#[strum_discriminants(name(CaseKind), vis(pub(super)), derive(PartialOrd, Ord))]
pub enum ConfirmCase {
    Host(HostCase),
    Gpu(GpuCase),
    Speed(SpeedCase),
}

/// A port that failed, or showed errors, in transfers between host memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostCase {
    pub rail: u8,
    pub suspect: PortRef,
    pub fault_kind: FaultKind,
    /// With no witness, the suspect is tested by loopback.
    pub witnesses: Vec<PortRef>,
    /// Another rail between the suspect's node and a witness's. If it passes, the nodes share a fabric, and no one
    /// switch has cut all of the suspect's rails.
    pub other_rail: Option<Link>,
    pub may_drain: bool,
}

/// A GPU whose memory failed, on a port that passed from host memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuCase {
    pub rail: u8,
    pub suspect: PortMemory,
    /// The suspect exchanges data with this port's host memory. On a single node it is the suspect's own port.
    pub partner: PortRef,
    /// GPUs of other nodes, which show that GPUDirect works on this hardware.
    pub witnesses: Vec<PortMemory>,
    pub may_drain: bool,
}

/// A port that was slow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpeedCase {
    pub rail: u8,
    pub suspect: PortMemory,
    /// The suspect was slow as the sender, and not as the receiver.
    pub sends: bool,
    /// With no witness, the suspect is measured by loopback.
    pub witnesses: Vec<PortMemory>,
    pub may_drain: bool,
}

impl ConfirmCase {
    pub(super) fn kind(&self) -> CaseKind {
        self.into()
    }

    pub(super) fn rail(&self) -> u8 {
        match self {
            Self::Host(case) => case.rail,
            Self::Gpu(case) => case.rail,
            Self::Speed(case) => case.rail,
        }
    }

    pub(super) fn suspect(&self) -> PortMemory {
        match self {
            Self::Host(case) => case.suspect.host(),
            Self::Gpu(case) => case.suspect,
            Self::Speed(case) => case.suspect,
        }
    }

    pub(super) fn witnesses(&self) -> Vec<PortMemory> {
        match self {
            Self::Host(case) => case.witnesses.iter().map(|witness| witness.host()).collect(),
            Self::Gpu(case) => case.witnesses.clone(),
            Self::Speed(case) => case.witnesses.clone(),
        }
    }

    pub(super) fn fault_kind(&self) -> FaultKind {
        match self {
            Self::Host(case) => case.fault_kind,
            Self::Gpu(_) => FaultKind::Failure,
            Self::Speed(_) => FaultKind::Speed,
        }
    }
}

impl HostCase {
    /// The suspect both sends and receives.
    pub(super) fn suspect_links(&self) -> Vec<Link> {
        let suspect = self.suspect;
        match self.witnesses[..] {
            [] => vec![Link { from: suspect, to: suspect }],
            [only] => vec![Link { from: suspect, to: only }, Link { from: only, to: suspect }],
            [first, second, ..] => {
                vec![Link { from: suspect, to: first }, Link { from: second, to: suspect }]
            }
        }
    }

    /// Each witness keeps the role that it has with the suspect: the second sends, and the first receives.
    pub(super) fn witness_link(&self) -> Option<Link<PortMemory>> {
        Some(Link { from: *self.witnesses.get(1)?, to: *self.witnesses.first()? }.in_host_memory())
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Link<PortMemory>> {
        self.suspect_links()
            .into_iter()
            .chain(self.other_rail)
            .map(Link::in_host_memory)
            .chain(self.witness_link())
    }
}

impl GpuCase {
    /// This link shows whether the suspect's port works without the GPU.
    pub(super) fn host_link(&self) -> Link<PortMemory> {
        Link { from: self.suspect.port_ref, to: self.partner }.in_host_memory()
    }

    pub(super) fn both_directions(&self, gpu: PortMemory) -> [Link<PortMemory>; 2] {
        let link = Link { from: gpu, to: self.partner.host() };
        [link, link.reversed()]
    }

    pub(super) fn witness_link(&self) -> Option<Link<PortMemory>> {
        link_between(&self.witnesses)
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Link<PortMemory>> {
        let preferred = self.both_directions(self.suspect);
        let fallback = self.both_directions(self.suspect.other_path());
        preferred.into_iter().chain(fallback).chain([self.host_link()]).chain(self.witness_link())
    }
}

impl SpeedCase {
    pub(super) fn suspect_links(&self) -> Vec<Link<PortMemory>> {
        let peers = if self.witnesses.is_empty() { &[self.suspect][..] } else { &self.witnesses };
        let links = peers.iter().map(|&to| Link { from: self.suspect, to });
        links.map(|link| if self.sends { link } else { link.reversed() }).collect()
    }

    pub(super) fn witness_link(&self) -> Option<Link<PortMemory>> {
        link_between(&self.witnesses)
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Link<PortMemory>> {
        self.suspect_links().into_iter().chain(self.witness_link())
    }
}

fn link_between(witnesses: &[PortMemory]) -> Option<Link<PortMemory>> {
    Some(Link { from: *witnesses.first()?, to: *witnesses.get(1)? })
}
