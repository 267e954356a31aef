//! The manual's links and paths lead somewhere, and its reference has every reason for not draining a node.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

use fabric_check_core::model::drain::DrainBlocker;
use strum::VariantArray;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SOURCE_FOLDERS: [&str; 5] = ["src/", "tests/", "spank/", "slurm/", "packaging/"];

/// The Markdown files at the top of the repository and in `docs/`.
fn pages() -> Vec<PathBuf> {
    let folders = [PathBuf::from(ROOT), Path::new(ROOT).join("docs")];
    let files = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref())).collect()
}

/// A page's text without its fenced blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// GitHub makes a heading's anchor by lowering its case, dropping its punctuation, and joining its words with `-`.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    prose(page).lines().filter(|line| line.starts_with('#')).any(|heading| {
        let mut words = heading.trim_start_matches('#').trim().to_lowercase();
        words.retain(|character| character.is_alphanumeric() || " -_".contains(character));
        words.replace(' ', "-") == anchor
    })
}

fn link_resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    target.exists() && (anchor.is_empty() || has_anchor(&target, anchor))
}

/// The paths of this repository that a text has in backticks. A command's arguments are left off.
fn source_paths(text: &str) -> impl Iterator<Item = &str> {
    let first_words = text.split('`').skip(1).step_by(2).filter_map(|code| code.split_whitespace().next());
    first_words.filter(|word| SOURCE_FOLDERS.iter().any(|folder| word.starts_with(folder)))
}

/// A path need not exist if some line that names it tells the reader to "Create" or "Write" it.
fn is_example(text: &str, path: &str) -> bool {
    let mut mentions = text.lines().filter(|line| line.contains(&format!("`{path}`")));
    mentions.any(|line| line.contains("Create ") || line.contains("Write "))
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in pages() {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://") && !link_resolves(&page, link)) {
            broken.push(format!("{}: {link}", page.display()));
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}

#[test]
fn every_path_of_the_repository_exists() {
    let mut missing = Vec::new();
    for page in pages() {
        let text = prose(&page);
        for path in source_paths(&text) {
            if !Path::new(ROOT).join(path).exists() && !is_example(&text, path) {
                missing.push(format!("{}: {path}", page.display()));
            }
        }
    }
    assert!(
        missing.is_empty(),
        "these paths do not exist, and no page says to create them:\n{}",
        missing.join("\n")
    );
}

#[test]
fn the_reference_has_a_row_for_every_reason_not_to_drain() {
    let reference = prose(&Path::new(ROOT).join("docs/reference.md"));
    for blocker in DrainBlocker::VARIANTS {
        let row = format!("| `{blocker}` |");
        assert!(reference.contains(&row), "docs/reference.md needs a row that starts with: {row}");
    }
}
