//! What jobs ask of a NIC besides RDMA write and read, and how a try of each can end.
//!
//! These results stay apart from a link's outcome. A NIC that lacks an operation is still a working rail.

use std::ops::{Index, IndexMut};
use std::{array, io};

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::outcome::Fault;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, VariantArray,
)]
pub enum Operation {
    #[strum(to_string = "registration with atomic access")]
    AtomicAccess,
    #[strum(to_string = "write with immediate")]
    WriteImmediate,
    #[strum(to_string = "send and receive")]
    Send,
    #[strum(to_string = "fetch-and-add")]
    FetchAdd,
}

impl Operation {
    /// The operations that send a packet.
    pub const ON_THE_WIRE: [Self; 3] = [Self::WriteImmediate, Self::Send, Self::FetchAdd];

    /// A NIC may do without atomics. The other operations are part of every reliable connection.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::AtomicAccess | Self::FetchAdd)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ByOperation<T>([T; Operation::VARIANTS.len()]);

impl<T> ByOperation<T> {
    pub fn from_fn(mut value: impl FnMut(Operation) -> T) -> Self {
        Self(array::from_fn(|index| value(Operation::VARIANTS[index])))
    }
}

impl<T> Index<Operation> for ByOperation<T> {
    type Output = T;

    fn index(&self, operation: Operation) -> &T {
        &self.0[operation as usize]
    }
}

impl<T> IndexMut<Operation> for ByOperation<T> {
    fn index_mut(&mut self, operation: Operation) -> &mut T {
        &mut self.0[operation as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OperationOutcome {
    Passed,
    Failed(OperationFault),
    Skipped(SkipReason),
}

/// Of several faults, the least is the one that is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OperationFault {
    /// The payload, its length or the immediate value differs from what was sent.
    WrongBytes,
    /// The memory registers without atomic access, and gives this errno with it.
    AtomicAccessRefused(i32),
    NoAtomics,
    /// `ibv_post_send` gives this errno.
    NotPosted(i32),
    /// The counter's old or new value is wrong.
    WrongCount,
    /// The work request completed with this `ibv_wc_status`.
    CompletionStatus(u32),
    /// The sender had an acknowledgement, and the receiver has nothing.
    NotDelivered,
    NoAnswer,
}

impl OperationFault {
    /// Whether the NIC or its driver says itself that it cannot do this.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::AtomicAccessRefused(_) | Self::NoAtomics | Self::NotPosted(_))
    }

    /// The statuses are those for a local length, operation and protection error.
    pub fn is_the_senders(self) -> bool {
        matches!(self, Self::CompletionStatus(1 | 2 | 4))
    }

    pub fn describe(self) -> String {
        let error = io::Error::from_raw_os_error;
        match self {
            Self::WrongBytes => Fault::Corrupt.describe(),
            Self::AtomicAccessRefused(errno) => format!("the driver refuses it: {}", error(errno)),
            Self::NoAtomics => "the NIC has no atomics".into(),
            Self::NotPosted(errno) => format!("ibv_post_send refuses it: {}", error(errno)),
            Self::WrongCount => "the counter's old or new value is wrong".into(),
            Self::CompletionStatus(status) => Fault::CompletionStatus(status).describe(),
            Self::NotDelivered => "it is acknowledged and does not arrive".into(),
            Self::NoAnswer => "it gets no answer, although writes do".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
pub enum SkipReason {
    #[strum(to_string = "only write and read are tried through libfabric")]
    Libfabric,
    #[strum(to_string = "write and read did not pass")]
    LinkNotProven,
    #[strum(to_string = "the link stopped answering, or was changed, during the try")]
    LinkDisturbed,
    #[strum(to_string = "the memory has no atomic access")]
    NoAtomicAccess,
    #[strum(to_string = "the partner that was to send it cannot")]
    PartnerCannot,
    #[strum(to_string = "the try did not finish")]
    Unfinished,
}
