//! What the rules look at, and the helpers that they share.

use std::collections::{BTreeMap, BTreeSet};

use fabric_check_contract::config::Config;

use super::facts::{Card, NodeReadings, PortFacts};
use crate::model::fabric::LinkLayer;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::layout::{Layout, Role};
use crate::model::port_problem::{AddressError, PortProblem};
use crate::topology::findings;
use crate::topology::hardware::{Hardware, Nic};
use crate::transport::addressing::TrafficSettings;
use crate::transport::gid::choose_infiniband_gid;
use crate::wording::printable;

pub struct InspectInput<'a> {
    pub hardware: &'a Hardware,
    pub layout: &'a Layout,
    pub readings: &'a NodeReadings,
    pub config: &'a Config,
    pub traffic: &'a TrafficSettings,
}

/// Owns everything that an [`InspectInput`] borrows.
#[derive(Clone)]
pub struct InspectData {
    pub hardware: Hardware,
    pub layout: Layout,
    pub readings: NodeReadings,
    pub config: Config,
    pub traffic: TrafficSettings,
}

impl InspectData {
    pub fn as_input(&self) -> InspectInput<'_> {
        let Self { hardware, layout, readings, config, traffic } = self;
        InspectInput { hardware, layout, readings, config, traffic }
    }
}

/// One port, as the hardware, the layout and the readings each describe it.
#[derive(Clone, Copy)]
pub struct PortView<'a> {
    pub nic: &'a Nic,
    pub role: Role,
    pub facts: &'a PortFacts,
}

/// A rail and a GPU that the layout pairs.
pub(super) struct PairView<'a> {
    pub rail: PortView<'a>,
    pub gpu_address: &'a str,
    pub gpu: &'a Card,
}

/// A rail whose value differs from that of most rails of its kind.
pub(super) struct Outlier<'a, T> {
    pub rail: PortView<'a>,
    pub own: T,
    pub usual: T,
}

impl<'a> InspectInput<'a> {
    pub fn all_ports(&self) -> impl Iterator<Item = PortView<'a>> + use<'a> {
        let ports = self.hardware.ports.iter().zip(&self.layout.ports).zip(&self.readings.ports);
        ports.map(|((nic, placed), facts)| PortView { nic, role: placed.role, facts })
    }

    /// Jobs use the rails and the storage ports.
    pub fn ports(&self) -> impl Iterator<Item = PortView<'a>> + use<'a> {
        self.all_ports().filter(|port| matches!(port.role, Role::Rail | Role::Storage))
    }

    pub fn rails(&self) -> impl Iterator<Item = PortView<'a>> + use<'a> {
        self.all_ports().filter(|port| port.role == Role::Rail)
    }

    /// Lists the PCI bridges between a rail and its GPU whose ACS settings are not among the readings yet.
    pub fn unread_bridges(&self) -> Vec<String> {
        let bridges: BTreeSet<_> = self.pairs().flat_map(|pair| pair.bridges()).collect();
        bridges
            .into_iter()
            .filter(|&bridge| !self.readings.acs.contains_key(bridge))
            .map(String::from)
            .collect()
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = PairView<'a>> {
        self.layout.pairs.iter().filter_map(|pair| {
            let index = self.layout.gpus.iter().position(|gpu| gpu.pci == pair.gpu)?;
            let rail = self.rails().find(|rail| rail.nic.id == pair.port)?;
            Some(PairView { rail, gpu_address: &pair.gpu, gpu: self.readings.gpus.get(index)? })
        })
    }

    /// A rail whose `value` is `None` is not compared.
    pub(super) fn outliers<T: Ord>(&self, value: impl Fn(PortView<'a>) -> Option<T>) -> Vec<Outlier<'a, T>> {
        let outlier = |rail: PortView<'a>| {
            let own = value(rail)?;
            let usual = commonest(self.rails().filter(|other| other.is_same_kind(rail)).filter_map(&value))?;
            (own != usual).then_some(Outlier { rail, own, usual })
        };
        self.rails().filter_map(outlier).collect()
    }

    /// Attaches the finding to a GPU, and to its nearest rail.
    pub(super) fn at_gpu(&self, address: &str, finding: Finding) -> Finding {
        let finding = Finding { gpu: Some(printable(address)), ..finding };
        match self.layout.pairs.iter().find(|pair| pair.gpu == address) {
            Some(pair) => findings::at_port(&pair.port, finding),
            None => finding,
        }
    }
}

impl PortView<'_> {
    /// Gives the GID index that a check would use, or an error if a setting names an empty slot.
    pub fn gid_index(self, traffic: &TrafficSettings) -> Result<Option<u32>, AddressError> {
        if self.nic.layer == LinkLayer::InfiniBand {
            let gid = choose_infiniband_gid(&self.facts.gids, traffic.flid_gid_index);
            return Ok(Some(gid.map_or(0, |gid| gid.index)));
        }
        match traffic.gid.choose(&self.facts.gids) {
            Ok(gid) => Ok(Some(gid.index)),
            Err(PortProblem::BadSetting(error)) => Err(error),
            Err(_) => Ok(None),
        }
    }

    pub(super) fn warning(self, code: Code, message: impl AsRef<str>) -> Finding {
        findings::at_port(&self.nic.id, warning(code, message))
    }

    pub(super) fn clue(self, code: Code, message: impl AsRef<str>) -> Finding {
        findings::at_port(&self.nic.id, clue(code, message))
    }

    /// Ports of one kind should be set up alike.
    fn is_same_kind(self, other: Self) -> bool {
        self.nic.model() == other.nic.model()
            && self.nic.product == other.nic.product
            && self.nic.layer == other.nic.layer
    }
}

impl<'a> PairView<'a> {
    /// Lists the bridges that traffic between the two crosses. The list is empty unless they share a PCIe switch.
    pub fn bridges(&self) -> Vec<&'a str> {
        let (Some(nic), Some(gpu)) = (&self.rail.facts.card.function, &self.gpu.function) else {
            return Vec::new();
        };
        let Some((nic_depth @ 1.., gpu_depth)) = nic.deepest_shared_hop(gpu) else { return Vec::new() };
        let nic_side = nic.path.get(nic_depth + 1..nic.path.len() - 1).unwrap_or_default();
        let gpu_side = gpu.path.get(gpu_depth + 1..gpu.path.len() - 1).unwrap_or_default();
        nic_side.iter().chain(gpu_side).map(|hop| hop.name.as_str()).collect()
    }
}

pub(super) fn warning(code: Code, message: impl AsRef<str>) -> Finding {
    Finding::new(code, Severity::Warn, Owner::Node, message)
}

pub(super) fn clue(code: Code, message: impl AsRef<str>) -> Finding {
    Finding::new(code, Severity::Info, Owner::Node, message)
}

/// If several values are equally common, the greatest wins.
pub fn commonest<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    for value in values {
        *counts.entry(value).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(value, _)| value)
}
