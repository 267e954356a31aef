//! Work whose items are usually quick, and may each block for seconds.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

/// An item that takes longer than this is taken to be blocked.
const STALL: Duration = Duration::from_millis(20);

/// Does the items in turn on one thread, and adds a thread each time that all are blocked. The outputs are in no order.
pub(super) fn map_around_stalls<Input: Send, Output: Send>(
    inputs: Vec<Input>,
    work: impl Fn(Input) -> Output + Sync,
) -> Vec<Output> {
    let count = inputs.len();
    let queue = Mutex::new(inputs.into_iter());
    let waiting = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let next = || waiting().next();
    let (sender, receiver) = channel();
    let span = tracing::Span::current();
    let serve = || {
        let _entered = span.enter();
        while let Some(input) = next() {
            let _ = sender.send(work(input));
        }
    };
    let mut outputs = Vec::with_capacity(count);
    thread::scope(|scope| {
        let mut is_stalled = true;
        while waiting().len() > 0 {
            if count == 1 || is_stalled && thread::Builder::new().spawn_scoped(scope, serve).is_err() {
                return serve();
            }
            let received = receiver.recv_timeout(STALL);
            is_stalled = matches!(received, Err(RecvTimeoutError::Timeout));
            outputs.extend(received);
        }
    });
    outputs.extend(receiver.try_iter());
    outputs
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn items_that_block_wait_together() {
        // No blocking item ends until all three have started.
        let barrier = Barrier::new(3);
        let mut outputs = map_around_stalls((0..9).collect(), |item| {
            if item % 3 == 0 {
                barrier.wait();
            }
            item
        });
        outputs.sort_unstable();
        assert_eq!(outputs, Vec::from_iter(0..9));
    }
}
