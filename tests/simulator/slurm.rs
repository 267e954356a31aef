//! Slurm's controller, whose calls move the caller's virtual clock on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use fabric_check_core::model::slurm_topology::SlurmTopology;
use fabric_check_core::warden::cluster_notes::ListedNode;
use fabric_check_core::warden::drain_policy::SlurmNodeNotes;
use fabric_check_core::warden::drainer::Controller;

use crate::world::World;

#[derive(Default)]
pub struct Slurm {
    pub reasons: RefCell<BTreeMap<String, String>>,
    pub comments: RefCell<BTreeMap<String, String>>,
    /// The node and the reason of every drain, even of one that was undone at once.
    pub drains: RefCell<Vec<(String, String)>>,
    /// The node that made each call.
    pub callers: RefCell<Vec<usize>>,
}

impl Slurm {
    pub fn notes(&self, node: &str) -> SlurmNodeNotes {
        let reason = self.reasons.borrow().get(node).cloned();
        SlurmNodeNotes::new(reason.is_some(), reason, self.comments.borrow().get(node).cloned())
    }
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
    fn topology(&self) -> Result<SlurmTopology> {
        self.call(|_| self.world.topology())
    }

    fn job_components(&self, job: u32) -> Result<Vec<u32>> {
        self.call(|_| vec![job])
    }

    fn list_nodes(&self) -> Result<Vec<ListedNode>> {
        let names = self.world.nodes.iter().map(|node| &node.name).chain(self.world.outside.keys());
        let listed = |name: &String| ListedNode {
            name: name.clone(),
            partitions: vec!["all".into()],
            notes: self.slurm.notes(name),
        };
        self.call(|_| names.map(listed).collect())
    }

    fn notes(&self, node: &str) -> Result<SlurmNodeNotes> {
        self.call(|slurm| slurm.notes(node))
    }

    fn drain(&self, node: &str, reason: &str) -> Result<()> {
        self.call(|slurm| {
            slurm.drains.borrow_mut().push((node.into(), reason.into()));
            slurm.reasons.borrow_mut().insert(node.into(), reason.into());
        })
    }

    fn undrain(&self, node: &str) -> Result<()> {
        self.call(|slurm| drop(slurm.reasons.borrow_mut().remove(node)))
    }

    fn set_comment(&self, node: &str, comment: &str) -> Result<()> {
        self.call(|slurm| {
            let mut comments = slurm.comments.borrow_mut();
            comments.insert(node.into(), comment.into());
            comments.retain(|_, comment| !comment.is_empty());
        })
    }
}
