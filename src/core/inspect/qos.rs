//! Rules about RoCE's quality of service. A lossy fabric is a valid design, so only contradictions warn.

use super::input::{InspectInput, Outlier, PortView};
use crate::model::finding::{Code, Finding, Owner};

/// A traffic class is the DSCP followed by two ECN bits.
const ECN_BITS: u8 = 2;
const PRIORITIES: usize = 8;

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Outlier { rail, own, usual } in node.outliers(|rail| rail.facts.qos.pfc_setup()) {
        let message = format!("it has {own}, and the node's other rails have {usual}");
        findings.push(rail.warning(Code::QosMismatch, message));
    }
    for rail in node.rails().filter(|rail| rail.nic.has_link()) {
        findings.extend(lossy_traffic(rail, node.traffic.traffic_class));
        findings.extend(no_congestion_control(rail, node.traffic.traffic_class));
    }
    findings
}

fn lossy_traffic(rail: PortView<'_>, job_class: u8) -> Option<Finding> {
    let qos = &rail.facts.qos;
    if qos.pfc.as_ref()?.is_empty() {
        return Some(rail.clue(Code::RailLossy, "PFC is off on this port"));
    }
    let lossless_class = qos.lossless_dscp()? << ECN_BITS;
    let class = qos.forced_class.unwrap_or(job_class);
    let dscp = class >> ECN_BITS;
    if qos.is_lossless(dscp) {
        return None;
    }
    let message = format!("traffic class {class} (DSCP {dscp}) does not map to a lossless priority");
    Some(if class == 0 {
        // Most jobs set their class later, in a script.
        rail.clue(Code::RailLossy, format!("{message}; class {lossless_class} does"))
    } else if qos.forced_class.is_some() {
        rail.warning(Code::QosMismatch, format!("the driver's {message}"))
    } else {
        let remedy = format!("set the class to {lossless_class}, as with NCCL_IB_TC={lossless_class}");
        Finding { owner: Owner::Job, ..rail.warning(Code::QosMismatch, message) }.with_remedy(&remedy)
    })
}

fn no_congestion_control(rail: PortView<'_>, job_class: u8) -> Option<Finding> {
    let qos = &rail.facts.qos;
    let dscp = qos.lossless_dscp().unwrap_or(qos.forced_class.unwrap_or(job_class) >> ECN_BITS);
    let is_off = match qos.dscp.get(&dscp) {
        Some(priority) => qos.without_ecn.contains(priority),
        None => qos.without_ecn.len() == PRIORITIES,
    };
    is_off.then(|| rail.warning(Code::CongestionControlOff, "congestion control is off for RoCE's traffic"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inspect::facts::{PortFacts, Qos};
    use crate::model::fabric::PortId;
    use crate::model::layout::Role;
    use crate::topology::hardware::Nic;

    /// Describes each finding by its code, its severity, its owner, and whether its remedy has the lossless class.
    fn findings_of(qos: Qos, class: u8) -> Vec<String> {
        let nic = Nic::new(PortId { device: "a".into(), number: 1 }, None);
        let facts = PortFacts { qos, ..PortFacts::default() };
        let rail = PortView { nic: &nic, role: Role::Rail, facts: &facts };
        let describe = |Finding { code, severity, owner, remedy, .. }| {
            format!("{code:?} {severity:?} {owner:?} {}", remedy.contains("NCCL_IB_TC=104"))
        };
        lossy_traffic(rail, class)
            .into_iter()
            .chain(no_congestion_control(rail, class))
            .map(describe)
            .collect()
    }

    #[test]
    fn only_a_class_that_was_chosen_and_is_not_lossless_warns() {
        let lossless =
            || Qos { pfc: Some(vec![3]), dscp: [(0, 0), (24, 3), (26, 3), (40, 5)].into(), ..Qos::default() };
        assert_eq!(findings_of(lossless(), 160), ["QosMismatch Warn Job true"]);
        assert_eq!(findings_of(lossless(), 0), ["RailLossy Info Node false"]);
        assert_eq!(findings_of(Qos { pfc: Some(vec![]), ..lossless() }, 160), ["RailLossy Info Node false"]);
        assert_eq!(
            findings_of(Qos { without_ecn: vec![3], ..lossless() }, 106),
            ["CongestionControlOff Warn Node false"]
        );
        for (qos, class) in [
            (lossless(), 106),
            (Qos { forced_class: Some(96), without_ecn: vec![0], ..lossless() }, 160),
            (Qos { dscp: [].into(), ..lossless() }, 160),
            (Qos::default(), 160),
        ] {
            assert_eq!(findings_of(qos, class), [""; 0]);
        }
    }
}
