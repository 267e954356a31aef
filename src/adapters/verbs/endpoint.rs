//! One end of a link, and the transfers that prove it.

use std::thread;
use std::time::{Duration, Instant};

use super::CallError;
use super::memory::{Memory, Region};
use super::queue::{Completion, DEPTH, Direction, Origin, Queues, Transfer};
use super::sys::{IBV_WC_RETRY_EXC_ERR, IBV_WC_SUCCESS};
use crate::pure::addressing::{self, Address, Tuning};
use crate::pure::payload::pattern;
use crate::pure::round::{End, Fault, Miss, Outcome};

// An end's buffer: its own pattern, a place for its partner's, and scratch for the bandwidth sample.
// The sender writes its outbox to the partner's inbox, and reads the partner's outbox into its own.
const PAYLOAD: u32 = 32 << 10;
const TINY: u32 = 8;
const MESSAGE: u32 = 64 << 10;
const OUTBOX: usize = 0;
const INBOX: usize = PAYLOAD as usize;
const SCRATCH: usize = 2 * PAYLOAD as usize;
pub(super) const BUFFER: usize = SCRATCH + MESSAGE as usize;

/// Polling spins for this long and then naps, so a slow or dead link leaves the CPU to others.
const SPIN: Duration = Duration::from_micros(200);

pub struct Endpoint {
    queues: Queues,
    memory: Box<dyn Memory>,
    seed: u64,
    origin: Origin,
    address: Address,
    tuning: Tuning,
    peer: Option<End>,
}

impl From<CallError> for Miss {
    fn from(error: CallError) -> Self {
        Self::Untested(error.to_string())
    }
}

impl Endpoint {
    pub(super) fn new(
        queues: Queues,
        mut memory: Box<dyn Memory>,
        origin: Origin,
        address: Address,
        tuning: Tuning,
    ) -> Result<Self, CallError> {
        let seed = getrandom::u64()
            .map_err(|error| CallError { call: "getrandom", errno: error.raw_os_error().unwrap_or(0) })?;
        memory.store(OUTBOX, &pattern(seed, PAYLOAD as usize))?;
        Ok(Self { queues, memory, seed, origin, address, tuning, peer: None })
    }

    pub fn handles(&self) -> End {
        let Region { address, remote_key, .. } = self.memory.region();
        End { queue_pairs: self.queues.numbers(), buffer: address, key: remote_key, seed: self.seed }
    }

    pub fn connect(&mut self, address: &Address, peer: End) -> Result<(), Miss> {
        let path = addressing::path(&self.address, address).map_err(Miss::Failed)?;
        match self.queues.connect(self.origin, &path, self.seed, &peer, &self.tuning) {
            Err(CallError { errno: libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH, .. }) => {
                Err(Miss::Failed(Fault::NoRoute))
            }
            connected => {
                connected?;
                self.peer = Some(peer);
                Ok(())
            }
        }
    }

    /// Writes and reads, tiny and then larger than any MTU, and then samples the bandwidth.
    pub fn send(&self) -> Outcome {
        let peer = self.peer.as_ref().ok_or_else(|| Miss::Untested("not connected".into()))?;
        // The NIC reports a dead link well before this. Running into it proves nothing.
        let deadline =
            Instant::now() + 4 * self.tuning.give_up_after + self.tuning.sample + Duration::from_secs(2);
        for (skip, length, silence) in
            [(0, TINY, Fault::NoAnswer), (TINY as usize, PAYLOAD - TINY, Fault::LargeLost)]
        {
            for (direction, local, remote) in
                [(Direction::Write, OUTBOX, INBOX), (Direction::Read, INBOX, OUTBOX)]
            {
                let transfer =
                    Transfer { direction, local_offset: local + skip, remote_offset: remote + skip, length };
                self.queues.post(0, 1, transfer, self.memory.region(), peer)?;
                self.complete(deadline, silence)?;
            }
        }
        self.sample_bandwidth(peer, deadline)
    }

    /// The window starts at one message a pair, and doubles only early in the sample. So a fast link
    /// is filled, and a slow one is not left with a backlog.
    fn sample_bandwidth(&self, peer: &End, deadline: Instant) -> Outcome {
        let transfer = Transfer {
            direction: Direction::Write,
            local_offset: SCRATCH,
            remote_offset: SCRATCH,
            length: MESSAGE,
        };
        let region = self.memory.region();
        let mut under_way = vec![1; self.queues.len()];
        let (mut window, mut messages) = (1, 0);
        let start = Instant::now();
        for pair in 0..self.queues.len() {
            self.queues.post(pair, 1, transfer, region, peer)?;
        }
        while under_way.iter().any(|&count| count > 0) {
            let Completion { pair, count, .. } = self.complete(deadline, Fault::UnderLoad)?;
            under_way[pair] -= count;
            messages += count;
            let elapsed = start.elapsed();
            if elapsed < self.tuning.sample / 4 && messages >= window * u32::from(self.tuning.queue_pairs) {
                window = DEPTH.min(2 * window);
            }
            let batch = window.div_ceil(2);
            while elapsed < self.tuning.sample && under_way[pair] + batch <= window {
                self.queues.post(pair, batch, transfer, region, peer)?;
                under_way[pair] += batch;
            }
        }
        Ok(messages as f32 * MESSAGE as f32 * 8e-9 / start.elapsed().as_secs_f32())
    }

    /// `silence` is what it means, at this point of the test, that the partner does not answer.
    fn complete(&self, deadline: Instant, silence: Fault) -> Result<Completion, Miss> {
        let start = Instant::now();
        loop {
            // The time is read first, so that a worker that was descheduled still gets a last poll.
            let now = Instant::now();
            match self.queues.poll()? {
                Some(done) if done.status == IBV_WC_SUCCESS => return Ok(done),
                Some(done) if done.status == IBV_WC_RETRY_EXC_ERR => return Err(Miss::Failed(silence)),
                Some(done) => return Err(Miss::Failed(Fault::Rejected(done.status))),
                None if now > deadline => {
                    return Err(Miss::Untested("a transfer neither ended nor failed".into()));
                }
                None if now - start > SPIN => {
                    thread::sleep(((now - start) / 8).min(Duration::from_millis(10)))
                }
                None => std::hint::spin_loop(),
            }
        }
    }

    pub fn listening(&self) -> bool {
        self.queues.all_ready_to_send()
    }

    /// Whether the inbox holds the partner's pattern, byte for byte.
    pub fn verified(&self) -> Result<bool, String> {
        let Some(peer) = &self.peer else { return Ok(false) };
        let inbox = self.memory.load(INBOX, PAYLOAD as usize).map_err(|error| error.to_string())?;
        Ok(inbox == pattern(peer.seed, PAYLOAD as usize))
    }
}
