//! What each node's inspection and doctor add to a step's report.

mod bootstrap;
mod cables;
mod causes;
mod compare;
mod merge;
mod miscabling;
mod node_inspection;
mod operations;
#[cfg(test)]
mod tests;

pub use self::bootstrap::has_reached_all_offers;
pub use self::merge::add_inspections;
pub use self::node_inspection::NodeInspection;
