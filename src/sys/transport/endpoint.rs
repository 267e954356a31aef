//! One end of a link, and the transfers that prove it.

use std::time::{Duration, Instant};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::error_counters::ErrorCounters;
use fabric_check_core::model::outcome::{BackgroundLoad, Fault, PerfSample, TestError, TestOutcome};
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::TrafficSettings;
use fabric_check_core::transport::payload::pattern;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::latency::PingPong;
use super::layout::{BUFFER, INBOX, MESSAGE, OUTBOX, PARTS, PAYLOAD, SCRATCH};
use super::{Buffer, CallError, DEPTH, Direction, MemoryError, OpenPort, RdmaConnection, Transfer};
use crate::sys::os::process::time_spent_waiting_for_cpu;

/// A generous bound on what providers pin for one queue pair and its share of the completion queue.
const PINNED_BY_A_QUEUE_PAIR: usize = 64 << 10;

pub struct Endpoint {
    wire: Box<dyn RdmaConnection>,
    seed: u64,
    give_up_after: Duration,
    peer: Option<ConnectionInfo>,
}

pub fn make_host_endpoints(
    port: &mut dyn OpenPort,
    count: usize,
    tuning: &TrafficSettings,
) -> Result<Vec<Endpoint>, PortProblem> {
    let make = |_| Endpoint::new(port.make_wire(Buffer::in_host(BUFFER)?)?, tuning);
    let pinned = count * (BUFFER + usize::from(tuning.queue_pairs) * PINNED_BY_A_QUEUE_PAIR);
    (0..count).map(make).collect::<Result<_, _>>().map_err(|setback| {
        let MemoryError::Call(error) = setback else { return PortProblem::Unfinished(setback.to_string()) };
        match getrlimit(Resource::RLIMIT_MEMLOCK) {
            // With an ample limit, the same errors mean that the device has run out of something.
            Ok((soft, hard)) if matches!(error.errno, libc::ENOMEM | libc::EPERM) && soft < pinned as u64 => {
                PortProblem::Memlock { soft, hard: (hard != RLIM_INFINITY).then_some(hard) }
            }
            _ => error.into(),
        }
    })
}

impl Endpoint {
    pub(super) fn new(
        mut wire: Box<dyn RdmaConnection>,
        tuning: &TrafficSettings,
    ) -> Result<Self, MemoryError> {
        // Every node receives it, and random bytes do not compress.
        let seed = getrandom::u32()
            .map(u64::from)
            .map_err(|error| CallError { call: "getrandom", errno: error.raw_os_error().unwrap_or(0) })?;
        wire.store(OUTBOX, &pattern(seed, PAYLOAD as usize))?;
        Ok(Self { wire, seed, give_up_after: tuning.give_up_after, peer: None })
    }

    pub fn connection_info(&self) -> ConnectionInfo {
        self.wire.handles(self.seed)
    }

    pub fn connect(&mut self, contact: &PortAddress, peer: ConnectionInfo) -> Result<(), TestError> {
        self.wire.connect(self.seed, contact, &peer)?;
        self.peer = Some(peer);
        Ok(())
    }

    fn connected(&mut self) -> Result<(&mut dyn RdmaConnection, &ConnectionInfo), TestError> {
        Ok((
            self.wire.as_mut(),
            self.peer.as_ref().ok_or_else(|| TestError::Untested("not connected".into()))?,
        ))
    }

    /// A wire reports a dead link well before this. Running into it proves nothing.
    fn deadline(&self) -> Instant {
        Instant::now() + 4 * self.give_up_after + Duration::from_secs(2)
    }

    /// Proves the link, and then measures it.
    pub fn send(&mut self, sample: Option<Duration>, ping: bool, metered: bool) -> TestOutcome {
        let outcome = self.transfer(sample, ping, metered);
        if outcome.is_err() {
            self.wire.abandon();
        }
        outcome
    }

    fn transfer(&mut self, sample: Option<Duration>, ping: bool, metered: bool) -> TestOutcome {
        self.prove()?;
        let latency = if ping { self.rally()?.serve(sample.unwrap_or_default())? } else { None };
        let Some(sample) = sample else { return Ok(PerfSample { latency, ..PerfSample::default() }) };
        // What a link has saved up while idle would flatter a slow one.
        let warm_up = if metered { self.sample_bandwidth(Duration::ZERO)?.0 } else { 0 };
        let waited = || metered.then(time_spent_waiting_for_cpu).flatten();
        let before = waited();
        let (bytes, elapsed) = self.sample_bandwidth(sample)?;
        let share = |(after, before): (Duration, _)| after.saturating_sub(before).div_duration_f32(elapsed);
        let waited = waited().zip(before).map_or(1.0, share);
        let load = metered.then_some(BackgroundLoad {
            bytes: warm_up + bytes + 2 * u64::from(PAYLOAD),
            cpu_wait_share: waited,
            other_traffic: None,
        });
        Ok(PerfSample { gbps: bytes as f32 * 8e-9 / elapsed.as_secs_f32(), latency, load })
    }

    pub fn error_counters(&self) -> ErrorCounters {
        let ledger = self.wire.ledger();
        ErrorCounters {
            flushed_requests: ledger.flushed,
            missing_requests: ledger.outstanding(),
            ..ErrorCounters::default()
        }
    }

    /// If this fails, the sender has no latency to report, and says so.
    pub fn echo(&mut self) {
        if let Err(miss) = self.rally().and_then(|mut rally| rally.echo()) {
            tracing::debug!("cannot answer pings: {miss:?}");
        }
    }

    fn rally(&mut self) -> Result<PingPong<'_>, TestError> {
        let patience = 2 * self.give_up_after;
        let (wire, peer) = self.connected()?;
        Ok(PingPong { wire, peer, offset: SCRATCH, patience })
    }

    /// Writes and reads each part of the payload.
    fn prove(&mut self) -> Result<(), TestError> {
        let (deadline, (wire, peer)) = (self.deadline(), self.connected()?);
        for ((skip, length), silence) in PARTS.into_iter().zip([Fault::NoAnswer, Fault::LargeLost]) {
            for (direction, local, remote) in
                [(Direction::Write, OUTBOX, INBOX), (Direction::Read, INBOX, OUTBOX)]
            {
                let transfer =
                    Transfer { direction, local_offset: local + skip, remote_offset: remote + skip, length };
                wire.post(0, 1, transfer, peer)?;
                wire.complete(deadline, silence)?;
            }
        }
        Ok(())
    }

    /// The window starts at one message a queue, and doubles only early in the sample. So a fast link
    /// is filled, and a slow one is not left with a backlog. Gives the bytes sent, and the time.
    fn sample_bandwidth(&mut self, sample: Duration) -> Result<(u64, Duration), TestError> {
        let (deadline, (wire, peer)) = (self.deadline() + sample, self.connected()?);
        let transfer = Transfer {
            direction: Direction::Write,
            local_offset: SCRATCH,
            remote_offset: SCRATCH,
            length: MESSAGE,
        };
        let (earlier, mut window) = (wire.ledger().delivered, 1);
        let start = Instant::now();
        for queue in 0..wire.queues() {
            wire.post(queue, 1, transfer, peer)?;
        }
        while wire.ledger().outstanding() > 0 {
            let queue = wire.complete(deadline, Fault::UnderLoad)?;
            let (elapsed, messages) = (start.elapsed(), wire.ledger().delivered - earlier);
            if elapsed < sample / 4 && messages >= u64::from(window) * wire.queues() as u64 {
                window = DEPTH.min(2 * window);
            }
            let batch = window.div_ceil(2);
            while elapsed < sample && wire.ledger().in_flight(queue) + batch <= window {
                wire.post(queue, batch, transfer, peer)?;
            }
        }
        Ok(((wire.ledger().delivered - earlier) * u64::from(MESSAGE), start.elapsed()))
    }

    pub fn listening(&self) -> bool {
        self.wire.listening()
    }

    /// Whether the inbox holds the partner's pattern, byte for byte; `None` if it cannot be read.
    pub fn verified(&self) -> Option<bool> {
        let mut inbox = vec![0; PAYLOAD as usize];
        self.wire.load(INBOX, &mut inbox).ok()?;
        Some(inbox == pattern(self.peer.as_ref()?.seed, inbox.len()))
    }
}
