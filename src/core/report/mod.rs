//! The JSON report of a check, its schema, and its forms as text, as a map and as a web page.

mod drain_outcomes;
mod fabric;
mod fold;
pub mod inspection;
mod leaves;
pub mod map;
mod mark;
mod nodes;
mod operations;
mod overview;
mod paths;
mod repairs;
#[cfg(test)]
mod repairs_tests;
mod schema;
mod status;
mod step_report;
#[cfg(test)]
mod test_support;
pub mod text;
mod timestamp;

pub use self::fabric::{Fabric, Matrix};
pub use self::nodes::{GpuReport, Measurement, NodeReport, OtherPort, RailReport, Status};
pub use self::operations::{OperationFailure, OperationResult, Operations};
pub use self::overview::Source;
pub use self::paths::{Coverage, DeadFlow, FlowEnd, RailPaths};
pub use self::repairs::Repairs;
pub use self::schema::json_schema;
pub use self::step_report::{Action, Decision, Report, Reused, Verdict};
pub use self::timestamp::Timestamp;
