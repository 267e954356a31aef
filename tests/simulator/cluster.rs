//! What the processes of one run share: the controller, MUNGE, and the knowledge of whose workers are running.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use fabric_check_core::model::history::History;
use fabric_check_core::warden::journal::Journal;
use fastrand::Rng;

use crate::slurm::Slurm;
use crate::world::{User, World, one_in};

pub const JOB: u32 = 7;

/// Stands in for MUNGE. A sealed message is only an index into this list, so a user can move it but not make one.
#[derive(Default)]
pub struct Munge(RefCell<Vec<Vec<u8>>>);

impl Munge {
    pub fn seal(&self, message: Vec<u8>) -> Vec<u8> {
        let mut sealed = self.0.borrow_mut();
        sealed.push(message);
        Self::credential(sealed.len() - 1)
    }

    pub fn unseal(&self, credential: &[u8]) -> Option<Vec<u8>> {
        self.0.borrow().get(usize::from_le_bytes(credential.try_into().ok()?)).cloned()
    }

    pub fn credential(index: usize) -> Vec<u8> {
        index.to_le_bytes().into()
    }
}

/// What outlives a step.
#[derive(Default)]
pub struct Stored {
    pub slurm: Slurm,
    /// These two are by the node's name. A node that is absent still has the files that it started with.
    pub histories: RefCell<BTreeMap<String, History>>,
    pub journals: RefCell<BTreeMap<String, Journal>>,
}

pub struct Cluster<'a> {
    pub world: &'a World,
    pub slurm: &'a Slurm,
    pub munge: Rc<Munge>,
    pub rng: RefCell<Rng>,
    /// The nodes on which a warden's workers are running. Any other node is silent to a warden's traffic.
    pub retesting: RefCell<BTreeSet<usize>>,
    pub has_tampered: Cell<bool>,
}

impl<'a> Cluster<'a> {
    /// Clusters with different values of `salt` draw different nonces.
    pub fn new(world: &'a World, salt: u64) -> Self {
        Self {
            world,
            slurm: &world.stored.slurm,
            munge: Rc::default(),
            rng: Rng::with_seed(!world.seed ^ salt).into(),
            retesting: RefCell::default(),
            has_tampered: Cell::new(false),
        }
    }

    pub fn drained(&self) -> BTreeSet<usize> {
        self.slurm.reasons.borrow().keys().filter_map(|name| self.world.node_named(name)).collect()
    }

    /// Lets the user alter the sealed messages on their way to one warden, and gives how long they are held back.
    pub fn tamper(&self, sealed: &mut Vec<Vec<u8>>) -> Duration {
        let rng = &mut *self.rng.borrow_mut();
        let rarity = if self.world.user == User::Tampers { 8 } else { 60 };
        if self.world.user == User::Honest || !one_in(rng, rarity) {
            return Duration::ZERO;
        }
        self.has_tampered.set(true);
        let one = rng.usize(..sealed.len());
        let other = rng.usize(..sealed.len());
        match rng.u8(..6) {
            0 => sealed[one].clear(),
            1 => sealed.swap(one, other),
            2 => sealed[one] = Munge::credential(rng.usize(..self.munge.0.borrow().len())),
            3 => sealed[one] = b"made by the user".into(),
            4 => sealed.truncate(one),
            _ => return Duration::from_secs(rng.u64(1..20)),
        }
        Duration::ZERO
    }
}
