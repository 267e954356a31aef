//! The names and values that pass between the plugin and the program.

use crate::withdrawal::Withdrawal;

/// The exit status of every task of a refused step, and of a failed `run` (`EX_UNAVAILABLE`).
pub const REFUSED: u8 = 69;

/// The start of every line that a user reads.
pub const PREFIX: &str = "fabric-check:";

/// The srun option that marks the probes' step, so that each of its nodes gets a warden.
pub const PROBE_OPTION: &str = "fabric-check-probe";

/// The value of [`PROBE_OPTION`] for a step that only looks at its nodes, and gets no wardens.
pub const LOOK_ONLY: &str = "look";

/// The launcher prints this line after its order once Slurm has requeued the job.
pub const REQUEUED: &str = "requeued";

/// The `oom_score_adj` of the check's processes. It counts as if each held all the memory that the job may have.
pub const FIRST_TO_BE_KILLED: &str = "1000";

/// The variable that tells a probe which descriptor leads to its warden.
pub const WARDEN_FD: &str = "FABRIC_CHECK_WARDEN_FD";

/// What every task of the step does. The launcher prints this on its standard output for the plugin.
#[derive(Clone, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum TaskOrder {
    Start,
    #[strum(to_string = "degrade {0}")]
    Degrade(Withdrawal),
    Refuse,
}

impl TaskOrder {
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "start" => Some(Self::Start),
            "refuse" => Some(Self::Refuse),
            _ => Withdrawal::parse(text.strip_prefix("degrade ")?).map(Self::Degrade),
        }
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
        for text in ["start", "refuse", "degrade 1 n[1-2]=mlx5_0:1+,mlx5_1:1-"] {
            assert_eq!(TaskOrder::parse(text).unwrap().to_string(), text);
        }
    }
}
