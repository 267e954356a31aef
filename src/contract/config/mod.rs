//! The configuration's keys, defaults and ranges. `slurm/fabric-check.toml` describes each.

pub mod file;
mod firmware;
mod group;
mod host_list;
mod rails;
mod transport;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::firmware::Firmware;
use self::group::Group;
pub use self::host_list::HostList;
pub use self::rails::{PortPattern, Rails, pci_address};
pub use self::transport::TransportChoice;
use self::values::{absolute, bandwidth, fraction, latency, millis, number, some_number, word};
use crate::budget::{Budget, DEFAULT_TIMEOUT};
use crate::catalogue;
use crate::code::Code;
use crate::request::{Depth, Request};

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
    pub firmware: Vec<Firmware>,
    #[serde(rename = "group", deserialize_with = "group::list")]
    pub groups: Vec<Group>,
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

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [steps] section")]
pub struct Steps {
    #[serde(deserialize_with = "lenient_request")]
    pub default: Request,
    pub allow_off: bool,
    #[serde(deserialize_with = "millis::<_, 0, 86_400_000>")]
    pub reuse_for: Duration,
    #[serde(deserialize_with = "number::<_, _, 1, 64>")]
    pub min_rails: usize,
    #[serde(deserialize_with = "number::<_, _, 0, 100>")]
    pub max_requeues: u32,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [gpu] section")]
pub struct Gpu {
    #[serde(deserialize_with = "word")]
    pub direct: GpuDirect,
    /// Whether Slurm hands out the GPUs. If not, a job holds every GPU that it can see.
    pub scheduled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuDirect {
    /// Expected where it has worked on the node, or works on like nodes in the step.
    Auto,
    Expected,
    None,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [traffic] section")]
pub struct Traffic {
    #[serde(deserialize_with = "some_number::<_, _, 0, 255>")]
    pub gid_index: Option<u8>,
    #[serde(deserialize_with = "some_number::<_, _, 1, 0xffff>")]
    pub partition: Option<u16>,
    #[serde(deserialize_with = "number::<_, _, 0, 15>")]
    pub service_level: u8,
    #[serde(deserialize_with = "number::<_, _, 0, 255>")]
    pub traffic_class: u8,
    #[serde(deserialize_with = "number::<_, _, 1, 16>")]
    pub queue_pairs: u8,
    #[serde(deserialize_with = "millis::<_, 1, 5_000>")]
    pub sample: Duration,
    #[serde(deserialize_with = "millis::<_, 100, 30_000>")]
    pub give_up_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [speed] section")]
pub struct Speed {
    #[serde(deserialize_with = "fraction")]
    pub fraction: f32,
    /// In Gb/s.
    #[serde(deserialize_with = "bandwidth")]
    pub min_bandwidth: Option<f32>,
    #[serde(deserialize_with = "latency")]
    pub max_latency: Option<Duration>,
    #[serde(deserialize_with = "millis::<_, 1, 5_000>")]
    pub sample: Duration,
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
    pub one_fabric: bool,
    pub slow: bool,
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
    #[serde(deserialize_with = "absolute")]
    pub key_file: Option<PathBuf>,
    #[serde(deserialize_with = "absolute")]
    pub munge_socket: Option<PathBuf>,
    #[serde(deserialize_with = "absolute")]
    pub scontrol: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [doctor] section")]
pub struct Doctor {
    #[serde(deserialize_with = "word")]
    pub action: DoctorAction,
    #[serde(deserialize_with = "millis::<_, 100, 120_000>")]
    pub patience: Duration,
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

impl Config {
    pub fn budget(&self) -> Budget {
        Budget::new(self.timeout)
    }
}

impl Default for Doctor {
    fn default() -> Self {
        Self { action: DoctorAction::Refuse, patience: Duration::from_secs(5) }
    }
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

impl Default for Steps {
    fn default() -> Self {
        Self {
            default: Request { depth: Depth::Off, ..Request::default() },
            allow_off: true,
            reuse_for: Duration::from_secs(300),
            min_rails: 1,
            max_requeues: 3,
        }
    }
}

impl Default for Gpu {
    fn default() -> Self {
        Self { direct: GpuDirect::Auto, scheduled: true }
    }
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
        }
    }
}

impl Default for Speed {
    fn default() -> Self {
        Self { fraction: 0.65, min_bandwidth: None, max_latency: None, sample: Duration::from_millis(100) }
    }
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            action: DrainAction::Drain,
            max_per_step: 2,
            max_per_cluster: 8,
            one_fabric: false,
            slow: false,
        }
    }
}

impl Default for Warden {
    fn default() -> Self {
        Self { account: "fabric-check".into(), key_file: None, munge_socket: None, scontrol: None }
    }
}

fn version<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    match u32::deserialize(input).map_err(|_| D::Error::custom("give the number 1, without quotes"))? {
        FORMAT_VERSION => Ok(FORMAT_VERSION),
        other => Err(D::Error::custom(format!(
            "this fabric-check reads version {FORMAT_VERSION}, not {other}; upgrade it, or correct the number"
        ))),
    }
}

fn lenient_request<'de, D: Deserializer<'de>>(input: D) -> Result<Request, D::Error> {
    let request: Request = String::deserialize(input)?.parse().map_err(D::Error::custom)?;
    if request.strict {
        return Err(D::Error::custom(
            "leave `strict` to users: as a default, it would stop every job whenever the check cannot run",
        ));
    }
    Ok(request)
}

fn silenceable_codes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Code>, D::Error> {
    let silenceable = |code: &String| {
        let entry = catalogue::find(code)?;
        let only_fails = !["warn", "info", "if certain"].iter().any(|word| entry.severity.contains(word));
        if entry.is_unchecked || only_fails {
            return Err(format!("`{code}` is never just a warning, so it cannot be silenced; leave it out"));
        }
        entry.code.parse().map_err(|_| String::new())
    };
    let codes = Vec::<String>::deserialize(input)
        .map_err(|_| D::Error::custom("give a list of codes, such as [\"firmware-old\"]"))?;
    codes.iter().map(silenceable).collect::<Result<_, _>>().map_err(D::Error::custom)
}
