//! Rules about how error counters have grown since the baseline. A total says nothing of a link's present state.

use super::baseline::{Baseline, HOUR, LIFETIME, LINK_DROPS, LINK_ERRORS, UNCORRECTABLE_PCIE_ERRORS};
use super::facts::Card;
use super::input::{InspectInput, PortView, warning};
use crate::model::finding::{Code, Finding};

const MAX_DROPS_PER_LIFETIME: u64 = 2;

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let Some((baseline, age)) = node.readings.valid_baseline() else { return Vec::new() };
    let mut findings = Vec::new();
    for port in node.ports() {
        let growth = Growth { baseline, age, key: &port.nic.id.to_string(), card: &port.facts.card };
        findings.extend(link_fault(port, &growth));
        findings.extend(pcie_errors("NIC", &growth).map(|message| port.warning(Code::PcieErrors, message)));
    }
    for (gpu, card) in node.layout.gpus.iter().zip(&node.readings.gpus) {
        if let Some(message) = pcie_errors("GPU", &Growth { baseline, age, key: &gpu.pci, card }) {
            findings.push(node.at_gpu(&gpu.pci, warning(Code::PcieErrors, message)));
        }
    }
    findings
}

/// The growth of one port's or one GPU's counters.
struct Growth<'a> {
    baseline: &'a Baseline,
    /// The baseline's age in seconds.
    age: u64,
    /// The card's key in the baseline.
    key: &'a str,
    card: &'a Card,
}

impl Growth<'_> {
    /// A counter that was reset, or that sits at its ceiling, has not grown.
    fn of(&self, counter: &str) -> u64 {
        let saved = self.baseline.counters.get(self.key).and_then(|counters| counters.get(counter));
        self.card.counters.get(counter).zip(saved).map_or(0, |(now, saved)| now.saturating_sub(*saved))
    }

    /// A baseline that is younger than `period` is still allowed the whole period's growth.
    fn exceeds_rate(&self, growth: u64, allowed: u64, period: u64) -> bool {
        growth.saturating_mul(period) > allowed.saturating_mul(self.age.max(period))
    }

    fn since(&self) -> String {
        if self.age < 2 * HOUR {
            format!("in the last {} min", self.age.div_ceil(60).max(1))
        } else {
            format!("in the last {} h", self.age / HOUR)
        }
    }
}

fn link_fault(port: PortView<'_>, growth: &Growth<'_>) -> Option<Finding> {
    let drops = LINK_DROPS.iter().map(|counter| growth.of(counter)).max().unwrap_or(0);
    if growth.exceeds_rate(drops, MAX_DROPS_PER_LIFETIME, LIFETIME) {
        let message = format!("the link went down {drops} times {}", growth.since());
        let remedy = "have the cable, the transceiver and the switch port checked";
        return Some(port.warning(Code::PortFlapping, message).with_remedy(remedy));
    }
    // A link makes errors as it trains, so they count only if it has stayed up.
    if drops > 0 {
        return None;
    }
    let (counter, _) = LINK_ERRORS
        .iter()
        .find(|(counter, allowed)| growth.exceeds_rate(growth.of(counter), *allowed, HOUR))?;
    Some(
        port.warning(
            Code::PortErrors,
            format!("{counter} grew by {} {}", growth.of(counter), growth.since()),
        ),
    )
}

fn pcie_errors(device: &str, growth: &Growth<'_>) -> Option<String> {
    let errors =
        UNCORRECTABLE_PCIE_ERRORS.iter().map(|counter| growth.of(counter)).fold(0, u64::saturating_add);
    (errors > 0)
        .then(|| format!("the {device}'s uncorrectable PCIe errors grew by {errors} {}", growth.since()))
}
