//! One report or several as a map of nodes and rails, for a terminal or a browser.

mod grid;
pub mod html;
mod listing;
pub mod terminal;
#[cfg(test)]
mod tests;
