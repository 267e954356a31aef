//! Processes, sockets, files, clocks and logs, which the rest of `sys` builds on.

pub mod addresses;
pub mod ancestors;
pub mod channel;
pub mod clock;
pub mod files;
pub mod interrupt;
pub mod library;
pub mod log;
pub mod memlock;
pub mod memory;
pub mod process;
pub mod signals;
pub mod stopwatch;
