//! The configuration's keys, defaults and ranges.
//!
//! Each key is described in `slurm/fabric-check.toml`, from which the man page fabric-check.toml(5) is made.

pub mod file;
mod firmware;
mod group;
mod host_list;
mod rails;
mod sections;
mod steps;
mod top_level;
mod transport;
mod unmatched;
mod values;

pub use self::firmware::Firmware;
pub use self::host_list::{HostList, InvalidHostList};
pub use self::rails::{PortPattern, Rails, pci_address};
pub use self::sections::{
    Doctor, DoctorAction, Drain, DrainAction, Findings, Gpu, GpuDirect, Speed, Traffic, Warden,
};
pub use self::steps::{Allocation, Steps};
pub use self::top_level::{Config, ExchangeChoice, FenceChoice, MAX_TIMEOUT_MILLIS};
pub use self::transport::TransportChoice;
pub use self::unmatched::{ClusterNames, NodePorts};
