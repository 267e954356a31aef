//! Finds circles among imports, between files or between folders.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::imports::Import;

/// Each edge keeps one import, as the example to show.
#[derive(Default)]
pub struct Graph<'a> {
    edges: BTreeMap<PathBuf, BTreeMap<PathBuf, &'a Import>>,
}

#[derive(Clone, Default)]
pub struct Circle<'a> {
    pub members: Vec<&'a Path>,
    pub imports: Vec<&'a Import>,
}

impl<'a> Graph<'a> {
    pub fn add(&mut self, from: PathBuf, to: PathBuf, import: &'a Import) {
        self.edges.entry(from).or_default().entry(to).or_insert(import);
    }

    /// Gives the shortest circle through each node that is in one, and no circle twice.
    pub fn circles(&self) -> Vec<Circle<'_>> {
        let mut seen = BTreeSet::new();
        let circles = self.edges.keys().filter_map(|start| self.shortest_circle(start));
        circles.filter(|circle| seen.insert(BTreeSet::from_iter(circle.members.clone()))).collect()
    }

    fn shortest_circle<'g>(&'g self, start: &'g Path) -> Option<Circle<'g>> {
        let mut reached = BTreeSet::new();
        let mut queue = VecDeque::from([(start, Circle::default())]);
        while let Some((node, so_far)) = queue.pop_front() {
            for (next, import) in self.edges.get(node).into_iter().flatten() {
                if !reached.insert(next) {
                    continue;
                }
                let mut longer = so_far.clone();
                longer.members.push(node);
                longer.imports.push(import);
                if next == start {
                    return Some(longer);
                }
                queue.push_back((next, longer));
            }
        }
        None
    }
}
