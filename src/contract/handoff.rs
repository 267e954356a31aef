//! The names and values that pass between the plugin and the program.

use serde::{Deserialize, Serialize};

use crate::request::Request;
use crate::withdrawal::Withdrawal;

/// The exit status of a refused job, of every task of a refused step, and of a check that fails (`EX_UNAVAILABLE`).
pub const REFUSED: u8 = 69;

/// The exit status of a check that is inconclusive (`EX_TEMPFAIL`).
pub const INCONCLUSIVE: u8 = 75;

/// The start of every line that a user reads.
pub const PREFIX: &str = "fabric-check:";

/// The srun option that marks the probes' step, so that each of its nodes gets a warden.
pub const PROBE_OPTION: &str = "fabric-check-probe";

/// The value of [`PROBE_OPTION`] for a step that only looks at its nodes, and gets no wardens.
pub const LOOK_ONLY: &str = "look";

/// Starts the value of [`PROBE_OPTION`] for the step that has root note a refusal on the job. The note follows.
pub const NOTE_PREFIX: &str = "note:";

/// The launcher prints this line after its order once Slurm has requeued the job.
pub const REQUEUED: &str = "requeued";

/// The `oom_score_adj` of the check's processes. It counts as if each held all the memory that the job may have.
pub const FIRST_TO_BE_KILLED: &str = "1000";

/// The variable that tells a probe which descriptor leads to its warden.
pub const WARDEN_FD: &str = "FABRIC_CHECK_WARDEN_FD";

/// The program's command that salloc runs in place of the user's. It has the allocation checked, and then runs that.
pub const CHECK_THEN_RUN: &str = "check-then-run";

/// What a check decides about, as messages name it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Subject {
    /// The job's script, salloc's command, or the step of an srun that has made the job itself.
    Job,
    /// One step of a job that goes on afterwards.
    Step,
}

/// Why there is a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Flag,
    /// The site's default. The launcher does nothing if it finds that this does not cover the job after all.
    Default,
    /// The site's default, for a user who gave `off` where the site forbids that.
    Enforced,
}

/// What may set a task's variables after the plugin has, and so give a withdrawn rail back to the application.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum LaterChange {
    #[default]
    Nothing,
    /// A task prolog or another plugin, after which the task still sees the node's files.
    Prolog,
    Container,
}

/// What every task of the step does. The launcher prints this on its standard output for the plugin.
#[derive(Clone, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum TaskOrder {
    Start,
    #[strum(to_string = "degrade {1} {0}")]
    Degrade(Withdrawal, LaterChange),
    Refuse,
}

impl TaskOrder {
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "start" => Some(Self::Start),
            "refuse" => Some(Self::Refuse),
            _ => {
                let (later_change, withdrawal) = text.strip_prefix("degrade ")?.split_once(' ')?;
                Some(Self::Degrade(Withdrawal::parse(withdrawal)?, later_change.parse().ok()?))
            }
        }
    }
}

/// The order and the message for a check that could not be run at all.
pub fn without_a_verdict(request: Request, subject: Subject, problem: &str) -> (TaskOrder, String) {
    if request.strict {
        (TaskOrder::Refuse, format!("inconclusive, {subject} not started: {problem}"))
    } else {
        (TaskOrder::Start, format!("inconclusive, starting the {subject} anyway: {problem}"))
    }
}

/// Keeps text from a device, a library or a user from forging a line, steering a terminal, or reversing the
/// direction of the rest of its line.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() || changes_layout(character), " ")
}

/// Unicode's line separators, and its marks for the direction of text.
fn changes_layout(character: char) -> bool {
    matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_is_read_as_it_is_printed() {
        for text in ["start", "refuse", "degrade prolog 1 n[1-2]=mlx5_0:1+,mlx5_1:1-"] {
            assert_eq!(TaskOrder::parse(text).unwrap().to_string(), text);
        }
    }
}
