//! How MORI reads its list of devices.

use super::library::{Library, Variables};
use super::selection::{Entry, Ports, Selection};

/// The list has whole devices, and no ports.
pub(super) fn selection(variable: Variables<'_>) -> Selection {
    let text = variable(Library::Mori.variable()).unwrap_or_default();
    let words = text.strip_prefix('^').unwrap_or(&text).split(',').map(|word| word.trim_matches([' ', '\t']));
    let entry = |word: &str| Entry::new(word, if word.contains(':') { Ports::None } else { Ports::All });
    let entries: Vec<_> = words.filter(|word| !word.is_empty()).map(entry).collect();
    let has_list = !entries.is_empty();
    Selection {
        has_list,
        excludes: has_list && text.starts_with('^'),
        entries,
        ..Selection::everything(Library::Mori)
    }
}
