//! Decides whether the test of a drained or annotated node shows that the node is repaired.

use fabric_check_contract::fault_label::FaultLabel;

use crate::model::fabric::PortId;
use crate::model::finding::{Code, FaultKind, Finding, Owner, Severity};
use crate::model::layout::Role;
use crate::report::{NodeReport, OtherPort, RailReport, Report, Status};
use crate::warden::drain_policy::SlurmNodeNotes;
use crate::warden::drain_reason::{DrainReason, ReasonLabel};
use crate::wording::{figure, printable};

/// A rail that was slow must reach this share of the faster witness's rate.
const MIN_SPEED_SHARE: f32 = 0.8;

/// Why a node stays drained or annotated after its recheck.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NotRepaired {
    /// The text is the finding's message.
    #[error("{0}")]
    Finding(String),
    #[error("it was not tested with another node")]
    NoWitness,
    #[error("it has not reached {0} again; the fault may be a switch's")]
    StillUnreached(String),
    #[error("{0}: the link went down during the test")]
    LinkDropped(PortId),
    #[error("{passed} of its rails pass, and the other nodes in the test have {expected}")]
    TooFewRails { passed: usize, expected: usize },
    #[error("its drain reason names no port to test")]
    NoPortInReason,
    #[error("{0} is not one of the node's rails; to test it, run this with NCCL_IB_HCA={0}")]
    NotARail(String),
    #[error("{0} was not tested")]
    PortNotTested(String),
    #[error("the GPU {0} was not tested")]
    GpuNotTested(String),
    #[error("the GPU {0} still fails")]
    GpuFails(String),
    #[error("{port} sends at {} Gb/s, and another node in the test at {}", figure(*gbps), figure(*witness_gbps))]
    StillSlow { port: PortId, gbps: f32, witness_gbps: f32 },
    #[error("the speed of {0} could not be compared with that of two other nodes")]
    SpeedNotCompared(PortId),
}

/// What fabric-check has written about a node in Slurm.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub reason: DrainReason,
    /// The note is the node's drain reason, and not its comment.
    pub is_drain: bool,
}

impl Note {
    /// The drain reason comes before the comment. A text that someone has added to is no longer ours.
    pub fn of(notes: &SlurmNodeNotes) -> Option<Self> {
        let drain =
            notes.our_reason().and_then(DrainReason::parse).map(|reason| Self { reason, is_drain: true });
        drain.or_else(|| Self::of_comment(notes))
    }

    pub fn of_comment(notes: &SlurmNodeNotes) -> Option<Self> {
        Some(Self { reason: DrainReason::parse(notes.comment())?, is_drain: false })
    }

    /// Whether an inspection of the node settles the note, with no traffic and no witness.
    pub fn is_about_a_setting(&self) -> bool {
        use FaultLabel::{Acs, Bond, Driver, Firmware, Gdrcopy, Iommu, LowRate, Pcie, Qos};
        let labels = [LowRate, Bond, Pcie, Acs, Iommu, Firmware, Qos, Driver, Gdrcopy];
        !self.is_drain && labels.into_iter().any(|label| self.reason.has_label(label))
    }

    /// `findings` are those of the node's inspection.
    pub fn verify_setting(&self, findings: &[Finding]) -> Result<(), NotRepaired> {
        let remains =
            findings.iter().find(|finding| finding.code.is_unchecked() || self.is_repeated_by(finding));
        remains.map_or(Ok(()), |finding| Err(NotRepaired::Finding(finding.message_with_port())))
    }

    /// A comment may be about a mere warning, and then stays for as long as that does.
    pub fn verify_repair(&self, report: &Report, name: &str) -> Result<(), NotRepaired> {
        self.reason.verify_repair(report, name)?;
        match findings_of(report, name).find(|finding| !self.is_drain && self.is_repeated_by(finding)) {
            Some(finding) => Err(NotRepaired::Finding(finding.message_with_port())),
            None => Ok(()),
        }
    }

    fn is_repeated_by(&self, finding: &Finding) -> bool {
        let ReasonLabel::Known(label) = self.reason.label else { return finding.severity > Severity::Info };
        finding.severity > Severity::Info && label.entry().codes.contains(&finding.code)
    }
}

/// Whether the test has blamed the node itself for a fault that could drain it. Only wardens may then do so.
pub fn is_worth_confirming(report: &Report, name: &str) -> bool {
    findings_of(report, name).any(|finding| {
        finding.owner == Owner::Node && (finding.severity == Severity::Fail || finding.code == Code::RailSlow)
    })
}

fn findings_of<'a>(report: &'a Report, name: &str) -> impl Iterator<Item = &'a Finding> {
    let position = report.nodes.iter().position(|node| node.name == name);
    let by_node = report.findings_by_node().into_iter();
    by_node.filter(move |&(node, _)| Some(node) == position).map(|(_, finding)| finding)
}

impl DrainReason {
    /// A device's name may have spaces, and so may another version's label, so only the end of the words is compared.
    pub fn names_port(&self, port: &PortId) -> bool {
        let Some(words) = &self.port else { return false };
        let label = if let ReasonLabel::Unknown(label) = &self.label { label } else { "" };
        // A reason has no double quotes.
        format!("{label} {words}").ends_with(&format!(" {}", printable(&port.to_string()).replace('"', "'")))
    }

    /// Only a full check measures every rail alone.
    pub fn needs_full_check(&self) -> bool {
        self.has_label(FaultLabel::Slow)
    }

    /// A node is repaired if nothing on it fails, and the port and the GPU that its reason names have passed.
    pub fn verify_repair(&self, report: &Report, name: &str) -> Result<(), NotRepaired> {
        if let Some(finding) = blocking_finding(self, report, name) {
            return Err(NotRepaired::Finding(finding.message_with_port()));
        }
        let node = report.nodes.iter().find(|node| node.name == name).filter(|_| report.nodes.len() > 1);
        let node = node.ok_or(NotRepaired::NoWitness)?;
        let witnesses: Vec<_> = report.nodes.iter().filter(|node| node.name != name).collect();

        // The finding about a flapping link is no use here, since it also counts the drops that a repair causes.
        let has_dropped =
            |rail: &&RailReport| rail.error_counters.is_some_and(|counters| counters.link_drops > 0);
        if let Some(rail) = node.rails.iter().find(has_dropped) {
            return Err(NotRepaired::LinkDropped(rail.id()));
        }

        // A lost card may come back under another name, so the node's rails are counted instead.
        let lost_a_card = self.has_label(FaultLabel::NicGone);
        let passed = node.passed_ports().count();
        let expected = witnesses.iter().map(|witness| witness.rails.len()).min().unwrap_or(0);
        if passed == 0 || (lost_a_card && passed < expected) {
            return Err(NotRepaired::TooFewRails { passed, expected });
        }
        if lost_a_card {
            return Ok(());
        }

        let rail = passed_rail(self, node)?;
        let gbps = match &self.gpu {
            Some(address) => {
                let gpu = [&rail.gpu]
                    .into_iter()
                    .chain(&rail.other_gpus)
                    .find(|gpu| gpu.pci.as_ref() == Some(address));
                match gpu.map(|gpu| &gpu.result) {
                    Some(result) if result.status == Status::Pass => result.gbps_alone(),
                    Some(result) if result.status == Status::Fail => {
                        return Err(NotRepaired::GpuFails(address.clone()));
                    }
                    _ => return Err(NotRepaired::GpuNotTested(address.clone())),
                }
            }
            None => rail.host.gbps_alone(),
        };
        if self.has_label(FaultLabel::Slow) { verify_speed(self, rail, gbps, &witnesses) } else { Ok(()) }
    }
}

/// Gives the first finding, about this node or about the whole check, that keeps the node drained.
fn blocking_finding<'a>(reason: &DrainReason, report: &'a Report, name: &str) -> Option<&'a Finding> {
    let is_absent = report.nodes.iter().all(|node| node.name != name);
    let general = report.findings.iter().filter(|finding| finding.hosts().is_none() || is_absent);
    findings_of(report, name).chain(general).find(|finding| {
        (finding.severity == Severity::Fail && !is_dead_path_elsewhere(report, finding, name))
            || finding.code.is_unchecked()
            || matches!(finding.code, Code::PortMissing | Code::RailUnstable)
            // A reason names only the first of several broken GPUs or slow ports, so any of them counts.
            || (reason.gpu.is_some() && finding.code == Code::GpuSkipped)
            || (reason.has_label(FaultLabel::Slow) && finding.fault_kind() == FaultKind::Speed)
    })
}

/// Dead flows between other nodes show that the path is not this node's own, as half of a bond would be.
fn is_dead_path_elsewhere(report: &Report, finding: &Finding, name: &str) -> bool {
    let on_rail = report.paths.iter().filter(|paths| Some(paths.rail) == finding.rail);
    finding.code == Code::PathDead
        && on_rail
            .flat_map(|paths| &paths.dead_flows)
            .any(|flow| flow.from.node != name && flow.to.node != name)
}

/// Finds the port that the reason names among the node's rails that have passed.
pub(super) fn passed_rail<'a>(
    reason: &DrainReason,
    node: &'a NodeReport,
) -> Result<&'a RailReport, NotRepaired> {
    let words = reason.port.as_ref().ok_or(NotRepaired::NoPortInReason)?;
    let ids = node.rails.iter().map(RailReport::id).chain(node.other_ports.iter().map(OtherPort::id));
    let port = ids.filter(|id| reason.names_port(id)).max_by_key(|id| id.device.len());
    let port = port.ok_or_else(|| NotRepaired::PortNotTested(words.clone()))?;
    let is_not_a_rail = |other: &OtherPort| matches!(other.role, Role::Storage | Role::Management);
    if node.other_ports.iter().any(|other| other.id() == port && is_not_a_rail(other)) {
        return Err(NotRepaired::NotARail(port.to_string()));
    }
    node.passed_ports()
        .find(|rail| rail.id() == port)
        .ok_or_else(|| NotRepaired::PortNotTested(port.to_string()))
}

fn verify_speed(
    reason: &DrainReason,
    rail: &RailReport,
    gbps: Option<f32>,
    witnesses: &[&NodeReport],
) -> Result<(), NotRepaired> {
    let witness_gbps = witnesses
        .iter()
        .flat_map(|witness| witness.passed_ports())
        .filter(|other| other.rail == rail.rail)
        .filter_map(|other| {
            if reason.gpu.is_some() { other.gpu.result.gbps_alone() } else { other.host.gbps_alone() }
        })
        .reduce(f32::max);
    // With one witness, every link has the drained node at one end, so there is no rate to compare with.
    match gbps.zip(witness_gbps).filter(|_| witnesses.len() > 1) {
        Some((gbps, witness_gbps)) if gbps >= MIN_SPEED_SHARE * witness_gbps => Ok(()),
        Some((gbps, witness_gbps)) => Err(NotRepaired::StillSlow { port: rail.id(), gbps, witness_gbps }),
        None => Err(NotRepaired::SpeedNotCompared(rail.id())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, cluster, dead, examine_fully, examine_with, report, report_of, with_gpus};
    use crate::model::error_counters::ErrorCounters;

    const DEAD: &str = "FC:rail1 dead rxe1: no answer (job 7)";
    const GPU: &str = "FC:rail1 GPUDirect rxe1: GPU 0000:81:00.0: fails (job 7)";

    /// The text is empty if the node is repaired.
    fn refusal(reason: &str, report: &Report) -> String {
        let result = DrainReason::parse(reason).unwrap().verify_repair(report, "n2");
        result.err().map(|why| why.to_string()).unwrap_or_default()
    }

    #[test]
    fn only_a_pass_of_the_named_port_and_gpu_shows_a_repair() {
        let passed = report(cluster(3, 2), dead(&[]));
        assert_eq!(
            [DEAD, "FC:rail2 NIC gone: 1 of 2 (job 7)"].map(|reason| refusal(reason, &passed)),
            ["", ""]
        );
        assert_eq!(refusal(DEAD, &report(cluster(3, 1), dead(&[]))), "rxe1 was not tested");
        assert_eq!(refusal(GPU, &passed), "the GPU 0000:81:00.0 was not tested");
        assert_eq!(refusal(GPU, &report_of(&examine_with(with_gpus(cluster(3, 2)), |_| PASS))), "");
    }

    #[test]
    fn a_dead_path_keeps_a_node_drained_only_if_every_dead_flow_is_its_own() {
        let with_flows = |pairs: &[[u32; 2]]| {
            let report = report_of(&crate::fixtures::with_dead_flows(3, pairs));
            refusal("FC:rail0 dead rxe0: no answer (job 7)", &report)
        };
        assert_eq!(with_flows(&[[0, 1], [0, 2]]), "");
        assert!(with_flows(&[[0, 1], [1, 2]]).starts_with("a path between the switches is dead"));
    }

    #[test]
    fn a_lost_card_must_be_back_and_a_slow_rail_measured_beside_two_witnesses() {
        let mut nodes = cluster(2, 2);
        nodes[1].ports.pop();
        nodes[1].ports[0].pci = Some("another kind of node".into());
        assert_eq!(
            refusal("FC:rail1 NIC gone rxe1: absent (job 7)", &report(nodes, dead(&[]))),
            "1 of its rails pass, and the other nodes in the test have 2"
        );
        let mut nodes = cluster(3, 2);
        nodes[1].ports.pop();
        assert!(
            refusal("FC:rail1 NIC gone rxe1: absent (job 7)", &report(nodes, dead(&[])))
                .starts_with("has no port")
        );

        let slow = |nodes| {
            refusal(
                "FC:rail0 slow rxe0: 9 Gb/s (job 7)",
                &report_of(&examine_fully(cluster(nodes, 1), |_| PASS)),
            )
        };
        assert_eq!(
            [slow(3), slow(2)],
            ["", "the speed of rxe0 could not be compared with that of two other nodes"]
        );
    }

    #[test]
    fn an_unknown_label_needs_a_pass_of_its_port_and_a_reason_without_a_port_never_passes() {
        let passed = report(cluster(3, 2), dead(&[]));
        for label in ["hot", "bad cable", "dead cable"] {
            let on_port = |port| refusal(&format!("FC:rail1 {label} {port}: evidence (job 7)"), &passed);
            assert_eq!(on_port("rxe1"), "");
            assert!(on_port("rxe5").ends_with("rxe5 was not tested"));
        }
        for reason in ["FC:node hot: evidence (job 7)", "FC:node IOMMU: evidence (job 7)"] {
            assert_eq!(refusal(reason, &passed), "its drain reason names no port to test");
        }
    }

    #[test]
    fn a_device_whose_name_has_a_space_is_found_and_not_taken_for_another() {
        let mut nodes = cluster(3, 2);
        nodes[1].ports[0].id.device = "nic".into();
        nodes[1].ports[1].id.device = "my nic".into();
        let mut passed = report(nodes, dead(&[]));
        let reasons = ["dead", "bad cable"].map(|label| format!("FC:rail1 {label} my nic: evidence (job 7)"));
        assert_eq!(reasons.each_ref().map(|reason| refusal(reason, &passed)), ["", ""]);
        passed.nodes[1].rails[1].host.status = Status::Skipped;
        assert_eq!(reasons.map(|reason| refusal(&reason, &passed)), ["my nic was not tested"; 2]);
    }

    fn comment(text: &str) -> Note {
        Note::of(&SlurmNodeNotes::new(false, None, Some(text.into()))).unwrap()
    }

    #[test]
    fn a_comment_stays_while_its_own_warning_does() {
        let warning = |code| Finding::new(code, Severity::Warn, Owner::Node, "again").on_node("n2");
        let after = |code| {
            let mut report = report(cluster(3, 2), dead(&[]));
            report.add([warning(code)]);
            comment("FC:rail1 MTU rxe1: small (job 7)").verify_repair(&report, "n2").is_ok()
        };
        assert_eq!([Code::MtuMismatch, Code::FirmwareOld].map(after), [false, true]);

        let setting = comment("FC:node IOMMU: translates (job 7)");
        assert!(setting.is_about_a_setting() && !comment(DEAD).is_about_a_setting());
        let after = |code| setting.verify_setting(&[warning(code)]).is_ok();
        assert_eq!(
            [Code::IommuTranslating, Code::NotChecked, Code::FirmwareOld].map(after),
            [false, false, true]
        );
    }

    #[test]
    fn wardens_are_called_only_for_the_nodes_own_fault() {
        let is_called = |ports| is_worth_confirming(&report(cluster(3, 2), dead(ports)), "n2");
        assert_eq!(
            [&[(1, 1)][..], &[(0, 1)], &[(0, 1), (1, 1), (2, 1)]].map(is_called),
            [true, false, false]
        );
    }

    #[test]
    fn a_fault_that_only_warns_when_it_returns_keeps_the_node_drained() {
        let passed = report(cluster(3, 2), dead(&[]));
        let refusal_after = |code, reason| {
            let mut report = passed.clone();
            report.add([Finding::new(code, Severity::Warn, Owner::Unknown, "again").on_node("n2")]);
            refusal(reason, &report)
        };
        assert_eq!(
            [refusal_after(Code::RailUnstable, DEAD), refusal_after(Code::GpuSkipped, GPU)],
            ["again"; 2]
        );
        assert_eq!([refusal_after(Code::PortFlapping, DEAD), refusal_after(Code::GpuSkipped, DEAD)], [""; 2]);

        let mut dropped = passed;
        dropped.nodes[1].rails[1].error_counters =
            Some(ErrorCounters { link_drops: 1, ..ErrorCounters::default() });
        assert_eq!(refusal(DEAD, &dropped), "rxe1: the link went down during the test");
    }

    #[test]
    fn any_failure_of_the_node_or_of_the_check_keeps_it_drained() {
        assert!(
            refusal(DEAD, &report(cluster(3, 2), dead(&[(1, 0)]))).starts_with("rxe0: the port is ACTIVE")
        );
        assert_eq!(refusal(DEAD, &Report::unchecked(Code::CheckUnfinished, "cut short")), "cut short");
    }
}
