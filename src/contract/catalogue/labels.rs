//! The entry of every word that a drain reason or a node's comment can give as its cause.

use super::entry::{CanDrain, LabelEntry};
use crate::code::Code;
use crate::fault_label::FaultLabel;

impl FaultLabel {
    pub fn entry(self) -> &'static LabelEntry {
        match self {
            Self::Dead => &LabelEntry {
                meaning: "The port's link is ACTIVE, but its RDMA transfers with other nodes fail.",
                look_at: "the cable, the switch port (on RoCE, its VLAN too) and the NIC",
                can_drain: CanDrain::Yes,
                codes: &[Code::RailUnreachable, Code::PairUnreachable],
            },
            Self::Corrupts => &LabelEntry {
                meaning: "Data that passes through the port arrives changed.",
                look_at: "the NIC, its PCIe path and the IOMMU",
                can_drain: CanDrain::Yes,
                codes: &[Code::PayloadCorrupt],
            },
            Self::NoPartition => &LabelEntry {
                meaning: "The port shares no InfiniBand partition with the ports that it was tested with.",
                look_at: "the subnet manager's partitions",
                can_drain: CanDrain::No,
                codes: &[Code::NoSharedPartition],
            },
            Self::PathMtu => &LabelEntry {
                meaning: "Small transfers pass, and those larger than one packet are lost.",
                look_at: "the MTU of the switch ports",
                can_drain: CanDrain::No,
                codes: &[Code::PathMtu],
            },
            Self::Lossy => &LabelEntry {
                meaning: "The port loses packets under load.",
                look_at: "the link's error counters, and the switches' flow control",
                can_drain: CanDrain::No,
                codes: &[Code::RailLossy],
            },
            Self::LinkDown => &LabelEntry {
                meaning: "The port's link is down.",
                look_at: "the cable, the transceiver and the switch port; on RoCE, whether the interface is \
                          up",
                can_drain: CanDrain::Yes,
                codes: &[Code::PortDown],
            },
            Self::NicGone => &LabelEntry {
                meaning: "A NIC that the node had before is missing, or the node has fewer rails than \
                          `rails.at_least`.",
                look_at: "the card and its driver",
                can_drain: CanDrain::Yes,
                codes: &[Code::PortMissing],
            },
            Self::Inactive => &LabelEntry {
                meaning: "The link is up, but no subnet manager has activated the port.",
                look_at: "the subnet manager",
                can_drain: CanDrain::No,
                codes: &[Code::PortInactive],
            },
            Self::Flapping => &LabelEntry {
                meaning: "The link goes down and comes back.",
                look_at: "the cable, the transceiver and the switch port",
                can_drain: CanDrain::Yes,
                codes: &[Code::PortFlapping],
            },
            Self::NoDeviceFile => &LabelEntry {
                meaning: "The port's file is missing from /dev/infiniband.",
                look_at: "udev and the `ib_uverbs` module",
                can_drain: CanDrain::Yes,
                codes: &[Code::DeviceUnusable],
            },
            Self::GpuDirect => &LabelEntry {
                meaning: "The port works with host memory, but not with the memory of the GPU that the \
                          reason names.",
                look_at: "the peer-memory module or dma-buf support, ACS and the IOMMU, and then both cards",
                can_drain: CanDrain::Yes,
                codes: &[Code::GpudirectUnavailable, Code::GpudirectFailed, Code::GpuPayloadCorrupt],
            },
            Self::Slow => &LabelEntry {
                meaning: "The port works, but is too slow. That drains a node only if the site sets `drain.slow`.",
                look_at: "the link's rate and error counters, and the card's PCIe width",
                can_drain: CanDrain::WithDrainSlow,
                codes: &[Code::RailSlow, Code::BandwidthBelowFloor, Code::LatencyAboveLimit],
            },
            Self::Errors => &LabelEntry {
                meaning: "The port works, but its link's error counters are growing.",
                look_at: "the cable and the transceivers",
                can_drain: CanDrain::No,
                codes: &[Code::PortErrors],
            },
            Self::Mtu => &LabelEntry {
                meaning: "The port works, but has another MTU than the rest of its rail.",
                look_at: "the interface's MTU",
                can_drain: CanDrain::No,
                codes: &[Code::MtuMismatch],
            },
            Self::SharedSubnet => &LabelEntry {
                meaning: "Two RoCE ports of the node are in one subnet, and answer ARP for each other.",
                look_at: "the interfaces' ARP settings",
                can_drain: CanDrain::No,
                codes: &[Code::SharedSubnet],
            },
            Self::Suspect => &LabelEntry {
                meaning: "The port failed with the nodes that the comment names, and nothing has shown yet which \
                          end is at fault. Or the test could not be repeated outside the job, as on Slingshot.",
                look_at: "the result of `fabric-check recheck`, and then the cable, the switch port and the NIC",
                can_drain: CanDrain::No,
                codes: &[Code::RailUnreachable, Code::PairUnreachable],
            },
            Self::LowRate => &LabelEntry {
                meaning: "The port's link runs at a lower rate than it should.",
                look_at: "the cable and the switch port's speed",
                can_drain: CanDrain::No,
                codes: &[Code::LinkRateLow],
            },
            Self::Bond => &LabelEntry {
                meaning: "A member of the port's bond is down.",
                look_at: "that member's cable and switch port",
                can_drain: CanDrain::No,
                codes: &[Code::BondDegraded],
            },
            Self::Pcie => &LabelEntry {
                meaning: "The PCIe link of a NIC or a GPU is degraded or has had errors, or a GPU has fallen off the bus.",
                look_at: "the card, its riser and its slot, and the kernel's log",
                can_drain: CanDrain::No,
                codes: &[Code::PcieDegraded, Code::PcieErrors, Code::GpuLost],
            },
            Self::Acs => &LabelEntry {
                meaning: "A PCIe bridge sends the traffic between a GPU and its NIC through the CPU.",
                look_at: "ACS in the firmware's setup",
                can_drain: CanDrain::No,
                codes: &[Code::AcsRedirect],
            },
            Self::Iommu => &LabelEntry {
                meaning: "The IOMMU translates the addresses of a GPU or its NIC.",
                look_at: "`iommu=pt` on the kernel's command line",
                can_drain: CanDrain::No,
                codes: &[Code::IommuTranslating],
            },
            Self::Firmware => &LabelEntry {
                meaning: "A NIC's firmware is too old, or differs from that of the node's other NICs.",
                look_at: "the versions that `fabric-check inspect` shows",
                can_drain: CanDrain::No,
                codes: &[Code::FirmwareOld, Code::FirmwareDiffers],
            },
            Self::Qos => &LabelEntry {
                meaning: "The port's RoCE settings for flow control or congestion control are wrong.",
                look_at: "PFC, the DSCP mapping and ECN on the NIC",
                can_drain: CanDrain::No,
                codes: &[Code::QosMismatch, Code::CongestionControlOff],
            },
            Self::Driver => &LabelEntry {
                meaning: "An RDMA driver is not loaded, or a device has the wrong name.",
                look_at: "the kernel's log and the udev rules",
                can_drain: CanDrain::No,
                codes: &[Code::DriverMissing, Code::DeviceMisnamed],
            },
            Self::Gdrcopy => &LabelEntry {
                meaning: "GDRCopy's device file is missing or stale.",
                look_at: "/dev/gdrdrv",
                can_drain: CanDrain::No,
                codes: &[Code::GdrcopyDevice],
            },
        }
    }
}
