//! The edge: processes, sockets, sysfs, Slurm's commands, and libraries loaded at run time.

pub mod exchange;
pub mod gpu;
pub mod inspection;
pub mod look;
pub mod node;
pub mod os;
pub mod output;
pub mod passes;
pub mod slurm;
pub mod software;
pub mod tcp;
pub mod transport;
pub mod warden;
pub mod workers;
