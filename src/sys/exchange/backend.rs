//! What a library must provide to carry the all-gather.

use anyhow::Result;

/// What to call when the attempt to connect has ended, whether or not it has succeeded.
pub(super) type AfterAttempt = Box<dyn FnOnce() + Send>;

pub(super) trait Backend {
    /// Only PMIx has a connection to make. The others inherit theirs, or need none.
    fn start_connecting(&mut self, after_attempt: AfterAttempt) {
        after_attempt();
    }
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
