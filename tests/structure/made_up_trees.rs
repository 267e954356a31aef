//! Shows each rule failing, and passing, on a few small files.
#![cfg(test)]

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::{bindings, rules};

struct Tree(TempDir);

impl Tree {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, source) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, source).unwrap();
        }
        Self(folder)
    }

    fn folder(&self) -> PathBuf {
        let Self(folder) = self;
        folder.path().into()
    }

    fn with_short_paths(&self, problems: anyhow::Result<Vec<String>>) -> Vec<String> {
        let prefix = format!("{}/", self.folder().display());
        problems.unwrap().iter().map(|problem| problem.replace(&prefix, "")).collect()
    }

    fn file_circles(&self) -> Vec<String> {
        self.with_short_paths(rules::file_circles(&self.folder().join("lib.rs")))
    }

    fn folder_circles(&self) -> Vec<String> {
        self.with_short_paths(rules::folder_circles(&self.folder().join("lib.rs")))
    }

    fn against_the_order(&self, order: &[&str]) -> Vec<String> {
        self.with_short_paths(rules::against_the_order(&self.folder().join("lib.rs"), order))
    }
}

#[track_caller]
fn assert_one(problems: &[String], expected: &str) {
    assert!(matches!(problems, [only] if only.contains(expected)), "expected {expected:?} in {problems:#?}");
}

/// `b.rs` imports `a.rs`, so there is a circle if `source`, which is `a.rs`, imports `b.rs`.
fn circles_with(source: &str) -> Vec<String> {
    Tree::new(&[
        ("lib.rs", "mod a; mod b; mod facade;"),
        ("a.rs", &format!("pub struct A; {source}")),
        ("b.rs", "use crate::a::A; pub struct B; pub fn make() {} declare!(Generated);"),
        ("facade.rs", "pub use crate::b::B as Renamed; pub use crate::b::*; pub use std::fs::File;"),
    ])
    .file_circles()
}

#[test]
fn every_way_to_name_another_file_is_an_import() {
    for source in [
        "use crate::b::B;",
        "use super::{b::{B as Other, make}};",
        "use self::super::b::B;",
        "use crate::b::*;",
        "use crate::b::Generated;",
        "use crate::facade::Renamed;",
        "use crate::facade::make;",
        "use crate::b::{self as other}; fn f() { other::make() }",
        "use crate::*; fn f() { b::make() }",
        "fn f() { use crate::b; b::make() }",
        "fn f() { crate::b::B::new(); }",
        "fn f(_: Vec<crate::b::B>) {}",
        "fn f(value: u8) { let super::b::B = value; }",
        "impl crate::b::B {}",
        "fn f() { assert!(matches!(1, crate::b::B)); }",
        "fn f() { html! { p { (crate::b::make()) } } }",
        "fn f() { crate::b::shout!(); }",
        "macro_rules! m { () => { $crate::b::make() } }",
        "struct S { #[arg(value_parser = crate::b::make)] field: u8 }",
        "struct S { #[serde(default = \"crate::b::make\")] field: u8 }",
        "use crate::b; struct S { #[serde(with = \"b\")] field: u8 }",
        "mod inline { use super::super::b::B; }",
        "#[cfg(not(test))] use crate::b::B;",
        "#[cfg(any(test, unix))] use crate::b::B;",
    ] {
        let problems = circles_with(source);
        assert!(problems.iter().any(|problem| problem.contains("a.rs -> b.rs -> a.rs")), "{source}");
    }
}

#[test]
fn tests_comments_and_other_crates_are_not_imports() {
    for source in [
        "#[cfg(test)] use crate::b::B;",
        "#[cfg(all(unix, test))] fn f() { crate::b::make() }",
        "#[cfg(test)] mod tests { use crate::b::B; }",
        "#[cfg(test)] mod in_a_file_that_is_not_read;",
        "impl A { #[cfg(test)] fn f() { crate::b::make() } }",
        "/// See [`crate::b::B`].\nconst TEXT: &str = \"crate::b::B\";",
        "use anyhow::anyhow; use other::b::B; fn f(b: u8) { ::b::make(b) }",
        "use crate::facade::File;",
    ] {
        assert_eq!(circles_with(source), [""; 0], "{source}");
    }
}

#[test]
fn a_circle_is_shown_once_with_the_line_of_each_import() {
    let tree = Tree::new(&[
        ("lib.rs", "mod a; mod b; #[path = \"elsewhere.rs\"] mod c;"),
        ("a.rs", "pub struct A;\nuse crate::b::B;"),
        ("b.rs", "pub struct B(crate::c::C);"),
        ("elsewhere.rs", "pub struct C(crate::a::A);"),
    ]);
    assert_one(&tree.file_circles(), "a.rs -> b.rs -> elsewhere.rs -> a.rs");
    assert_one(&tree.file_circles(), "a.rs:2 imports `crate::b::B` from b.rs");
}

#[test]
fn a_parent_may_call_its_child_or_lend_it_a_type_but_not_both() {
    let circles = |parent: &str| {
        Tree::new(&[
            ("lib.rs", "mod folder;"),
            ("folder/mod.rs", &format!("mod child; mod shared; {parent}")),
            ("folder/child.rs", "use super::Shared; pub fn child() {}"),
            ("folder/shared.rs", "pub struct Shared;"),
        ])
        .file_circles()
    };
    assert_eq!(circles("struct Shared;"), [""; 0]);
    assert_eq!(circles("pub use shared::Shared; fn f() { child::child() }"), [""; 0]);
    for parent in ["struct Shared; fn f() { child::child() }", "struct Shared; pub use child::child;"] {
        assert_one(&circles(parent), "folder/child.rs -> folder/mod.rs -> folder/child.rs");
    }
}

#[test]
fn sibling_folders_may_not_import_each_other_through_different_files() {
    let tree = |last: &str| {
        Tree::new(&[
            ("lib.rs", "mod top;"),
            ("top/mod.rs", "mod left; mod right;"),
            ("top/left/mod.rs", "mod one; mod two;"),
            ("top/left/one.rs", "use crate::top::right::Right;"),
            ("top/left/two.rs", "pub struct Two;"),
            ("top/right.rs", "mod three; pub struct Right;"),
            ("top/right/three.rs", last),
        ])
    };
    assert_eq!(tree("use super::Right;").folder_circles(), [""; 0]);
    let circular = tree("use crate::top::left::two::Two;");
    assert_eq!(circular.file_circles(), [""; 0]);
    assert_one(&circular.folder_circles(), "top/left -> top/right -> top/left");
}

#[test]
fn a_module_imports_only_those_before_it_and_must_be_listed() {
    let tree = Tree::new(&[
        ("lib.rs", "mod low; mod high; #[cfg(test)] mod fixtures;"),
        ("low.rs", "pub struct Low;"),
        ("high/mod.rs", "mod inner;"),
        ("high/inner.rs", "use crate::low::Low;"),
    ]);
    assert_eq!(tree.against_the_order(&["low", "planned", "high"]), [""; 0]);
    assert_one(&tree.against_the_order(&["high", "low"]), "`high` may not import `low`");
    assert_one(&tree.against_the_order(&["low"]), "declares `high`");
}

#[test]
fn the_order_comes_from_the_list_in_the_documentation() {
    let source = "//! No `unsafe`: none.\n//! - `a`, `b`: first, like `z`.\n//! - `c`: last.\nmod a;";
    assert_eq!(rules::documented_order(source), ["a", "b", "c"]);
}

fn vague_names(source: &str) -> Vec<String> {
    let tree = Tree::new(&[("tests/file.rs", source), ("target/generated.rs", "not Rust")]);
    bindings::vague_names(&tree.folder()).unwrap()
}

#[test]
fn a_value_may_be_called_it_for_one_line_only() {
    // Each is tried as one line, and with a line break in place of the `~`.
    for body in [
        "list.map(|it| it~.len());",
        "list.map(|(index, &it): Pair| {~it });",
        "{ let it = 1;~drop(it); }",
        "for it in list {~drop(it) }",
        "if let Some(it) = value {~drop(it) }",
        "while let Some(Port { it, .. }) = next() {~drop(it) }",
        "match value { Some(it) => {~drop(it) } }",
        "fn inner(it: u8) {~drop(it) }",
        "assert!(list.any(|it| it~.ok), \"text\");",
        "assert!(matches!(value, Some(it)~if it.ok));",
        "json!({ \"key\": list.map(|it| it~.len()) });",
        "proptest! { #[test] fn holds(seed in any()) { let it = seed;~drop(it); } }",
    ] {
        let source = format!("#[cfg(test)]\nfn f() {{\n{body}\n}}");
        assert_eq!(vague_names(&source.replace('~', " ")), [""; 0], "{body}");
        let problems = vague_names(&source.replace('~', "\n"));
        assert!(matches!(&problems[..], [only] if only.starts_with("tests/file.rs:3:")), "{body}");
    }
}
