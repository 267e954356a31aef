//! The data path: everything that a worker process does with an RDMA port.
//!
//! Read from the top down:
//!
//! - `worker` holds one port and its connections, and carries out the commands of a round.
//! - `link_tester` and `latency` decide what is sent, which is the same on every transport.
//! - `traits` is what a transport supplies: an `OpenPort` and its `RdmaConnection`s.
//! - `verbs` supplies them with reliable-connection queue pairs, and `libfabric` with one reliable-datagram
//!   endpoint for each port.
//! - `verbs` also supplies the flows of the path sweep, and `trace` finds the routers on their way.

mod buffer;
mod error;
mod gpudirect;
mod ip_addresses;
mod latency;
mod layout;
pub mod libfabric;
pub mod link_tester;
mod polling;
mod port_counters;
mod seed;
mod stalls;
mod trace;
pub mod traits;
pub mod verbs;
pub mod worker;
