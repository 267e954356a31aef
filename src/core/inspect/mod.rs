//! What a node's settings and counters show, with no traffic.
//!
//! A warning stands by itself. A note is only a clue: healthy nodes have those too, so it is shown
//! only as the cause of a failure that has its code.

pub mod baseline;
pub mod drivers;
pub mod facts;
mod firmware;
mod links;
pub mod pcie;
pub mod qos;
pub mod vendor_tools;

use std::collections::BTreeMap;

use fabric_check_contract::config::Config;

use self::facts::{NodeReadings, PortFacts};
pub use self::firmware::{known_version, version_order};
use crate::model::fabric::LinkLayer;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::layout::{Layout, Role};
use crate::model::port_problem::{AddressError, PortProblem};
use crate::topology::findings;
use crate::topology::hardware::{Hardware, Nic};
use crate::transport::addressing::{TrafficSettings, choose_gid};

pub struct InspectInput<'a> {
    pub hardware: &'a Hardware,
    pub layout: &'a Layout,
    pub readings: &'a NodeReadings,
    pub config: &'a Config,
    pub traffic: &'a TrafficSettings,
}

#[derive(Clone, Copy)]
pub struct PortView<'a> {
    pub nic: &'a Nic,
    pub role: Role,
    pub facts: &'a PortFacts,
}

impl PortView<'_> {
    /// The one that a check would use. An error is a setting that names an empty slot.
    pub fn gid_index(self, tuning: &TrafficSettings) -> Result<Option<u32>, AddressError> {
        match (self.nic.layer, choose_gid(&self.facts.gids, tuning)) {
            (LinkLayer::InfiniBand, _) => Ok(Some(0)),
            (_, Err(PortProblem::BadSetting(message))) => Err(message),
            (_, chosen) => Ok(chosen.ok().map(|gid| gid.index)),
        }
    }

    fn warning(self, code: Code, message: impl AsRef<str>) -> Finding {
        findings::about(&self.nic.id, warning(code, message))
    }

    fn clue(self, code: Code, message: impl AsRef<str>) -> Finding {
        Finding { severity: Severity::Info, ..self.warning(code, message) }
    }

    /// Ports of one kind should be set up alike.
    fn is_like(self, other: Self) -> bool {
        (self.nic.model(), &self.nic.product, self.nic.layer)
            == (other.nic.model(), &other.nic.product, other.nic.layer)
    }
}

fn warning(code: Code, message: impl AsRef<str>) -> Finding {
    Finding::new(code, Severity::Warn, Owner::Node, message)
}

/// The commonest value, and of several that are as common the greatest.
pub fn commonest<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|entry| entry.1).map(|entry| entry.0)
}

impl<'a> InspectInput<'a> {
    pub fn all_ports(&self) -> impl Iterator<Item = PortView<'a>> + use<'a> {
        let ports = self.hardware.ports.iter().zip(&self.layout.ports).zip(&self.readings.ports);
        ports.map(|((nic, placed), facts)| PortView { nic, role: placed.role, facts })
    }

    /// Those that jobs use.
    pub fn ports(&self) -> impl Iterator<Item = PortView<'a>> + use<'a> {
        self.all_ports().filter(|port| matches!(port.role, Role::Rail | Role::Storage))
    }

    pub fn rails(&self) -> impl Iterator<Item = PortView<'a>> + use<'a> {
        self.all_ports().filter(|port| port.role == Role::Rail)
    }

    /// Each rail that differs from most of its kind, with its value and theirs.
    fn odd_rails<T: Ord>(&self, value: impl Fn(PortView<'a>) -> Option<T>) -> Vec<(PortView<'a>, T, T)> {
        let odd = |rail: PortView<'a>| {
            let (own, fellows) = (value(rail)?, self.rails().filter(|other| other.is_like(rail)));
            let usual = commonest(fellows.filter_map(&value))?;
            (own != usual).then_some((rail, own, usual))
        };
        self.rails().filter_map(odd).collect()
    }

    /// Warnings and clues, without those that the site has silenced.
    pub fn findings(&self) -> Vec<Finding> {
        let rules = [
            links::findings,
            baseline::findings,
            pcie::findings,
            drivers::findings,
            firmware::findings,
            qos::findings,
        ];
        let mut findings: Vec<_> = rules.iter().flat_map(|rule| rule(self)).collect();
        findings.retain(|finding| !finding.is_silenced(&self.config.findings.silence));
        findings
    }
}
