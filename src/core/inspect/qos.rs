//! RoCE's quality of service. A lossy fabric is a valid design, so only contradictions warn.

use super::facts::Qos;
use super::{InspectInput, PortView};
use crate::model::finding::{Code, Finding, Owner};

/// The DSCP that RoCE takes by convention.
const USUAL_DSCP: u8 = 26;

impl Qos {
    /// What like rails should agree on, in words.
    pub fn summary(&self) -> Option<String> {
        let list = |numbers: &[u8]| numbers.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
        Some(match (self.pfc.as_deref()?, self.lossless_dscp()) {
            ([], _) => "no PFC".into(),
            (priorities, None) => format!("PFC on priority {}", list(priorities)),
            (priorities, Some(dscp)) => format!("PFC on priority {} for DSCP {dscp}", list(priorities)),
        })
    }

    fn is_lossless(&self, dscp: u8) -> bool {
        self.dscp.get(&dscp).zip(self.pfc.as_ref()).is_some_and(|(priority, pfc)| pfc.contains(priority))
    }

    fn lossless_dscp(&self) -> Option<u8> {
        [USUAL_DSCP].iter().chain(self.dscp.keys()).copied().find(|&dscp| self.is_lossless(dscp))
    }
}

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let odd = node.odd_rails(|rail| rail.facts.qos.summary()).into_iter().map(|(rail, own, usual)| {
        rail.warning(Code::QosMismatch, format!("it has {own}, and the node's other rails have {usual}"))
    });
    let class = node.traffic.traffic_class;
    let of_rail = |rail| [lossy(rail, class), uncontrolled(rail, class)].into_iter().flatten();
    odd.chain(node.rails().filter(|rail| rail.nic.live()).flat_map(of_rail)).collect()
}

fn lossy(rail: PortView<'_>, class: u8) -> Option<Finding> {
    let qos = &rail.facts.qos;
    if qos.pfc.as_ref()?.is_empty() {
        return Some(rail.clue(Code::RailLossy, "PFC is off on this port"));
    }
    let (good, class) = (qos.lossless_dscp()?, qos.forced_class.unwrap_or(class));
    let message = format!("traffic class {class} (DSCP {}) misses the lossless priority", class >> 2);
    let finding = match class {
        _ if qos.is_lossless(class >> 2) => return None,
        // Most jobs set their class later, in a script.
        0 => rail.clue(Code::RailLossy, format!("{message}; {} would not", good << 2)),
        _ if qos.forced_class.is_some() => rail.warning(Code::QosMismatch, format!("the driver's {message}")),
        _ => Finding { owner: Owner::Job, ..rail.warning(Code::QosMismatch, message) }
            .with_remedy(&format!("set the class to {0}, as with NCCL_IB_TC={0}", good << 2)),
    };
    Some(finding)
}

fn uncontrolled(rail: PortView<'_>, class: u8) -> Option<Finding> {
    let qos = &rail.facts.qos;
    let dscp = qos.lossless_dscp().unwrap_or(qos.forced_class.unwrap_or(class) >> 2);
    let is_off = match qos.dscp.get(&dscp) {
        Some(priority) => qos.without_ecn.contains(priority),
        None => qos.without_ecn.len() == 8,
    };
    is_off.then(|| rail.warning(Code::CongestionControlOff, "congestion control is off for RoCE's traffic"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inspect::facts::PortFacts;
    use crate::model::fabric::PortId;
    use crate::model::layout::Role;
    use crate::topology::hardware::Nic;

    fn said(qos: Qos, class: u8) -> Vec<String> {
        let (nic, facts) = (
            Nic::new(PortId { device: "a".into(), number: 1 }, None),
            PortFacts { qos, ..PortFacts::default() },
        );
        let rail = PortView { nic: &nic, role: Role::Rail, facts: &facts };
        let findings = [lossy(rail, class), uncontrolled(rail, class)].into_iter().flatten();
        findings
            .map(|it| {
                format!(
                    "{:?} {:?} {:?} {}",
                    it.code,
                    it.severity,
                    it.owner,
                    it.remedy.contains("NCCL_IB_TC=104")
                )
            })
            .collect()
    }

    #[test]
    fn only_a_class_that_was_chosen_and_misses_a_lossless_priority_warns() {
        let lossless =
            || Qos { pfc: Some(vec![3]), dscp: [(0, 0), (24, 3), (26, 3), (40, 5)].into(), ..Qos::default() };
        assert_eq!(said(lossless(), 160), ["QosMismatch Warn Job true"]);
        assert_eq!(said(lossless(), 0), ["RailLossy Info Node false"]);
        assert_eq!(said(Qos { pfc: Some(vec![]), ..lossless() }, 160), ["RailLossy Info Node false"]);
        assert_eq!(
            said(Qos { without_ecn: vec![3], ..lossless() }, 106),
            ["CongestionControlOff Warn Node false"]
        );
        for (qos, class) in [
            (lossless(), 106),
            (Qos { forced_class: Some(96), without_ecn: vec![0], ..lossless() }, 160),
            (Qos { dscp: [].into(), ..lossless() }, 160),
            (Qos::default(), 160),
        ] {
            assert_eq!(said(qos, class), [""; 0]);
        }
    }
}
