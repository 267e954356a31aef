//! How NCCL and RCCL read their files, their numbers, and their lists of devices and interfaces.

use super::c_library::{self, int, leading_integer};
use super::library::{Library, Release, Variables};
use super::selection::{Entry, Ports, Selection};

pub(super) const SYSTEM_FILE: &str = "/etc/nccl.conf";
pub(super) const FIRST_WITH_CONF_FILE: Release = Release(2, 23, 0);
/// This release also began to drop the carriage return at the end of a line.
pub(super) const FIRST_TO_HEED_HOME: Release = Release(2, 30, 0);
/// Earlier releases take the port of `mlx5_0:` to be 0.
const FIRST_WITH_EMPTY_FIELDS: Release = Release(2, 30, 7);
pub(super) const CHANGES: &[Release] =
    &[FIRST_WITH_EMPTY_FIELDS, FIRST_TO_HEED_HOME, FIRST_WITH_CONF_FILE, Release::OLDEST];

const MAX_PORTS: usize = 32;
const MAX_INTERFACES: usize = 16;
const LINE_BUFFER_BYTES: usize = 4096;
const MAX_VALUE_BYTES: usize = 1023;
/// Without a setting, NCCL takes the first of these lists that matches an interface. Releases up to 2.27 do not
/// put `virbr` last.
pub const DEFAULT_INTERFACES: [&str; 5] = ["ib", "^docker,lo,virbr", "docker", "lo", "virbr"];

/// A line is split at its first `=`, and nothing is trimmed or unquoted.
pub(super) fn parse_file(bytes: &[u8], release: Release) -> Vec<(String, String)> {
    let is_new = release >= FIRST_TO_HEED_HOME;
    let setting = |line: &[u8]| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").filter(|_| is_new).unwrap_or(line);
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b'=')?);
        let value = &value[1..value.len().min(1 + MAX_VALUE_BYTES)];
        Some((String::from_utf8_lossy(name).into(), String::from_utf8_lossy(value).into()))
    };
    let lines = c_library::lines(bytes, if is_new { LINE_BUFFER_BYTES } else { usize::MAX });
    lines.filter(|line| !line.starts_with(b"#")).filter_map(setting).collect()
}

/// A word is zero. NCCL keeps its default for an empty value, and for one that overflows.
pub(super) fn number(text: &str) -> Option<i64> {
    leading_integer(text, None).unwrap_or(0).try_into().ok().filter(|_| !text.is_empty())
}

fn parse_list(text: &str, max_entries: usize, release: Release) -> Selection {
    let (excludes, text) = text.strip_prefix('^').map_or((false, text), |rest| (true, rest));
    let (name_is_prefix, text) = text.strip_prefix('=').map_or((true, text), |rest| (false, rest));
    let entry = |word: &str| {
        let port =
            word.split(':').nth(1).filter(|port| !port.is_empty() || release < FIRST_WITH_EMPTY_FIELDS);
        let ports = port.map_or(Ports::All, |port| Ports::numbered(int(port, Some(10))));
        Entry { name_is_prefix, ..Entry::new(word, ports) }
    };
    let entries = text.split(',').map(entry).filter(|entry| !entry.name.is_empty());
    let entries: Vec<_> = entries.take(max_entries).collect();
    Selection {
        // A list with no entries matches everything, so a lone `^` leaves nothing.
        has_list: excludes || !entries.is_empty(),
        excludes: excludes && !entries.is_empty(),
        entries,
        max_ports: max_entries,
        ..Selection::everything(Library::Nccl)
    }
}

pub(super) fn selection(release: Release, variable: Variables<'_>) -> Selection {
    parse_list(&variable(Library::Nccl.variable()).unwrap_or_default(), MAX_PORTS, release)
}

/// The interfaces that a list in the grammar of `NCCL_SOCKET_IFNAME` selects, in the order of `names`.
pub fn interfaces_matching<'a>(list: &str, names: &[&'a str]) -> Vec<&'a str> {
    let list = parse_list(list, MAX_INTERFACES, Release::NEWEST);
    let is_selected = |name: &&str| {
        !list.has_list || list.entries.iter().any(|entry| entry.matches_name(name)) != list.excludes
    };
    names.iter().copied().filter(is_selected).take(MAX_INTERFACES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_as_c_reads_it() {
        let texts =
            ["3", " 0x1f # hex", "010", "09", "-1", "false", "\"1\"", "0x", "", "99999999999999999999"];
        let expected = [3, 31, 8, 0, -1, 0, 0, 0].map(Some);
        assert_eq!(texts.map(number).as_slice(), [&expected[..], &[None, None]].concat());
    }
}
