//! A report as the lines that a user reads.

mod groups;
mod lines;
mod summary;
pub(super) mod tables;

pub use self::lines::{headline, notes, render, render_new};
