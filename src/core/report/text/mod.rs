//! A report as the lines that a user reads.

mod cables;
pub(super) mod groups;
mod lines;
pub(super) mod operations;
pub(super) mod origin;
pub(super) mod paths;
pub(super) mod repairs;
mod summary;
pub(super) mod tables;

pub use self::lines::{headline, notes, render, render_new};
pub use self::paths::path_lines;
pub use self::repairs::repair_lines;
