//! The seam between the test and the libraries that move data. Only workers call this.
//!
//! A transport supplies an [`OpenPort`] and its [`Wire`]s. What is sent over them is the same for all.

mod buffer;
mod endpoint;
mod gpudirect;
mod latency;
pub(super) mod layout;
pub mod libfabric;
pub mod memory_error;
pub mod verbs;

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::fabric::Network;
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::completions::CompletionTracker;

pub use self::buffer::Buffer;
pub use self::endpoint::{Endpoint, make_host_endpoints};
pub use self::gpudirect::OpenGpu;
pub use self::memory_error::{CallError, MemoryError};

/// The most requests that a queue has under way. Half as many are posted at once.
pub(super) const DEPTH: u32 = 64;
/// Polling spins for this long and then naps, so a slow or dead link leaves the CPU to others.
pub(super) const SPIN: Duration = Duration::from_micros(200);

/// A port, for one round.
pub trait OpenPort {
    fn address(&self) -> PortAddress;
    fn network(&self) -> Network;
    fn is_active(&self) -> bool;
    /// Since the port was opened.
    fn take_events(&mut self) -> Events;
    fn try_to_register(&mut self, buffer: Buffer) -> Result<(), MemoryError>;
    fn make_wire(&mut self, buffer: Buffer) -> Result<Box<dyn RdmaConnection>, MemoryError>;
    /// Says for each of its ends, in the order of their making, whether all that was sent to it is now visible.
    fn flush(&mut self, ends: &[ConnectionInfo]) -> Vec<bool>;
}

/// A registered buffer, and the queues that join it to one partner's.
pub trait RdmaConnection: Send {
    fn handles(&self, seed: u64) -> ConnectionInfo;
    fn connect(&mut self, seed: u64, contact: &PortAddress, peer: &ConnectionInfo) -> Result<(), TestError>;
    fn queues(&self) -> usize;
    fn ledger(&self) -> &CompletionTracker;
    fn post(
        &mut self,
        queue: usize,
        count: u32,
        transfer: Transfer,
        peer: &ConnectionInfo,
    ) -> Result<(), TestError>;
    /// Gives the queue on which requests have ended. `silence` is what it means, at this point of the
    /// test, that the partner does not answer.
    fn complete(&mut self, deadline: Instant, silence: Fault) -> Result<usize, TestError>;
    /// After an error: takes back the requests that are under way.
    fn abandon(&mut self);
    /// Whether it has been able to answer its partner.
    fn listening(&self) -> bool;
    /// Lets in what has arrived, where the NIC does not do that alone.
    fn tend(&mut self) {}
    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError>;
    fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError>;
}

#[derive(Default)]
pub struct Events {
    pub link_drops: u64,
    /// A drop, a reset, a new address or a new subnet manager: each can break a healthy connection.
    pub any_change: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Write,
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub direction: Direction,
    pub local_offset: usize,
    pub remote_offset: usize,
    pub length: u32,
}

/// Between two polls that have found nothing for the time `waited`.
pub(super) fn pause(waited: Duration, at_most: Duration) {
    if waited > SPIN { thread::sleep((waited / 8).min(at_most)) } else { std::hint::spin_loop() }
}

pub(super) fn overdue() -> TestError {
    TestError::Untested("a transfer neither ended nor failed".into())
}

pub(super) fn other_transport() -> TestError {
    TestError::Untested("its partner uses another transport, or another version of its protocol".into())
}

/// The IP addresses of the interfaces that are `wanted`, with their prefix lengths.
pub(super) fn interface_addresses(wanted: impl Fn(&str) -> bool) -> Vec<(IpAddr, u8)> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten().filter(|it| wanted(&it.interface_name));
    let with_prefix = interfaces.filter_map(|interface| {
        let (address, mask) = (interface.address?, interface.netmask?);
        let (address, bits) = match address.as_sockaddr_in() {
            Some(v4) => (v4.ip().into(), mask.as_sockaddr_in()?.ip().to_bits().count_ones()),
            None => {
                (address.as_sockaddr_in6()?.ip().into(), mask.as_sockaddr_in6()?.ip().to_bits().count_ones())
            }
        };
        Some((address, bits.try_into().ok()?))
    });
    with_prefix.collect()
}
