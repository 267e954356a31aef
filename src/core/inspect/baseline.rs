//! The error counters that a node reads, and the snapshot against which their growth is measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const SCHEMA: u32 = 1;
pub(super) const HOUR: u64 = 3600;
/// A warden saves a new baseline after this many seconds.
pub(super) const LIFETIME: u64 = 12 * HOUR;

pub type Counters = BTreeMap<String, u64>;

pub const LINK_DROPS: [&str; 2] = ["link_downed", "carrier_down_count"];
/// Each counter comes with the growth that it may show in an hour.
pub const LINK_ERRORS: [(&str, u64); 5] = [
    ("symbol_error", 120),
    ("link_error_recovery", 300),
    ("port_rcv_errors", 36_000),
    ("local_link_integrity_errors", 0),
    ("excessive_buffer_overrun_errors", 0),
];
pub const UNCORRECTABLE_PCIE_ERRORS: [&str; 2] = ["aer_dev_fatal", "aer_dev_nonfatal"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub schema: u32,
    /// The kernel's boot id. Counters start again at each boot.
    pub boot: String,
    /// The time of the snapshot, in seconds since 1970.
    pub at: u64,
    /// The key is a port's name or a GPU's PCI address.
    pub counters: BTreeMap<String, Counters>,
}
