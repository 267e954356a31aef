//! The JSON report of a check, its schema, and its forms as text, as a map and as a web page.

mod drain_outcomes;
mod fabric;
mod fold;
pub mod inspection;
pub mod map;
mod nodes;
mod operations;
mod paths;
mod schema;
mod status;
mod step_report;
pub mod text;
mod timestamp;

pub use self::fabric::{Fabric, Matrix};
pub use self::nodes::{GpuReport, Measurement, NodeReport, OtherPort, RailReport, Status};
pub use self::operations::{OperationFailure, OperationResult, Operations};
pub use self::paths::{Coverage, DeadFlow, FlowEnd, RailPaths};
pub use self::schema::json_schema;
pub use self::step_report::{Action, Decision, Report, Reused, Verdict};
pub use self::timestamp::Timestamp;
