//! Counting a connection's work requests, from their posting to their completion.
//!
//! Each send queue numbers its work requests, and completes them in order. A work request that succeeds has a
//! completion only if it was signalled, and that completion stands for the earlier ones too. A work request that
//! fails or is flushed always has its own.
//!
//! The sending loop calls these methods from another crate, so they are marked `#[inline]`.

#[derive(Clone, Copy, Default)]
struct SendQueue {
    posted: u32,
    completed: u32,
}

pub struct CompletionTracker {
    queues: Vec<SendQueue>,
    /// How many work requests have succeeded.
    pub delivered: u64,
    /// How many work requests have failed, or were flushed after a failure.
    pub flushed: u64,
}

impl CompletionTracker {
    pub fn new(queue_count: usize) -> Self {
        Self { queues: vec![SendQueue::default(); queue_count], delivered: 0, flushed: 0 }
    }

    /// Returns the sequence number of the next work request that is posted to the queue.
    #[inline]
    pub fn next_sequence(&self, queue: usize) -> u32 {
        self.queues[queue].posted
    }

    #[inline]
    pub fn post(&mut self, queue: usize, count: u32) {
        self.queues[queue].posted += count;
    }

    /// A completion for a work request that is not in flight changes nothing.
    #[inline]
    pub fn complete(&mut self, queue: usize, sequence: u32, succeeded: bool) {
        let Some(queue) = self.queues.get_mut(queue) else { return };
        if !(queue.completed..queue.posted).contains(&sequence) {
            return;
        }
        let unsignalled = sequence - queue.completed;
        self.delivered += u64::from(unsignalled) + u64::from(succeeded);
        self.flushed += u64::from(!succeeded);
        queue.completed = sequence + 1;
    }

    /// libfabric completes work requests in any order and reports each, so only their number matters.
    #[inline]
    pub fn complete_oldest(&mut self, queue: usize, count: u32, succeeded: bool) {
        for _ in 0..count {
            self.complete(queue, self.queues[queue].completed, succeeded);
        }
    }

    #[inline]
    pub fn in_flight(&self, queue: usize) -> u32 {
        self.queues.get(queue).map_or(0, |queue| queue.posted - queue.completed)
    }

    /// Returns how many work requests are in flight on all queues together.
    #[inline]
    pub fn outstanding(&self) -> u64 {
        (0..self.queues.len()).map(|queue| u64::from(self.in_flight(queue))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_is_delivered_flushed_or_outstanding() {
        let mut tracker = CompletionTracker::new(2);
        tracker.post(0, 8);
        tracker.post(1, 4);
        tracker.complete(0, 3, true);
        // Work request 4 has succeeded without a completion.
        (5..8).for_each(|sequence| tracker.complete(0, sequence, false));
        tracker.complete(1, 0, false);
        assert_eq!((tracker.delivered, tracker.flushed, tracker.outstanding()), (5, 4, 3));
    }

    #[test]
    fn a_stray_completion_is_ignored() {
        let mut tracker = CompletionTracker::new(1);
        tracker.post(0, 2);
        tracker.complete(0, 0, true);
        for (queue, sequence) in [(0, 0), (0, 2), (7, 0)] {
            tracker.complete(queue, sequence, false);
        }
        assert_eq!((tracker.delivered, tracker.flushed, tracker.outstanding()), (1, 0, 1));
    }
}
