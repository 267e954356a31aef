//! The lists of devices that `degrade` gives to a job's script.
//!
//! They have the device names of one node, and the script's steps inherit them on every node. So each list comes with
//! a record of what it replaced, from which a step works out each node's own list.

use crate::settings::{Library, Places, SettingsFiles, Variables};
use crate::withdrawal::{Withdrawal, WithdrawalError};

fn record_name(name: &str) -> String {
    format!("SLURM_FABRIC_CHECK_REPLACED_{name}")
}

/// The name and value of the record for `name`, which is being set to `list`. `variable` gives the old values.
fn record(name: &str, list: &str, variable: Variables<'_>) -> (String, String) {
    let replaced = variable(name).map(|old| format!("\t{old}")).unwrap_or_default();
    (record_name(name), format!("{list}{replaced}"))
}

/// The value that `name` would have without `degrade`. A value that the script has set since then stays.
fn original(name: &str, variable: Variables<'_>) -> Option<String> {
    let value = variable(name)?;
    let Some(record) = variable(&record_name(name)) else { return Some(value) };
    match record.split_once('\t') {
        Some((list, replaced)) if list == value => Some(replaced.into()),
        _ => (record != value).then_some(value),
    }
}

/// A variable to set, or with `None` to unset.
pub type Change = (String, Option<String>);

/// The changes that take back a script's lists, and remove their records.
pub fn undo(variable: Variables<'_>) -> Vec<Change> {
    let names = Library::ALL.into_iter().map(Library::variable);
    let recorded = names.filter(|name| variable(&record_name(name)).is_some());
    recorded.flat_map(|name| [(name.into(), original(name, variable)), (record_name(name), None)]).collect()
}

/// The changes that keep a task on `node` off the withdrawn rails. Those for a job's script come with their records.
pub fn withdraw(
    withdrawal: &Withdrawal,
    node: Option<&str>,
    is_script: bool,
    variable: Variables<'_>,
) -> Result<Vec<Change>, WithdrawalError> {
    let before_degrade = |name: &str| original(name, variable);
    let mut changes = undo(variable);
    let files = SettingsFiles::read(&Places::of_job(variable), variable);
    let in_files = |name: &str| Some(files.settings.iter().find(|line| line.name == name)?.value.clone());
    for (name, list) in withdrawal.variables(node, &|name| before_degrade(name).or_else(|| in_files(name)))? {
        let (record_name, record) = record(name, &list, &before_degrade);
        changes.push((name.into(), Some(list)));
        changes.extend(is_script.then_some((record_name, Some(record))));
    }
    Ok(changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_list_that_degrade_has_set_is_taken_back() {
        for before in [None, Some(""), Some("mlx5")] {
            let (record_name, record) = record("A", "=mlx5_0:1", &|_| before.map(String::from));
            let original_of = |now: &str| {
                original("A", &|name| Some(if name == record_name { record.clone() } else { now.into() }))
            };
            assert_eq!(original_of("=mlx5_0:1").as_deref(), before);
            assert_eq!(original_of("mlx5_3").as_deref(), Some("mlx5_3"));
        }
    }
}
