//! All that a warden has its driver do, apart from the calls to Slurm's controller.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use super::quota::Quota;
use crate::check::round::workers::{WorkerAction, WorkerSetup};
use crate::inspect::InspectData;
use crate::inspect::baseline::Baseline;
use crate::machine::Reply;
use crate::model::cable::PortCables;
use crate::model::fabric::{LinkState, PortId};
use crate::model::history::History;
use crate::model::port::Port;
use crate::topology::node_facts::NodeFacts;
use crate::warden::confirm::Disturbance;
use crate::warden::confirm::path_query::PathQuery;
use crate::warden::journal::Event;
use crate::warden::request::WardenReply;
use crate::warden::session::Nonce;

pub enum WardenAction {
    /// Reads the next message from the probe. This is the only input that comes from the job's user.
    Receive {
        deadline: Duration,
        reply: Reply<Result<Vec<u8>, ReceiveError>>,
    },
    /// Sends a message to the probe, and replies whether it was delivered.
    Send {
        message: WardenReply,
        deadline: Duration,
        reply: Reply<bool>,
    },
    Sleep(Duration),

    /// Reads the node's layout and history, with the site's settings and none of the job's.
    ReadNode(Reply<NodeFacts>),
    /// Lists the ports that the node has now.
    ListPorts(Reply<Vec<Port>>),
    ReadPort(PortId, Reply<PortStatus>),
    /// Reads the ACS control register of these PCIe bridges.
    ReadBridges(Vec<String>, Reply<BTreeMap<String, u16>>),
    Inspect(Reply<Result<InspectData>>),

    /// Prepares workers under the warden's unprivileged account, and replies with their memlock limit.
    PrepareWorkers(WorkerSetup, Reply<Result<u64>>),
    Workers(WorkerAction),
    /// Starts to watch for processes of the job's user that hold one of these RDMA devices or GPU device files.
    WatchUser {
        rdma_devices: Vec<String>,
        gpu_files: Vec<String>,
    },
    EndWatch(Reply<Option<Disturbance>>),
    /// Asks the ports' InfiniBand subnet managers, side by side, and replies with whether each has given a path record.
    QueryPaths(Vec<PathQuery>, Reply<Vec<bool>>),

    /// Makes MUNGE or the key file ready for sealing, and replies with a fresh random nonce.
    BeginSession(Reply<Result<Nonce>>),
    Seal(Vec<u8>, Reply<Result<Vec<u8>>>),
    /// Fails unless root sealed the message.
    Unseal(Vec<u8>, Reply<Result<Vec<u8>>>),

    /// Reads each port's addresses, and the cable that root has recorded for it.
    ReadCables(Reply<PortCables>),
    ReadHistory(Reply<History>),
    /// Applies a change under the history's lock, since another step's warden may be writing too.
    UpdateHistory(Box<dyn FnOnce(&mut History)>, Reply<Result<()>>),
    /// Replies with the time since 1970.
    ReadDate(Reply<Duration>),
    AddToJournal(Vec<Event>, Reply<Result<()>>),
    SaveBaseline(Baseline, Reply<Result<()>>),
}

impl From<WorkerAction> for WardenAction {
    fn from(action: WorkerAction) -> Self {
        Self::Workers(action)
    }
}

/// A port as the warden reads it. The counts start before the probe does, and are `None` without a counter.
pub struct PortStatus {
    pub state: LinkState,
    pub packets: Option<u64>,
    /// The RDMA counters miss these, and a flood of them can silence the port too.
    pub ip_packets: Option<u64>,
    pub link_drops: Option<u64>,
    pub lacks_device_file: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReceiveError {
    Closed,
    TimedOut,
    TooLong,
}

/// Why a warden has stopped serving its probe.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum StopReason {
    /// Every ordinary check ends this way.
    #[error("the check has ended")]
    ProbeEnded,
    #[error("the check's time has run out")]
    TimedOut,
    #[error("a request was malformed or too large")]
    MalformedRequest,
    #[error("other nodes' messages came outside a retest")]
    StrayMessage,
    #[error("the job asked for more {quota} than the {limit} that a check may have", quota = .0, limit = .0.limit())]
    OverQuota(Quota),
    #[error("a reply could not be delivered")]
    ReplyLost,
}
