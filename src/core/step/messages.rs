//! The lines between the launcher and the probes, which srun carries on the probes' standard input and output.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::job_reuse::NodeNeeds;
use super::look::NodeLinks;
use super::pieces;
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::phases::PhaseTimes;
use crate::report::Report;
use crate::report::inspection::NodeInspection;

/// How often a probe repeats its [`ProbeMessage::Heartbeat`].
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// This marks a probe's lines, since a task prolog may write to the same stream.
///
/// The tag, `Heartbeat` and `GaveUp` are the same in every version. The probes compare versions only in their first
/// all-gather, so a step that mixes versions needs these to get that far, and to say what is wrong.
const TAG: &str = "fabric-check/1 ";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ProbeMessage {
    /// The number rises as the probe enters and leaves each all-gather. An all-gather that never ends delivers
    /// nothing, so this is the only way to tell which node holds it up.
    #[serde(rename = "Stage")]
    Heartbeat(u32),
    /// The probe's attempt to connect to the exchange has ended, whether or not it has succeeded.
    TriedToConnect,
    Piece(String),
    /// The pieces so far make up a report, which replaces any report with a lower number.
    EndOfReport(usize),
    /// The pieces so far make up the node's inspection.
    EndOfInspection,
    /// The pieces so far make up the readings of the node's links.
    EndOfLinks,
    /// The pieces so far say what the step's own check would test on this node.
    EndOfNeeds,
    /// The job's memory limit leaves too little for a check on this node.
    NoRoom(String),
    /// What the node's warden did about one fault of the traffic test.
    DrainOutcome(FaultKey, DrainOutcome),
    /// The node's inspection has found something for its comment. The launcher lets only a few nodes call slurmctld.
    AsksToAnnotate,
    Annotated(DrainOutcome),
    /// The warden could not update the node's history or its comment.
    UpkeepError(String),
    /// What the check is doing, for the user's terminal.
    Progress(String),
    GaveUp(String),
    /// The probe has given up because it could not connect to PMIx. PMI-2 may still work.
    LacksPmix(String),
    Done(PhaseTimes),
}

/// Marks an error that keeps a probe from connecting to PMIx.
#[derive(Debug, thiserror::Error)]
#[error("PMIx cannot be used")]
pub struct PmixUnusable;

impl ProbeMessage {
    pub fn line(&self, node: &str) -> String {
        format!("{TAG}{}\n", serde_json::to_string(&(node, self)).unwrap_or_default())
    }

    /// Gives the node and its message, or `None` for a line that is not a probe's.
    pub fn parse(line: &str) -> Option<(String, Self)> {
        let (_, json) = line.split_once(TAG)?;
        serde_json::from_str(json).ok()
    }

    pub fn of_report(report: &Report, number: usize) -> Vec<Self> {
        Self::in_pieces(report, Self::EndOfReport(number))
    }

    pub fn of_inspection(inspection: &NodeInspection) -> Vec<Self> {
        Self::in_pieces(inspection, Self::EndOfInspection)
    }

    pub fn of_links(links: &NodeLinks) -> Vec<Self> {
        Self::in_pieces(links, Self::EndOfLinks)
    }

    pub fn of_needs(needs: &NodeNeeds) -> Vec<Self> {
        Self::in_pieces(needs, Self::EndOfNeeds)
    }

    /// A probe's last message.
    pub fn of_end<T>(result: &anyhow::Result<T>, times: PhaseTimes) -> Self {
        match result {
            Ok(_) => Self::Done(times),
            Err(error) if error.is::<PmixUnusable>() => Self::LacksPmix(format!("{error:#}")),
            Err(error) => Self::GaveUp(format!("{error:#}")),
        }
    }

    fn in_pieces(value: &impl Serialize, end: Self) -> Vec<Self> {
        pieces::split(value).into_iter().map(Self::Piece).chain([end]).collect()
    }
}

/// Every probe reads each of these.
#[derive(Clone, Debug, PartialEq)]
pub enum LauncherMessage {
    /// All probes have started, so the exchange may begin. The launcher will wait this much longer.
    Begin(Duration),
    MayAnnotate(String),
}

impl fmt::Display for LauncherMessage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Begin(time_left) => write!(out, "begin {}", time_left.as_millis()),
            Self::MayAnnotate(node) => write!(out, "annotate {node}"),
        }
    }
}

impl LauncherMessage {
    pub fn parse(line: &str) -> Option<Self> {
        match line.split_once(' ')? {
            ("begin", millis) => Some(Self::Begin(Duration::from_millis(millis.parse().ok()?))),
            ("annotate", node) => Some(Self::MayAnnotate(node.into())),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_that_every_version_shares_do_not_change() {
        assert_eq!(ProbeMessage::Heartbeat(0).line("n1"), "fabric-check/1 [\"n1\",{\"Stage\":0}]\n");
        let gave_up = ProbeMessage::GaveUp("why".into());
        assert_eq!(gave_up.line("n1"), "fabric-check/1 [\"n1\",{\"GaveUp\":\"why\"}]\n");
    }

    #[test]
    fn each_of_the_launchers_messages_reads_back() {
        for message in
            [LauncherMessage::Begin(Duration::from_millis(26_500)), LauncherMessage::MayAnnotate("n2".into())]
        {
            assert_eq!(LauncherMessage::parse(&message.to_string()), Some(message));
        }
        assert_eq!(LauncherMessage::parse("begin soon"), None);
    }
}
