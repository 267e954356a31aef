//! Messages for the user.

use std::io::{self, Write};

use fabric_check_contract::handoff::{PREFIX, printable};

/// Slurm's logging would put its own name in front, and `eprintln!` would panic on a closed stream.
pub fn tell_user(message: &str) {
    let _ = io::stderr().write_all(format!("{PREFIX} {}\n", printable(message)).as_bytes());
}
