//! What a probe or a warden tells a worker to do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::flows::FlowCommand;
use super::messages::ConnectionInfo;
use crate::model::gpu::GpuPath;
use crate::model::layout::Vendor;
use crate::model::port::Port;
use crate::model::port_ref::PathChoice;
use crate::transport::address::PortAddress;
use crate::transport::addressing::TrafficSettings;
use crate::transport::affinity::CpuAffinity;

/// Each command of a round after `Open`, and its answer, has one entry for each of the worker's connections.
#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "a command is made only to be sent")]
pub enum WorkerCommand {
    /// Drops the connections of the last round, makes new ones, and answers with an `Offer`.
    Open {
        port: Port,
        affinity: Option<CpuAffinity>,
        /// `None` puts the buffers in host memory.
        gpu: Option<(GpuTarget, PathChoice)>,
        traffic: TrafficSettings,
        connections: usize,
        /// Whether to watch for other traffic and for busy CPUs.
        metered: bool,
    },
    Connect(Vec<Peer>),
    Transfer(Vec<WaveRole>),
    Verify,
    Flows(FlowCommand),
    /// Asks these devices for their data direct functions. It is no part of a round.
    FindDataDirect(BTreeSet<String>),
}

/// The folder under `/sys` of each device's data direct function, or why the devices could not be asked.
pub type DataDirectPaths = Result<BTreeMap<String, String>, String>;

/// The other end of a connection; `None` if its worker could not open it.
pub type Peer = Option<(PortAddress, ConnectionInfo)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuTarget {
    pub vendor: Vendor,
    pub pci: String,
    /// Another process is computing on the GPU.
    pub in_use: bool,
    pub preferred: GpuPath,
}

/// What one connection does in one wave.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum WaveRole {
    Idle,
    Transfer {
        sample: Option<Duration>,
        ping: bool,
    },
    /// The connection answers its partner's pings.
    Echo,
}
