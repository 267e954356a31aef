//! The entry of every finding. `fabric-check explain` prints these, and docs/findings.md is made from them.

use super::entry::{FindingEntry, Section};
use crate::code::Code;
use crate::code::Owner::{Fabric, Job, Node, Site, Unknown};
use crate::code::Severity::{Fail, Info, Warn};

impl Code {
    /// The usual remedy. A finding may replace it with a more exact one.
    pub fn remedy(self) -> &'static str {
        self.entry().remedy
    }

    /// Whether the finding says that something could not be checked, which makes the check inconclusive.
    pub fn is_unchecked(self) -> bool {
        self.entry().section == Section::NotChecked
    }

    /// Whether the finding says that the check as a whole did not finish.
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::NodeSilent | Self::CheckUnfinished)
    }

    /// A site may hide warnings and notes, but never a failure, nor that something was not checked.
    pub fn can_be_silenced(self) -> bool {
        !self.is_unchecked() && self.entry().severities.iter().any(|&severity| severity != Fail)
    }

    pub fn entry(self) -> &'static FindingEntry {
        match self {
            Self::RailUnreachable => &FindingEntry {
                section: Section::Traffic,
                summary: "The port's link is ACTIVE, but RDMA transfers get no answer.",
                detail: "The finding also covers transfers that end with an error, and a RoCE port whose \
                         partner does not answer ARP or neighbour discovery. The site owns it if the node's ports \
                         share a subnet and answer ARP for each other.",
                severities: &[Fail],
                owners: &[Node, Fabric, Site, Unknown],
                remedy: "have the cable, the switch port and the NIC checked; resubmit on other nodes",
            },
            Self::PayloadCorrupt => &FindingEntry {
                section: Section::Traffic,
                summary: "Data arrived with other bytes than were sent.",
                detail: "The NIC reported the transfer as successful, so a job would not have noticed. One \
                         such transfer is enough to fail the check.",
                severities: &[Fail],
                owners: &[Node, Fabric, Unknown],
                remedy: "have the NIC, its PCIe path and the IOMMU checked; resubmit on other nodes",
            },
            Self::PathMtu => &FindingEntry {
                section: Section::Traffic,
                summary: "Small transfers pass, but those larger than one packet are lost.",
                detail: "A switch port on the path probably has a smaller MTU than the NICs.",
                severities: &[Fail],
                owners: &[Fabric, Unknown],
                remedy: "have the switch ports' MTU raised to the NICs'",
            },
            Self::RailLossy => &FindingEntry {
                section: Section::Traffic,
                summary: "The network loses packets under load.",
                detail: "The finding fails if single transfers pass and the connection then breaks during \
                         the bandwidth test. It warns if the port's counters show at least four lost \
                         packets, and at least one in 10,000. Those counters belong to the whole port, so \
                         the packets may be another job's. A short test can miss a lower rate of loss.",
                severities: &[Fail, Warn],
                owners: &[Fabric, Unknown],
                remedy: "have the link's error counters and the switches' flow control checked",
            },
            Self::NoSharedPartition => &FindingEntry {
                section: Section::Traffic,
                summary: "Two InfiniBand ports have no partition (P_Key) in which they can talk.",
                detail: "At least one of them must be a full member of a partition that both are in. \
                         `fabric-check inspect` warns about a port that is a full member of none.",
                severities: &[Fail, Warn],
                owners: &[Fabric, Unknown],
                remedy: "have the subnet manager put these ports in one partition",
            },
            Self::PairUnreachable => &FindingEntry {
                section: Section::Traffic,
                summary: "Two ports cannot reach each other, although each reaches other nodes.",
                detail: "The transfer failed twice in the same direction, so the fault is on the path \
                         between them. If the rail is split, one finding gives the nodes on each side.",
                severities: &[Fail],
                owners: &[Fabric],
                remedy: "have the switches and uplinks between these nodes checked",
            },
            Self::PathDead => &FindingEntry {
                section: Section::Traffic,
                summary: "One of the paths between the switches is dead, although the ports work.",
                detail: "The same flows failed twice, between ports that carry other flows. A job that \
                         happens to use that path hangs, or ends with completion error 12. The finding \
                         names the leaf switches that those flows share, and the report lists each flow \
                         with its addresses and its UDP source port, or its LIDs. No node is drained.",
                severities: &[Fail],
                owners: &[Fabric],
                remedy: "give these flows to the network's engineers; --fabric-check-report=FILE lists them",
            },
            Self::PathLossy => &FindingEntry {
                section: Section::Traffic,
                summary: "Flows between the switches fail now and then.",
                detail: "At least half of the flows that failed passed when they were tried again. Packets \
                         are lost at random, or adaptive routing or packet spraying sends only some of a \
                         flow's packets over a dead path. The check then cannot say which paths work.",
                severities: &[Warn],
                owners: &[Fabric],
                remedy: "have the error counters of the links between the switches checked",
            },
            Self::RailUnstable => &FindingEntry {
                section: Section::Traffic,
                summary: "A transfer failed once, and passed when it was repeated.",
                detail: "With libfabric's verbs provider, one silence is not reported, since a single lost packet can \
                         cause it.",
                severities: &[Warn],
                owners: &[Unknown],
                remedy: "if it recurs, have the link's error counters checked",
            },
            Self::PortDown => &FindingEntry {
                section: Section::Traffic,
                summary: "The link of a port that should work is down.",
                detail: "The check waits for the link for `rails.link_wait` before it fails. It only warns, and \
                         does not wait, if the link is down on every node and nothing shows that it ever \
                         worked, since it may never have been cabled. `fabric-check inspect` fails only for a \
                         port that the configuration expects.",
                severities: &[Fail, Warn],
                owners: &[Node, Fabric, Unknown],
                remedy: "have the cable, the transceiver and the switch port checked; resubmit on other \
                         nodes",
            },
            Self::PortMissing => &FindingEntry {
                section: Section::Traffic,
                summary: "A NIC that the node should have is not there.",
                detail: "The finding fails if the port has worked in an earlier check on this node, or if the \
                         node has fewer rails than `rails.at_least`. It warns if the only sign is that two \
                         nodes with the same hardware have the port, or the other node of a step of two. \
                         `fabric-check inspect` fails only for a port that the configuration expects.",
                severities: &[Fail, Warn],
                owners: &[Node, Site, Unknown],
                remedy: "have the NIC and its driver checked; resubmit on other nodes",
            },
            Self::PortInactive => &FindingEntry {
                section: Section::Traffic,
                summary: "The InfiniBand link is up, but no subnet manager has activated the port.",
                detail: "The finding only warns if the port may belong to another network, such as storage. \
                         `fabric-check inspect` fails only for a port that the configuration expects.",
                severities: &[Fail, Warn],
                owners: &[Fabric, Unknown],
                remedy: "have the subnet manager checked",
            },
            Self::PortFlapping => &FindingEntry {
                section: Section::Traffic,
                summary: "The link goes down and comes back.",
                detail: "The finding fails if the link dropped twice during the check, or dropped once and the \
                         port did not pass afterwards. It warns after one drop and a pass, or if the counters \
                         show three drops in the 12 hours before the check. A link that drops in three checks \
                         within a day drains its node.",
                severities: &[Fail, Warn],
                owners: &[Node, Fabric],
                remedy: "have the cable, the transceiver and the switch port checked; resubmit on other \
                         nodes",
            },
            Self::PortErrors => &FindingEntry {
                section: Section::Traffic,
                summary: "Transfers pass, but the link's error counters are growing.",
                detail: "The counters grew by four or more during the check, or have grown fast since the \
                         node last saved them, which it does every 12 hours.",
                severities: &[Warn],
                owners: &[Node],
                remedy: "have the cable and the transceivers checked",
            },
            Self::MtuMismatch => &FindingEntry {
                section: Section::Traffic,
                summary: "The port has another MTU than most ports of its rail.",
                detail: "Transfers still pass. With only two nodes, the check cannot tell which one is set \
                         wrongly.",
                severities: &[Warn],
                owners: &[Node, Unknown],
                remedy: "have the interface's MTU set as on the other nodes",
            },
            Self::SharedSubnet => &FindingEntry {
                section: Section::Traffic,
                summary: "Two RoCE ports of a node are in one IPv4 subnet, and answer ARP for each other.",
                detail: "Traffic for one port can then arrive at the other. Setting `arp_ignore` or \
                         `arp_filter`, or using a VRF, prevents that.",
                severities: &[Warn],
                owners: &[Site],
                remedy: "have arp_ignore=1 and arp_announce=2 set on these interfaces, or each given its own \
                         subnet",
            },
            Self::PortUnproven => &FindingEntry {
                section: Section::Traffic,
                summary: "The check could not show that a port works, and cannot tell whether it should.",
                detail: "Either no other node has a port to test it with, or the port may belong to another \
                         network, such as storage. Such a port is reported if it reaches nobody, or has no \
                         link while it has one on nodes with the same hardware.",
                severities: &[Warn],
                owners: &[Unknown],
                remedy: "list the port under rails.expect if it is a rail, or rails.ignore if not",
            },
            Self::PortUnsupported => &FindingEntry {
                section: Section::Traffic,
                summary: "The port is of a kind that the check cannot test.",
                detail: "An iWARP port is one example, and a port with no address is another. The finding is \
                         only a note if the port is probably not a rail and cannot be tested on any node.",
                severities: &[Warn, Info],
                owners: &[Unknown],
                remedy: "list the port under rails.ignore to silence this",
            },
            Self::NoWorkingPort => &FindingEntry {
                section: Section::Traffic,
                summary: "None of the ports that the job could use has an active link.",
                detail: "The finding also covers a node on which no rail has a link, while other nodes' \
                         rails do.",
                severities: &[Fail],
                owners: &[Unknown],
                remedy: "bring a port up, or list the ports under rails.ignore if RDMA is not used",
            },
            Self::MemlockLimit => &FindingEntry {
                section: Section::Traffic,
                summary: "The limit on locked memory (`ulimit -l`) is too low for RDMA.",
                detail: "The finding fails if the check cannot register even its own small buffers on any \
                         port. It warns if some port works, or if the limit is under 1 GiB and the job uses \
                         RDMA libraries. The site owns it if the hard limit is as low.",
                severities: &[Fail, Warn],
                owners: &[Job, Site],
                remedy: "run `ulimit -l unlimited` before srun or sbatch, or add --propagate=NONE to srun",
            },
            Self::AddressSetting => &FindingEntry {
                section: Section::Traffic,
                summary: "A setting chooses a GID or a partition that the port lacks, or that is unlikely to \
                          work.",
                detail: "The setting is a variable of the job, such as NCCL_IB_GID_INDEX, or a key of the \
                         site's configuration. The finding only warns if another port works.",
                severities: &[Fail, Warn],
                owners: &[Job, Site],
                remedy: "correct the setting, or unset it",
            },
            Self::DeviceUnusable => &FindingEntry {
                section: Section::Traffic,
                summary: "The job cannot open the RDMA device.",
                detail: "Either the job lacks the permission, or the device's file is missing from \
                         /dev/infiniband. The node is at fault if the file of a port that should work is \
                         missing outside the job too. Otherwise the finding only warns if another port \
                         works, and is only a note if no node has the file and the job does not name the \
                         device.",
                severities: &[Fail, Warn, Info],
                owners: &[Node, Job, Site],
                remedy: "give the job the right to open /dev/infiniband/uverbs*",
            },
            Self::GpudirectUnavailable => &FindingEntry {
                section: Section::Traffic,
                summary: "The NIC cannot use the GPU's memory, although host memory works.",
                detail: "The memory could be registered neither through the peer-memory module nor through \
                         dma-buf. The finding fails if GPUDirect is expected: the configuration says so, it \
                         has worked between this GPU and its NIC before, or it works on nodes with the same \
                         hardware. Otherwise it warns. It also only warns if a library of the job is too old \
                         for dma-buf, or if AMD's driver moves the dma-buf to host memory.",
                severities: &[Fail, Warn],
                owners: &[Node, Job, Site],
                remedy: "have the peer-memory module loaded, or a kernel and GPU driver with dma-buf \
                         installed; resubmit on other nodes",
            },
            Self::GpudirectFailed => &FindingEntry {
                section: Section::Traffic,
                summary: "Transfers fail in the GPU's memory, and pass in host memory.",
                detail: "The finding fails if GPUDirect is expected: the configuration says so, it has \
                         worked on this node before, or it works on nodes with the same hardware. It also \
                         fails if two GPUs fail only with each other. Otherwise it warns.",
                severities: &[Fail, Warn],
                owners: &[Node, Site, Unknown],
                remedy: "have ACS and the IOMMU between this GPU and its NIC checked, and then both cards; \
                         resubmit on other nodes",
            },
            Self::GpuPayloadCorrupt => &FindingEntry {
                section: Section::Traffic,
                summary: "Data in GPU memory arrived with other bytes than were sent.",
                detail: "The same transfer is correct in host memory, so the fault lies between the GPU and \
                         its NIC.",
                severities: &[Fail],
                owners: &[Node, Site, Unknown],
                remedy: "have ACS and the IOMMU between this GPU and its NIC checked, and then both cards; \
                         resubmit on other nodes",
            },
            Self::GpudirectPathBroken => &FindingEntry {
                section: Section::Traffic,
                summary: "GPUDirect works through only one of the peer-memory module and dma-buf.",
                detail: "The other one accepts the GPU's memory, and its transfers then fail. A job whose \
                         library chooses that one will fail. The finding also appears if a ConnectX-8 refuses \
                         the memory through data direct, which is NCCL's path.",
                severities: &[Warn],
                owners: &[Unknown],
                remedy: "make the job use the path that works, and have the GPU driver checked",
            },
            Self::GpudirectRuledOut => &FindingEntry {
                section: Section::Traffic,
                summary: "The job's settings turn off the only kind of GPUDirect that works here.",
                detail: "The two kinds are the peer-memory module and dma-buf.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "change the setting, or the job will copy through host memory",
            },
            Self::OperationFailed => &FindingEntry {
                section: Section::Traffic,
                summary: "Write and read pass, and another operation that jobs ask of a NIC does not.",
                detail: "Those are registration with atomic access, write with immediate, send and receive, and \
                         fetch-and-add. The finding fails only if the job is certain to need the operation. Missing \
                         atomics are a warning if the job may need them, or if nodes with the same hardware have \
                         them. No node is drained.",
                severities: &[Fail, Warn],
                owners: &[Site, Unknown],
                remedy: "have the NIC's driver, firmware and firmware settings checked",
            },
            Self::DataDirectSkipped => &FindingEntry {
                section: Section::Traffic,
                summary: "The node has data direct functions, and GPU memory was tested by another path.",
                detail: "Data direct is a second PCI function through which a ConnectX-8 reaches GPU memory. \
                         NCCL uses it if its libmlx5 can. The verdict is not affected.",
                severities: &[Info],
                owners: &[Unknown],
                remedy: "have rdma-core 54 or later installed, so that the check can test that path",
            },
            Self::GpuSkipped => &FindingEntry {
                section: Section::Traffic,
                summary: "A GPU could not be used, so its memory was not tested.",
                detail: "The GPU is busy, full or in exclusive mode, or `ulimit -v` is too low for its \
                         runtime. The finding also appears if Slurm does not count the node's GPUs and \
                         neither CUDA nor HIP shows one.",
                severities: &[Warn],
                owners: &[Job, Site, Unknown],
                remedy: "run the check while the GPU is idle and in its default compute mode",
            },
            Self::RailSlow => &FindingEntry {
                section: Section::Traffic,
                summary: "The rail works, but is much slower than it should be.",
                detail: "The port was measured with no other rail running. Its best result was under 65% \
                         (`speed.fraction`) of what the same rail reaches on nodes with the same hardware, or of \
                         what the port and its PCIe link can carry. The node is drained only if the site sets \
                         `drain.slow`.",
                severities: &[Warn],
                owners: &[Node, Fabric, Unknown],
                remedy: "have the link's rate and error counters, and the card's PCIe width, checked",
            },
            Self::SpeedUnknown => &FindingEntry {
                section: Section::Traffic,
                summary: "The rail works, but the node was too busy for its speed to be measured.",
                detail: "The figures are low, and other traffic on the port or a wait for a CPU explains them. This \
                         is a warning only if they miss `speed.min_bandwidth` or `speed.max_latency`.",
                severities: &[Warn, Info],
                owners: &[Unknown],
                remedy: "check again while the nodes are idle, since its own speed is not known",
            },
            Self::BandwidthBelowFloor => &FindingEntry {
                section: Section::Traffic,
                summary: "The rail's bandwidth is below the site's `speed.min_bandwidth`.",
                detail: "The rail was measured alone, and fell short in every try.",
                severities: &[Fail],
                owners: &[Node, Fabric, Unknown],
                remedy: "have the link's rate and error counters, and the card's PCIe width, checked",
            },
            Self::LatencyAboveLimit => &FindingEntry {
                section: Section::Traffic,
                summary: "The rail's latency is above the site's `speed.max_latency`.",
                detail: "The rail was measured alone, and was over the limit in every try.",
                severities: &[Fail],
                owners: &[Node, Fabric, Unknown],
                remedy: "have the link's rate and error counters, and the card's PCIe width, checked",
            },
            Self::RailCrossed => &FindingEntry {
                section: Section::Traffic,
                summary: "The port is miscabled: its cable leads to another rail.",
                detail: "It reaches another rail than the port in the same PCI slot of other nodes does, or \
                         its recorded switch is one that they use for another rail. The check tests it on the rail that it reaches.",
                severities: &[Warn],
                owners: &[Fabric],
                remedy: "have the cables put as on the other nodes, since jobs pair NICs by position",
            },
            Self::FabricRailOnly => &FindingEntry {
                section: Section::Traffic,
                summary: "Each NIC reaches only the NICs of its own rail.",
                detail: "Many fabrics are built this way, so this is only a note, unless the job's settings \
                         suggest that it sends between rails. Only a `full` check looks for this.",
                severities: &[Warn, Info],
                owners: &[Fabric, Job],
                remedy: "keep traffic on its rail, or forward it inside the node, as NCCL does",
            },
            Self::FabricPartial => &FindingEntry {
                section: Section::Traffic,
                summary: "Some NICs reach the other rails, and some do not.",
                detail: "A healthy fabric connects either all rails or none. Only a `full` check looks for \
                         this.",
                severities: &[Warn],
                owners: &[Fabric],
                remedy: "have the routes and uplinks between the rails checked",
            },
            Self::UpkeepFailed => &FindingEntry {
                section: Section::Traffic,
                summary: "The check could not save something for later checks.",
                detail: "That is the node's history, its comment in Slurm, or the pass that later steps of \
                         the job would reuse. The verdict is not affected.",
                severities: &[Info],
                owners: &[Job, Site],
                remedy: "have the node's disk and the controller checked; the verdict stands",
            },
            Self::TopologySetting => &FindingEntry {
                section: Section::Traffic,
                summary: "A setting that pairs GPUs with NICs cannot be used.",
                detail: "Either NCCL's topology file is unusable, or `rails.pairs` names a GPU that the node \
                         lacks. The check then pairs them by their places on the PCIe bus.",
                severities: &[Warn],
                owners: &[Job, Site],
                remedy: "correct the setting; `fabric-check inspect` shows the ports and GPUs",
            },
            Self::LinkRateLow => &FindingEntry {
                section: Section::Node,
                summary: "The port's link runs at a lower rate than it should.",
                detail: "The rate is lower than that of most NICs of the same model in the node, than that \
                         of the same port on other nodes, or than `rails.min_rate`.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have the cable and the switch port's speed checked",
            },
            Self::BondDegraded => &FindingEntry {
                section: Section::Node,
                summary: "A member of the port's bond is down.",
                detail: "The port stays ACTIVE, with less bandwidth.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have that member's cable and switch port checked",
            },
            Self::AddressMissing => &FindingEntry {
                section: Section::Node,
                summary: "A RoCE rail has no IP address, although the node's other rails have one.",
                detail: "The port has only link-local GIDs. Those cross no router, and reach no partner that \
                         uses an IP address.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have the address of the port's network interface restored",
            },
            Self::PcieDegraded => &FindingEntry {
                section: Section::Node,
                summary: "The PCIe link of a NIC or a GPU is slower or narrower than it should be.",
                detail: "A NIC is reported if its link has trained below what both ends can do, and cannot \
                         carry the port's rate. A GPU is reported if its link has lost lanes.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have the card reseated, and its riser and slot checked",
            },
            Self::PcieErrors => &FindingEntry {
                section: Section::Node,
                summary: "A NIC or a GPU has had uncorrectable PCIe errors.",
                detail: "Only errors since the node last saved its counters count. It saves them after a \
                         boot, and then every 12 hours.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have the kernel's log read, and the card and its slot checked",
            },
            Self::AcsRedirect => &FindingEntry {
                section: Section::Node,
                summary: "A PCIe bridge sends the traffic between a GPU and its NIC through the CPU.",
                detail: "The cause is the bridge's Access Control Services (ACS). The detour slows GPUDirect \
                         or breaks it.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have ACS turned off on that bridge, in the firmware's setup or with setpci",
            },
            Self::IommuTranslating => &FindingEntry {
                section: Section::Node,
                summary: "The IOMMU translates the addresses of a GPU or its NIC.",
                detail: "That can slow GPUDirect, break it or corrupt its data. Only x86 nodes that are not \
                         virtual machines are reported.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have the node booted with iommu=pt",
            },
            Self::GpuBarSmall => &FindingEntry {
                section: Section::Node,
                summary: "The GPU's BAR, through which NICs reach its memory, is too small.",
                detail: "It is smaller than on nodes with the same hardware, or than the heap that NVSHMEM \
                         is set to use.",
                severities: &[Warn],
                owners: &[Node, Job],
                remedy: "have large BARs enabled in the firmware's setup",
            },
            Self::FirmwareOld => &FindingEntry {
                section: Section::Node,
                summary: "A NIC's firmware is older than the oldest that is known to be good.",
                detail: "fabric-check knows these versions for some NICs, and a site can add its own as \
                         `[[firmware]]` tables in the configuration. Only the site's own apply to a node \
                         without GPUs.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have the firmware updated",
            },
            Self::FirmwareDiffers => &FindingEntry {
                section: Section::Node,
                summary: "Cards of one model have different firmware.",
                detail: "The difference is between NICs of one node, or between a NIC or a GPU and those of \
                         the other nodes.",
                severities: &[Warn],
                owners: &[Node, Unknown],
                remedy: "have the same firmware installed on all",
            },
            Self::DriverDiffers => &FindingEntry {
                section: Section::Node,
                summary: "A NIC's or a GPU's driver has another version than on the other nodes.",
                detail: "",
                severities: &[Warn],
                owners: &[Node, Unknown],
                remedy: "have the same driver installed on all",
            },
            Self::DriverMissing => &FindingEntry {
                section: Section::Node,
                summary: "A kernel driver that RDMA needs is not working.",
                detail: "Either an InfiniBand card has no RDMA device, or the node has RDMA ports and the \
                         `ib_uverbs` module is not loaded.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have the driver loaded; if it is, the kernel's log says why it left the card alone",
            },
            Self::DeviceMisnamed => &FindingEntry {
                section: Section::Node,
                summary: "An RDMA device does not have the name that `rails.names` gives its PCI address.",
                detail: "A job that chooses NICs by name then gets another one than it means.",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have the node's udev rules checked",
            },
            Self::ProviderMissing => &FindingEntry {
                section: Section::Node,
                summary: "libibverbs cannot use a NIC that the kernel has.",
                detail: "The NIC's provider library is not installed, or does not list the device.",
                severities: &[Warn],
                owners: &[Node, Job, Site],
                remedy: "have the NIC's verbs provider installed, in the version that fits its kernel driver",
            },
            Self::QosMismatch => &FindingEntry {
                section: Section::Node,
                summary: "The RoCE settings for lossless traffic do not fit together.",
                detail: "Either the job's traffic class does not map to the priority that has flow control \
                         (PFC), or ports differ in their PFC or DSCP settings, within the node or from other \
                         nodes.",
                severities: &[Warn],
                owners: &[Node, Job, Site, Unknown],
                remedy: "have PFC and the DSCP mapping set alike on every rail",
            },
            Self::CongestionControlOff => &FindingEntry {
                section: Section::Node,
                summary: "A RoCE port has congestion control turned off for the priority that carries data.",
                detail: "",
                severities: &[Warn],
                owners: &[Node, Site],
                remedy: "have ECN and DCQCN turned on",
            },
            Self::GdrcopyDevice => &FindingEntry {
                section: Section::Node,
                summary: "GDRCopy's device file is missing or stale.",
                detail: "The `gdrdrv` module is loaded, but /dev/gdrdrv does not exist or has another \
                         driver's device number.",
                severities: &[Warn],
                owners: &[Node, Job, Site],
                remedy: "have /dev/gdrdrv made again, and given to the job",
            },
            Self::GpuLost => &FindingEntry {
                section: Section::Node,
                summary: "A GPU has fallen off the PCIe bus.",
                detail: "The kernel still lists the GPU, but the GPU no longer answers. Its node is \
                         annotated, and not drained. A GPU that is powered down while idle, or is bound to \
                         vfio-pci, does not count.",
                severities: &[Warn],
                owners: &[Node],
                remedy: "have the node power-cycled, and the GPU checked if it recurs",
            },
            Self::CommandNotFound => &FindingEntry {
                section: Section::Software,
                summary: "The job's command does not exist, or cannot be executed.",
                detail: "That includes the command that a launcher such as `env` is given, and a script's \
                         interpreter. The finding fails in `fabric-check doctor`. In a job step it only warns, \
                         since srun or the launcher reports the error itself.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "correct the command or PATH",
            },
            Self::FileDamaged => &FindingEntry {
                section: Section::Software,
                summary: "The job's program, or a library that it loads, is cut short.",
                detail: "A full disk or quota, or an interrupted copy, is the usual cause. The finding fails if \
                         the program is certain not to start, and warns otherwise.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "copy, build or install the file again, and check the disk's quota",
            },
            Self::LibraryMissing => &FindingEntry {
                section: Section::Software,
                summary: "A shared library that the command needs cannot be found or loaded.",
                detail: "The finding fails if the program is certain not to start, and warns otherwise.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "load the module that has it, or add its folder to LD_LIBRARY_PATH",
            },
            Self::SymbolMissing => &FindingEntry {
                section: Section::Software,
                summary: "A shared library lacks a symbol, or a symbol version, that the command needs.",
                detail: "The finding fails if the program is certain not to start. It warns of a symbol that \
                         the loader binds only at the first call, which ends the job at that call.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "run with the libraries that the program was built against, or rebuild it",
            },
            Self::LibraryTooOld => &FindingEntry {
                section: Section::Software,
                summary: "The job loads an older NCCL or NVSHMEM than its Python framework asks for.",
                detail: "Usually LD_PRELOAD or LD_LIBRARY_PATH puts a system's copy first, or installing another \
                         package has replaced the framework's copy.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "install the release that the framework asks for, and let the framework load that copy",
            },
            Self::LibrariesMixed => &FindingEntry {
                section: Section::Software,
                summary: "The job loads parts of different installations of one library.",
                detail: "Parts of UCX, Open MPI or NVSHMEM come from two places, or two releases of one \
                         library are loaded together.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "keep one installation in LD_LIBRARY_PATH, or rebuild the program against one",
            },
            Self::LibrariesDiffer => &FindingEntry {
                section: Section::Software,
                summary: "The nodes load different files or builds for the same library.",
                detail: "",
                severities: &[Warn],
                owners: &[Job],
                remedy: "put the same build on every node, or on a shared file system",
            },
            Self::LibraryCrashed => &FindingEntry {
                section: Section::Software,
                summary: "One of the job's libraries crashed when the check loaded or queried it.",
                detail: "",
                severities: &[Warn],
                owners: &[Job],
                remedy: "try another build of the library; the job is likely to crash there too",
            },
            Self::LibraryHung => &FindingEntry {
                section: Section::Software,
                summary: "One of the job's libraries did not answer when the check loaded or queried it.",
                detail: "The check waits for `doctor.patience`, which is 5 s by default.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "try another build of the library; if the file system is slow, have doctor.patience \
                         raised",
            },
            Self::LibfabricProviderMissing => &FindingEntry {
                section: Section::Software,
                summary: "The job's libfabric was built without the provider that the NICs or the settings \
                          need.",
                detail: "The finding fails if the program links the library itself and cannot work without \
                         this, and warns otherwise.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "use a libfabric that is built with this provider, such as the site's",
            },
            Self::LibfabricProviderUnusable => &FindingEntry {
                section: Section::Software,
                summary: "The job's libfabric has the right provider, but that finds nothing to use on this \
                          node.",
                detail: "The provider offers no device at all, or none with the features that NVSHMEM needs. \
                         The finding fails if the program links the library itself and cannot work without \
                         this, and warns otherwise.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "run `FI_LOG_LEVEL=info fi_info` in the job to see why",
            },
            Self::LibfabricNoGpuMemory => &FindingEntry {
                section: Section::Software,
                summary: "The job's libfabric cannot use GPU memory.",
                detail: "It was built without CUDA or ROCm, or its provider does not support GPU memory. The \
                         finding fails if the program links the library itself and cannot work without this, \
                         and warns otherwise.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "use a libfabric that is built with support for this GPU",
            },
            Self::LibfabricTooOld => &FindingEntry {
                section: Section::Software,
                summary: "The program or one of its plugins needs a newer libfabric than the job loads.",
                detail: "The finding fails if the program is certain not to work, and warns otherwise.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "put a newer libfabric first in LD_LIBRARY_PATH, or rebuild against this one",
            },
            Self::UcxNoTransport => &FindingEntry {
                section: Section::Software,
                summary: "UCX cannot work with the job's settings.",
                detail: "Either UCX does not start, or UCX_TLS names a transport that it does not have. The \
                         finding fails if the program links the library itself and cannot work without this, \
                         and warns otherwise.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "correct UCX_TLS and UCX_NET_DEVICES, or unset them; `ucx_info -d` lists what there \
                         is",
            },
            Self::UcxNoGpuMemory => &FindingEntry {
                section: Section::Software,
                summary: "The step has GPUs, but its UCX cannot use their memory.",
                detail: "Either UCX was built without support for them, or UCX_TLS leaves that support out.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "use a UCX that is built for this GPU, or send from host memory only",
            },
            Self::UcxFailover => &FindingEntry {
                section: Section::Software,
                summary: "The job turns on UCX's failover between rails, but that cannot work here.",
                detail: "The finding names the prerequisite that is not met, such as the UCX release or a \
                         second rail.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "meet the prerequisite, or expect the job to end with its first lost rail",
            },
            Self::DeviceSelection => &FindingEntry {
                section: Section::Software,
                summary: "A library will choose other RDMA devices than the user means, or none.",
                detail: "NCCL_IB_HCA, UCX_NET_DEVICES or NVSHMEM_HCA_LIST selects no active port, has a slip \
                         that costs a rail, includes a management or storage port, or has no effect. Or the \
                         library will mix InfiniBand with RoCE, or its transport passes over a rail. The \
                         finding fails only if NCCL_NET=IB is set and NCCL can use no port.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "correct the setting, or unset it",
            },
            Self::TcpFallback => &FindingEntry {
                section: Section::Software,
                summary: "A job of several nodes will not use RDMA, although the node has rails.",
                detail: "A setting turns RDMA off, or the job lacks libibverbs, the files in /dev/infiniband, \
                         or UCX's module for verbs. NCCL, UCX, MPI and libfabric then take TCP without a \
                         word, and NVSHMEM reaches no other node.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "correct the setting, or give the job the missing library or device",
            },
            Self::LibrarySetting => &FindingEntry {
                section: Section::Software,
                summary: "NCCL cannot follow a setting of its algorithms, protocols or graphs.",
                detail: "NCCL_ALGO or NCCL_PROTO has an unknown word or leaves broadcasts no algorithm, or \
                         NCCL_GRAPH_FILE does not fit the job. The finding fails if NCCL is certain not to \
                         start, and warns otherwise.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "correct the setting, or unset it",
            },
            Self::GpuDriverMismatch => &FindingEntry {
                section: Section::Software,
                summary: "The GPU's driver does not fit the job's NCCL, RCCL or NVSHMEM.",
                detail: "The job gets no libcuda, the CUDA toolkit's stub, or a library of another driver \
                         than the kernel's. Or it is built for a later CUDA than the driver runs, or asks \
                         AMD's driver for a mode that it lacks.",
                severities: &[Warn],
                owners: &[Job, Node, Site],
                remedy: "let the job load the node's own driver libraries, and use a build that fits them",
            },
            Self::BootstrapAddress => &FindingEntry {
                section: Section::Software,
                summary: "The job's ranks cannot connect to each other as the job starts.",
                detail: "NCCL, NVSHMEM, Gloo, PyTorch's rendezvous and Open MPI's TCP transport each offer their peers \
                         an IP address, even if the data then go over RDMA. Here the address is absent or a loopback, \
                         or another node of the step could not connect to it. The job is refused only if NCCL or \
                         NVSHMEM will find no address at all.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that all nodes share",
            },
            Self::PluginMissing => &FindingEntry {
                section: Section::Software,
                summary: "A network plugin that the job's settings or NICs call for cannot be found.",
                detail: "NCCL then falls back to its own transports, which on EFA and Slingshot means TCP. \
                         The finding fails only if NCCL_NET demands the plugin.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "add the plugin's folder to LD_LIBRARY_PATH",
            },
            Self::PluginBroken => &FindingEntry {
                section: Section::Software,
                summary: "A network plugin of the job exists, but cannot be loaded.",
                detail: "NCCL also passes over a plugin that is built for another release. The finding fails \
                         if the program is certain to need the plugin, and warns otherwise.",
                severities: &[Fail, Warn],
                owners: &[Job],
                remedy: "run with the libraries that the plugin was built against",
            },
            Self::IbgdaUnready => &FindingEntry {
                section: Section::Software,
                summary: "The job turns on NVSHMEM's IBGDA, but the NIC or the GPU's driver does not allow \
                          it.",
                detail: "IBGDA lets the GPU itself post work to the NIC.",
                severities: &[Warn],
                owners: &[Job, Site],
                remedy: "unset NVSHMEM_IB_ENABLE_IBGDA",
            },
            Self::PmiMismatch => &FindingEntry {
                section: Section::Software,
                summary: "The job's MPI or NVSHMEM needs another `srun --mpi` than the step has.",
                detail: "Each task then runs as if it were alone, or aborts.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "give srun the --mpi that the library needs",
            },
            Self::GpuBinding => &FindingEntry {
                section: Section::Software,
                summary: "The step shares out its GPUs in a way that its library cannot use.",
                detail: "Tasks of an MPI program that each see only their own GPU cannot map each other's GPU \
                         memory. NCCL refuses two ranks on one GPU.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "ask for --gpus-per-node, and choose each task's GPU in the program",
            },
            Self::ShmUnusable => &FindingEntry {
                section: Section::Software,
                summary: "/dev/shm cannot be written, or has less than 256 MiB free.",
                detail: "Communication libraries use it between the tasks of one node.",
                severities: &[Warn],
                owners: &[Node, Job],
                remedy: "give the job a larger /dev/shm that it can write",
            },
            Self::NotInspected => &FindingEntry {
                section: Section::Software,
                summary: "The check could not see which libraries the job will load.",
                detail: "That is usual for a shell script, or for a container whose image is not on the node. A \
                         step still starts, and the line of its pass says so. `fabric-check doctor` calls the \
                         command inconclusive, and exits 0.",
                severities: &[Info],
                owners: &[Job, Unknown],
                remedy: "run `fabric-check doctor -- PROGRAM` where the program starts, in the script or the \
                         container",
            },
            Self::NoRdmaDevice => &FindingEntry {
                section: Section::NotChecked,
                summary: "The node has no RDMA port.",
                detail: "The job owns the finding if other nodes of the step have one, since a job that \
                         mixes the two kinds can hang.",
                severities: &[Warn],
                owners: &[Job, Unknown],
                remedy: "if the node has an RDMA NIC, have its driver checked",
            },
            Self::NotChecked => &FindingEntry {
                section: Section::NotChecked,
                summary: "A port, a GPU or a node could not be tested.",
                detail: "The finding gives the cause. Usual ones are that libibverbs, its provider or the \
                         GPU's runtime is missing, that the test process crashed or ran out of time or \
                         resources, that no rail has a link on any node, or that the nodes have no rail in \
                         common.",
                severities: &[Warn],
                owners: &[Unknown],
                remedy: "run again with FABRIC_CHECK_LOG=debug to see more",
            },
            Self::TransportMissing => &FindingEntry {
                section: Section::NotChecked,
                summary: "The port can only be tested through libfabric, and the job has no suitable one.",
                detail: "The libfabric that the job's environment leads to is missing, older than 1.15, or \
                         built without the NIC's provider.",
                severities: &[Warn],
                owners: &[Job],
                remedy: "put a libfabric that has this provider on the loader's path, such as the site's \
                         module",
            },
            Self::NodeSilent => &FindingEntry {
                section: Section::NotChecked,
                summary: "The check on one node died, froze or fell behind the others.",
                detail: "",
                severities: &[Warn],
                owners: &[Unknown],
                remedy: "if it recurs, have the node checked; if all nodes are slow, raise `timeout`",
            },
            Self::CheckUnfinished => &FindingEntry {
                section: Section::NotChecked,
                summary: "The check did not start or did not finish, and no one node is the cause.",
                detail: "The check runs as a Slurm step of its own, so anything that keeps a step from \
                         starting can cause this.",
                severities: &[Warn],
                owners: &[Unknown],
                remedy: "run again with FABRIC_CHECK_LOG=debug to see more",
            },
            Self::BadConfiguration => &FindingEntry {
                section: Section::NotChecked,
                summary: "The site's configuration file cannot be read, or has a mistake.",
                detail: "",
                severities: &[Warn],
                owners: &[Site],
                remedy: "have it corrected; `fabric-check config check` validates it",
            },
            Self::Interrupted => &FindingEntry {
                section: Section::NotChecked,
                summary: "The check was stopped by a signal or by scancel.",
                detail: "The step is refused, whatever the words of --fabric-check are.",
                severities: &[Warn],
                owners: &[Unknown],
                remedy: "run the step again",
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn every_entry_is_whole_and_is_plain_text() {
        for code in Code::VARIANTS {
            let FindingEntry { summary, detail, severities, owners, remedy, .. } = code.entry();
            assert!(!severities.is_empty() && !owners.is_empty() && !remedy.is_empty(), "{code}");
            assert!(summary.ends_with('.') && (detail.is_empty() || detail.ends_with('.')), "{code}");
            for text in [summary, detail, remedy] {
                assert!(
                    !text.contains("](") && !text.contains('|'),
                    "{code}: entries are printed as they stand"
                );
            }
        }
    }

    #[test]
    fn seven_findings_are_about_what_went_unchecked() {
        assert_eq!(Code::VARIANTS.iter().filter(|code| code.is_unchecked()).count(), 7);
    }
}
