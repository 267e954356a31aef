//! The whole configuration, and the keys that are in no section.

use std::sync::LazyLock;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::firmware::Firmware;
use super::group::Group;
use super::rails::{Rails, RoleConflict};
use super::sections::{Doctor, Drain, Findings, Gpu, Speed, Traffic, Warden};
use super::steps::Steps;
use super::transport::TransportChoice;
use super::values::{millis, tables, text, word};
use crate::budget::{Budget, DEFAULT_TIMEOUT};

const FORMAT_VERSION: u32 = 1;
pub const MAX_TIMEOUT_MILLIS: u64 = 600_000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "version")]
    pub version: u32,
    #[serde(deserialize_with = "millis::<_, 2_000, MAX_TIMEOUT_MILLIS>")]
    pub timeout: Duration,
    #[serde(deserialize_with = "word")]
    pub exchange: ExchangeChoice,
    #[serde(deserialize_with = "word")]
    pub fence: FenceChoice,
    pub transport: TransportChoice,
    pub steps: Steps,
    pub rails: Rails,
    pub gpu: Gpu,
    pub traffic: Traffic,
    pub speed: Speed,
    pub drain: Drain,
    pub warden: Warden,
    pub doctor: Doctor,
    pub findings: Findings,
    #[serde(deserialize_with = "tables")]
    pub firmware: Vec<Firmware>,
    #[serde(rename = "group", deserialize_with = "tables")]
    pub groups: Vec<Group>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: FORMAT_VERSION,
            timeout: DEFAULT_TIMEOUT,
            exchange: ExchangeChoice::Auto,
            fence: FenceChoice::Auto,
            transport: TransportChoice::Auto,
            steps: Steps::default(),
            rails: Rails::default(),
            gpu: Gpu::default(),
            traffic: Traffic::default(),
            speed: Speed::default(),
            drain: Drain::default(),
            warden: Warden::default(),
            doctor: Doctor::default(),
            findings: Findings::default(),
            firmware: Vec::new(),
            groups: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExchangeChoice {
    Auto,
    Pmix,
    Pmi2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FenceChoice {
    Auto,
    Tree,
    Ring,
}

/// Some node would get two roles for one port.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RoleError {
    #[error(transparent)]
    InRails(RoleConflict),
    #[error("[[group]] {number}: {conflict} (a group inherits each list that it does not give)")]
    InGroup { number: usize, conflict: RoleConflict },
}

impl Config {
    pub fn budget(&self) -> Budget {
        Budget::new(self.timeout)
    }

    /// The settings of one node. The result has no groups, so resolve each node from the original.
    pub fn for_node(&self, name: &str) -> Self {
        let mut config = Self { groups: Vec::new(), ..self.clone() };
        if let Some(group) = self.groups.iter().find(|group| group.nodes.contains(name)) {
            config.rails = group.rails.apply_to(&self.rails);
            config.gpu = group.gpu.apply_to(&self.gpu);
            config.speed = group.speed.apply_to(&self.speed);
        }
        config
    }

    /// The first entry that covers this firmware. The site's entries come before those of `firmware.toml`.
    pub fn known_good_firmware(&self, model: u32, version: &str) -> Option<&Firmware> {
        static SHIPPED: LazyLock<Config> =
            LazyLock::new(|| toml::from_str(include_str!("firmware.toml")).unwrap_or_default());
        self.firmware.iter().chain(&SHIPPED.firmware).find(|entry| entry.covers(model, version))
    }

    pub(super) fn check_roles(&self) -> Result<(), RoleError> {
        self.rails.check_roles().map_err(RoleError::InRails)?;
        for (group, number) in self.groups.iter().zip(1..) {
            let rails = group.rails.apply_to(&self.rails);
            rails.check_roles().map_err(|conflict| RoleError::InGroup { number, conflict })?;
        }
        Ok(())
    }
}

fn version<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    match text(input).parse().map_err(|_| D::Error::custom("give the number 1"))? {
        FORMAT_VERSION => Ok(FORMAT_VERSION),
        other => Err(D::Error::custom(format!(
            "this fabric-check reads version {FORMAT_VERSION}, not {other}; upgrade it, or correct the number"
        ))),
    }
}
