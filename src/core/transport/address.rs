//! The address at which a partner reaches a port, through verbs or libfabric.

use serde::{Deserialize, Serialize};

use super::addressing::VerbsAddress;

/// All that a partner needs to reach a port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PortAddress {
    Verbs(VerbsAddress),
    LibfabricAddress(LibfabricAddress),
}

impl PortAddress {
    /// In bytes.
    pub fn mtu(&self) -> Option<u16> {
        match self {
            Self::Verbs(address) => address.mtu_in_bytes(),
            Self::LibfabricAddress(_) => None,
        }
    }
}

/// A libfabric endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LibfabricAddress {
    /// Its protocol, that protocol's version, and the format of its name.
    pub protocol: [u32; 3],
    pub rma: bool,
    pub name: Vec<u8>,
}

impl LibfabricAddress {
    /// Releases of libfabric with different protocols are silent to each other on a healthy link.
    pub fn can_talk_to(&self, other: &Self) -> bool {
        (self.protocol, self.rma) == (other.protocol, other.rma)
    }
}
