//! The report's results for the operations besides RDMA write and read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::status::Status;
use crate::check::evidence::Evidence;
use crate::check::operation_evidence::OperationStatus;
use crate::model::operation::{Operation, OperationFault};
use crate::model::port_ref::PortMemory;
use crate::wording::printable;

/// What jobs ask of a NIC besides RDMA write and read, for one port and one kind of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Operations {
    /// Registering the memory with `IBV_ACCESS_REMOTE_ATOMIC`, as NCCL and NVSHMEM do.
    pub atomic_access: OperationResult,
    /// An RDMA write with immediate into this memory.
    pub write_with_immediate: OperationResult,
    /// A send, received in this memory.
    pub send: OperationResult,
    /// An atomic fetch-and-add on a counter in this memory.
    pub fetch_and_add: OperationResult,
}

/// The result of one operation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperationResult {
    /// Whether the operation passed.
    pub status: Status,
    /// How it failed. It is absent unless it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<OperationFailure>,
    /// Why it failed or was skipped, in words. It is absent if it passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// How an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OperationFailure {
    /// The NIC or its driver refuses the operation, or it failed at least twice and never arrived.
    Always,
    /// A try failed, and that is not known to repeat.
    Unrepeated,
    /// The operation completed, and its data arrived changed.
    Corrupt,
}

impl Operations {
    pub(super) fn of(evidence: &Evidence, memory: PortMemory) -> Option<Box<Self>> {
        let statuses = evidence.operations.statuses(memory)?;
        let result = |operation| OperationResult::of(evidence, statuses[operation]);
        Some(Box::new(Self {
            atomic_access: result(Operation::AtomicAccess),
            write_with_immediate: result(Operation::WriteImmediate),
            send: result(Operation::Send),
            fetch_and_add: result(Operation::FetchAdd),
        }))
    }

    pub fn get(&self, operation: Operation) -> &OperationResult {
        match operation {
            Operation::AtomicAccess => &self.atomic_access,
            Operation::WriteImmediate => &self.write_with_immediate,
            Operation::Send => &self.send,
            Operation::FetchAdd => &self.fetch_and_add,
        }
    }
}

impl OperationResult {
    fn of(evidence: &Evidence, status: OperationStatus) -> Self {
        let failed = |fault, failure, reason| Self {
            status: Status::Fail,
            failure: Some(if fault == OperationFault::WrongBytes {
                OperationFailure::Corrupt
            } else {
                failure
            }),
            reason: Some(reason),
        };
        match status {
            OperationStatus::Works => Self { status: Status::Pass, failure: None, reason: None },
            OperationStatus::Skipped(why) => {
                Self { status: Status::Skipped, failure: None, reason: Some(why.to_string()) }
            }
            OperationStatus::AlwaysFails(fault) => failed(fault, OperationFailure::Always, fault.describe()),
            OperationStatus::FailsWith(partner, fault) => {
                let partner = printable(evidence.node_name(partner.port_ref));
                failed(
                    fault,
                    OperationFailure::Unrepeated,
                    format!("{}, in a try with {partner}", fault.describe()),
                )
            }
        }
    }
}
