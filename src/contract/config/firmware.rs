//! `[[firmware]]` tables: the oldest firmware that is known to be good.

use std::sync::LazyLock;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::Config;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[firmware]] table")]
pub struct Firmware {
    /// The vendor, and perhaps the device.
    #[serde(deserialize_with = "pci_id")]
    pci: (u16, Option<u16>),
    #[serde(default)]
    series: String,
    #[serde(deserialize_with = "version")]
    pub at_least: String,
    pub note: Option<String>,
}

impl Firmware {
    /// `model` is `vendor << 16 | device`.
    fn covers(&self, model: u32, version: &str) -> bool {
        let (vendor, device) = self.pci;
        let rest = version.strip_prefix(&self.series);
        model >> 16 == u32::from(vendor)
            && device.is_none_or(|device| model & 0xffff == u32::from(device))
            && rest.is_some_and(|rest| self.series.is_empty() || !rest.starts_with(char::is_numeric))
    }
}

impl Config {
    /// The first entry that covers this firmware, of the site's and then of those shipped.
    pub fn known_good(&self, model: u32, version: &str) -> Option<&Firmware> {
        static SHIPPED: LazyLock<Config> =
            LazyLock::new(|| toml::from_str(include_str!("firmware.toml")).unwrap_or_default());
        self.firmware.iter().chain(&SHIPPED.firmware).find(|entry| entry.covers(model, version))
    }
}

fn pci_id<'de, D: Deserializer<'de>>(input: D) -> Result<(u16, Option<u16>), D::Error> {
    let hex = |digits: &str| u16::from_str_radix(digits.trim().trim_start_matches("0x"), 16).ok();
    let id = String::deserialize(input).ok().and_then(|text| match text.split_once(':') {
        Some((vendor, device)) => Some((hex(vendor)?, Some(hex(device)?))),
        None => Some((hex(&text)?, None)),
    });
    id.ok_or_else(|| D::Error::custom("give a PCI vendor, or vendor and device, such as \"15b3:1021\""))
}

fn version<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let text = String::deserialize(input).ok().map(|text| text.trim().to_owned());
    text.filter(|text| text.starts_with(char::is_numeric))
        .ok_or_else(|| D::Error::custom("give a version in quotes, such as \"28.41.1000\""))
}
