//! How counters have grown since they were saved. Totals are history, and mean nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::facts::{Card, NodeReadings};
use super::{InspectInput, PortView, warning};
use crate::model::finding::{Code, Finding};

pub const SCHEMA: u32 = 1;
const HOUR: u64 = 3600;
/// A warden saves a new one after this long.
const LIFE: u64 = 12 * HOUR;

pub type Counters = BTreeMap<String, u64>;

pub const LINK_DROPS: [&str; 2] = ["link_downed", "carrier_down_count"];
const MAX_DROPS_IN_A_LIFE: u64 = 2;
/// Each with the growth that an hour may show.
pub const LINK_ERRORS: [(&str, u64); 5] = [
    ("symbol_error", 120),
    ("link_error_recovery", 300),
    ("port_rcv_errors", 36_000),
    ("local_link_integrity_errors", 0),
    ("excessive_buffer_overrun_errors", 0),
];
pub const UNCORRECTABLE: [&str; 2] = ["aer_dev_fatal", "aer_dev_nonfatal"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub schema: u32,
    pub boot: String,
    /// In seconds since 1970.
    pub at: u64,
    /// By port, or by GPU.
    pub counters: BTreeMap<String, Counters>,
}

impl NodeReadings {
    /// The baseline with its age in seconds, if it is of this boot.
    pub fn valid_baseline(&self) -> Option<(&Baseline, u64)> {
        let saved = self.baseline.as_ref().filter(|it| it.schema == SCHEMA && it.boot == self.now.boot)?;
        Some((saved, self.now.at.checked_sub(saved.at)?))
    }

    /// A later version's file is left as it is.
    pub fn needs_new_baseline(&self) -> bool {
        self.is_complete
            && self.now.counters.values().any(|counters| !counters.is_empty())
            && self.baseline.as_ref().is_none_or(|saved| saved.schema <= SCHEMA)
            && self.valid_baseline().is_none_or(|(_, age)| age >= LIFE)
    }
}

struct Growth<'a> {
    saved: &'a Baseline,
    age: u64,
}

impl Growth<'_> {
    /// A counter that was reset, or that sits at its ceiling, has not grown.
    fn of(&self, owner: &str, card: &Card, name: &str) -> u64 {
        let saved = self.saved.counters.get(owner).and_then(|counters| counters.get(name));
        card.counters.get(name).zip(saved).map_or(0, |(now, saved)| now.saturating_sub(*saved))
    }

    fn exceeds(&self, growth: u64, allowed: u64, period: u64) -> bool {
        growth.saturating_mul(period) > allowed.saturating_mul(self.age.max(period))
    }

    fn span(&self) -> String {
        match self.age {
            ..7200 => format!("in the last {} min", self.age.div_ceil(60).max(1)),
            _ => format!("in the last {} h", self.age / HOUR),
        }
    }

    fn of_port(&self, port: PortView<'_>) -> impl Iterator<Item = Finding> + use<> {
        let (owner, span) = (port.nic.id.to_string(), self.span());
        let growth = |name| self.of(&owner, &port.facts.card, name);
        let drops = LINK_DROPS.map(growth).into_iter().max().unwrap_or(0);
        let flaps = self
            .exceeds(drops, MAX_DROPS_IN_A_LIFE, LIFE)
            .then(|| port.warning(Code::PortFlapping, format!("the link went down {drops} times {span}")));
        // A link makes errors as it trains.
        let errors = LINK_ERRORS.iter().find(|it| drops == 0 && self.exceeds(growth(it.0), it.1, HOUR));
        let errors = errors.map(|(name, _)| {
            port.warning(Code::PortErrors, format!("{name} grew by {} {span}", growth(name)))
        });
        let pcie = self.of_bus(&owner, &port.facts.card, "NIC").map(|it| port.warning(Code::PcieErrors, it));
        let flaps =
            flaps.map(|it| it.with_remedy("have the cable, the transceiver and the switch port checked"));
        [flaps, errors, pcie].into_iter().flatten()
    }

    fn of_bus(&self, owner: &str, card: &Card, what: &str) -> Option<String> {
        let errors =
            UNCORRECTABLE.map(|name| self.of(owner, card, name)).into_iter().fold(0, u64::saturating_add);
        (errors > 0)
            .then(|| format!("the {what}'s uncorrectable PCIe errors grew by {errors} {}", self.span()))
    }
}

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let Some((saved, age)) = node.readings.valid_baseline() else { return Vec::new() };
    let growth = Growth { saved, age };
    let of_gpus = node.layout.gpus.iter().zip(&node.readings.gpus).filter_map(|(gpu, card)| {
        Some(node.about_gpu(&gpu.pci, warning(Code::PcieErrors, growth.of_bus(&gpu.pci, card, "GPU")?)))
    });
    node.ports().flat_map(|port| growth.of_port(port)).chain(of_gpus).collect()
}
