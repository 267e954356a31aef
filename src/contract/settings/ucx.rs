//! How UCX reads its files, its numbers, and its lists of devices and transports.

use super::c_library::{self, before_comment, is_space, leading_integer};
use super::library::{Library, Release, Variables};
use super::selection::{Entry, Ports, Selection};

pub const TRANSPORTS: &str = "UCX_TLS";

pub(super) const SYSTEM_FILE: &str = "/etc/ucx/ucx.conf";
/// This release also moved the file beside the library from `../etc` to `../etc/ucx`.
pub(super) const FIRST_WITH_CONDITIONS: Release = Release(1, 17, 0);
/// This release also began to take `^`.
const FIRST_WITH_BARE_NAMES: Release = Release(1, 21, 0);
const FIRST_WITH_RANGES: Release = Release(1, 22, 0);
pub(super) const CHANGES: &[Release] =
    &[FIRST_WITH_RANGES, FIRST_WITH_BARE_NAMES, FIRST_WITH_CONDITIONS, Release::OLDEST];

const LINE_BUFFER_BYTES: usize = 200;
const MAX_ENTRIES: usize = 128;
/// With one of these keys, the rest of a section is only for some machines.
const CONDITIONS: [&str; 3] = ["CPU vendor", "CPU model", "Product name"];

/// The file is in the INI format. A section with a condition is left out, since it tests UCX's own names for CPUs.
pub(super) fn parse_file(bytes: &[u8], release: Release) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    let mut previous_name = String::new();
    let mut is_conditional = false;
    for (index, line) in c_library::lines(bytes, LINE_BUFFER_BYTES).enumerate() {
        let line = String::from_utf8_lossy(line);
        let text =
            line.strip_prefix('\u{feff}').filter(|_| index == 0).unwrap_or(&line).trim_matches(is_space);
        let (name, value) = if text.is_empty() || text.starts_with([';', '#']) {
            continue;
        } else if !previous_name.is_empty() && line.starts_with(is_space) {
            // An indented line continues the one before, and UCX keeps only the last piece.
            (previous_name.clone(), text)
        } else if text.starts_with('[') {
            if before_comment(text, ';').contains(']') {
                (previous_name, is_conditional) = (String::new(), false);
            }
            continue;
        } else if let Some((name, value)) = before_comment(text, ';').split_once(['=', ':']) {
            (name.trim_matches(is_space).into(), value.trim_matches(is_space))
        } else {
            continue;
        };
        is_conditional |= release >= FIRST_WITH_CONDITIONS && CONDITIONS.contains(&name.as_str());
        previous_name.clone_from(&name);
        settings.extend((!is_conditional).then(|| (name, value.into())));
    }
    settings
}

/// A P_Key is hexadecimal, and other numbers are decimal. `auto` is no number.
pub(super) fn number(name: &str, text: &str) -> Option<i64> {
    let number = if name.ends_with("_PKEY") {
        leading_integer(text.to_ascii_lowercase().strip_prefix("0x")?, Some(16))
    } else {
        leading_integer(text, Some(10))
    };
    number?.try_into().ok()
}

/// False if `UCX_TLS` keeps UCX to TCP, which a list of RDMA ports would leave with nothing to use.
pub(super) fn uses_rdma(variable: Variables<'_>) -> bool {
    let Some(list) = variable(TRANSPORTS).filter(|list| !list.is_empty()) else { return true };
    let is_rdma = |name: &str| {
        let family = name.trim_start_matches('\\').split(['_', ':']).next();
        matches!(family, Some("all" | "ib" | "rc" | "ud" | "dc" | "srd" | "gga"))
    };
    match list.strip_prefix('^') {
        Some(excluded) => excluded.split(',').all(|name| name != "ib"),
        None => list.split(',').any(is_rdma),
    }
}

/// The names in a range such as `mlx5_[0-7]:1`, or `None` if the word is no range.
fn expand_range(word: &str) -> Option<Vec<String>> {
    let (prefix, rest) = word.split_once('[')?;
    let (range, suffix) = rest.split_once(']')?;
    let (first, last) = range.split_once('-')?;
    let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
    let is_range =
        first <= last && !range.contains('+') && !prefix.contains(']') && !suffix.contains(['[', ']']);
    is_range
        .then(|| (first..=last).take(MAX_ENTRIES).map(|number| format!("{prefix}{number}{suffix}")).collect())
}

/// UCX compares the whole entry with `DEVICE:PORT`, so the port has only one spelling.
fn entry(word: &str, release: Release) -> Entry {
    let ports = match word.split_once(':') {
        Some((_, port)) => {
            let number = port.parse::<i32>().ok().filter(|number| number.to_string() == port);
            number.map_or(Ports::None, Ports::Number)
        }
        None if release >= FIRST_WITH_BARE_NAMES => Ports::All,
        None => Ports::None,
    };
    Entry::new(word, ports)
}

pub(super) fn selection(release: Release, variable: Variables<'_>) -> Selection {
    let everything = Selection::everything(Library::Ucx);
    let Some(text) = variable(everything.variable) else { return everything };
    let excluded = text.strip_prefix('^').filter(|_| release >= FIRST_WITH_BARE_NAMES);
    let names_in = |word: &str| {
        expand_range(word).filter(|_| release >= FIRST_WITH_RANGES).unwrap_or_else(|| vec![word.into()])
    };
    let words = excluded.unwrap_or(&text).split(',').filter(|word| !word.is_empty());
    let names: Vec<_> = words.flat_map(names_in).take(MAX_ENTRIES).collect();
    match names.iter().position(|name| name == "all") {
        Some(_) if release < FIRST_WITH_BARE_NAMES || names.len() == 1 => everything,
        // UCX does not start with such a list.
        Some(0) => Selection { has_list: true, ..everything },
        _ => {
            let entries = names.iter().map(|name| entry(name, release)).collect();
            Selection { has_list: true, excludes: excluded.is_some(), entries, ..everything }
        }
    }
}
