//! Everything that a warden writes to Slurm.

mod controller;
mod own_node;
mod pairs;

pub use self::controller::Controller;
pub use self::own_node::Drainer;
pub use self::pairs::PairFailure;
