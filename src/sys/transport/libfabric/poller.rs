//! A thread that drives an endpoint while its ends wait. Many providers answer a partner only when polled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::hub::SharedHub;
use crate::sys::transport::{CallError, SPIN, pause};

/// The longest that an endpoint goes undriven, unless its process is kept from the CPU.
pub(super) const LONGEST_NAP: Duration = Duration::from_millis(1);
/// No provider moves a large message in less.
const BUSY_POLL: Duration = Duration::from_micros(10);

/// The thread ends when this is dropped.
pub(super) struct Poller {
    thread: Option<JoinHandle<()>>,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct Signals {
    start: AtomicBool,
    stop: AtomicBool,
}

/// Until it is pressed the thread sleeps, and leaves the CPU to the probes' start.
#[derive(Clone)]
pub(super) struct Starter(Thread, Arc<Signals>);

impl Starter {
    pub fn press(&self) {
        self.1.start.store(true, Ordering::Release);
        self.0.unpark();
    }
}

impl Poller {
    pub fn prepare(hub: SharedHub) -> Result<(Self, Starter), CallError> {
        let signals = Arc::new(Signals::default());
        let own = signals.clone();
        let thread = thread::Builder::new().spawn(move || drive(&hub, &own));
        let thread = thread.map_err(|error| CallError {
            call: "pthread_create",
            errno: error.raw_os_error().unwrap_or(0),
        })?;
        let starter = Starter(thread.thread().clone(), signals.clone());
        Ok((Self { thread: Some(thread), signals }, starter))
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.signals.stop.store(true, Ordering::Release);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // A provider that never returns from a poll holds the worker, whose parent has a deadline.
            let _ = thread.join();
        }
    }
}

fn drive(hub: &SharedHub, signals: &Signals) {
    let is_set = |signal: &AtomicBool| signal.load(Ordering::Acquire);
    while !is_set(&signals.start) && !is_set(&signals.stop) {
        thread::park();
    }
    let (mut polls, mut quickest, mut busy_at) = (0, Duration::MAX, Instant::now());
    while !is_set(&signals.stop) {
        let mut hub = hub.lock();
        if std::mem::replace(&mut polls, hub.polls) != hub.polls {
            // A sender is driving it.
            drop(hub);
            thread::sleep(SPIN);
            continue;
        }
        let start = Instant::now();
        let has_ended = hub.poll();
        polls = hub.polls;
        drop(hub);
        // The target of a write is told nothing, so only the time shows that data are flowing.
        let took = start.elapsed();
        quickest = quickest.min(took);
        if has_ended || took > BUSY_POLL.max(8 * quickest) {
            busy_at = Instant::now();
        }
        pause(busy_at.elapsed(), LONGEST_NAP);
    }
}
