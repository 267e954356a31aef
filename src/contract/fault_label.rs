//! The words that name a fault in a node's drain reason or comment.

/// The cause in `FC:rail1 dead mlx5_1: ...`. Scripts match on these words. Each is short enough to follow
/// `FC:rail12 ` within the 20 characters that `sinfo -R` shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
pub enum FaultLabel {
    #[strum(serialize = "dead")]
    Dead,
    #[strum(serialize = "corrupts")]
    Corrupts,
    #[strum(serialize = "no P_Key")]
    NoPartition,
    #[strum(serialize = "path MTU")]
    PathMtu,
    #[strum(serialize = "lossy")]
    Lossy,
    #[strum(serialize = "link down")]
    LinkDown,
    #[strum(serialize = "NIC gone")]
    NicGone,
    #[strum(serialize = "inactive")]
    Inactive,
    #[strum(serialize = "flapping")]
    Flapping,
    #[strum(serialize = "no device")]
    NoDeviceFile,
    #[strum(serialize = "GPUDirect")]
    GpuDirect,
    #[strum(serialize = "slow")]
    Slow,
    #[strum(serialize = "errors")]
    Errors,
    #[strum(serialize = "MTU")]
    Mtu,
    #[strum(serialize = "subnet")]
    SharedSubnet,
    #[strum(serialize = "suspect")]
    Suspect,
    #[strum(serialize = "low rate")]
    LowRate,
    #[strum(serialize = "bond")]
    Bond,
    #[strum(serialize = "PCIe")]
    Pcie,
    #[strum(serialize = "ACS")]
    Acs,
    #[strum(serialize = "IOMMU")]
    Iommu,
    #[strum(serialize = "firmware")]
    Firmware,
    #[strum(serialize = "QoS")]
    Qos,
    #[strum(serialize = "driver")]
    Driver,
    #[strum(serialize = "gdrcopy")]
    Gdrcopy,
}
