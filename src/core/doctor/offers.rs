//! The addresses that a job's libraries will offer to their peers on other nodes.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// A library that connects its processes over TCP as it starts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
pub enum TcpLibrary {
    /// RCCL chooses as NCCL does.
    #[strum(to_string = "NCCL")]
    Nccl,
    /// A release before 2.28, which also takes libvirt's bridge, and an interface that is not running.
    #[strum(to_string = "NCCL")]
    OlderNccl,
    /// NVSHMEM, when the program starts it with a unique ID.
    #[strum(to_string = "NVSHMEM")]
    Nvshmem,
    /// PyTorch's backend for host memory.
    Gloo,
    /// The server at `MASTER_ADDR`, or at torchrun's endpoint.
    #[strum(to_string = "PyTorch's rendezvous")]
    TorchRendezvous,
    #[strum(to_string = "Open MPI")]
    OpenMpi,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub library: TcpLibrary,
    pub interface: String,
    pub ip: IpAddr,
}

/// What the doctor expects of one node's part in the job's bootstrap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bootstrap {
    /// The libraries that will connect to other nodes.
    pub libraries: Vec<TcpLibrary>,
    /// An address that is wrong on its face has a finding instead.
    pub offers: Vec<Offer>,
}

impl TcpLibrary {
    /// A firewall may let this library's port through, and stop the one that the kernel chooses for a probe.
    pub fn has_fixed_port(self) -> bool {
        self == Self::TorchRendezvous
    }

    /// The variable by which a user chooses the address.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Nccl | Self::OlderNccl => "NCCL_SOCKET_IFNAME",
            Self::Nvshmem => "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME",
            Self::Gloo => "GLOO_SOCKET_IFNAME",
            Self::TorchRendezvous => "MASTER_ADDR",
            Self::OpenMpi => "OMPI_MCA_btl_tcp_if_include",
        }
    }
}
