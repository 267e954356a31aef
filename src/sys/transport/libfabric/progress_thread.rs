//! A thread that polls an endpoint while none of its connections is sending. With manual progress, many
//! providers reply to a peer only when they are polled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::progress_engine::SharedEngine;
use crate::sys::transport::error::CallError;
use crate::sys::transport::polling::{SPIN_TIME, back_off};

/// An endpoint goes unpolled for at most this long, unless its process is kept from the CPU.
pub(super) const MAX_POLL_SLEEP: Duration = Duration::from_millis(1);
/// No provider moves a large message in a poll that is shorter than this.
const MIN_BUSY_POLL: Duration = Duration::from_micros(10);

/// Dropping this stops the thread, and waits for it.
pub(super) struct ProgressThread {
    handle: Option<JoinHandle<()>>,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct Signals {
    start: AtomicBool,
    stop: AtomicBool,
}

/// The thread stays parked until the first connection starts it, which leaves the CPU to the probes as they
/// start up.
#[derive(Clone)]
pub(super) struct ProgressStarter {
    thread: Thread,
    signals: Arc<Signals>,
}

impl ProgressStarter {
    pub fn start(&self) {
        self.signals.start.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

impl ProgressThread {
    pub fn spawn_parked(engine: SharedEngine) -> Result<(Self, ProgressStarter), CallError> {
        let signals = Arc::new(Signals::default());
        let thread_signals = signals.clone();
        let spawned = thread::Builder::new().spawn(move || poll_until_stopped(&engine, &thread_signals));
        let handle = spawned.map_err(|error| CallError {
            call: "pthread_create",
            errno: error.raw_os_error().unwrap_or(0),
        })?;
        let starter = ProgressStarter { thread: handle.thread().clone(), signals: signals.clone() };
        Ok((Self { handle: Some(handle), signals }, starter))
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.signals.stop.store(true, Ordering::Release);
        if let Some(handle) = self.handle.take() {
            handle.thread().unpark();
            // A provider that never returns from a poll blocks the worker here, but its parent has a deadline.
            let _ = handle.join();
        }
    }
}

fn poll_until_stopped(shared: &SharedEngine, signals: &Signals) {
    let is_set = |signal: &AtomicBool| signal.load(Ordering::Acquire);
    while !is_set(&signals.start) && !is_set(&signals.stop) {
        thread::park();
    }
    let mut polls_seen = 0;
    let mut shortest_poll = Duration::MAX;
    let mut last_busy_at = Instant::now();
    while !is_set(&signals.stop) {
        let mut engine = shared.lock();
        if engine.poll_count != polls_seen {
            // A sender is polling, and this thread would only compete with it for the lock.
            polls_seen = engine.poll_count;
            drop(engine);
            thread::sleep(SPIN_TIME);
            continue;
        }
        let start = Instant::now();
        let has_completions = engine.poll();
        polls_seen = engine.poll_count;
        drop(engine);
        // The target of a write gets no completion, so only a long poll shows that data is arriving.
        let poll_time = start.elapsed();
        shortest_poll = shortest_poll.min(poll_time);
        if has_completions || poll_time > MIN_BUSY_POLL.max(8 * shortest_poll) {
            last_busy_at = Instant::now();
        }
        back_off(last_busy_at.elapsed(), MAX_POLL_SLEEP);
    }
}
