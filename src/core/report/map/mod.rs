//! A report as a map of nodes and rails, for a terminal or a browser.

pub mod html;
mod marks;
pub mod terminal;
#[cfg(test)]
mod tests;
