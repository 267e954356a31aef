//! The contract between the plugin and the program.

/// The exit status of every task of a refused step, and of a failed `run` (`EX_UNAVAILABLE`).
pub const REFUSED: u8 = 69;

/// Starts every line that a user reads.
pub const PREFIX: &str = "fabric-check:";

/// `launch` prints one of these on its standard output.
pub const START: &str = "start";
pub const REFUSE: &str = "refuse";

/// The srun option that marks the sibling step, so that each of its nodes gets a warden.
pub const PROBE_OPTION: &str = "fabric-check-probe";

/// Tells a probe which descriptor leads to its warden.
pub const WARDEN_FD: &str = "FABRIC_CHECK_WARDEN_FD";
