//! How NVSHMEM reads its files, its switches, its numbers and its lists of devices.

use super::c_library::{self, before_comment, int, is_space};
use super::library::{Library, Release, Variables};
use super::selection::{Entry, NameFilter, Ports, Selection};

pub const MAPPING: &str = "NVSHMEM_HCA_PE_MAPPING";
/// This switch has NVSHMEM assign NICs by local rank, and not by distance.
pub const MAPPING_SWITCH: &str = "NVSHMEM_ENABLE_NIC_PE_MAPPING";
pub const NAME_FILTER: &str = "NVSHMEM_HCA_PREFIX";
pub const CONF_FILE: &str = "NVSHMEM_CONF_FILE";

pub(super) const SYSTEM_FILE: &str = "/etc/nvshmem.conf";
pub(super) const FIRST_WITH_FILES: Release = Release(3, 6, 0);
/// Before this, only the transports for mlx5 heed [`NAME_FILTER`], and it cannot exclude.
const FIRST_WITH_COMMON_FILTER: Release = Release(3, 5, 0);
/// From this release on, a list does nothing without [`MAPPING_SWITCH`].
pub const FIRST_TO_NEED_SWITCH: Release = Release(3, 8, 0);
pub(super) const CHANGES: &[Release] =
    &[FIRST_TO_NEED_SWITCH, FIRST_WITH_FILES, FIRST_WITH_COMMON_FILTER, Release::OLDEST];

const LINE_BUFFER_BYTES: usize = 4096;

pub(super) fn parse_file(bytes: &[u8]) -> Vec<(String, String)> {
    let setting = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        let (name, value) = line.split_once('=')?;
        let value = before_comment(value.trim_matches(is_space), '#').trim_matches(is_space);
        let name = name.trim_matches(is_space);
        (!name.starts_with('#')).then(|| (name.into(), value.into()))
    };
    c_library::lines(bytes, LINE_BUFFER_BYTES).filter_map(setting).collect()
}

pub(super) fn number(text: &str) -> i64 {
    int(text, None).into()
}

/// A switch that is set is on, even by `off` or an empty value, unless it starts with one of these characters.
pub fn is_on(name: &str, variable: Variables<'_>) -> bool {
    variable(name).is_some_and(|value| !value.starts_with(['0', 'n', 'N', 'f', 'F']))
}

pub fn has_ibgda(variable: Variables<'_>) -> bool {
    is_on("NVSHMEM_IB_ENABLE_IBGDA", variable)
}

/// The transports that the job's settings start, of those that choose among the ports of libibverbs.
pub fn verbs_transports(variable: Variables<'_>) -> Vec<&'static str> {
    let remote = variable("NVSHMEM_REMOTE_TRANSPORT").unwrap_or("ibrc".into());
    let remote = ["ibrc", "ibdevx", "gpunetio"].into_iter().find(|name| remote.eq_ignore_ascii_case(name));
    remote.into_iter().chain(has_ibgda(variable).then_some("ibgda")).collect()
}

pub fn name_filter(transport: &str, release: Release, variable: Variables<'_>) -> Option<NameFilter> {
    if release < FIRST_WITH_COMMON_FILTER {
        let part = variable(NAME_FILTER).unwrap_or("mlx5".into());
        return (transport != "ibrc").then_some(NameFilter { part, excludes: false });
    }
    let text = variable(NAME_FILTER).unwrap_or("^smi".into());
    Some(NameFilter { part: text.strip_prefix('^').unwrap_or(&text).into(), excludes: text.starts_with('^') })
}

/// An entry is `NAME`, `NAME:PORT` or `NAME:PORT:COUNT`.
fn entries(list: &str, has_counts: bool) -> Vec<Entry> {
    let entry = |word: &str| {
        let mut numbers = word.split(':').skip(1).map(|field| int(field, Some(10)));
        let ports = numbers.next().map_or(Ports::All, Ports::numbered);
        let count = numbers.next().filter(|_| has_counts).map_or(1, |count| count.try_into().unwrap_or(0));
        Entry { count, ..Entry::new(word, ports) }
    };
    let words = list.strip_prefix('^').unwrap_or(list).split(',');
    words.map(entry).filter(|entry| !entry.name.is_empty()).collect()
}

pub(super) fn selection(release: Release, variable: Variables<'_>) -> Selection {
    let heeds_lists = release < FIRST_TO_NEED_SWITCH || is_on(MAPPING_SWITCH, variable);
    let [list, mapping] =
        [Library::Nvshmem.variable(), MAPPING].map(|name| variable(name).filter(|_| heeds_lists));
    let transport = verbs_transports(variable).first().copied().unwrap_or("ibrc");
    let unlisted = Selection {
        filter: name_filter(transport, release, variable),
        keeps_to_one_link_layer: release >= FIRST_TO_NEED_SWITCH && list.is_none() && mapping.is_none(),
        ..Selection::everything(Library::Nvshmem)
    };
    let [list, mapping] = [list, mapping].map(Option::unwrap_or_default);
    match (entries(&list, false), entries(&mapping, true)) {
        (entries, _) if !entries.is_empty() => {
            Selection { has_list: true, excludes: list.starts_with('^'), entries, ..unlisted }
        }
        (_, entries) if !entries.is_empty() => {
            Selection { variable: MAPPING, has_list: true, entries, ..unlisted }
        }
        _ => unlisted,
    }
}
