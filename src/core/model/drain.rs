//! A fault that a warden has confirmed, what can keep it from draining the node, and what became of it.

use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

use super::fabric::PortId;
use super::finding::FaultKind;
use super::node::Annotation;

/// A fault that a warden has seen for itself, on its own node.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfirmedFault {
    pub key: FaultKey,
    pub label: FaultLabel,
    pub port: Option<PortId>,
    /// The node's other rails that may have the same fault, as they would if one switch served them all.
    pub other_ports_in_doubt: Vec<PortId>,
    /// The site's drivers could cause the fault, and no other node in the retest has shown that they work.
    pub may_be_site_wide: bool,
    pub evidence: String,
    /// With no blocker, the node is drained if the site's policy and the caps allow it.
    pub blocker: Option<DrainBlocker>,
}

impl ConfirmedFault {
    pub fn annotation(&self) -> Annotation {
        Annotation { port: self.port.clone(), gpu: self.key.gpu.clone(), fault_kind: self.key.kind }
    }
}

/// Every rule that keeps a confirmed fault from draining its node.
///
/// A node is drained when its warden confirms a fault, none of these applies, and slurmctld answers. If one
/// applies, the fault is written to the node's Slurm comment instead, and the user reads the message after
/// "not drained: ". The paths below are in `warden/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum DrainBlocker {
    // Some faults never drain a node.
    /// The port has errors, packet loss, an odd MTU or a shared subnet, and still carries data.
    #[strum(to_string = "transfers over the port still succeed")]
    TransfersSucceed,
    #[strum(to_string = "a warning about hardware or settings never drains a node")]
    InspectionOnly,
    /// Only the job can use the network, and its user could have forged the job's result.
    #[strum(to_string = "the test cannot be repeated outside the job")]
    CannotRetest,
    /// A job may select any port, and the cabling of a storage or management port says nothing about a
    /// node's health.
    #[strum(to_string = "the port is not one of the node's rails (its RDMA ports for compute traffic)")]
    NotARail,

    // Many nodes do not break at once, so a fault that they share is not theirs (`check/blame`).
    /// The job's check did not blame this node alone, or the symptom is one that a switch or the subnet
    /// manager causes.
    #[strum(to_string = "the fault may be in the fabric and not in this node")]
    MayBeFabric,
    /// The job's check did not blame this node alone for a GPU's fault or for a missing rail, or other nodes have
    /// the GPU's fault already (`cluster_notes.rs`).
    #[strum(to_string = "the cause may be a driver or setting that many nodes share")]
    MayBeSiteWide,
    /// `cluster_notes.rs` has the rule.
    #[strum(to_string = "other nodes have the same fault on the same rail, so it is probably a switch's")]
    SharedWithOtherNodes,
    /// The retest or the other nodes' notes show that, by the switch that each node has recorded for its port.
    #[strum(to_string = "another node's port fails on the same switch, so that switch may be at fault")]
    SharedSwitch,
    /// Any of the node's ports may answer ARP for the address of another, and so draw its traffic away.
    #[strum(
        to_string = "several ports share a subnet and answer ARP for each other, which can silence a sound port"
    )]
    ArpFlux,

    // These apply to a link or port that the warden reads in sysfs (`confirm/local.rs`).
    #[strum(
        to_string = "the port has never passed a check on this node, so it may be unused (see rails.expect)"
    )]
    PortNeverWorked,
    #[strum(to_string = "the link came back, and it takes three drops within a day to drain a node")]
    LinkCameBack,
    #[strum(to_string = "the link has only just gone down, and may come back (see rails.link_wait)")]
    LinkMayComeBack,
    #[strum(to_string = "no other node of the step has shown that this rail is up, so its switch may be off")]
    NoLinkWitness,
    #[strum(
        to_string = "this rail is up only under other leaf switches, so the node's own switch may be off"
    )]
    NoLinkWitnessOnLeaf,
    /// The node reaches `rails.at_least` if its ports without a link are counted.
    #[strum(to_string = "the missing rail may be a port whose link is down because its switch is off")]
    SwitchMayBeOff,

    // The two witnesses must show that the same rail works next to the suspect (`confirm/witnesses.rs`).
    #[strum(to_string = "it takes two other nodes to show which end of the link is at fault")]
    TooFewWitnesses,
    #[strum(to_string = "the two other nodes in the retest cannot reach each other either")]
    WitnessesFail,
    #[strum(to_string = "another node in the retest is on a different subnet")]
    WitnessOnOtherSubnet,
    /// Separate rails often reuse one subnet, and healthy ports on them cannot reach each other.
    #[strum(to_string = "the other nodes in the retest may have used ports on a different rail")]
    WitnessOnOtherRail,
    #[strum(to_string = "no other node in the retest shares its leaf switch, so an uplink may be at fault")]
    NoWitnessOnLeaf,
    /// Neither the subnets, nor Slurm's topology, nor another rail shows that the nodes share a fabric.
    #[strum(to_string = "the other nodes in the retest may be on a separate fabric (see drain.one_fabric)")]
    WitnessOnOtherFabric,
    /// The port is alive. It may be behind a dead uplink, with another suspect that it reaches.
    #[strum(to_string = "the port still reaches another node")]
    ReachesAnotherNode,
    /// A switch port can take some seconds more before it forwards anything.
    #[strum(to_string = "the link has only just come back, and may not carry traffic yet")]
    LinkJustCameBack,

    // The job's user must have had no way to make the retest fail.
    #[strum(to_string = "a process of the job's user held the port or the GPU open during the retest")]
    PortHeldByUser,
    #[strum(to_string = "a node's neighbour (ARP) table overflowed during the retest")]
    NeighbourTableFull,
    #[strum(to_string = "another node in the retest belongs to a different job")]
    WitnessInOtherJob,
    #[strum(to_string = "the port received a flood of other traffic during the retest")]
    PortFlooded,
    #[strum(to_string = "the retest ran over sockets, which any user can disturb")]
    RetestOverSockets,

    // These apply to a failure in GPU memory (`confirm/gpu.rs`).
    #[strum(
        to_string = "GPUDirect is not known to work on this node, or on two nodes with the same hardware"
    )]
    GpuDirectNotExpected,
    #[strum(to_string = "GPUDirect fails on the other nodes in the retest too")]
    GpuDirectFailsOnWitnesses,
    #[strum(to_string = "some GPU transfers pass, or they fail in a way that the fabric could cause")]
    GpuFailureInconsistent,

    // These apply to a slow port (`confirm/speed.rs`).
    #[strum(to_string = "the port is slow with only one of the two other nodes in the retest")]
    SlowWithOneWitness,
    #[strum(to_string = "the two other nodes in the retest are slow with each other too")]
    WitnessesSlow,
    #[strum(to_string = "the site does not drain slow nodes (see drain.slow)")]
    SlowDrainsOff,
    /// The user chooses the GPU, and no counter shows what else crosses its PCIe path.
    #[strum(
        to_string = "the port was slow from GPU memory, and only slowness from host memory drains a node"
    )]
    SlowInGpuMemory,
    /// Only the sender's wait for a CPU is measured, and libfabric needs the receiver's CPU too.
    #[strum(to_string = "with libfabric, a busy CPU on the receiving node could explain the low speed")]
    SlowOverLibfabric,
    #[strum(to_string = "the port counters do not rule out other traffic during the retest")]
    OtherTrafficPossible,
    #[strum(to_string = "busy CPUs could explain the low speed")]
    BusyCpus,

    // The site's policy and the caps come last (`drain_policy.rs`).
    /// This one also forbids a comment.
    #[strum(to_string = "the site has chosen to report only (see drain.action)")]
    ReportOnly,
    #[strum(to_string = "the site has chosen not to drain (see drain.action and drain.max_per_step)")]
    DrainsOff,
    #[strum(to_string = "the node already has a drain reason that fabric-check did not write")]
    ForeignReason,
    #[strum(
        to_string = "Slurm did not say how many nodes are drained, so the cap on drains cannot be checked"
    )]
    DrainsNotCounted,
    #[strum(to_string = "the cluster's cap on drains is reached (see drain.max_per_cluster)")]
    ClusterCap,
    #[strum(to_string = "the partition's cap on drains is reached (see drain.max_share)")]
    PartitionCap,
    #[strum(to_string = "the job's cap on drains is reached (see drain.max_per_step)")]
    JobCap,
}

/// Identifies a fault within one node, so that a [`DrainOutcome`] can be matched to its finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultKey {
    pub rail: u8,
    pub gpu: Option<String>,
    pub kind: FaultKind,
}

impl FaultKey {
    pub fn rail(rail: u8) -> Self {
        Self { rail, gpu: None, kind: FaultKind::Failure }
    }
}

/// What a warden did about a fault that it was asked to confirm. Each text tells the user why the node was
/// not drained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DrainOutcome {
    Drained,
    AlreadyDrained,
    /// The fault is confirmed, and written to the node's comment.
    Annotated(String),
    /// The fault is confirmed, and nothing is written to Slurm.
    NotDrained(String),
    /// The warden looked, and found no fault.
    NotReproduced,
    /// The warden could neither confirm the fault nor rule it out.
    Unconfirmed(String),
}
