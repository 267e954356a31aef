//! The configuration's keys, defaults and ranges. `slurm/fabric-check.toml` describes each.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::request::{Depth, Request};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "version")]
    pub version: u32,
    #[serde(deserialize_with = "millis::<_, 2_000, 600_000>")]
    pub timeout: Duration,
    pub exchange: ExchangeChoice,
    pub steps: Steps,
    pub rails: Rails,
    pub traffic: Traffic,
    pub drain: Drain,
    pub warden: Warden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExchangeChoice {
    Auto,
    Pmix,
    Pmi2,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [steps] section")]
pub struct Steps {
    #[serde(deserialize_with = "lenient_request")]
    pub default: Request,
    pub allow_off: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [rails] section")]
pub struct Rails {
    pub expect: Vec<PortPattern>,
    pub ignore: Vec<PortPattern>,
}

/// `mlx5_0` or `mlx5_0:2`. Names match exactly.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct PortPattern {
    device: String,
    port: Option<u8>,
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
#[serde(default, deny_unknown_fields, expecting = "a [drain] section")]
pub struct Drain {
    pub action: DrainAction,
    #[serde(deserialize_with = "number::<_, _, 0, 8>")]
    pub max_per_step: usize,
    #[serde(deserialize_with = "number::<_, _, 0, 1_000_000>")]
    pub max_per_cluster: usize,
    pub one_fabric: bool,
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

impl Default for Config {
    fn default() -> Self {
        Self {
            version: FORMAT_VERSION,
            timeout: Duration::from_secs(30),
            exchange: ExchangeChoice::Auto,
            steps: Steps::default(),
            rails: Rails::default(),
            traffic: Traffic::default(),
            drain: Drain::default(),
            warden: Warden::default(),
        }
    }
}

impl Default for Steps {
    fn default() -> Self {
        Self { default: Request { depth: Depth::Off, ..Request::default() }, allow_off: true }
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

impl Default for Drain {
    fn default() -> Self {
        Self { action: DrainAction::Drain, max_per_step: 2, max_per_cluster: 8, one_fabric: false }
    }
}

impl Default for Warden {
    fn default() -> Self {
        Self { account: "fabric-check".into(), key_file: None, munge_socket: None, scontrol: None }
    }
}

impl Rails {
    pub fn expects(&self, device: &str, port: u8) -> bool {
        self.expect.iter().any(|pattern| pattern.matches(device, port))
    }

    pub fn ignores(&self, device: &str, port: u8) -> bool {
        self.ignore.iter().any(|pattern| pattern.matches(device, port))
    }
}

impl PortPattern {
    fn matches(&self, device: &str, port: u8) -> bool {
        self.device == device && self.port.is_none_or(|only| only == port)
    }
}

impl TryFrom<String> for PortPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let invalid =
            || format!("`{}` is not a port; give each as \"mlx5_0\" or \"mlx5_0:1\"", text.escape_debug());
        let (device, port) = match text.trim().split_once(':') {
            Some((device, port)) => {
                (device, Some(port.parse().ok().filter(|&port| port > 0).ok_or_else(invalid)?))
            }
            None => (text.trim(), None),
        };
        if device.is_empty() || !device.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
            return Err(invalid());
        }
        Ok(Self { device: device.into(), port })
    }
}

fn version<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    match u32::deserialize(input)? {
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

fn number<'de, D, T, const MIN: i64, const MAX: i64>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<i64>,
{
    i64::deserialize(input)
        .ok()
        .filter(|value| (MIN..=MAX).contains(value))
        .and_then(|value| T::try_from(value).ok())
        .ok_or_else(|| D::Error::custom(format!("give a whole number from {MIN} to {MAX}, without quotes")))
}

fn some_number<'de, D, T, const MIN: i64, const MAX: i64>(input: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<i64>,
{
    number::<D, T, MIN, MAX>(input).map(Some)
}

fn millis<'de, D: Deserializer<'de>, const MIN: u64, const MAX: u64>(input: D) -> Result<Duration, D::Error> {
    let (min, max) = (Duration::from_millis(MIN), Duration::from_millis(MAX));
    String::deserialize(input)
        .ok()
        .and_then(|text| humantime::parse_duration(&text).ok())
        .filter(|duration| (min..=max).contains(duration))
        .ok_or_else(|| {
            let (min, max) = (humantime::format_duration(min), humantime::format_duration(max));
            D::Error::custom(format!("give a time with its unit, in quotes, from \"{min}\" to \"{max}\""))
        })
}

fn absolute<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    let path = PathBuf::deserialize(input)?;
    if path.is_absolute() { Ok(Some(path)) } else { Err(D::Error::custom("give a path that starts with /")) }
}
