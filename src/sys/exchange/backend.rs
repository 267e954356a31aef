//! What a library must provide to carry the all-gather.

use anyhow::Result;

pub(super) trait Backend {
    /// Waits for the connection, and gives this task's rank.
    fn rank(&mut self) -> Result<usize>;
    /// `key` is new each time. The results are in rank order.
    fn all_gather(&mut self, key: &str, own: Vec<u8>) -> Result<Vec<Vec<u8>>>;
}

/// The backend of a task that no launcher started.
pub(super) struct Alone;

impl Backend for Alone {
    fn rank(&mut self) -> Result<usize> {
        Ok(0)
    }

    fn all_gather(&mut self, _: &str, own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        Ok(vec![own])
    }
}
