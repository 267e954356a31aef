//! Confirms a fault outside the job, before anything is done to the node.
//!
//! # When a node is drained
//!
//! The job's own check never drains a node, because the job's user could forge its result. It only tells
//! the node's warden where to look. The warden drains its node if it sees one of these for itself:
//!
//! - A rail that is known to have worked is gone, or the node has fewer rails than `rails.at_least` (`local.rs`).
//! - Such a rail's link stays down or keeps dropping, while another node's warden has that rail up (`local.rs`,
//!   `link_witness.rs`).
//! - In a retest among wardens, a port fails with two other nodes, and those two witnesses pass with each
//!   other (`host.rs`, `witnesses.rs`). Three retests of two nodes can do the same (`../undecided_pair.rs`).
//! - In such a retest, a port passes from host memory and fails from a GPU's memory, where GPUDirect is known
//!   to work (`gpu.rs`).
//! - In such a retest, a port is slow with both witnesses, and the site has set `drain.slow` (`speed.rs`).
//!
//! If the fault is real but could be the fabric's, the site's or the user's doing, it gets a
//! [`DrainBlocker`](crate::model::drain::DrainBlocker) and only becomes the node's comment. That enum lists
//! every such exception. [`drain_policy`](super::drain_policy) then applies the site's policy and the caps.
//!
//! The [`ConfirmPlan`] for a retest comes from the job's user too, so every rule here must hold whatever the
//! plan contains.

mod case;
mod choice;
mod confirmation;
mod flood;
mod gpu;
mod host;
pub mod inspection;
pub mod link_record;
pub mod link_witness;
pub mod local;
pub mod members;
pub mod memlock;
pub mod path_query;
mod plan;
mod retest;
mod speed;
mod witnesses;

pub use self::case::{ConfirmCase, GpuCase, HostCase, SpeedCase};
pub use self::confirmation::{Closing, Confirmation, WardenHello};
pub use self::plan::{ConfirmPlan, Member};
pub use self::retest::Disturbance;
