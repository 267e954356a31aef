//! Which ports are rails, and which GPU goes with each.

mod layout;

pub use layout::{Distance, Layout, Pair, PlacedGpu, PlacedPort, Role, Vendor};
