//! Changes to the variables of a process that is about to start.

use std::ffi::OsStr;
use std::process::Command;

/// Sets each variable, or with `None` unsets it.
pub fn change_variables<N: AsRef<OsStr>, V: AsRef<OsStr>>(
    command: &mut Command,
    changes: impl IntoIterator<Item = (N, Option<V>)>,
) {
    for (name, value) in changes {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}
