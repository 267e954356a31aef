//! The contract between the plugin and the program.

use std::fmt;

use crate::withdrawal::Withdrawal;

/// The exit status of every task of a refused step, and of a failed `run` (`EX_UNAVAILABLE`).
pub const REFUSED: u8 = 69;

/// Starts every line that a user reads.
pub const PREFIX: &str = "fabric-check:";

/// The srun option that marks the sibling step, so that each of its nodes gets a warden.
pub const PROBE_OPTION: &str = "fabric-check-probe";

/// Tells a probe which descriptor leads to its warden.
pub const WARDEN_FD: &str = "FABRIC_CHECK_WARDEN_FD";

/// What every task of the step does. `launch` prints it on its standard output.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskOrder {
    Start,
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

impl fmt::Display for TaskOrder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => out.write_str("start"),
            Self::Degrade(withdrawal) => write!(out, "degrade {withdrawal}"),
            Self::Refuse => out.write_str("refuse"),
        }
    }
}

/// Keeps text from a device, a library or a user from forging a line, steering a terminal, or turning
/// the rest of its line around.
pub fn printable(text: &str) -> String {
    let is_layout = |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() || is_layout(c), " ")
}
