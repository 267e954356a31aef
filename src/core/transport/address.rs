//! The address at which a peer reaches a port, through verbs or libfabric.

use serde::{Deserialize, Serialize};

use super::addressing::VerbsAddress;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PortAddress {
    Verbs(VerbsAddress),
    Libfabric(LibfabricAddress),
}

impl PortAddress {
    pub fn mtu_in_bytes(&self) -> Option<u16> {
        match self {
            Self::Verbs(address) => address.mtu_in_bytes(),
            Self::Libfabric(_) => None,
        }
    }
}

/// How a peer reaches a libfabric endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LibfabricAddress {
    pub protocol: LibfabricProtocol,
    /// Whether transfers are RMA operations. If not, they are tagged messages.
    pub rma: bool,
    /// The endpoint's name, as `fi_getname` gives it.
    pub name: Vec<u8>,
}

/// The `protocol`, `protocol_version` and `addr_format` of an endpoint's `fi_info`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LibfabricProtocol {
    pub id: u32,
    pub version: u32,
    pub address_format: u32,
}

impl LibfabricAddress {
    /// Two releases of libfabric with different protocols ignore each other, which would look like a dead link.
    pub fn can_talk_to(&self, other: &Self) -> bool {
        self.protocol == other.protocol && self.rma == other.rma
    }
}
