//! RDMA over reliable-datagram endpoints, through libfabric, for Slingshot, EFA, and any provider that the
//! site names.
//!
//! A worker opens one `domain`, and in each round one `endpoint` on it. All connections of the `port` share
//! that endpoint, and take turns at it through the `progress_engine`. While none of them is sending, the
//! `progress_thread` polls it.

pub(in crate::sys) mod abi;
mod connection;
mod connection_state;
mod context_pool;
mod domain;
mod endpoint;
mod error;
pub(in crate::sys) mod getinfo;
mod memory_region;
mod object;
mod port;
mod progress_engine;
mod progress_thread;
mod work_request;

pub use self::domain::Domain;
pub use self::port::LibfabricPort;
