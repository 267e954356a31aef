//! Follows each path that a file mentions to the file that defines it.
//!
//! Only paths count. A method call names no file, so an `impl` that is spread over files goes unseen.

use std::fmt;
use std::path::PathBuf;

use crate::modules::{Mention, Module, ModuleId};

pub struct Import {
    pub from: PathBuf,
    pub to: PathBuf,
    line: usize,
    path: String,
}

impl fmt::Display for Import {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { from, to, line, path } = self;
        write!(formatter, "{}:{line} imports `{path}` from {}", from.display(), to.display())
    }
}

/// Lists every import that crosses from one file of the crate to another.
pub fn between_files(modules: &[Module]) -> Vec<Import> {
    let mut resolver = Resolver { modules, under_way: Vec::new() };
    let mut imports = Vec::new();
    for (id, module) in modules.iter().enumerate() {
        let mut add = |mention: &Mention, suffix: &str, owner: ModuleId| {
            let path = mention.segments.join("::") + suffix;
            let to = modules[owner].file.clone();
            imports.push(Import { from: module.file.clone(), to, line: mention.line, path });
        };
        for mention in &module.mentions {
            // Naming a module imports nothing yet. The paths that go through it are mentions of their own.
            for target in resolver.resolve(id, &mention.segments) {
                if let Target::ItemOf(owner) = target {
                    add(mention, "", owner);
                }
            }
        }
        for glob in &module.globs {
            for target in resolver.resolve(id, &glob.segments) {
                if let Target::Module(owner) | Target::ItemOf(owner) = target {
                    add(glob, "::*", owner);
                }
            }
        }
    }
    imports.retain(|import| import.from != import.to);
    imports
}

#[derive(Clone, Copy)]
enum Target {
    Module(ModuleId),
    ItemOf(ModuleId),
    OtherCrate,
}

struct Resolver<'a> {
    modules: &'a [Module],
    /// The lookups in progress, without which `use anyhow::anyhow` would be followed for ever.
    under_way: Vec<(ModuleId, &'a str)>,
}

impl<'a> Resolver<'a> {
    /// A path can have several targets, since a module and a function may share a name.
    fn resolve(&mut self, scope: ModuleId, segments: &'a [String]) -> Vec<Target> {
        let Some((first, rest)) = segments.split_first() else { return Vec::new() };
        let mut targets = self.look_up(scope, first);
        if targets.is_empty() {
            return vec![Target::OtherCrate];
        }
        for name in rest {
            // When no target is a module, the rest of the path names a variant or an associated item.
            let Some(module) = first_module(&targets) else { break };
            targets = self.look_up(module, name);
            if targets.is_empty() {
                // A macro declares the item.
                return vec![Target::ItemOf(module)];
            }
        }
        targets
    }

    fn look_up(&mut self, scope: ModuleId, name: &'a str) -> Vec<Target> {
        let module = &self.modules[scope];
        match name {
            "crate" => return vec![Target::Module(0)],
            "self" => return vec![Target::Module(scope)],
            "super" => return module.parent.map(Target::Module).into_iter().collect(),
            _ => {}
        }
        let mut targets: Vec<_> =
            module.children.get(name).copied().map(Target::Module).into_iter().collect();
        if module.items.contains(name) {
            targets.push(Target::ItemOf(scope));
        }
        if self.under_way.contains(&(scope, name)) {
            return targets;
        }
        self.under_way.push((scope, name));
        for path in module.aliases.get(name).into_iter().flatten() {
            targets.extend(self.resolve(scope, path));
        }
        for glob in &module.globs {
            if targets.is_empty()
                && let Some(source) = first_module(&self.resolve(scope, &glob.segments))
            {
                targets = self.look_up(source, name);
            }
        }
        self.under_way.pop();
        targets
    }
}

fn first_module(targets: &[Target]) -> Option<ModuleId> {
    targets.iter().find_map(|target| if let Target::Module(id) = target { Some(*id) } else { None })
}
