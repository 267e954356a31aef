//! `--fabric-check=degrade`: keeping a job's libraries off the rails that have failed, within the ports that the
//! job has already selected.

mod lists;
mod nvshmem_file;
mod ports;
mod script_records;
mod task;

pub use self::ports::{NodeGroup, PortUse, Withdrawal, WithdrawalError, WithdrawnPort};
pub use self::script_records::undo;
pub use self::task::{Task, TaskChanges};
