//! A port's flows in the path sweep: small queue pairs that share one completion queue and one region, and that fail
//! independently.
//!
//! The region has one packet's room for each flow. The end that sends writes its packet into the peer's room, clears
//! its own, and reads the packet back.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::round::flows::{FlowOffer, FlowPeer};
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::addressing::VerbsAddress;
use fabric_check_core::transport::payload::pattern;

use super::bindings::*;
use super::completion_queue::{CompletionQueue, WorkCompletion};
use super::device::Device;
use super::flow_connector::{Connector, Endpoint, Outcome, not_connected};
use super::memory_region::MemoryRegion;
use super::queue_pair::QueuePair;
use crate::sys::transport::buffer::Buffer;
use crate::sys::transport::error::{MemoryError, deadline_passed};
use crate::sys::transport::polling::back_off;
use crate::sys::transport::seed::random_seed;

const CAPACITY: ibv_qp_cap =
    ibv_qp_cap { max_send_wr: 2, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1, max_inline_data: 0 };
const LARGEST_MTU: usize = 4096;
const MAX_POLL_SLEEP: Duration = Duration::from_millis(10);
const FLUSH_TIMEOUT: Duration = Duration::from_millis(200);

/// The fields are dropped in this order, so each object is destroyed before those that it uses.
pub(super) struct Flows {
    queue_pairs: Vec<QueuePair>,
    completion_queue: CompletionQueue,
    region: MemoryRegion,
    endpoint: Endpoint,
    seed: u32,
    /// The flows that have been out of the reset state. A flow has a peer only while it is ready to send.
    peers: BTreeMap<usize, Option<FlowPeer>>,
    /// The work requests of each `send` bear its number, so that a completion that came too late is not believed.
    sends: u32,
}

/// The work request that a flow has outstanding.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Writing,
    Reading,
}

fn packet_size(address: &VerbsAddress) -> usize {
    address.mtu_in_bytes().map_or(LARGEST_MTU, usize::from)
}

impl Flows {
    /// Makes `wanted` flows, or fewer if a limit is in the way.
    pub fn create(device: &Arc<Device>, endpoint: Endpoint, wanted: usize) -> Result<Self, MemoryError> {
        let deadline = Instant::now() + Budget::flow_command_wait(endpoint.settings.command_timeout);
        let mut count = wanted;
        loop {
            match Self::create_exactly(device, &endpoint, count, deadline) {
                Err((error, made)) if count > 1 => {
                    tracing::debug!(count, made, "cannot create the flows: {error}");
                    // A NIC that has run out of queue pairs gets half of them back, for later rounds and other jobs.
                    count = (made.unwrap_or(count) / 2).max(1);
                }
                result => return result.map_err(|(error, _)| error),
            }
        }
    }

    /// If it is the queue pairs that run out, the error says how many there were. A slow NIC gets fewer flows.
    fn create_exactly(
        device: &Arc<Device>,
        endpoint: &Endpoint,
        count: usize,
        deadline: Instant,
    ) -> Result<Self, (MemoryError, Option<usize>)> {
        let mut flows = Self::with_room_for(device, endpoint, count).map_err(|error| (error, None))?;
        while flows.queue_pairs.len() < count && Instant::now() < deadline {
            // SAFETY: the completion queue is in a later field than the queue pairs.
            let created = unsafe { QueuePair::create(device, &flows.completion_queue, CAPACITY) };
            flows.queue_pairs.push(created.map_err(|error| (error.into(), Some(flows.queue_pairs.len())))?);
        }
        Ok(flows)
    }

    fn with_room_for(device: &Arc<Device>, endpoint: &Endpoint, count: usize) -> Result<Self, MemoryError> {
        let entries = count.max(1).saturating_mul(CAPACITY.max_send_wr as usize);
        let buffer = Buffer::in_host(count.saturating_mul(packet_size(&endpoint.address)))?;
        Ok(Self {
            queue_pairs: Vec::new(),
            region: MemoryRegion::register_in_order(device, buffer)?,
            completion_queue: CompletionQueue::create(
                device,
                c_int::try_from(entries).unwrap_or(c_int::MAX),
            )?,
            endpoint: endpoint.clone(),
            seed: random_seed()?,
            peers: BTreeMap::new(),
            sends: 0,
        })
    }

    pub fn offer(&self) -> FlowOffer {
        let region = self.region.info();
        FlowOffer {
            qp_nums: self.queue_pairs.iter().map(QueuePair::number).collect(),
            remote_addr: region.address,
            rkey: region.rkey,
            seed: self.seed,
        }
    }

    pub fn connect(&mut self, peers: &[(usize, FlowPeer)], attempt: u8) -> Vec<Outcome> {
        let deadline = Instant::now() + Budget::flow_command_wait(self.endpoint.settings.command_timeout);
        let connector = Connector {
            queue_pairs: &self.queue_pairs,
            used: &self.peers,
            endpoint: &self.endpoint,
            seed: self.seed,
            attempt,
            deadline,
        };
        let outcomes = connector.connect_all(peers);
        let record = |(index, peer): &(usize, FlowPeer)| {
            let outcome = outcomes.get(index).cloned().unwrap_or_else(|| Err(not_connected()));
            self.peers.insert(*index, outcome.is_ok().then(|| peer.clone()));
            outcome
        };
        peers.iter().map(record).collect()
    }

    /// All the flows are under way at once, so dead ones wait out their retries together.
    pub fn send(&mut self, indices: &[usize], attempt: u8) -> Vec<Outcome> {
        let settings = &self.endpoint.settings;
        let wait = settings.transfer_timeout().min(Budget::flow_command_wait(settings.command_timeout));
        let deadline = Instant::now() + wait;
        let (silence_limit, if_silent) = match attempt {
            0 => (Budget::first_flow_silence(settings.give_up_after), TestError::Failed(Fault::NoAnswer)),
            _ => (wait, deadline_passed()),
        };
        self.sends += 1;
        let mut stages = BTreeMap::new();
        let mut outcomes = BTreeMap::new();
        for &index in indices {
            match self.post(index, Stage::Writing) {
                Ok(()) => drop(stages.insert(index, Stage::Writing)),
                Err(error) => drop(outcomes.insert(index, Err(error))),
            }
        }
        let unfinished =
            self.finish(&mut stages, &mut outcomes, silence_limit, deadline).err().unwrap_or(if_silent);
        self.abandon(stages);
        let record = |index: &usize| {
            let outcome = outcomes.get(index).cloned().unwrap_or_else(|| Err(unfinished.clone()));
            if let (Err(_), Some(peer)) = (&outcome, self.peers.get_mut(index)) {
                *peer = None;
            }
            outcome
        };
        indices.iter().map(record).collect()
    }

    /// Further retries would count as the port's lost packets. The flushed work requests are collected, since some
    /// providers keep them over a reset.
    fn abandon(&mut self, mut stages: BTreeMap<usize, Stage>) {
        stages.retain(|&index, _| self.queue_pairs[index].move_to_error().is_ok());
        let _ = self.finish(&mut stages, &mut BTreeMap::new(), FLUSH_TIMEOUT, Instant::now() + FLUSH_TIMEOUT);
    }

    /// Takes each flow through its stages, until all have an outcome or the time is up. The rest stay in `stages`.
    fn finish(
        &mut self,
        stages: &mut BTreeMap<usize, Stage>,
        outcomes: &mut BTreeMap<usize, Outcome>,
        silence_limit: Duration,
        deadline: Instant,
    ) -> Result<(), TestError> {
        let mut last_progress = Instant::now();
        while !stages.is_empty() {
            // The time is read first, so that a worker that was descheduled still gets a last poll.
            let now = Instant::now();
            let Some(WorkCompletion { wr_id, status, .. }) = self.completion_queue.poll()? else {
                if now > deadline.min(last_progress + silence_limit) {
                    break;
                }
                back_off(now - last_progress, MAX_POLL_SLEEP);
                continue;
            };
            last_progress = now;
            let index = (wr_id & 0xffff_ffff) as usize;
            let is_current = wr_id == self.wr_id(index);
            let Some(stage) = is_current.then(|| stages.remove(&index)).flatten() else { continue };
            let outcome = match (status, stage) {
                // The read waits for the write, since it may overtake one on a fabric with adaptive routing.
                (IBV_WC_SUCCESS, Stage::Writing) => match self.post(index, Stage::Reading) {
                    Ok(()) => {
                        stages.insert(index, Stage::Reading);
                        continue;
                    }
                    error => error,
                },
                (IBV_WC_SUCCESS, Stage::Reading) => self.verify(index),
                (IBV_WC_RETRY_EXC_ERR, _) => Err(TestError::Failed(Fault::NoAnswer)),
                (IBV_WC_WR_FLUSH_ERR, _) => Err(TestError::Untested("the work request was flushed".into())),
                (status, _) => Err(TestError::Failed(Fault::CompletionStatus(status))),
            };
            outcomes.insert(index, outcome);
        }
        Ok(())
    }

    fn peer(&self, index: usize) -> Result<&FlowPeer, TestError> {
        self.peers.get(&index).and_then(Option::as_ref).ok_or_else(not_connected)
    }

    fn wr_id(&self, index: usize) -> u64 {
        u64::from(self.sends) << 32 | index as u64
    }

    /// The flow's offset in the region, and the packet that it sends.
    fn packet(&self, index: usize) -> Result<(usize, Vec<u8>), TestError> {
        let room = packet_size(&self.endpoint.address);
        let length = room.min(packet_size(&self.peer(index)?.address));
        Ok((index * room, pattern(u64::from(self.seed) << 32 ^ self.wr_id(index), length)))
    }

    fn post(&mut self, index: usize, stage: Stage) -> Outcome {
        let (offset, mut packet) = self.packet(index)?;
        if stage == Stage::Reading {
            packet.fill(0);
        }
        self.region.buffer.store(offset, &packet)?;
        let (region, peer) = (self.region.info(), self.peer(index)?);
        let mut sge = ibv_sge {
            addr: region.address + offset as u64,
            length: packet.len().try_into().unwrap_or(0),
            lkey: region.lkey,
        };
        let mut request = ibv_send_wr {
            wr_id: self.wr_id(index),
            sg_list: &raw mut sge,
            num_sge: 1,
            opcode: if stage == Stage::Writing { IBV_WR_RDMA_WRITE } else { IBV_WR_RDMA_READ },
            send_flags: IBV_SEND_SIGNALED,
            ..Default::default()
        };
        let remote_offset = peer.index.wrapping_mul(packet_size(&peer.address));
        request.wr.rdma.remote_addr = peer.remote_addr.wrapping_add(remote_offset as u64);
        request.wr.rdma.rkey = peer.rkey;
        // SAFETY: the request and its scatter list live through the call, and it has no inline data.
        Ok(unsafe { self.queue_pairs[index].post_send(&mut request) }?)
    }

    fn verify(&self, index: usize) -> Outcome {
        let (offset, sent) = self.packet(index)?;
        let mut returned = vec![0; sent.len()];
        self.region.buffer.load(offset, &mut returned)?;
        if returned == sent { Ok(()) } else { Err(TestError::Failed(Fault::Corrupt)) }
    }
}
