//! `[[group]]` tables: other settings for some nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::host_list::HostList;
use super::rails::{GpuList, PortPattern, Rails, device_names, ports};
use super::sections::{Gpu, GpuDirect, Speed};
use super::values::{bandwidth, latency, some_fraction, some_number, some_sample, some_switch, some_word};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[group]] table")]
pub struct Group {
    pub(super) nodes: HostList,
    #[serde(default)]
    pub(super) rails: RailsOverrides,
    #[serde(default)]
    pub(super) gpu: GpuOverrides,
    #[serde(default)]
    pub(super) speed: SpeedOverrides,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [group.rails] section")]
pub(super) struct RailsOverrides {
    #[serde(deserialize_with = "some_ports")]
    expect: Option<Vec<PortPattern>>,
    #[serde(deserialize_with = "some_number::<_, _, 0, 64>")]
    at_least: Option<usize>,
    #[serde(deserialize_with = "bandwidth")]
    min_rate: Option<f32>,
    #[serde(deserialize_with = "some_ports")]
    ignore: Option<Vec<PortPattern>>,
    #[serde(deserialize_with = "some_ports")]
    management: Option<Vec<PortPattern>>,
    #[serde(deserialize_with = "some_ports")]
    storage: Option<Vec<PortPattern>>,
    pairs: Option<BTreeMap<PortPattern, GpuList>>,
    #[serde(deserialize_with = "some_device_names")]
    names: Option<BTreeMap<String, String>>,
}

fn some_ports<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<PortPattern>>, D::Error> {
    ports(input).map(Some)
}

fn some_device_names<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<BTreeMap<String, String>>, D::Error> {
    device_names(input).map(Some)
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [group.gpu] section")]
pub(super) struct GpuOverrides {
    #[serde(deserialize_with = "some_word")]
    direct: Option<GpuDirect>,
    #[serde(deserialize_with = "some_switch")]
    scheduled: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [group.speed] section")]
pub(super) struct SpeedOverrides {
    #[serde(deserialize_with = "some_fraction")]
    fraction: Option<f32>,
    #[serde(deserialize_with = "bandwidth")]
    min_bandwidth: Option<f32>,
    #[serde(deserialize_with = "latency")]
    max_latency: Option<Duration>,
    #[serde(deserialize_with = "some_sample")]
    sample: Option<Duration>,
}

impl RailsOverrides {
    pub(super) fn apply_to(&self, base: &Rails) -> Rails {
        Rails {
            expect: self.expect.as_ref().unwrap_or(&base.expect).clone(),
            at_least: self.at_least.unwrap_or(base.at_least),
            min_rate: self.min_rate.or(base.min_rate),
            link_wait: base.link_wait,
            ignore: self.ignore.as_ref().unwrap_or(&base.ignore).clone(),
            management: self.management.as_ref().unwrap_or(&base.management).clone(),
            storage: self.storage.as_ref().unwrap_or(&base.storage).clone(),
            pairs: self.pairs.as_ref().unwrap_or(&base.pairs).clone(),
            names: self.names.as_ref().unwrap_or(&base.names).clone(),
        }
    }
}

impl GpuOverrides {
    pub(super) fn apply_to(&self, base: &Gpu) -> Gpu {
        Gpu {
            direct: self.direct.unwrap_or(base.direct),
            scheduled: self.scheduled.unwrap_or(base.scheduled),
        }
    }
}

impl SpeedOverrides {
    pub(super) fn apply_to(&self, base: &Speed) -> Speed {
        Speed {
            fraction: self.fraction.unwrap_or(base.fraction),
            min_bandwidth: self.min_bandwidth.or(base.min_bandwidth),
            max_latency: self.max_latency.or(base.max_latency),
            sample: self.sample.unwrap_or(base.sample),
        }
    }
}
