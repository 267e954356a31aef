//! Latency as `ib_write_lat` defines it: the median of half the round trip of a tiny RDMA write, which
//! each side notices by watching its own memory.

use std::time::{Duration, Instant};
use std::{hint, thread};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::outcome::{Fault, TestError};

use super::polling::SPIN_TIME;
use super::traits::{Opcode, RdmaConnection, Transfer};

/// Each ping is one byte that differs from the last. This value ends the series.
const STOP: u8 = u8::MAX;
const MIN_ROUND_TRIPS: usize = 9;

pub(super) struct PingPong<'a> {
    pub connection: &'a mut dyn RdmaConnection,
    pub peer: &'a ConnectionInfo,
    /// Each side has two bytes here, which start as zero: the one that it receives, and the one that it sends.
    pub offset: usize,
    /// How long to wait for the peer's byte.
    pub timeout: Duration,
}

impl PingPong<'_> {
    /// Returns the latency in microseconds, or `None` if the peer did not reply.
    pub fn measure(&mut self, duration: Duration) -> Result<Option<f32>, TestError> {
        let start = Instant::now();
        let mut round_trips = Vec::with_capacity(STOP.into());
        for ping in 1..STOP {
            let sent_at = Instant::now();
            self.post(ping)?;
            let has_reply = self.wait_for_new_byte(ping - 1)?.is_some();
            round_trips.push(sent_at.elapsed());
            self.wait_for_completion()?;
            if !has_reply {
                return Ok(None);
            }
            if round_trips.len() >= MIN_ROUND_TRIPS && start.elapsed() > duration {
                break;
            }
        }
        self.post(STOP)?;
        self.wait_for_completion()?;
        round_trips.sort();
        Ok(Some(round_trips[round_trips.len() / 2].as_secs_f32() * 1e6 / 2.0))
    }

    /// Writes each ping back, until the series ends.
    pub fn echo(&mut self) -> Result<(), TestError> {
        let mut last = 0;
        while let Some(ping) = self.wait_for_new_byte(last)?.filter(|&ping| ping != STOP) {
            self.post(ping)?;
            self.wait_for_completion()?;
            last = ping;
        }
        Ok(())
    }

    fn post(&mut self, ping: u8) -> Result<(), TestError> {
        if ping == STOP {
            // The bandwidth sample follows at once, and copies both of our bytes over the peer's. The peer
            // would miss the end of the series if our receiving byte still held the last ping.
            self.connection.store(self.offset, &[STOP])?;
        }
        let local_offset = self.offset + 1;
        self.connection.store(local_offset, &[ping])?;
        let write = Transfer { opcode: Opcode::Write, local_offset, remote_offset: self.offset, length: 1 };
        self.connection.post(0, 1, write, self.peer)
    }

    fn wait_for_completion(&mut self) -> Result<(), TestError> {
        self.connection.wait_for_completion(Instant::now() + self.timeout, Fault::FailsUnderLoad).map(drop)
    }

    fn wait_for_new_byte(&mut self, last: u8) -> Result<Option<u8>, TestError> {
        let start = Instant::now();
        let mut received = [0];
        loop {
            let waited = start.elapsed();
            self.connection.progress();
            self.connection.load(self.offset, &mut received)?;
            match received {
                [byte] if byte != last => return Ok(Some(byte)),
                _ if waited > self.timeout => return Ok(None),
                // A sleep would be counted as latency.
                _ if waited > SPIN_TIME => thread::yield_now(),
                _ => hint::spin_loop(),
            }
        }
    }
}
