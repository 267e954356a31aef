//! The `[rails]` section: what a site says about its ports.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values::{bandwidth, number};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [rails] section")]
pub struct Rails {
    pub expect: Vec<PortPattern>,
    #[serde(deserialize_with = "number::<_, _, 0, 64>")]
    pub at_least: usize,
    /// In Gb/s.
    #[serde(deserialize_with = "bandwidth")]
    pub min_rate: Option<f32>,
    pub ignore: Vec<PortPattern>,
    pub management: Vec<PortPattern>,
    pub storage: Vec<PortPattern>,
    pub pairs: BTreeMap<PortPattern, GpuList>,
    /// Each device's name, by its PCI address.
    #[serde(deserialize_with = "names")]
    pub names: BTreeMap<String, String>,
}

/// `mlx5_0` or `mlx5_0:2`. Names match exactly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct PortPattern {
    device: String,
    port: Option<u8>,
}

/// PCI addresses, as sysfs spells them. Never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuList(pub Vec<String>);

fn lists(patterns: &[PortPattern], device: &str, port: u8) -> bool {
    patterns.iter().any(|pattern| pattern.matches(device, port))
}

impl Rails {
    pub fn expects(&self, device: &str, port: u8) -> bool {
        lists(&self.expect, device, port)
    }

    pub fn ignores(&self, device: &str, port: u8) -> bool {
        lists(&self.ignore, device, port)
    }

    pub fn is_management(&self, device: &str, port: u8) -> bool {
        lists(&self.management, device, port)
    }

    pub fn is_storage(&self, device: &str, port: u8) -> bool {
        lists(&self.storage, device, port)
    }

    /// The GPUs that `pairs` gives the port.
    pub fn gpus_of(&self, device: &str, port: u8) -> &[String] {
        self.pairs.iter().find(|(pattern, _)| pattern.matches(device, port)).map_or(&[], |(_, gpus)| &gpus.0)
    }

    pub(super) fn check_roles(&self) -> Result<(), String> {
        let keys = [
            ("expect", &self.expect),
            ("ignore", &self.ignore),
            ("management", &self.management),
            ("storage", &self.storage),
        ];
        let listed = keys.into_iter().flat_map(|(key, list)| list.iter().map(move |port| (key, port)));
        let entries: Vec<_> = self.pairs.keys().map(|port| ("pairs", port)).chain(listed).collect();
        for (index, &(first, port)) in entries.iter().enumerate() {
            for &(second, _) in entries[index + 1..].iter().filter(|(_, other)| port.overlaps(other)) {
                match (first, second) {
                    ("pairs", "pairs") => {
                        return Err(format!("`{port}` is twice in rails.pairs; give it once"));
                    }
                    ("pairs", "expect") => {}
                    _ if first == second => {}
                    _ => {
                        return Err(format!(
                            "`{port}` is under both rails.{first} and rails.{second}; a port has one role, \
                             so list it once"
                        ));
                    }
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
        self.device == other.device && self.port.zip(other.port).is_none_or(|(a, b)| a == b)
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

impl<'de> Deserialize<'de> for GpuList {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Given {
            One(String),
            Many(Vec<String>),
        }
        let texts = match Given::deserialize(input) {
            Ok(Given::One(text)) => vec![text],
            Ok(Given::Many(texts)) => texts,
            Err(_) => Vec::new(),
        };
        let addresses: Option<Vec<_>> = texts.iter().map(|text| pci_address(text)).collect();
        addresses.filter(|addresses| !addresses.is_empty()).map(Self).ok_or_else(|| {
            D::Error::custom(
                "give a GPU's PCI address, such as \"0000:19:00.0\", or a list of them; \
                 `fabric-check inspect` shows them",
            )
        })
    }
}

pub(super) fn names<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let given = BTreeMap::<String, String>::deserialize(input).ok();
    let names =
        given.and_then(|given| given.into_iter().map(|(at, name)| Some((pci_address(&at)?, name))).collect());
    names.ok_or_else(|| {
        D::Error::custom("give PCI addresses with their devices, such as { \"0000:1a:00.0\" = \"mlx5_0\" }")
    })
}

/// Spells a PCI address as sysfs does. lspci drops the domain, and nvidia-smi pads it to eight digits.
pub fn pci_address(text: &str) -> Option<String> {
    let number = |text: &str, most: u32| {
        let digits = text.chars().all(|c| c.is_ascii_hexdigit());
        u32::from_str_radix(text, 16).ok().filter(|&number| digits && number <= most)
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
