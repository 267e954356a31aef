//! What a warden does to its node about a confirmed fault, and in which words.

use fabric_check_contract::config::{Drain, DrainAction};

use crate::model::drain::{ConfirmedFault, FaultKey};
use crate::model::finding::FaultKind;
use crate::model::node::Annotation;
use crate::wording::printable;

/// Starts every reason and comment of ours.
const MARK: &str = "FC:";
const MAX_REASON: usize = 255;

impl ConfirmedFault {
    pub fn annotation(&self) -> Annotation {
        Annotation { port: self.port.clone(), gpu: self.key.gpu.clone(), concern: self.key.kind }
    }

    /// `sinfo -R` shows 20 characters, so the rail and the cause come first.
    pub fn reason(&self, job: u32) -> String {
        let Self { key: FaultKey { rail, gpu, kind: concern }, label, port, evidence, .. } = self;
        let place = if port.is_none() && *concern == FaultKind::Setting {
            "node".into()
        } else {
            format!("rail{rail}")
        };
        let (job, port) = (job_note(job), port.as_ref().map(|port| format!(" {port}")).unwrap_or_default());
        let gpu = gpu.as_ref().map(|gpu| format!("GPU {gpu}: ")).unwrap_or_default();
        let text = printable(&format!("{MARK}{place} {label}{port}: {gpu}{evidence}"));
        let fitting = text.char_indices().take_while(|(at, c)| at + c.len_utf8() <= MAX_REASON - job.len());
        // scontrol strips double quotes.
        fitting.map(|(_, c)| if c == '"' { '\'' } else { c }).chain(job.chars()).collect()
    }
}

fn job_note(job: u32) -> String {
    format!(" (job {job})")
}

/// How many nodes have a drain reason of ours.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DrainCount {
    cluster: usize,
    /// Counted for the job, since its user can start any number of steps.
    job: usize,
}

impl DrainCount {
    pub fn of(reasons: impl Iterator<Item = String>, job: u32) -> Self {
        let (ours, note): (Vec<_>, _) = (reasons.filter(|it| it.starts_with(MARK)).collect(), job_note(job));
        Self { cluster: ours.len(), job: ours.iter().filter(|reason| reason.contains(&note)).count() }
    }

    fn and_one_more(self) -> Self {
        Self { cluster: self.cluster + 1, job: self.job + 1 }
    }

    /// The cap that this many drains break.
    pub fn excess(self, policy: &Drain) -> Option<&'static str> {
        if self.cluster > policy.max_per_cluster {
            Some("the cluster's cap on drains is reached")
        } else if self.job > policy.max_per_step {
            Some("the job's cap on drains is reached")
        } else {
            None
        }
    }
}

/// What Slurm has on a node.
#[derive(Debug, Default, PartialEq)]
pub struct SlurmNodeNotes {
    pub reason: Option<String>,
    comment: Option<String>,
}

impl SlurmNodeNotes {
    /// With no accounting storage, Slurm 24.11 leaves the reason on a node that has been resumed.
    pub fn new(drained: bool, reason: Option<String>, comment: Option<String>) -> Self {
        Self { reason: reason.filter(|reason| drained || !reason.starts_with(MARK)), comment }
    }

    pub fn our_reason(&self) -> Option<&str> {
        self.reason.as_deref().filter(|reason| reason.starts_with(MARK))
    }

    pub fn comment(&self) -> &str {
        self.comment.as_deref().unwrap_or_default()
    }

    pub fn has_our_comment(&self) -> bool {
        self.comment.as_ref().is_some_and(|comment| comment.starts_with(MARK))
    }
}

#[derive(Debug, PartialEq)]
pub enum DrainDecision {
    Drain,
    /// Each of the others says why it is not more.
    Annotate(String),
    Leave(String),
    AlreadyDrained,
}

/// `drained` is `None` if it could not be counted.
pub fn decide(
    doubt: Option<&str>,
    policy: &Drain,
    notes: &SlurmNodeNotes,
    drained: Option<DrainCount>,
) -> DrainDecision {
    let ours = |text: &String| text.starts_with(MARK);
    let restraint = match (doubt, drained) {
        _ if notes.reason.as_ref().is_some_and(ours) => return DrainDecision::AlreadyDrained,
        (Some(doubt), _) => doubt,
        _ if policy.action != DrainAction::Drain || policy.max_per_step == 0 => {
            "the site has chosen not to drain"
        }
        _ if notes.reason.is_some() => "it already has someone else's drain reason",
        (None, None) => "the cluster's drained nodes could not be counted",
        (None, Some(drained)) => match drained.and_one_more().excess(policy) {
            Some(cap) => cap,
            None => return DrainDecision::Drain,
        },
    };
    if notes.comment.as_ref().is_none_or(ours) {
        DrainDecision::Annotate(restraint.into())
    } else {
        DrainDecision::Leave(format!("{restraint}, and its comment is someone else's"))
    }
}

#[cfg(test)]
mod tests {
    use fabric_check_contract::fault_label::FaultLabel;

    use super::*;
    use crate::model::fabric::PortId;

    fn notes(reason: Option<&str>, comment: Option<&str>) -> SlurmNodeNotes {
        SlurmNodeNotes { reason: reason.map(String::from), comment: comment.map(String::from) }
    }

    #[test]
    fn a_reason_leads_with_rail_and_cause_and_is_one_short_line() {
        let mut conviction = ConfirmedFault {
            key: FaultKey::rail(31),
            label: FaultLabel::LinkDown,
            port: Some(PortId { device: "rxe1".into(), number: 1 }),
            evidence: "port state DOWN at 0000:01:00.0".into(),
            blocker: None,
        };
        assert_eq!(conviction.reason(7), "FC:rail31 link down rxe1: port state DOWN at 0000:01:00.0 (job 7)");
        assert!(conviction.reason(7)[..20].contains("link down"));

        conviction.evidence = "\"é\n".repeat(200);
        let reason = conviction.reason(7);
        assert!(reason.len() <= 255 && reason.ends_with("(job 7)") && !reason.contains(['\n', '"']));
    }

    #[test]
    fn a_drain_needs_no_doubt_a_count_and_room_under_the_cap() {
        let (policy, clean) = (Drain::default(), SlurmNodeNotes::default());
        let tally = |cluster, job| Some(DrainCount { cluster, job });
        assert_eq!(decide(None, &policy, &clean, tally(7, 1)), DrainDecision::Drain);
        for (doubt, drained) in
            [(Some("why"), tally(0, 0)), (None, None), (None, tally(8, 0)), (None, tally(2, 2))]
        {
            assert!(matches!(decide(doubt, &policy, &clean, drained), DrainDecision::Annotate(_)));
        }
    }

    #[test]
    fn only_our_reasons_are_counted() {
        let reasons =
            ["FC:rail0 dead (job 7) [root@2026-01-01]", "FC:rail0 dead (job 77)", "bad fan (job 7)"];
        assert_eq!(
            DrainCount::of(reasons.map(String::from).into_iter(), 7),
            DrainCount { cluster: 2, job: 1 }
        );
    }

    #[test]
    fn the_site_sets_the_most_that_is_done() {
        let under = |action| {
            decide(
                None,
                &Drain { action, ..Drain::default() },
                &SlurmNodeNotes::default(),
                Some(DrainCount::default()),
            )
        };
        assert!(matches!(under(DrainAction::Annotate), DrainDecision::Annotate(_)));
        assert_eq!(under(DrainAction::Drain), DrainDecision::Drain);
    }

    #[test]
    fn other_peoples_words_are_never_replaced() {
        let with = |doubt, notes| decide(doubt, &Drain::default(), &notes, Some(DrainCount::default()));
        assert!(matches!(with(None, notes(Some("bad fan"), None)), DrainDecision::Annotate(_)));
        assert!(matches!(with(None, notes(Some("bad fan"), Some("RMA 12"))), DrainDecision::Leave(_)));
        assert!(matches!(with(Some("why"), notes(None, Some("FC:old"))), DrainDecision::Annotate(_)));
        assert_eq!(with(None, notes(None, Some("RMA 12"))), DrainDecision::Drain);
        assert_eq!(with(None, notes(Some("FC:rail0 dead"), None)), DrainDecision::AlreadyDrained);
    }
}
