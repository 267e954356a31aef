//! Checks the shape of the source: imports point one way, and no long scope calls a value `it`.
//! `make lint` runs this, and so does `cargo test --test structure`.

mod bindings;
mod circles;
mod imports;
mod made_up_trees;
mod modules;
mod rules;

#[cfg(test)]
mod this_repository {
    use std::fs;
    use std::path::Path;

    use crate::{bindings, rules};

    /// Cargo runs tests in the repository's root, so every path here is relative.
    const CRATE_ROOTS: [&str; 4] =
        ["src/lib.rs", "src/core/lib.rs", "src/contract/lib.rs", "spank/src/lib.rs"];

    fn assert_none(problems: &[String]) {
        assert!(problems.is_empty(), "{} to fix:\n\n{}\n", problems.len(), problems.join("\n"));
    }

    #[test]
    fn no_files_import_each_other() {
        assert_none(&CRATE_ROOTS.map(|root| rules::file_circles(Path::new(root)).unwrap()).concat());
    }

    #[test]
    fn no_sibling_folders_import_each_other() {
        assert_none(&CRATE_ROOTS.map(|root| rules::folder_circles(Path::new(root)).unwrap()).concat());
    }

    #[test]
    fn the_program_imports_in_order() {
        let order = ["sys", "process", "cli"];
        assert_none(&rules::against_the_order(Path::new("src/lib.rs"), &order).unwrap());
    }

    #[test]
    fn the_core_imports_in_the_order_that_it_documents() {
        let root = Path::new("src/core/lib.rs");
        let source = fs::read_to_string(root).unwrap();
        assert_none(&rules::against_the_order(root, &rules::documented_order(&source)).unwrap());
    }

    #[test]
    fn no_long_scope_calls_a_value_it() {
        assert_none(&bindings::vague_names(Path::new(".")).unwrap());
    }
}
