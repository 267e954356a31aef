//! Slurm's controller, whose calls move the caller's virtual clock on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use fabric_check_core::warden::drain_policy::{DrainCount, SlurmNodeNotes};
use fabric_check_core::warden::drainer::Controller;

use crate::world::World;

#[derive(Default)]
pub struct Slurm {
    pub reasons: RefCell<BTreeMap<String, String>>,
    pub comments: RefCell<BTreeMap<String, String>>,
    /// The node that made each call.
    pub callers: RefCell<Vec<usize>>,
}

/// The controller as one warden reaches it.
pub struct Connection<'a> {
    pub world: &'a World,
    pub slurm: &'a Slurm,
    pub caller: usize,
    pub clock: Rc<Cell<Duration>>,
}

impl Connection<'_> {
    fn call<T>(&self, answer: impl FnOnce(&Slurm) -> T) -> Result<T> {
        let budget = self.world.config.budget();
        let is_up = self.world.controller_is_up;
        self.slurm.callers.borrow_mut().push(self.caller);
        self.clock.set(
            self.clock.get()
                + if is_up { Duration::from_millis(50) } else { budget.controller_call_timeout() },
        );
        ensure!(is_up && self.clock.get() <= budget.deadline(), "no answer in time");
        Ok(answer(self.slurm))
    }
}

impl Controller for Connection<'_> {
    fn leaf_switches(&self, nodes: &[&str]) -> Result<Vec<Option<String>>> {
        self.call(|_| nodes.iter().map(|name| self.world.leaf_name(self.world.node_named(name)?)).collect())
    }

    fn job_components(&self, job: u32) -> Result<Vec<u32>> {
        self.call(|_| vec![job])
    }

    fn count_our_drains(&self, job: u32) -> Result<DrainCount> {
        self.call(|slurm| DrainCount::from_reasons(slurm.reasons.borrow().values().cloned(), job))
    }

    fn notes(&self, node: &str) -> Result<SlurmNodeNotes> {
        self.call(|slurm| {
            let reason = slurm.reasons.borrow().get(node).cloned();
            SlurmNodeNotes::new(reason.is_some(), reason, slurm.comments.borrow().get(node).cloned())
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
