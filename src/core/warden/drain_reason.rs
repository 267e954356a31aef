//! The text that fabric-check stores in Slurm, as a node's drain reason or as its comment:
//!
//! ```text
//! FC:rail1 GPUDirect mlx5_1: GPU 0000:19:00.0: host memory passes, GPU memory fails (job 7)
//!    rail  label     port        GPU           evidence                                  job
//! ```
//!
//! Scripts match on this format, and a drained node keeps its reason across an upgrade, so it cannot change.
//! The rail and the label come first because `sinfo -R` shows only 20 characters.

use std::fmt;

use fabric_check_contract::config::HostList;
use fabric_check_contract::fault_label::FaultLabel;
use strum::VariantArray;

use crate::model::drain::ConfirmedFault;
use crate::model::finding::FaultKind;
use crate::wording::printable;

const PREFIX: &str = "FC:";
const MAX_BYTES: usize = 255;
/// In a reason's evidence, the host list of the witnesses follows this.
pub const CONFIRMED_WITH: &str = "confirmed with ";

/// Slurm appends these to the reason of a node that is turned off or rebooted.
const SLURM_SUFFIXES: [&str; 5] =
    ["Not responding", "reboot issued", "reboot complete", "reboot timed out", "ResumeTimeout reached"];

#[derive(Clone, Debug, PartialEq)]
pub struct DrainReason {
    /// A setting of the whole node has no rail, and prints as `FC:node`.
    pub rail: Option<u8>,
    pub label: ReasonLabel,
    pub port: Option<String>,
    /// The GPU's PCI address.
    pub gpu: Option<String>,
    pub evidence: String,
    pub job: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReasonLabel {
    Known(FaultLabel),
    /// Another version of fabric-check wrote the reason.
    Unknown(String),
}

/// Whether fabric-check wrote the start of this reason or comment. Someone may have added to it since.
pub fn is_ours(text: &str) -> bool {
    text.starts_with(PREFIX)
}

pub fn names_job(text: &str, job: u32) -> bool {
    text.contains(&job_suffix(job))
}

fn job_suffix(job: u32) -> String {
    format!(" (job {job})")
}

impl DrainReason {
    pub fn new(fault: &ConfirmedFault, job: u32) -> Self {
        let is_about_node = fault.port.is_none() && fault.key.kind == FaultKind::Setting;
        Self {
            rail: (!is_about_node).then_some(fault.key.rail),
            label: ReasonLabel::Known(fault.label),
            port: fault.port.as_ref().map(ToString::to_string),
            gpu: fault.key.gpu.clone(),
            evidence: fault.evidence.clone(),
            job,
        }
    }

    /// Parses a reason as Slurm shows it. A reason that anyone but Slurm has added to gives `None`, since
    /// that person may want the node to stay drained.
    pub fn parse(text: &str) -> Option<Self> {
        let (body, end) = text.strip_prefix(PREFIX)?.rsplit_once(" (job ")?;
        let (job, appended) = end.split_once(')')?;
        if !is_appended_by_slurm(appended) {
            return None;
        }
        let (head, details) = body.split_once(": ").unwrap_or((body, ""));
        let (scope, label_and_port) = head.split_once(' ')?;
        let rail = match scope {
            "node" => None,
            _ => Some(scope.strip_prefix("rail")?.parse().ok()?),
        };
        let (label, port) = split_label_and_port(label_and_port);
        let (gpu, evidence) = match details.strip_prefix("GPU ").and_then(|rest| rest.split_once(": ")) {
            Some((gpu, evidence)) => (Some(gpu), evidence),
            None => (None, details),
        };
        Some(Self {
            rail,
            label,
            port: port.map(String::from),
            gpu: gpu.map(String::from),
            evidence: evidence.into(),
            job: job.parse().ok()?,
        })
    }

    /// Parses a reason or a comment, and ignores whatever anyone has added to it.
    pub fn parse_start(text: &str) -> Option<Self> {
        let job_start = text.find(" (job ")?;
        Self::parse(&text[..=job_start + text[job_start..].find(')')?])
    }

    pub fn has_label(&self, label: FaultLabel) -> bool {
        self.label == ReasonLabel::Known(label)
    }

    /// The nodes that the fault was confirmed with.
    pub fn witnesses(&self) -> Option<HostList> {
        let (_, rest) = self.evidence.split_once(CONFIRMED_WITH)?;
        rest.split([';', ' ']).next()?.to_owned().try_into().ok()
    }
}

/// Slurm appends any number of [`SLURM_SUFFIXES`], and then `[user@time]`.
fn is_appended_by_slurm(mut appended: &str) -> bool {
    while let Some(rest) =
        SLURM_SUFFIXES.iter().find_map(|suffix| appended.strip_prefix(" : ")?.strip_prefix(suffix))
    {
        appended = rest;
    }
    let stamp = appended.strip_prefix(" [").and_then(|rest| rest.strip_suffix(']'));
    appended.is_empty() || stamp.is_some_and(|stamp| !stamp.contains(' '))
}

/// A label may have several words. After an unknown label, the last word is taken for the port.
fn split_label_and_port(words: &str) -> (ReasonLabel, Option<&str>) {
    for &label in FaultLabel::VARIANTS {
        let Some(rest) = words.strip_prefix(<&str>::from(label)) else { continue };
        if rest.is_empty() || rest.starts_with(' ') {
            return (ReasonLabel::Known(label), rest.strip_prefix(' '));
        }
    }
    match words.rsplit_once(' ') {
        Some((label, port)) => (ReasonLabel::Unknown(label.into()), Some(port)),
        None => (ReasonLabel::Unknown(words.into()), None),
    }
}

impl DrainReason {
    /// Whether the reason prints with all its evidence.
    pub fn fits(&self) -> bool {
        self.body().len() + job_suffix(self.job).len() <= MAX_BYTES
    }

    fn body(&self) -> String {
        let scope = self.rail.map_or("node".into(), |rail| format!("rail{rail}"));
        let label = match &self.label {
            ReasonLabel::Known(label) => label.into(),
            ReasonLabel::Unknown(label) => label.as_str(),
        };
        let port = self.port.as_ref().map(|port| format!(" {port}")).unwrap_or_default();
        let gpu = self.gpu.as_ref().map(|gpu| format!("GPU {gpu}: ")).unwrap_or_default();
        let body = format!("{PREFIX}{scope} {label}{port}: {gpu}{}", self.evidence);
        // scontrol strips double quotes.
        printable(&body).replace('"', "'")
    }
}

/// Prints one line. Long evidence is cut, so that the job always fits.
impl fmt::Display for DrainReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut body = self.body();
        let job = job_suffix(self.job);
        while body.len() + job.len() > MAX_BYTES {
            body.pop();
        }
        write!(out, "{body}{job}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::{option, sample};

    use super::*;
    use crate::model::drain::FaultKey;
    use crate::model::fabric::PortId;

    fn link_down() -> ConfirmedFault {
        ConfirmedFault {
            other_ports_in_doubt: Vec::new(),
            may_be_site_wide: false,
            key: FaultKey::rail(31),
            label: FaultLabel::LinkDown,
            port: Some(PortId { device: "rxe1".into(), number: 1 }),
            evidence: "port state DOWN at 0000:01:00.0".into(),
            blocker: None,
        }
    }

    #[test]
    fn a_reason_leads_with_rail_and_cause_and_is_one_short_line() {
        let reason = DrainReason::new(&link_down(), 7).to_string();
        assert_eq!(reason, "FC:rail31 link down rxe1: port state DOWN at 0000:01:00.0 (job 7)");
        assert!(reason[..20].contains("link down"));

        let fault = ConfirmedFault { evidence: "\"é\n".repeat(200), ..link_down() };
        let reason = DrainReason::new(&fault, 7).to_string();
        assert!(reason.len() <= 255 && reason.ends_with("(job 7)") && !reason.contains(['\n', '"']));
    }

    #[test]
    fn only_a_setting_without_a_port_is_about_the_whole_node() {
        let mut fault = ConfirmedFault { port: None, ..link_down() };
        assert_eq!(DrainReason::new(&fault, 7).rail, Some(31));
        fault.key.kind = FaultKind::Setting;
        assert!(DrainReason::new(&fault, 7).to_string().starts_with("FC:node link down: "));
    }

    #[test]
    fn the_reasons_of_the_released_version_parse_and_print_unchanged() {
        use FaultLabel::*;
        for (text, label, port, gpu) in [
            ("FC:rail1 dead mlx5_1: no answer; confirmed with n[1,3] (job 7)", Dead, Some("mlx5_1"), None),
            ("FC:rail0 corrupts mlx4_0:2: data arrives changed (job 7)", Corrupts, Some("mlx4_0:2"), None),
            (
                "FC:rail1 link down rxe1: port state DOWN at 0000:01:00.0 (job 7)",
                LinkDown,
                Some("rxe1"),
                None,
            ),
            (
                "FC:rail1 flapping rxe1: link down 2 times during the check (job 7)",
                Flapping,
                Some("rxe1"),
                None,
            ),
            ("FC:rail1 NIC gone rxe1: absent from sysfs (job 7)", NicGone, Some("rxe1"), None),
            ("FC:rail2 NIC gone: 1 of the 2 ports of rails.at_least (job 7)", NicGone, None, None),
            ("FC:rail1 no device rxe1: its file is missing (job 7)", NoDeviceFile, Some("rxe1"), None),
            ("FC:rail0 slow rxe0: sends at 9.00 Gb/s, against 60.0 (job 7)", Slow, Some("rxe0"), None),
            ("FC:rail0 path MTU rxe0: tiny transfers pass (job 7)", PathMtu, Some("rxe0"), None),
            ("FC:node IOMMU: the IOMMU translates (job 7)", Iommu, None, None),
            (
                "FC:rail0 GPUDirect rxe0: GPU 0000:19:00.0: GPU memory fails: data arrives changed (job 7)",
                GpuDirect,
                Some("rxe0"),
                Some("0000:19:00.0"),
            ),
        ] {
            let reason = DrainReason::parse(text).unwrap();
            assert!(reason.has_label(label), "{text}");
            assert_eq!((reason.port.as_deref(), reason.gpu.as_deref(), reason.job), (port, gpu, 7));
            assert_eq!(reason.to_string(), text);
        }
    }

    #[test]
    fn an_unknown_label_still_gives_the_port_and_the_gpu() {
        for label in ["hot", "bad cable", "slower"] {
            let text = format!("FC:rail1 {label} rxe1: GPU 0000:19:00.0: evidence (job 7)");
            let reason = DrainReason::parse(&text).unwrap();
            assert_eq!(reason.label, ReasonLabel::Unknown(label.into()));
            assert_eq!((reason.port.as_deref(), reason.gpu.as_deref()), (Some("rxe1"), Some("0000:19:00.0")));
            assert_eq!(reason.to_string(), text);
        }
    }

    #[test]
    fn a_reason_that_someone_has_added_to_does_not_parse() {
        let parses =
            |added| DrainReason::parse(&format!("FC:rail1 dead rxe1: no answer (job 7){added}")).is_some();
        assert_eq!(
            ["", " [root@2026-01-01T00:00:00]", "; RMA", " [keep out] [root@2026]"].map(parses),
            [true, true, false, false]
        );
        let rebooted = " : Not responding : reboot issued [slurm@2026]";
        assert_eq!(
            [rebooted, " : Not responding : fans", " : Low RealMemory"].map(parses),
            [true, false, false]
        );
    }

    prop_compose! {
        /// Each reason is short and printable, so that printing loses nothing.
        fn reasons()(
            rail in any::<Option<u8>>(),
            label in sample::select(FaultLabel::VARIANTS),
            port in option::of("[a-z0-9_]{1,20}(:[2-9])?"),
            gpu in option::of("0000:[0-9a-f]{2}:00\\.[0-7]"),
            evidence in "([a-zé0-9 ;:()\\[\\]]|: | \\(job 3\\)){0,15}",
            job in any::<u32>(),
        ) -> DrainReason {
            DrainReason { rail, label: ReasonLabel::Known(label), port, gpu, evidence, job }
        }
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded(1, ProptestConfig::with_cases(1000)))]

        #[test]
        fn a_printed_reason_parses_back_whatever_slurm_appends(
            reason in reasons(),
            suffixes in sample::subsequence(&SLURM_SUFFIXES[..], 0..=3),
            stamp in sample::select(&["", " [root@2026-01-01T00:00:00]"][..]),
        ) {
            let suffixes: String = suffixes.iter().flat_map(|suffix| [" : ", suffix]).collect();
            prop_assert_eq!(DrainReason::parse(&format!("{reason}{suffixes}{stamp}")), Some(reason));
        }

        #[test]
        fn long_or_unprintable_evidence_changes_no_other_field(
            reason in reasons(),
            evidence in "[a-zé\"\n\u{202e} :]{0,400}",
        ) {
            let text = DrainReason { evidence, ..reason.clone() }.to_string();
            prop_assert!(text.len() <= MAX_BYTES);
            let parsed = DrainReason::parse(&text).unwrap();
            prop_assert_eq!(parsed.to_string(), text);
            prop_assert_eq!(DrainReason { evidence: reason.evidence.clone(), ..parsed }, reason);
        }
    }
}
