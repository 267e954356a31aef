//! What each finding and each drain reason means, and what to do about it.
//!
//! To add a finding, add its [`Code`](crate::code::Code) and then the entry that the compiler asks for in
//! `findings.rs`. `UPDATE_DOCS=1 cargo test -p fabric-check-contract` then rewrites docs/findings.md.

mod entry;
mod findings;
mod labels;
mod lookup;
#[cfg(test)]
mod page;
mod text;

pub use self::entry::{CanDrain, FindingEntry, LabelEntry, Section};
pub use self::lookup::{LookupError, Subject, find_code};
pub use self::text::{explain, list_topics};
