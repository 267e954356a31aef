//! What the node gives the job's processes, apart from its software.

use super::network::NodeNetwork;

/// What the job's processes are allowed on this node.
#[derive(Clone, Debug, Default)]
pub struct JobResources {
    /// The locked-memory limit in bytes, or `None` if it is unlimited or unknown.
    pub memlock: Option<u64>,
    pub shm_is_unwritable: bool,
    pub shm_free: Option<u64>,
    /// The device files that this user may not open.
    pub forbidden_device_files: Vec<String>,
    /// The devices that the kernel offers to libibverbs.
    pub verbs_devices: Vec<String>,
    pub interfaces: Vec<String>,
    pub network: NodeNetwork,
    /// Whether NVIDIA's driver lets a GPU map a NIC's doorbell.
    pub has_peer_mapping_override: Option<bool>,
    /// NVLink reaches other nodes.
    pub has_nvlink_domain: bool,
}
