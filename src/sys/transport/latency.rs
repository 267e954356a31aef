//! Latency as `ib_write_lat` defines it: the median of half the round trip of a tiny RDMA write, which
//! each side notices by watching its own memory.

use std::thread;
use std::time::{Duration, Instant};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::outcome::{Fault, TestError};

use super::{Direction, RdmaConnection, SPIN, Transfer};

/// Each ping is one byte that differs from the last. This one ends the series.
const STOP: u8 = u8::MAX;
const FEWEST: usize = 9;

pub(super) struct PingPong<'a> {
    pub wire: &'a mut dyn RdmaConnection,
    pub peer: &'a ConnectionInfo,
    /// Where each side has two bytes, both zero: the one that it receives, and the one that it sends.
    pub offset: usize,
    /// How long to wait for the partner's byte.
    pub patience: Duration,
}

impl PingPong<'_> {
    /// In microseconds; `None` if the partner did not answer.
    pub fn serve(&mut self, duration: Duration) -> Result<Option<f32>, TestError> {
        let (start, mut trips) = (Instant::now(), Vec::with_capacity(STOP.into()));
        for ping in 1..STOP {
            let sent = Instant::now();
            self.post(ping)?;
            let answered = self.await_other_than(ping - 1)?.is_some();
            trips.push(sent.elapsed());
            self.reap()?;
            if !answered {
                return Ok(None);
            }
            if trips.len() >= FEWEST && start.elapsed() > duration {
                break;
            }
        }
        self.post(STOP)?;
        self.reap()?;
        trips.sort();
        Ok(Some(trips[trips.len() / 2].as_secs_f32() * 1e6 / 2.0))
    }

    /// The sender's bandwidth sample, which follows at once, copies its last ping over our byte. So the
    /// sender leaves [`STOP`] in both of its bytes.
    pub fn echo(&mut self) -> Result<(), TestError> {
        let mut last = 0;
        while let Some(ping) = self.await_other_than(last)?.filter(|&ping| ping != STOP) {
            self.post(ping)?;
            self.reap()?;
            last = ping;
        }
        Ok(())
    }

    fn post(&mut self, ping: u8) -> Result<(), TestError> {
        if ping == STOP {
            self.wire.store(self.offset, &[STOP])?;
        }
        let (local_offset, remote_offset) = (self.offset + 1, self.offset);
        self.wire.store(local_offset, &[ping])?;
        let write = Transfer { direction: Direction::Write, local_offset, remote_offset, length: 1 };
        self.wire.post(0, 1, write, self.peer)
    }

    fn reap(&mut self) -> Result<(), TestError> {
        self.wire.complete(Instant::now() + self.patience, Fault::UnderLoad).map(drop)
    }

    fn await_other_than(&mut self, last: u8) -> Result<Option<u8>, TestError> {
        let (start, mut seen) = (Instant::now(), [0]);
        loop {
            let waited = start.elapsed();
            self.wire.tend();
            self.wire.load(self.offset, &mut seen)?;
            match seen {
                [byte] if byte != last => return Ok(Some(byte)),
                _ if waited > self.patience => return Ok(None),
                // A nap would be counted as latency.
                _ if waited > SPIN => thread::yield_now(),
                _ => std::hint::spin_loop(),
            }
        }
    }
}
