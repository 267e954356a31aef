//! The sections of the configuration that are only plain keys, with their defaults and ranges.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::values::{
    absolute_path, bandwidth, fraction, latency, list, millis, number, sample, share, some_number,
    some_partition, switch, word,
};
use crate::catalogue::find_code;
use crate::code::Code;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [gpu] section")]
pub struct Gpu {
    #[serde(deserialize_with = "word")]
    pub direct: GpuDirect,
    /// Whether Slurm hands out the GPUs. If not, every GPU that a job can see is its own.
    #[serde(deserialize_with = "switch")]
    pub scheduled: bool,
}

impl Default for Gpu {
    fn default() -> Self {
        Self { direct: GpuDirect::Auto, scheduled: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuDirect {
    /// GPUDirect is expected where it has worked before, or works on the step's nodes with the same hardware.
    Auto,
    Expected,
    None,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [traffic] section")]
pub struct Traffic {
    #[serde(deserialize_with = "some_number::<_, _, 0, 255>")]
    pub gid_index: Option<u8>,
    #[serde(deserialize_with = "some_partition")]
    pub partition: Option<u16>,
    #[serde(deserialize_with = "number::<_, _, 0, 15>")]
    pub service_level: u8,
    #[serde(deserialize_with = "number::<_, _, 0, 255>")]
    pub traffic_class: u8,
    #[serde(deserialize_with = "number::<_, _, 1, 16>")]
    pub queue_pairs: u8,
    #[serde(deserialize_with = "sample")]
    pub sample: Duration,
    #[serde(deserialize_with = "millis::<_, 100, 30_000>")]
    pub give_up_after: Duration,
    #[serde(deserialize_with = "switch")]
    pub sweep_paths: bool,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            gid_index: None,
            partition: None,
            service_level: 0,
            traffic_class: 0,
            queue_pairs: 4,
            sample: Duration::from_millis(20),
            give_up_after: Duration::from_secs(1),
            sweep_paths: true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [speed] section")]
pub struct Speed {
    #[serde(deserialize_with = "fraction")]
    pub fraction: f32,
    /// The unit is Gb/s.
    #[serde(deserialize_with = "bandwidth")]
    pub min_bandwidth: Option<f32>,
    #[serde(deserialize_with = "latency")]
    pub max_latency: Option<Duration>,
    #[serde(deserialize_with = "sample")]
    pub sample: Duration,
}

impl Default for Speed {
    fn default() -> Self {
        Self { fraction: 0.65, min_bandwidth: None, max_latency: None, sample: Duration::from_millis(100) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [drain] section")]
pub struct Drain {
    #[serde(deserialize_with = "word")]
    pub action: DrainAction,
    #[serde(deserialize_with = "number::<_, _, 0, 8>")]
    pub max_per_step: usize,
    #[serde(deserialize_with = "number::<_, _, 0, 1_000_000>")]
    pub max_per_cluster: usize,
    /// The largest share of a partition's nodes that may be drained.
    #[serde(deserialize_with = "share")]
    pub max_share: f64,
    #[serde(deserialize_with = "switch")]
    pub one_fabric: bool,
    #[serde(deserialize_with = "switch")]
    pub slow: bool,
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            action: DrainAction::Drain,
            max_per_step: 2,
            max_per_cluster: 8,
            max_share: 0.35,
            one_fabric: false,
            slow: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DrainAction {
    Drain,
    Annotate,
    Report,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [warden] section")]
pub struct Warden {
    pub account: String,
    #[serde(deserialize_with = "absolute_path")]
    pub key_file: Option<PathBuf>,
    #[serde(deserialize_with = "absolute_path")]
    pub munge_socket: Option<PathBuf>,
    #[serde(deserialize_with = "absolute_path")]
    pub scontrol: Option<PathBuf>,
}

impl Default for Warden {
    fn default() -> Self {
        Self { account: "fabric-check".into(), key_file: None, munge_socket: None, scontrol: None }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [doctor] section")]
pub struct Doctor {
    #[serde(deserialize_with = "word")]
    pub action: DoctorAction,
    #[serde(deserialize_with = "millis::<_, 100, 120_000>")]
    pub patience: Duration,
}

impl Default for Doctor {
    fn default() -> Self {
        Self { action: DoctorAction::Refuse, patience: Duration::from_secs(5) }
    }
}

/// The most that the doctor does in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DoctorAction {
    Refuse,
    Warn,
    Off,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [findings] section")]
pub struct Findings {
    #[serde(deserialize_with = "silenceable_codes")]
    pub silence: Vec<Code>,
}

fn silenceable_codes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Code>, D::Error> {
    list(input, "a list of codes, such as [\"firmware-old\"]", |name| match find_code(name) {
        Ok(code) if code.can_be_silenced() => Ok(code),
        Ok(_) => Err(format!("`{name}` is never just a warning, so it cannot be silenced; leave it out")),
        Err(error) => Err(error.to_string()),
    })
}
