//! The result of a library's search for an address.

use crate::doctor::network::Address;

pub struct Choice {
    pub basis: Basis,
    pub address: Result<Address, Fault>,
}

/// What has decided a choice.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    Variable(&'static str),
    DefaultOrder,
    HostName,
    /// The host that torchrun is given.
    Torchrun,
}

pub enum Fault {
    /// No interface of that name or family has an address.
    NoInterface,
    /// One name of a list, all of which the library needs.
    Absent(String),
    /// The library takes only a running interface.
    NotRunning(String),
    /// The value is not a host and a port.
    Malformed,
    /// No interface is in the subnet of the host that the value names.
    OtherSubnet,
    UnknownHost,
    /// The node's name leads to none of its addresses, so the library falls back to the loopback.
    NotOwnAddress,
    /// The host is this node, but not by an address of the node's own name.
    NotOwnName,
}

impl Choice {
    pub fn by(variable: &'static str, address: Result<Address, Fault>) -> Self {
        Self { basis: Basis::Variable(variable), address }
    }
}
