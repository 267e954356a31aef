//! The controller, and the virtual clock that its calls move on.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use fabric_check_core::warden::drain_policy::{DrainCount, SlurmNodeNotes};
use fabric_check_core::warden::drainer::Controller;

use super::world::World;

#[derive(Default)]
pub struct Slurm {
    pub reasons: RefCell<BTreeMap<String, String>>,
    pub comments: RefCell<BTreeMap<String, String>>,
    /// The node that made each call.
    pub callers: RefCell<Vec<usize>>,
}

impl Slurm {
    pub fn drained(&self) -> BTreeSet<usize> {
        self.reasons.borrow().keys().map(|name| World::number(name) - 1).collect()
    }
}

/// The controller as one warden reaches it.
pub struct Line<'a> {
    pub world: &'a World,
    pub slurm: &'a Slurm,
    pub caller: usize,
    pub now: Cell<Duration>,
}

impl Line<'_> {
    fn call<T>(&self, answer: impl FnOnce(&Slurm) -> T) -> Result<T> {
        let (timeout, is_up) = (self.world.config.timeout, self.world.controller_is_up);
        self.slurm.callers.borrow_mut().push(self.caller);
        self.now.set(self.now.get() + if is_up { Duration::from_millis(50) } else { timeout / 4 });
        (is_up && self.now.get() <= timeout)
            .then(|| answer(self.slurm))
            .ok_or_else(|| anyhow::anyhow!("no answer in time"))
    }
}

impl Controller for Line<'_> {
    fn leaf_switches(&self, nodes: &[&str]) -> Result<Vec<Option<String>>> {
        self.call(|_| nodes.iter().map(|name| self.world.leaf_name(World::number(name) - 1)).collect())
    }

    fn parts_of_job(&self, job: u32) -> Result<Vec<u32>> {
        self.call(|_| vec![job])
    }

    fn count_our_drains(&self, job: u32) -> Result<DrainCount> {
        self.call(|slurm| DrainCount::of(slurm.reasons.borrow().values().cloned(), job))
    }

    fn notes(&self, node: &str) -> Result<SlurmNodeNotes> {
        self.call(|slurm| {
            let [reason, comment] =
                [&slurm.reasons, &slurm.comments].map(|it| it.borrow().get(node).cloned());
            SlurmNodeNotes::new(reason.is_some(), reason, comment)
        })
    }

    fn drain(&self, node: &str, reason: &str) -> Result<()> {
        self.call(|slurm| drop(slurm.reasons.borrow_mut().insert(node.into(), reason.into())))
    }

    fn undrain(&self, node: &str) -> Result<()> {
        self.call(|slurm| drop(slurm.reasons.borrow_mut().remove(node)))
    }

    fn set_comment(&self, node: &str, comment: &str) -> Result<()> {
        self.call(|slurm| drop(slurm.comments.borrow_mut().insert(node.into(), comment.into())))
    }
}
