//! `[[firmware]]` tables: the oldest firmware that is known to be good.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[firmware]] table")]
pub struct Firmware {
    #[serde(deserialize_with = "pci_id")]
    pci: PciId,
    /// If not empty, the entry covers only versions that start with this number.
    #[serde(default, deserialize_with = "series")]
    series: String,
    #[serde(deserialize_with = "version")]
    pub at_least: String,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct PciId {
    vendor: u16,
    /// `None` stands for all of the vendor's devices.
    device: Option<u16>,
}

impl Firmware {
    /// `model` is `vendor << 16 | device`.
    pub(super) fn covers(&self, model: u32, version: &str) -> bool {
        let PciId { vendor, device } = self.pci;
        let after_series = version.strip_prefix(&self.series);
        model >> 16 == u32::from(vendor)
            && device.is_none_or(|device| model & 0xffff == u32::from(device))
            && after_series.is_some_and(|rest| self.series.is_empty() || !rest.starts_with(char::is_numeric))
    }
}

fn pci_id<'de, D: Deserializer<'de>>(input: D) -> Result<PciId, D::Error> {
    let hex = |digits: &str| u16::from_str_radix(digits.trim().trim_start_matches("0x"), 16).ok();
    let id = String::deserialize(input).ok().and_then(|text| match text.split_once(':') {
        Some((vendor, device)) => Some(PciId { vendor: hex(vendor)?, device: Some(hex(device)?) }),
        None => Some(PciId { vendor: hex(&text)?, device: None }),
    });
    id.ok_or_else(|| D::Error::custom("give a PCI vendor, or vendor and device, such as \"15b3:1021\""))
}

fn version<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let text = dotted_number(input).filter(|text| text.starts_with(char::is_numeric));
    text.ok_or_else(|| D::Error::custom("give a version in quotes, such as \"28.41.1000\""))
}

fn series<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    dotted_number(input)
        .ok_or_else(|| D::Error::custom("give the start of a version in quotes, such as \"28\""))
}

/// A number with a point needs its quotes, since TOML makes 28.4 of 28.40.
fn dotted_number<'de, D: Deserializer<'de>>(input: D) -> Option<String> {
    match toml::Value::deserialize(input).ok()? {
        toml::Value::String(text) => Some(text.trim().into()),
        toml::Value::Integer(number) => Some(number.to_string()),
        _ => None,
    }
}
