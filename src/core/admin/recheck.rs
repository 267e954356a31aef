//! Whether a drained node's test shows that it is repaired.

use fabric_check_contract::fault_label::FaultLabel;

use crate::model::finding::{Code, FaultKind, Finding, Severity};
use crate::model::layout::Role;
use crate::report::{NodeReport, OtherPort, Report, Status};
use crate::wording::figure;

/// A rail that was slow must reach this share of the best witness.
const FAST_ENOUGH: f32 = 0.8;

/// What Slurm adds to the reason of a node that is turned off or rebooted.
const SLURMS_NOTES: [&str; 5] =
    ["Not responding", "reboot issued", "reboot complete", "reboot timed out", "ResumeTimeout reached"];

/// What a drain reason of ours is about: `FC:rail1 dead mlx5_1: GPU 0000:19:00.0: ...`.
pub struct DrainReason<'a> {
    /// The words before the evidence, the last of which may be a port.
    head: &'a str,
    gpu: Option<&'a str>,
}

impl<'a> DrainReason<'a> {
    /// `None` if someone has added to it. Slurm itself adds its notes, and `[user@time]`.
    pub fn of(reason: &'a str) -> Option<Self> {
        let (job, rest) = reason.rsplit_once(" (job ")?.1.split_once(')')?;
        let after_note =
            |rest: &&'a str| SLURMS_NOTES.iter().find_map(|it| rest.strip_prefix(" : ")?.strip_prefix(it));
        let rest = std::iter::successors(Some(rest), after_note).last()?;
        let is_stamp = rest.starts_with(" [") && rest.ends_with(']') && rest.matches(' ').count() == 1;
        job.parse::<u32>().ok().filter(|_| rest.is_empty() || is_stamp)?;
        let (head, evidence) = reason.split_once(": ").unwrap_or((reason, ""));
        Some(Self {
            head,
            gpu: evidence.strip_prefix("GPU ").and_then(|rest| Some(rest.split_once(": ")?.0)),
        })
    }

    /// Only the full depth measures every rail alone.
    pub fn is_of_speed(&self) -> bool {
        self.head.split(' ').nth(1) == Some(FaultLabel::Slow.into())
    }

    /// A lost card may come back under another name, so the node's rails are counted instead.
    fn port(&self) -> Option<&str> {
        self.head.rsplit(' ').next().filter(|_| !self.head.contains(<&str>::from(FaultLabel::NicGone)))
    }

    /// An error says why the node stays drained.
    pub fn is_repaired(&self, report: &Report, node: &str) -> Result<(), String> {
        let stands = |it: &&Finding| {
            it.severity == Severity::Fail
                || it.code.is_unchecked()
                || matches!(it.code, Code::PortMissing | Code::RailUnstable)
                // The reason names only the first of several.
                || (self.gpu.is_some() && it.code == Code::GpuSkipped)
                || (self.is_of_speed() && it.fault_kind() == FaultKind::Speed)
        };
        let position = report.nodes.iter().position(|it| it.name == node);
        let own = report.findings_by_node().into_iter().filter(|it| Some(it.0) == position).map(|it| it.1);
        let general = report.findings.iter().filter(|it| it.hosts().is_none() || position.is_none());
        if let Some(finding) = own.chain(general).find(stands) {
            return Err(finding.message_with_port());
        }
        let Some(own) = position.map(|at| &report.nodes[at]).filter(|_| report.nodes.len() > 1) else {
            return Err("it was not tested with another node".into());
        };
        // Not by the finding, which also tells of the drops that a repair makes.
        if let Some(rail) = own.rails.iter().find(|it| it.strain.is_some_and(|strain| strain.link_drops > 0))
        {
            return Err(format!("{}: the link went down during the test", rail.id()));
        }
        let witnesses = || report.nodes.iter().filter(|it| it.name != node);
        let (count, usual) = (own.passed().count(), witnesses().map(|it| it.rails.len()).min().unwrap_or(0));
        if count == 0 || (self.port().is_none() && count < usual) {
            return Err(format!("{count} of its rails pass, and each witness has {usual}"));
        }
        let Some(port) = self.port() else { return Ok(()) };
        let is_no_rail = |it: &OtherPort| matches!(it.role, Role::Storage | Role::Management);
        if own.other_ports.iter().any(|it| it.id().to_string() == port && is_no_rail(it)) {
            return Err(format!("{port} is no rail; to test it, run this with NCCL_IB_HCA={port}"));
        }
        let rail =
            own.passed().find(|it| it.id().to_string() == port).ok_or(format!("{port} was not tested"))?;
        let result = match self.gpu {
            None => &rail.host,
            Some(gpu) => {
                let found =
                    [&rail.gpu].into_iter().chain(&rail.other_gpus).find(|it| it.pci.as_deref() == Some(gpu));
                found
                    .map(|it| &it.result)
                    .filter(|it| it.status == Status::Pass)
                    .ok_or(format!("the GPU {gpu} was not tested"))?
            }
        };
        if !self.is_of_speed() {
            return Ok(());
        }
        let like = witnesses().flat_map(NodeReport::passed).filter(|it| it.rail == rail.rail);
        let like =
            like.filter_map(|it| (if self.gpu.is_some() { &it.gpu.result } else { &it.host }).gbps_alone());
        // With one witness, every link has the suspect at one end.
        match (result.gbps_alone(), like.reduce(f32::max).filter(|_| witnesses().count() > 1)) {
            (Some(own), Some(best)) if own >= FAST_ENOUGH * best => Ok(()),
            (Some(own), Some(best)) => {
                Err(format!("{port} sends at {} Gb/s, and a witness at {}", figure(own), figure(best)))
            }
            _ => Err(format!("{port} could not be measured beside two witnesses")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, cluster, dead, examine_fully, examine_with, report, report_of, with_gpus};
    use crate::model::error_counters::ErrorCounters;
    use crate::model::finding::Owner;

    const DEAD: &str = "FC:rail1 dead rxe1: no answer (job 7)";
    const GPU: &str = "FC:rail1 GPUDirect rxe1: GPU 0000:81:00.0: fails (job 7)";

    fn refusal(reason: &str, report: &Report) -> String {
        DrainReason::of(reason).unwrap().is_repaired(report, "n2").err().unwrap_or_default()
    }

    #[test]
    fn only_a_pass_of_the_very_thing_answers() {
        let passed = report(cluster(3, 2), dead(&[]));
        assert_eq!([DEAD, "FC:rail2 NIC gone: 1 of 2 (job 7)"].map(|it| refusal(it, &passed)), ["", ""]);
        assert_eq!(refusal(DEAD, &report(cluster(3, 1), dead(&[]))), "rxe1 was not tested");
        assert_eq!(refusal(GPU, &passed), "the GPU 0000:81:00.0 was not tested");
        assert_eq!(refusal(GPU, &report_of(&examine_with(with_gpus(cluster(3, 2)), |_| PASS))), "");
    }

    #[test]
    fn a_lost_card_must_be_back_and_a_slow_rail_measured_beside_two_witnesses() {
        let mut nodes = cluster(2, 2);
        nodes[1].ports.pop();
        assert_eq!(
            refusal("FC:rail1 NIC gone rxe1: absent (job 7)", &report(nodes, dead(&[]))),
            "1 of its rails pass, and each witness has 2"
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
        assert_eq!([slow(3), slow(2)], ["", "rxe0 could not be measured beside two witnesses"]);
    }

    #[test]
    fn a_reason_that_someone_has_added_to_is_no_longer_ours() {
        let is_ours = |added| DrainReason::of(&format!("{DEAD}{added}")).is_some();
        assert_eq!(
            ["", " [root@2026-01-01T00:00:00]", "; RMA", " [keep out] [root@2026]"].map(is_ours),
            [true, true, false, false]
        );
        let rebooted = " : Not responding : reboot issued [slurm@2026]";
        assert_eq!(
            [rebooted, " : Not responding : fans", " : Low RealMemory"].map(is_ours),
            [true, false, false]
        );
    }

    #[test]
    fn a_fault_that_only_warns_when_it_returns_keeps_the_node_drained() {
        let passed = report(cluster(3, 2), dead(&[]));
        let with = |code, reason| {
            let mut report = passed.clone();
            report.add([Finding::new(code, Severity::Warn, Owner::Unknown, "again").on("n2")]);
            refusal(reason, &report)
        };
        assert_eq!([with(Code::RailUnstable, DEAD), with(Code::GpuSkipped, GPU)], ["again"; 2]);
        assert_eq!([with(Code::PortFlapping, DEAD), with(Code::GpuSkipped, DEAD)], [""; 2]);

        let mut dropped = passed;
        dropped.nodes[1].rails[1].strain = Some(ErrorCounters { link_drops: 1, ..ErrorCounters::default() });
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
