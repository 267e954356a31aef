//! Rules that compare a rail's firmware with the known-good table, and with the node's other rails.

use std::cmp::Ordering;

use super::input::{InspectInput, Outlier, PortView};
use crate::model::finding::{Code, Finding};

const MAX_VERSION_CHARS: usize = 64;

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let mut findings: Vec<_> = node.rails().filter_map(|rail| outdated(node, rail)).collect();
    for Outlier { rail, own, usual } in node.outliers(|rail| rail.facts.card.firmware.as_ref()) {
        if outdated(node, rail).is_none() {
            let message = format!("its firmware is {own}, and the node's other rails have {usual}");
            findings.push(rail.warning(Code::FirmwareDiffers, message));
        }
    }
    findings
}

fn outdated(node: &InspectInput<'_>, rail: PortView<'_>) -> Option<Finding> {
    let own = rail.facts.card.firmware.as_ref().filter(|version| version.starts_with(char::is_numeric))?;
    let good = node.config.known_good_firmware(rail.nic.model(), own)?;
    // The versions that we ship are those that GPU-initiated RDMA needs.
    if node.hardware.gpus.is_empty() && !node.config.firmware.contains(good) {
        return None;
    }
    let note = good.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    let message = format!("its firmware {own} is older than the known-good {}{note}", good.at_least);
    version_order(own, &good.at_least).is_lt().then(|| rail.warning(Code::FirmwareOld, message))
}

/// Cards show `N/A`, `0.0.0.0` or `??.??` when they do not know their version.
pub fn known_version(text: &str) -> Option<String> {
    let version = text.split_whitespace().next()?;
    (version.starts_with(char::is_alphanumeric) && version.contains(|c| matches!(c, '1'..='9')))
        .then(|| version.chars().take(MAX_VERSION_CHARS).collect())
}

/// Runs of digits compare as numbers, so that `a-45` comes after `a-9`.
pub fn version_order(a: &str, b: &str) -> Ordering {
    sort_keys(a).cmp(sort_keys(b))
}

/// A longer number is greater than a shorter one, and any other text is greater than a number.
fn sort_keys(version: &str) -> impl Iterator<Item = (usize, &[u8])> {
    version.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|run| {
        let leading_zeros = run.iter().take_while(|&&byte| byte == b'0').count();
        let significant = &run[leading_zeros..];
        (if run[0].is_ascii_digit() { significant.len() } else { usize::MAX }, significant)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_their_numbers() {
        let rising = ["1.117.1", "1.117.5", "1.117.5-a-9", "1.117.5-a-45", "1.117.5-b-1", "1.117.10", "02.0"];
        for pair in rising.windows(2) {
            assert!(version_order(pair[0], pair[1]).is_lt(), "{pair:?}");
        }
        assert!(version_order("1.02", "1.2").is_eq());
    }
}
