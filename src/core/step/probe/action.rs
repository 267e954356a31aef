//! All that a probe has its driver do.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use crate::check::plan::round::Round;
use crate::check::round::exchange::Topic;
use crate::check::round::workers::{WorkerAction, WorkerSetup};
use crate::check::tcp::{Listener, TcpOutcome};
use crate::doctor::Diagnosis;
use crate::inspect::InspectData;
use crate::machine::Reply;
use crate::model::cable::PortCables;
use crate::model::environment::Environment;
use crate::model::fabric::{LinkState, PortId};
use crate::model::finding::Finding;
use crate::model::layout::Layout;
use crate::model::location::Location;
use crate::model::phases::Phase;
use crate::model::slurm_topology::SlurmTopology;
use crate::step::messages::{LauncherMessage, ProbeMessage};
use crate::topology::hardware::Hardware;
use crate::topology::node_facts::NodeFacts;
use crate::warden::request::{WardenReply, WardenRequest};

pub enum ProbeAction {
    /// Reads the launcher's first message.
    AwaitStart {
        deadline: Duration,
        reply: Reply<Input>,
    },
    /// Reads the launcher's next message.
    ReadInput {
        deadline: Duration,
        reply: Reply<Input>,
    },
    Tell(ProbeMessage),
    /// Starts to connect, and does not wait. The launcher gets [`ProbeMessage::TriedToConnect`] afterwards.
    ConnectToExchange,

    Sleep(Duration),

    ReadNode(Reply<LocalNode>),
    ReadLinkState(PortId, Reply<LinkState>),
    ReadCables(Reply<PortCables>),
    /// Asks Slurm's controller, and replies `None` if that fails.
    ReadTopology {
        deadline: Duration,
        reply: Reply<Option<SlurmTopology>>,
    },
    /// Prepares workers that run as the job's user, in the job's environment.
    PrepareWorkers(WorkerSetup),
    Workers(WorkerAction),
    /// Starts the node's inspection and the doctor, which run beside the traffic.
    StartInspection {
        hardware: Hardware,
        layout: Layout,
        deadline: Duration,
    },
    /// Replies `None` if the node's cards could not be read in time.
    FinishInspection(Reply<Option<(InspectData, Diagnosis)>>),
    Tcp(TcpAction),

    AllGather {
        topic: Topic,
        message: Vec<u8>,
        reply: Reply<Result<Gathered>>,
    },
    /// Replies `None` if there is no warden. After one missed deadline it always replies `None`, since a late answer
    /// would be taken for the next request's.
    AskWarden {
        request: WardenRequest,
        deadline: Duration,
        reply: Reply<Option<WardenReply>>,
    },
    Log(Milestone),
}

pub enum TcpAction {
    /// Starts to open this node's listeners, beside the opening of its ports. Any earlier sockets are closed.
    Listen,
    /// Replies with the listeners that are open. They stay open until the probe ends.
    ReadListeners(Reply<Vec<Listener>>),
    /// Starts a connection to each, and does not wait.
    Connect(Vec<Listener>),
    /// Waits until `deadline` for the connections that `awaited` marks. One that is still unanswered at `silent_at` has
    /// failed. Replies with each outcome, and with whether the address is also one of this node's.
    Collect {
        awaited: Vec<bool>,
        deadline: Duration,
        silent_at: Duration,
        reply: Reply<Vec<(TcpOutcome, bool)>>,
    },
}

impl From<WorkerAction> for ProbeAction {
    fn from(action: WorkerAction) -> Self {
        Self::Workers(action)
    }
}

pub enum Input {
    Message(LauncherMessage),
    Closed,
    TimedOut,
}

#[derive(Default)]
pub struct LocalNode {
    pub job: Environment,
    /// `None` for a task that is not the first on its node. Such a task joins the all-gathers, and tests nothing.
    pub facts: Option<NodeFacts>,
    /// What is wrong with the settings that describe the node's layout.
    pub findings: Vec<Finding>,
    /// What Slurm's variables say, which know only the default topology.
    pub location: Location,
    pub boot_id: String,
}

pub struct Gathered {
    pub own_rank: usize,
    /// Every task's message, in rank order.
    pub messages: Vec<Vec<u8>>,
}

/// A point that all probes of a step reach together.
#[derive(Clone, Debug)]
pub enum Milestone {
    Round(Rc<Round>),
    /// These nodes are about to wait for a link.
    LinkWait {
        nodes: Vec<usize>,
    },
    /// The wardens of these nodes are about to be asked to confirm faults.
    Confirmation {
        nodes: Vec<usize>,
    },
}

impl ProbeAction {
    /// The phase of the report in which this action's time is counted. The time between actions counts as deciding.
    pub fn phase(&self) -> Phase {
        match self {
            Self::ReadNode(_) | Self::ReadLinkState(..) | Self::Sleep(_) | Self::PrepareWorkers(_) => {
                Phase::Discover
            }
            Self::Workers(WorkerAction::Open(_)) => Phase::Open,
            Self::Workers(WorkerAction::Connect(_)) => Phase::Connect,
            Self::Workers(WorkerAction::Transfer(_)) => Phase::Transfer,
            Self::Workers(WorkerAction::Flows(_)) => Phase::Sweep,
            Self::Workers(WorkerAction::Verify(_)) => Phase::Verify,
            Self::Workers(WorkerAction::Stop) | Self::ReadInput { .. } => Phase::Upkeep,
            Self::AllGather { topic: Topic::Wardens | Topic::Locations, .. }
            | Self::ReadTopology { .. }
            | Self::ReadCables(_) => Phase::Confirm,
            Self::AllGather { .. } | Self::AwaitStart { .. } | Self::ConnectToExchange => Phase::Exchange,
            Self::FinishInspection(_) | Self::Tcp(TcpAction::Collect { .. }) => Phase::Inspect,
            Self::Tcp(TcpAction::Listen | TcpAction::ReadListeners(_)) => Phase::Open,
            Self::Tcp(TcpAction::Connect(_)) => Phase::Connect,
            Self::AskWarden { request, .. } => match request {
                WardenRequest::ReadBridges(_) => Phase::Inspect,
                WardenRequest::Confirm(_)
                | WardenRequest::Gathered(_)
                | WardenRequest::WatchLinks(_)
                | WardenRequest::CheckPort { .. }
                | WardenRequest::TooFewRails { .. } => Phase::Confirm,
                _ => Phase::Upkeep,
            },
            Self::Tell(_) | Self::StartInspection { .. } | Self::Log(_) => Phase::Decide,
        }
    }
}
