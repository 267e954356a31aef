//! How a test ended, as the report gives it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The outcome of one test.
// The variants sort in the order in which a reader needs to see them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The test failed.
    Fail,
    /// The test passed.
    Pass,
    /// The test did not run, or proved nothing.
    #[default]
    Skipped,
}
