//! Reliable datagrams through libfabric, for Slingshot, EFA, and any provider that the site names.

pub(in crate::sys) mod abi;
mod domain;
mod end_state;
mod errand;
mod errors;
pub(in crate::sys) mod getinfo;
mod hub;
mod objects;
mod open;
mod poller;
mod region;
mod socket;
mod tickets;
mod wire;

pub use self::domain::Domain;
pub use self::open::DatagramPort;
