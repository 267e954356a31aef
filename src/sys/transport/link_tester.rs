//! One side of a link test: the transfers that prove a link, and those that measure it.

use std::time::{Duration, Instant};

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::error_counters::ErrorCounters;
use fabric_check_core::model::operation::{ByOperation, OperationOutcome};
use fabric_check_core::model::outcome::{BackgroundLoad, Fault, PerfSample, TestError, TestOutcome};
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::TrafficSettings;
use fabric_check_core::transport::payload::pattern;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::buffer::Buffer;
use super::error::MemoryError;
use super::latency::PingPong;
use super::layout::{
    BUFFER_SIZE, DESTINATION_OFFSET, MESSAGE_SIZE, PAYLOAD_PARTS, PAYLOAD_SIZE, SCRATCH_OFFSET, SOURCE_OFFSET,
};
use super::seed::random_seed;
use super::traits::{Opcode, OpenPort, RdmaConnection, SEND_QUEUE_DEPTH, Transfer};
use crate::sys::os::memlock::page_size;
use crate::sys::os::process::time_spent_waiting_for_cpu;

/// A generous bound on the bytes that providers pin for one queue pair and its share of the completion queue.
const PINNED_PER_QUEUE_PAIR: usize = 64 << 10;
/// However large a page is, a send queue, a receive queue, a completion queue and a doorbell record can each pin one.
const PAGES_PER_QUEUE_PAIR: usize = 4;

pub struct LinkTester {
    connection: Box<dyn RdmaConnection>,
    seed: u64,
    settings: TrafficSettings,
    /// When the present command must stop waiting, on a fabric whose retries can outlast it.
    command_deadline: Option<Instant>,
    peer: Option<ConnectionInfo>,
}

struct BandwidthSample {
    bytes: u64,
    elapsed: Duration,
}

/// Creates `count` testers, each with a buffer in host memory.
pub fn create_host_testers(
    port: &mut dyn OpenPort,
    count: usize,
    settings: &TrafficSettings,
) -> Result<Vec<LinkTester>, PortProblem> {
    let pinned_bytes = count * pinned_by_one_tester(settings.queue_pairs, page_size() as usize);
    (0..count)
        .map(|_| LinkTester::new(port.create_connection(Buffer::in_host(BUFFER_SIZE)?)?, settings))
        .collect::<Result<_, _>>()
        .map_err(|error| host_memory_problem(error, pinned_bytes))
}

fn pinned_by_one_tester(queue_pairs: u8, page_size: usize) -> usize {
    let per_queue_pair = PINNED_PER_QUEUE_PAIR.max(PAGES_PER_QUEUE_PAIR * page_size);
    BUFFER_SIZE.next_multiple_of(page_size) + usize::from(queue_pairs) * per_queue_pair
}

fn host_memory_problem(error: MemoryError, pinned_bytes: usize) -> PortProblem {
    let MemoryError::Call(error) = error else { return PortProblem::Unfinished(error.to_string()) };
    let may_be_memlock = matches!(error.errno, libc::ENOMEM | libc::EPERM);
    match getrlimit(Resource::RLIMIT_MEMLOCK) {
        // With an ample limit, the same errors mean that the device has run out of something.
        Ok((soft, hard)) if may_be_memlock && soft < pinned_bytes as u64 => {
            PortProblem::Memlock { soft, hard: (hard != RLIM_INFINITY).then_some(hard) }
        }
        _ => error.into(),
    }
}

impl LinkTester {
    pub(super) fn new(
        mut connection: Box<dyn RdmaConnection>,
        settings: &TrafficSettings,
    ) -> Result<Self, MemoryError> {
        let seed = u64::from(random_seed()?);
        connection.store(SOURCE_OFFSET, &pattern(seed, PAYLOAD_SIZE as usize))?;
        Ok(Self { connection, seed, settings: settings.clone(), command_deadline: None, peer: None })
    }

    pub fn connection_info(&self) -> ConnectionInfo {
        self.connection.connection_info(self.seed)
    }

    pub fn connect(&mut self, peer_port: &PortAddress, peer: ConnectionInfo) -> Result<(), TestError> {
        self.connection.connect(self.seed, peer_port, &peer)?;
        self.peer = Some(peer);
        Ok(())
    }

    /// Exchanges the payload, then measures latency if `ping` is set, and bandwidth for the time `sample`.
    /// A `metered` test also reports what else may have slowed the link.
    pub fn transfer(&mut self, sample: Option<Duration>, ping: bool, metered: bool) -> TestOutcome {
        let wait = Budget::fabric_retry_wait(self.settings.command_timeout);
        self.command_deadline = self.settings.fabric_retries_for.map(|_| Instant::now() + wait);
        // A worker that is killed for waiting on an operation would lose the link's result too.
        let last_moment = Instant::now() + wait;
        let outcome = self.prove_and_measure(sample, ping, metered);
        if outcome.is_err() {
            self.connection.cancel_outstanding();
        } else if let Some(peer) = self.peer.as_ref().filter(|_| self.settings.tries_operations) {
            let deadline = self.deadline(Duration::ZERO).min(last_moment);
            self.connection.try_operations(self.seed, peer, deadline);
        }
        outcome
    }

    /// Replies to the peer's pings. An error is only logged, since the peer reports that it has no latency.
    pub fn echo(&mut self) {
        if let Err(error) = self.ping_pong().and_then(|mut ping_pong| ping_pong.echo()) {
            tracing::debug!("cannot answer pings: {error:?}");
        }
    }

    pub fn error_counters(&self) -> ErrorCounters {
        let tracker = self.connection.tracker();
        ErrorCounters {
            flushed_requests: tracker.flushed,
            missing_requests: tracker.outstanding(),
            ..ErrorCounters::default()
        }
    }

    pub fn was_responsive(&self) -> bool {
        self.connection.was_responsive()
    }

    /// Whether the destination area holds the peer's pattern, byte for byte; `None` if it cannot be read.
    pub fn verify_payload(&self) -> Option<bool> {
        let mut received = vec![0; PAYLOAD_SIZE as usize];
        self.connection.load(DESTINATION_OFFSET, &mut received).ok()?;
        Some(received == pattern(self.peer.as_ref()?.seed, received.len()))
    }

    pub fn verify_operations(&mut self, is_flushed: bool) -> Option<ByOperation<OperationOutcome>> {
        let peer = self.peer.as_ref().filter(|_| self.settings.tries_operations)?;
        Some(self.connection.verify_operations(self.seed, peer.seed, is_flushed))
    }

    fn connection_and_peer(&mut self) -> Result<(&mut dyn RdmaConnection, &ConnectionInfo), TestError> {
        let peer = self.peer.as_ref().ok_or_else(|| TestError::Untested("not connected".into()))?;
        Ok((self.connection.as_mut(), peer))
    }

    /// The deadline of transfers that start now, and that are meant to last for `sending_time`.
    fn deadline(&self, sending_time: Duration) -> Instant {
        let deadline = Instant::now() + sending_time + self.settings.transfer_timeout();
        self.command_deadline.map_or(deadline, |of_command| of_command.min(deadline))
    }

    fn ping_pong(&mut self) -> Result<PingPong<'_>, TestError> {
        let timeout = 2 * self.settings.give_up_after;
        let (connection, peer) = self.connection_and_peer()?;
        Ok(PingPong { connection, peer, offset: SCRATCH_OFFSET, timeout })
    }

    fn prove_and_measure(&mut self, sample: Option<Duration>, ping: bool, metered: bool) -> TestOutcome {
        self.exchange_payload()?;
        let latency = if ping { self.ping_pong()?.measure(sample.unwrap_or_default())? } else { None };
        let Some(sample) = sample else { return Ok(PerfSample { latency, ..PerfSample::default() }) };

        // The warm-up spends the burst credit that an idle link has saved, which would flatter a slow one.
        let warm_up_bytes = if metered { self.sample_bandwidth(Duration::ZERO)?.bytes } else { 0 };
        let cpu_wait = || metered.then(time_spent_waiting_for_cpu).flatten();
        let cpu_wait_before = cpu_wait();
        let BandwidthSample { bytes, elapsed } = self.sample_bandwidth(sample)?;
        let cpu_wait_share = match (cpu_wait_before, cpu_wait()) {
            (Some(before), Some(after)) => after.saturating_sub(before).div_duration_f32(elapsed),
            _ => 1.0,
        };
        let load = metered.then_some(BackgroundLoad {
            bytes: warm_up_bytes + bytes + 2 * u64::from(PAYLOAD_SIZE),
            cpu_wait_share,
            other_traffic: None,
        });
        Ok(PerfSample { gbps: bytes as f32 * 8e-9 / elapsed.as_secs_f32(), latency, load })
    }

    /// Moves each part of the payload to the peer by an RDMA write, and from the peer by an RDMA read.
    fn exchange_payload(&mut self) -> Result<(), TestError> {
        let deadline = self.deadline(Duration::ZERO);
        let (connection, peer) = self.connection_and_peer()?;
        let [tiny, large] = PAYLOAD_PARTS;
        write_on_every_queue(connection, tiny.write(), peer, deadline)?;
        for (transfer, no_reply_fault) in [
            (tiny.read(), Fault::NoAnswer),
            (large.write(), Fault::LargePacketsLost),
            (large.read(), Fault::LargePacketsLost),
        ] {
            connection.post(0, 1, transfer, peer)?;
            connection.wait_for_completion(deadline, no_reply_fault)?;
        }
        Ok(())
    }

    /// Keeps a window of writes in flight on each sampled queue. The window starts at one write, and doubles only in
    /// the first quarter of the sample. That fills a fast link, and leaves a slow one with no backlog.
    fn sample_bandwidth(&mut self, sample: Duration) -> Result<BandwidthSample, TestError> {
        let deadline = self.deadline(sample);
        let queues = self.connection.queue_count().min(self.settings.sampled_queue_pairs.into());
        let (connection, peer) = self.connection_and_peer()?;
        let write = Transfer {
            opcode: Opcode::Write,
            local_offset: SCRATCH_OFFSET,
            remote_offset: SCRATCH_OFFSET,
            length: MESSAGE_SIZE,
        };
        let delivered_before = connection.tracker().delivered;
        let mut window = 1;
        let start = Instant::now();
        for queue in 0..queues {
            connection.post(queue, 1, write, peer)?;
        }
        while connection.tracker().outstanding() > 0 {
            let queue = connection.wait_for_completion(deadline, Fault::FailsUnderLoad)?;
            let elapsed = start.elapsed();
            let delivered = connection.tracker().delivered - delivered_before;
            if elapsed < sample / 4 && delivered >= u64::from(window) * queues as u64 {
                window = SEND_QUEUE_DEPTH.min(2 * window);
            }
            let batch = window.div_ceil(2);
            while elapsed < sample && connection.tracker().in_flight(queue) + batch <= window {
                connection.post(queue, batch, write, peer)?;
            }
        }
        let delivered = connection.tracker().delivered - delivered_before;
        Ok(BandwidthSample { bytes: delivered * u64::from(MESSAGE_SIZE), elapsed: start.elapsed() })
    }
}

/// Each queue pair may take another path through the fabric, so only silence on all of them means a dead port. They
/// all wait at once.
fn write_on_every_queue(
    connection: &mut dyn RdmaConnection,
    write: Transfer,
    peer: &ConnectionInfo,
    deadline: Instant,
) -> Result<(), TestError> {
    let queues = connection.queue_count();
    for queue in 0..queues {
        connection.post(queue, 1, write, peer)?;
    }
    let mut silent = 0;
    for _ in 0..queues {
        match connection.wait_for_completion(deadline, Fault::NoAnswer) {
            Ok(_) => {}
            Err(TestError::Failed(Fault::NoAnswer)) => silent += 1,
            Err(error) => return Err(error),
        }
    }
    match silent {
        0 => Ok(()),
        _ if silent == queues => Err(TestError::Failed(Fault::NoAnswer)),
        _ => Err(TestError::Failed(Fault::SomeQueuePairsSilent)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn larger_pages_need_a_higher_memlock_limit() {
        let kib = [4 << 10, 64 << 10].map(|page_size| pinned_by_one_tester(4, page_size) >> 10);
        assert_eq!(kib, [384, 1152]);
    }
}
