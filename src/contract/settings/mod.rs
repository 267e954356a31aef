//! A job's settings, read exactly as NCCL, NVSHMEM, UCX and MORI read them.
//!
//! The doctor, the choice of ports, the traffic test and `degrade` all come here, and `tests/libraries/` compares the
//! results with the real libraries. Only `files`, `command_line` and `step_script` do any I/O.

mod c_library;
mod changes;
mod command_line;
mod files;
mod job;
mod library;
mod mori;
pub mod nccl;
pub mod nvshmem;
mod readers;
mod selection;
mod step_script;
pub mod ucx;

pub use self::changes::change_variables;
pub use self::command_line::{CONTAINER_PREFIXES, CommandLine};
pub use self::files::{FileSetting, Places, SettingsFiles, UnreadFile};
pub use self::job::{Change, JobSettings};
pub use self::library::{Library, Release, Variables};
pub use self::readers::number;
pub use self::selection::{ActivePort, Entry, NameFilter, Selection};
pub use self::step_script::StepScript;
