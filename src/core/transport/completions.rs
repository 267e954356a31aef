//! The account of every request that an end has posted.
//!
//! Requests are numbered in each queue pair, which completes them in order. One that succeeds says
//! nothing unless it was signalled; one that fails or is flushed always does.

#[derive(Clone, Copy, Default)]
struct Account {
    posted: u32,
    settled: u32,
}

pub struct CompletionTracker {
    pairs: Vec<Account>,
    pub delivered: u64,
    pub flushed: u64,
}

impl CompletionTracker {
    pub fn new(pairs: usize) -> Self {
        Self { pairs: vec![Account::default(); pairs], delivered: 0, flushed: 0 }
    }

    /// The number of the pair's next request.
    pub fn next(&self, pair: usize) -> u32 {
        self.pairs[pair].posted
    }

    pub fn post(&mut self, pair: usize, count: u32) {
        self.pairs[pair].posted += count;
    }

    /// A completion for a request that is not under way changes nothing.
    pub fn complete(&mut self, pair: usize, number: u32, succeeded: bool) {
        let Some(account) = self.pairs.get_mut(pair).filter(|it| (it.settled..it.posted).contains(&number))
        else {
            return;
        };
        self.delivered += u64::from(number - account.settled) + u64::from(succeeded);
        self.flushed += u64::from(!succeeded);
        account.settled = number + 1;
    }

    /// For a transport that ends requests in any order, and reports each.
    pub fn complete_oldest(&mut self, pair: usize, count: u32, succeeded: bool) {
        (0..count).for_each(|_| self.complete(pair, self.pairs[pair].settled, succeeded));
    }

    pub fn in_flight(&self, pair: usize) -> u32 {
        self.pairs.get(pair).map_or(0, |it| it.posted - it.settled)
    }

    pub fn outstanding(&self) -> u64 {
        (0..self.pairs.len()).map(|pair| u64::from(self.in_flight(pair))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_is_delivered_flushed_or_outstanding() {
        let mut ledger = CompletionTracker::new(2);
        ledger.post(0, 8);
        ledger.post(1, 4);
        ledger.complete(0, 3, true);
        // Request 4 has succeeded in silence.
        (5..8).for_each(|number| ledger.complete(0, number, false));
        ledger.complete(1, 0, false);
        assert_eq!((ledger.delivered, ledger.flushed, ledger.outstanding()), (5, 4, 3));
    }

    #[test]
    fn a_stray_completion_is_ignored() {
        let mut ledger = CompletionTracker::new(1);
        ledger.post(0, 2);
        ledger.complete(0, 0, true);
        [(0, 0), (0, 2), (7, 0)].into_iter().for_each(|(pair, number)| ledger.complete(pair, number, false));
        assert_eq!((ledger.delivered, ledger.flushed, ledger.outstanding()), (1, 0, 1));
    }
}
