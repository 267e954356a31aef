//! The `[rails]` section: what a site says about its ports.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values::{bandwidth, entries, joined, list, millis, number};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [rails] section")]
pub struct Rails {
    #[serde(deserialize_with = "ports")]
    pub expect: Vec<PortPattern>,
    #[serde(deserialize_with = "number::<_, _, 0, 64>")]
    pub at_least: usize,
    /// The unit is Gb/s.
    #[serde(deserialize_with = "bandwidth")]
    pub min_rate: Option<f32>,
    #[serde(deserialize_with = "millis::<_, 0, 200_000>")]
    pub link_wait: Duration,
    #[serde(deserialize_with = "ports")]
    pub ignore: Vec<PortPattern>,
    #[serde(deserialize_with = "ports")]
    pub management: Vec<PortPattern>,
    #[serde(deserialize_with = "ports")]
    pub storage: Vec<PortPattern>,
    pub pairs: BTreeMap<PortPattern, GpuList>,
    /// Each device's name, by its PCI address.
    #[serde(deserialize_with = "device_names")]
    pub names: BTreeMap<String, String>,
}

impl Default for Rails {
    fn default() -> Self {
        Self {
            expect: Vec::new(),
            at_least: 0,
            min_rate: None,
            link_wait: Duration::from_secs(10),
            ignore: Vec::new(),
            management: Vec::new(),
            storage: Vec::new(),
            pairs: BTreeMap::new(),
            names: BTreeMap::new(),
        }
    }
}

/// A device with all its ports, as in `mlx5_0`, or one port, as in `mlx5_0:2`. Names match exactly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct PortPattern {
    pub(super) device: String,
    port: Option<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{}` is not a port; give each as \"mlx5_0\" or \"mlx5_0:1\"", text.escape_debug())]
pub struct InvalidPort {
    text: String,
}

/// One or more PCI addresses, as sysfs spells them.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuList(pub Vec<String>);

/// The keys that give a port a role.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase", prefix = "rails.")]
pub enum RoleKey {
    Pairs,
    Expect,
    Ignore,
    Management,
    Storage,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RoleConflict {
    #[error("`{port}` is twice in rails.pairs; give it once")]
    PairedTwice { port: PortPattern },
    #[error("`{port}` is under both {first} and {second}; a port has one role, so list it once")]
    TwoRoles { port: PortPattern, first: RoleKey, second: RoleKey },
}

fn any_matches(patterns: &[PortPattern], device: &str, port: u8) -> bool {
    patterns.iter().any(|pattern| pattern.matches(device, port))
}

impl Rails {
    pub fn expects(&self, device: &str, port: u8) -> bool {
        any_matches(&self.expect, device, port)
    }

    pub fn ignores(&self, device: &str, port: u8) -> bool {
        any_matches(&self.ignore, device, port)
    }

    pub fn is_management(&self, device: &str, port: u8) -> bool {
        any_matches(&self.management, device, port)
    }

    pub fn is_storage(&self, device: &str, port: u8) -> bool {
        any_matches(&self.storage, device, port)
    }

    /// The GPUs that `pairs` gives the port.
    pub fn gpus_of(&self, device: &str, port: u8) -> &[String] {
        let pair = self.pairs.iter().find(|(pattern, _)| pattern.matches(device, port));
        pair.map_or(&[], |(_, GpuList(gpus))| gpus)
    }

    /// Every port name in the section, with its key.
    pub(super) fn named_ports(&self) -> Vec<(RoleKey, &PortPattern)> {
        let lists = [
            (RoleKey::Expect, &self.expect),
            (RoleKey::Ignore, &self.ignore),
            (RoleKey::Management, &self.management),
            (RoleKey::Storage, &self.storage),
        ];
        let listed = lists.into_iter().flat_map(|(key, list)| list.iter().map(move |port| (key, port)));
        self.pairs.keys().map(|port| (RoleKey::Pairs, port)).chain(listed).collect()
    }

    pub(super) fn check_roles(&self) -> Result<(), RoleConflict> {
        let entries = self.named_ports();
        for (index, &(first, port)) in entries.iter().enumerate() {
            for &(second, _) in entries[index + 1..].iter().filter(|(_, other)| port.overlaps(other)) {
                match (first, second) {
                    (RoleKey::Pairs, RoleKey::Pairs) => {
                        return Err(RoleConflict::PairedTwice { port: port.clone() });
                    }
                    // Both keys say that the port is a rail.
                    (RoleKey::Pairs, RoleKey::Expect) => {}
                    _ if first == second => {}
                    _ => return Err(RoleConflict::TwoRoles { port: port.clone(), first, second }),
                }
            }
        }
        Ok(())
    }
}

impl PortPattern {
    pub fn matches(&self, device: &str, port: u8) -> bool {
        self.device == device && self.port.is_none_or(|only| only == port)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.device == other.device && self.port.zip(other.port).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl fmt::Display for PortPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(out, "{}:{port}", self.device),
            None => out.write_str(&self.device),
        }
    }
}

impl TryFrom<String> for PortPattern {
    type Error = InvalidPort;

    fn try_from(text: String) -> Result<Self, InvalidPort> {
        let pattern = match text.trim().split_once(':') {
            Some((device, port)) => {
                let port = port.parse().ok().filter(|&port| port > 0);
                port.map(|port| Self { device: device.into(), port: Some(port) })
            }
            None => Some(Self { device: text.trim().into(), port: None }),
        };
        pattern.filter(|pattern| is_device_name(&pattern.device)).ok_or(InvalidPort { text })
    }
}

pub(super) fn ports<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<PortPattern>, D::Error> {
    list(input, "a list of ports, such as [\"mlx5_0\", \"mlx5_1:2\"]", |name| name.to_owned().try_into())
}

fn is_device_name(name: &str) -> bool {
    !name.is_empty()
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "_-.".contains(character))
}

impl<'de> Deserialize<'de> for GpuList {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let addresses =
            joined(input).and_then(|text| entries(&text).map(pci_address).collect::<Option<Vec<_>>>());
        addresses.filter(|addresses| !addresses.is_empty()).map(Self).ok_or_else(|| {
            D::Error::custom(
                "give a GPU's PCI address, such as \"0000:19:00.0\", or a list of them; \
                 `fabric-check inspect` shows them",
            )
        })
    }
}

pub(super) fn device_names<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let given = BTreeMap::<String, String>::deserialize(input).ok();
    let respell = |(address, name): (String, String)| Some((pci_address(&address)?, name));
    let names = given.and_then(|given| given.into_iter().map(respell).collect());
    names.ok_or_else(|| {
        D::Error::custom("give PCI addresses with their devices, such as { \"0000:1a:00.0\" = \"mlx5_0\" }")
    })
}

/// Spells a PCI address as sysfs does. lspci drops the domain, and nvidia-smi pads it to eight digits.
pub fn pci_address(text: &str) -> Option<String> {
    let number = |text: &str, max: u32| {
        let is_hex = text.chars().all(|digit| digit.is_ascii_hexdigit());
        u32::from_str_radix(text, 16).ok().filter(|&number| is_hex && number <= max)
    };
    let (rest, function) = text.trim().split_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    Some(format!(
        "{:04x}:{:02x}:{:02x}.{}",
        number(domain, u32::MAX)?,
        number(bus, 0xff)?,
        number(device, 0x1f)?,
        number(function, 7)?
    ))
}
