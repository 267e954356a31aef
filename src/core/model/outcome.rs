//! What the test of one link can show.

use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

/// A failure that the NIC reported, that the payload showed, or a silence through which both ends kept
/// polling. A deadline of our own is never one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    Corrupt,
    NoAnswer,
    NoRoute,
    /// Any other completion status.
    Rejected(u32),
    /// A completion with this errno, from libfabric.
    Errored(i32),
    NoPartition,
    LargeLost,
    UnderLoad,
}

impl Fault {
    /// Whether a broken node is the likely cause when one port shows this with every partner.
    /// The others point at a switch, the subnet manager or other people's traffic.
    pub fn points_at_node(self) -> bool {
        !matches!(self, Self::NoPartition | Self::LargeLost | Self::UnderLoad)
    }

    /// Short enough to follow `FC:rail12 ` within the 20 characters that `sinfo -R` shows.
    pub fn label(self) -> FaultLabel {
        match self {
            Self::Corrupt => FaultLabel::Corrupts,
            Self::NoAnswer | Self::NoRoute | Self::Rejected(_) | Self::Errored(_) => FaultLabel::Dead,
            Self::NoPartition => FaultLabel::NoPartition,
            Self::LargeLost => FaultLabel::PathMtu,
            Self::UnderLoad => FaultLabel::Lossy,
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Corrupt => "data arrives changed".into(),
            Self::NoAnswer => "the port is ACTIVE but RDMA gets no answer".into(),
            Self::NoRoute => "the port is ACTIVE but addresses do not resolve".into(),
            Self::Rejected(status) => format!("RDMA ends with completion status {status}"),
            Self::Errored(errno) => format!("RDMA ends with {}", std::io::Error::from_raw_os_error(errno)),
            Self::NoPartition => "no InfiniBand partition is shared".into(),
            Self::LargeLost => "tiny transfers pass and those larger than the MTU are lost".into(),
            Self::UnderLoad => "single transfers pass and the connection breaks under load".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TestError {
    Failed(Fault),
    Untested(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PerfSample {
    /// Zero if no sample was asked for.
    pub gbps: f32,
    /// Half of a one-byte write's round trip, in microseconds.
    pub latency: Option<f32>,
    /// Only for a link that was measured alone.
    pub load: Option<BackgroundLoad>,
}

/// What else may have held a link back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BackgroundLoad {
    /// What the link itself moved.
    pub bytes: u64,
    /// The share of the sample for which its sender waited for a CPU.
    pub cpu_wait_share: f32,
    /// Either port carried other traffic; `None` if a port has no counter to say.
    pub other_traffic: Option<bool>,
}

pub type TestOutcome = Result<PerfSample, TestError>;

pub fn fault_of(outcome: &TestOutcome) -> Option<Fault> {
    match outcome {
        Err(TestError::Failed(fault)) => Some(*fault),
        _ => None,
    }
}
