//! What the test of one link can show.

use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

/// A failure that the NIC reported, that the payload showed, or a silence through which both ends kept
/// polling. Reaching a deadline of our own is never a fault.
///
/// The order matters: of a port's several faults, the least is the one that is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    /// The payload that arrived differs from the one that was sent.
    Corrupt,
    /// The transport's retries ran out with no acknowledgement.
    NoAnswer,
    /// The connection could not be set up, because no path to the partner's address was found.
    NoRoute,
    /// A work request completed with this `ibv_wc_status`, which no other variant covers.
    CompletionStatus(u32),
    /// A libfabric operation completed with this errno.
    Errno(i32),
    /// The two ports have no P_Key in common.
    NoPartition,
    /// One port has an IPv4 GID and the other an IPv6 one.
    OtherAddressFamily,
    LargePacketsLost,
    FailsUnderLoad,
    /// Some of the link's queue pairs were answered and some were not. On RoCE each takes a path of its own, so
    /// both ports are alive and a path between them is not.
    SomeQueuePairsSilent,
}

impl Fault {
    /// Whether a broken node is the likely cause when one port shows this fault with every partner.
    /// The other faults point at a switch, the subnet manager, a setting or other people's traffic.
    pub fn points_at_node(self) -> bool {
        !matches!(self, Self::NoPartition | Self::OtherAddressFamily) && !self.shows_a_live_port()
    }

    /// Whether something was answered before the link failed.
    pub fn shows_a_live_port(self) -> bool {
        matches!(self, Self::LargePacketsLost | Self::FailsUnderLoad | Self::SomeQueuePairsSilent)
    }

    /// Whether the fault is only that no answer came.
    pub fn is_silence(self) -> bool {
        self == Self::NoAnswer || self.shows_a_live_port()
    }

    /// The label is short enough to follow `FC:rail12 ` within the 20 characters that `sinfo -R` shows.
    pub fn label(self) -> FaultLabel {
        match self {
            Self::Corrupt => FaultLabel::Corrupts,
            Self::NoAnswer
            | Self::NoRoute
            | Self::OtherAddressFamily
            | Self::CompletionStatus(_)
            | Self::Errno(_) => FaultLabel::Dead,
            Self::NoPartition => FaultLabel::NoPartition,
            Self::LargePacketsLost => FaultLabel::PathMtu,
            Self::FailsUnderLoad | Self::SomeQueuePairsSilent => FaultLabel::Lossy,
        }
    }

    /// The text must stay short, because it is one part of a drain reason of at most 255 bytes.
    pub fn describe(self) -> String {
        match self {
            Self::Corrupt => "data arrives changed".into(),
            Self::NoAnswer => "the port is ACTIVE but RDMA gets no answer".into(),
            Self::NoRoute => {
                "the port is ACTIVE but has no route or ARP/neighbour entry for its partner".into()
            }
            Self::CompletionStatus(status) => match completion_status(status) {
                Some((constant, meaning)) => format!("RDMA ends with {constant} ({meaning})"),
                None => format!("RDMA ends with unknown completion status {status}"),
            },
            Self::Errno(errno) => format!("RDMA ends with {}", std::io::Error::from_raw_os_error(errno)),
            Self::NoPartition => "no InfiniBand partition is shared".into(),
            Self::OtherAddressFamily => {
                "one end has an IPv4 address, and the other only IPv6 or a link-local one".into()
            }
            Self::LargePacketsLost => "tiny transfers pass and those larger than the MTU are lost".into(),
            Self::FailsUnderLoad => "single transfers pass and the connection breaks under load".into(),
            Self::SomeQueuePairsSilent => "some queue pairs get an answer and others get none".into(),
        }
    }
}

/// The constant and the meaning of an `ibv_wc_status`. The numbers are those of `infiniband/verbs.h`.
fn completion_status(status: u32) -> Option<(&'static str, &'static str)> {
    Some(match status {
        0 => ("IBV_WC_SUCCESS", "no error"),
        1 => ("IBV_WC_LOC_LEN_ERR", "the message is too long for the port or buffer"),
        2 => ("IBV_WC_LOC_QP_OP_ERR", "the local queue pair could not run the request"),
        3 => ("IBV_WC_LOC_EEC_OP_ERR", "the local EE context could not run the request"),
        4 => ("IBV_WC_LOC_PROT_ERR", "the NIC could not access local memory"),
        5 => ("IBV_WC_WR_FLUSH_ERR", "the queue pair had already failed"),
        6 => ("IBV_WC_MW_BIND_ERR", "a memory window could not be bound"),
        7 => ("IBV_WC_BAD_RESP_ERR", "the partner sent an unexpected response"),
        8 => ("IBV_WC_LOC_ACCESS_ERR", "an incoming write could not access local memory"),
        9 => ("IBV_WC_REM_INV_REQ_ERR", "the partner found the request invalid"),
        10 => ("IBV_WC_REM_ACCESS_ERR", "the partner refused access to its memory"),
        11 => ("IBV_WC_REM_OP_ERR", "the partner could not complete the request"),
        12 => ("IBV_WC_RETRY_EXC_ERR", "the partner acknowledged none of the retries"),
        13 => ("IBV_WC_RNR_RETRY_EXC_ERR", "the partner was never ready to receive"),
        14 => ("IBV_WC_LOC_RDD_VIOL_ERR", "the reliable datagram domain does not match"),
        15 => ("IBV_WC_REM_INV_RD_REQ_ERR", "the partner found the reliable datagram invalid"),
        16 => ("IBV_WC_REM_ABORT_ERR", "the partner aborted the request"),
        17 => ("IBV_WC_INV_EECN_ERR", "the EE context number is invalid"),
        18 => ("IBV_WC_INV_EEC_STATE_ERR", "the EE context is in the wrong state"),
        19 => ("IBV_WC_FATAL_ERR", "the NIC had a fatal error"),
        20 => ("IBV_WC_RESP_TIMEOUT_ERR", "the response timed out"),
        21 => ("IBV_WC_GENERAL_ERR", "the NIC gave no specific cause"),
        22 => ("IBV_WC_TM_ERR", "tag matching failed"),
        23 => ("IBV_WC_TM_RNDV_INCOMPLETE", "a tag-matching rendezvous did not finish"),
        _ => return None,
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TestError {
    Failed(Fault),
    /// The test showed nothing about the link. The text says why, and is only ever printed.
    Untested(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PerfSample {
    /// The bandwidth, which is zero if no sample was asked for.
    pub gbps: f32,
    /// Half of a one-byte write's round trip, in microseconds.
    pub latency: Option<f32>,
    /// The load is recorded only for a link that was measured alone.
    pub load: Option<BackgroundLoad>,
}

/// What else may have slowed a link while it was measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BackgroundLoad {
    /// The bytes that the measurement itself moved.
    pub bytes: u64,
    /// The share of the sample for which the sender waited for a CPU.
    pub cpu_wait_share: f32,
    /// Whether either port carried other traffic, or `None` if a port has no counter to show it.
    pub other_traffic: Option<bool>,
}

pub type TestOutcome = Result<PerfSample, TestError>;

pub fn fault_of(outcome: &TestOutcome) -> Option<Fault> {
    match outcome {
        Err(TestError::Failed(fault)) => Some(*fault),
        _ => None,
    }
}

/// A dead path between two ports says nothing about the memory behind them.
pub fn as_test_of_gpu_memory(outcome: TestOutcome) -> TestOutcome {
    match outcome {
        Err(TestError::Failed(fault @ Fault::SomeQueuePairsSilent)) => {
            Err(TestError::Untested(fault.describe()))
        }
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_completion_status_is_named_and_an_unknown_one_keeps_its_number() {
        assert_eq!(
            Fault::CompletionStatus(4).describe(),
            "RDMA ends with IBV_WC_LOC_PROT_ERR (the NIC could not access local memory)"
        );
        assert_eq!(Fault::CompletionStatus(99).describe(), "RDMA ends with unknown completion status 99");
    }

    #[test]
    fn a_description_leaves_room_for_the_rest_of_a_drain_reason() {
        for fault in (0..24).map(Fault::CompletionStatus).chain([
            Fault::NoRoute,
            Fault::OtherAddressFamily,
            Fault::CompletionStatus(u32::MAX),
        ]) {
            assert!(fault.describe().len() <= 90, "{}", fault.describe());
        }
    }
}
