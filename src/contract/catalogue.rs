//! The findings, as the manual lists them. Its tables are the only source of each one's meaning and remedy.

use std::sync::LazyLock;

use crate::suggest;

const MANUAL: &str = include_str!("../../docs/findings.md");

/// Its texts are Markdown.
#[derive(Debug)]
pub struct Entry {
    pub code: &'static str,
    pub meaning: &'static str,
    pub severity: &'static str,
    pub owner: &'static str,
    pub remedy: &'static str,
    /// It makes a check inconclusive.
    pub is_unchecked: bool,
}

pub fn entries() -> &'static [Entry] {
    static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| MANUAL.split("\n## ").flat_map(rows).collect());
    &ENTRIES
}

fn rows(section: &'static str) -> impl Iterator<Item = Entry> {
    let is_unchecked = section.starts_with("Not checked");
    section.lines().filter_map(move |line| {
        let cells: Vec<_> = line.strip_prefix("| `")?.split('|').map(str::trim).collect();
        let [code, meaning, severity, owner, remedy, ""] = cells[..] else { return None };
        Some(Entry { code: code.strip_suffix('`')?, meaning, severity, owner, remedy, is_unchecked })
    })
}

/// Also takes `PORT_DOWN`. An error names the nearest code.
pub fn find(code: &str) -> Result<&'static Entry, String> {
    let spelled = code.trim().to_lowercase().replace('_', "-");
    entries().iter().find(|entry| entry.code == spelled).ok_or_else(|| {
        let codes: Vec<_> = entries().iter().map(|entry| entry.code).collect();
        format!(
            "unknown code `{}`; did you mean `{}`? (`fabric-check explain` lists them)",
            code.escape_debug(),
            suggest::nearest(&spelled, &codes).unwrap_or_default()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_whole_and_seven_are_about_what_went_unchecked() {
        for Entry { code, meaning, severity, owner, remedy, .. } in entries() {
            assert!([meaning, severity, owner, remedy].iter().all(|cell| !cell.is_empty()), "{code}");
            assert!(!remedy.contains("]("), "{code}: a remedy is printed as it stands");
        }
        assert_eq!(entries().iter().filter(|entry| entry.is_unchecked).count(), 7);
    }
}
