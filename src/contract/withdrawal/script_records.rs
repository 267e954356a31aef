//! The lists of devices that `degrade` gives to a job's script.
//!
//! They have the device names of one node, and the script's steps inherit them on every node. So each list comes with
//! a record of what it replaced, from which a step works out each node's own list.

use crate::settings::{CONTAINER_PREFIXES, Change, Library, Variables, nvshmem, ucx};

/// The settings that `degrade` may set, apart from each library's list.
const OTHER_SETTINGS: [&str; 5] =
    [nvshmem::MAPPING, nvshmem::MAPPING_SWITCH, nvshmem::NAME_FILTER, nvshmem::CONF_FILE, ucx::TRANSPORTS];

fn record_name(name: &str) -> String {
    format!("SLURM_FABRIC_CHECK_REPLACED_{name}")
}

/// The record for `name`, which is being set to `list`.
pub(super) fn record(name: &str, list: &str, old: Option<&str>) -> Change {
    let replaced = old.map(|old| format!("\t{old}")).unwrap_or_default();
    (record_name(name), Some(format!("{list}{replaced}")))
}

/// The value that `name` would have without `degrade`. A value that the script has set since then stays.
fn original(name: &str, variable: Variables<'_>) -> Option<String> {
    let value = variable(name)?;
    let Some(record) = variable(&record_name(name)) else { return Some(value) };
    match record.strip_prefix(&value) {
        Some("") => None,
        rest => Some(rest.and_then(|rest| rest.strip_prefix('\t')).unwrap_or(&value).into()),
    }
}

/// The changes that take back a script's lists, and remove their records.
pub fn undo(variable: Variables<'_>) -> Vec<Change> {
    let settings = Library::ALL.into_iter().map(Library::variable).chain(OTHER_SETTINGS);
    let names = settings.flat_map(|name| {
        [""].into_iter().chain(CONTAINER_PREFIXES).map(move |prefix| format!("{prefix}{name}"))
    });
    let recorded = names.filter(|name| variable(&record_name(name)).is_some());
    recorded
        .flat_map(|name| [(name.clone(), original(&name, variable)), (record_name(&name), None)])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_list_that_degrade_has_set_is_taken_back() {
        for before in [None, Some(""), Some("mlx5")] {
            let (record_name, record) = record("A", "=mlx5_0:1", before);
            let original_of = |now: &str| {
                original("A", &|name| if name == record_name { record.clone() } else { Some(now.into()) })
            };
            assert_eq!(original_of("=mlx5_0:1").as_deref(), before);
            assert_eq!(original_of("mlx5_3").as_deref(), Some("mlx5_3"));
        }
    }
}
