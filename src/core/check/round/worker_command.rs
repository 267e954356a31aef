//! What a probe or a warden tells a worker to do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::messages::ConnectionInfo;
use crate::model::gpu::GpuPath;
use crate::model::layout::Vendor;
use crate::model::port::Port;
use crate::model::port_ref::PathChoice;
use crate::transport::address::PortAddress;
use crate::transport::addressing::TrafficSettings;
use crate::transport::affinity::CpuAffinity;

/// After `Open`, each has an entry for every end, and so has its answer.
#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "each is made only to be sent")]
pub enum WorkerCommand {
    /// Drops the ends of the last round and makes new ones. Answered with an `Offer`.
    Open {
        port: Port,
        home: Option<CpuAffinity>,
        /// With none, the ends are in host memory.
        gpu: Option<(GpuTarget, PathChoice)>,
        tuning: TrafficSettings,
        ends: usize,
        /// Whether to watch for other traffic and for busy CPUs.
        metered: bool,
    },
    Connect(Vec<Option<(PortAddress, ConnectionInfo)>>),
    Send(Vec<WaveRole>),
    Attest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuTarget {
    pub vendor: Vendor,
    pub pci: String,
    /// Another process has it open.
    pub in_use: bool,
    pub preferred: GpuPath,
}

/// What an end does in one wave.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum WaveRole {
    Idle,
    Send {
        sample: Option<Duration>,
        ping: bool,
    },
    /// Answers its partner's pings.
    Echo,
}
