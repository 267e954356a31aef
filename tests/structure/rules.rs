//! The rules about imports. Each takes a crate's root file, and returns a message for every breach.

use std::iter::zip;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::circles::{Circle, Graph};
use crate::{imports, modules};

pub fn file_circles(root: &Path) -> Result<Vec<String>> {
    let imports = imports::between_files(&modules::read_crate(root)?);
    let mut graph = Graph::default();
    for import in &imports {
        graph.add(import.from.clone(), import.to.clone(), import);
    }
    let remedy = "Move what they share into a file that imports none of them, or merge them.";
    Ok(graph.circles().iter().map(|circle| describe("Files", circle, remedy)).collect())
}

pub fn folder_circles(root: &Path) -> Result<Vec<String>> {
    let imports = imports::between_files(&modules::read_crate(root)?);
    let mut graph = Graph::default();
    for import in &imports {
        if let Some(from) = folder_apart_from(&import.from, &import.to)
            && let Some(to) = folder_apart_from(&import.to, &import.from)
        {
            graph.add(from, to, import);
        }
    }
    let remedy = "Choose which folder is the lower one, and move what both need into it.";
    Ok(graph.circles().iter().map(|circle| describe("Folders", circle, remedy)).collect())
}

/// Finds the outermost folder that holds `file` and not `other`. `a.rs` counts as part of a folder `a`.
fn folder_apart_from(file: &Path, other: &Path) -> Option<PathBuf> {
    let module = file.with_extension("");
    let shared = zip(&module, &other.with_extension("")).take_while(|(ours, theirs)| ours == theirs).count();
    let folder: PathBuf = module.iter().take(shared + 1).collect();
    (folder.is_dir() && !other.starts_with(&folder)).then_some(folder)
}

fn describe(kind: &str, circle: &Circle, remedy: &str) -> String {
    let members = circle.members.iter().chain(circle.members.first());
    let names: Vec<_> = members.map(|member| member.display().to_string()).collect();
    let imports: String = circle.imports.iter().map(|import| format!("    {import}\n")).collect();
    format!("{kind} import each other: {}\n{imports}  {remedy}\n", names.join(" -> "))
}

/// A top-level module may import only those that come before it in `order`.
pub fn against_the_order(root: &Path, order: &[&str]) -> Result<Vec<String>> {
    let modules = modules::read_crate(root)?;
    let listed = order.join(", ");
    let mut problems = Vec::new();
    for name in modules[0].children.keys().filter(|name| !order.contains(&name.as_str())) {
        problems.push(format!(
            "{} declares `{name}`, which has no place in the order of imports: {listed}.\n  \
             Move it into one of those, or add it to the list.\n",
            root.display()
        ));
    }
    let position = |file: &Path| {
        order.iter().position(|name| file.with_extension("").starts_with(root.with_file_name(name)))
    };
    for import in imports::between_files(&modules) {
        if let Some(from) = position(&import.from)
            && let Some(to) = position(&import.to)
            && from < to
        {
            problems.push(format!(
                "`{0}` may not import `{1}`, which comes after it in the order: {listed}.\n    {import}\n  \
                 Move the item down into `{0}`, or have the caller pass in what is needed.\n",
                order[from], order[to]
            ));
        }
    }
    Ok(problems)
}

/// Reads the order from a crate's documentation, in which each line of the list is "- `a`, `b`: what they do".
pub fn documented_order(source: &str) -> Vec<&str> {
    let entries = source.lines().filter_map(|line| line.strip_prefix("//! - ")?.split_once(':'));
    entries.flat_map(|(names, _)| names.split('`').skip(1).step_by(2)).collect()
}
