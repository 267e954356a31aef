//! A node's part in the path sweep. Its three steps ride on the all-gathers of a round: the ports make their flows,
//! connect them, and send. Only flows that fail cost further all-gathers, which are in `sweep_retry`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::flow_plan::{Flow, FlowEnd, FlowPlan};
use super::flows::{FlowAnswer, FlowCommand, FlowOffer, FlowPeer};
use super::messages::Offers;
use super::workers::{WorkerAction, Workers};
use crate::model::outcome::{Fault, TestError};
use crate::model::port_ref::MemoryKind;
use crate::transport::address::PortAddress;

/// One node's message, with an entry for each port that has flows.
pub type ByPort<T> = Vec<(u16, T)>;

pub type FlowOffers = ByPort<Result<FlowOffer, String>>;

/// The flows of each port at which a step did not succeed, by their index.
pub type FlowErrors = ByPort<Vec<(u16, FlowError)>>;

/// A [`TestError`] without its text, which would swell the all-gather.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FlowError {
    Untested,
    /// The flow was told to send, and its worker gave neither a pass nor a failure.
    NoResult,
    Failed(Fault),
}

pub(super) fn entry_of<T>(all: &[ByPort<T>], end: FlowEnd) -> Option<&T> {
    all.get(end.node as usize)?.iter().find(|(port, _)| *port == end.port).map(|(_, entry)| entry)
}

fn result_at(all: &[FlowErrors], end: FlowEnd) -> Result<(), FlowError> {
    match entry_of(all, end).ok_or(FlowError::Untested)?.iter().find(|(index, _)| *index == end.index) {
        Some(&(_, error)) => Err(error),
        None => Ok(()),
    }
}

pub(super) fn connection(connected: &[FlowErrors], flow: Flow) -> Result<(), FlowError> {
    result_at(connected, flow.from).and(result_at(connected, flow.to))
}

/// Every node's account of one try of the flows.
pub struct Attempt {
    pub connected: Vec<FlowErrors>,
    pub sent: Vec<FlowErrors>,
}

impl Attempt {
    pub fn outcome(&self, flow: Flow) -> Result<(), FlowError> {
        connection(&self.connected, flow)?;
        result_at(&self.sent, flow.from)
    }
}

/// The flows that have an end on this node.
pub(super) struct OwnFlows<'a, Action> {
    workers: &'a Workers<Action>,
    /// Each flow with this node's end of it, and then the partner's.
    by_port: BTreeMap<u16, Vec<(Flow, [FlowEnd; 2])>>,
}

impl<'a, Action: From<WorkerAction>> OwnFlows<'a, Action> {
    pub fn of_plan(workers: &'a Workers<Action>, node: Option<usize>, plan: &FlowPlan) -> Self {
        Self::new(workers, node, plan.iter().map(|(_, flow)| flow))
    }

    pub fn new(workers: &'a Workers<Action>, node: Option<usize>, flows: impl Iterator<Item = Flow>) -> Self {
        let mut by_port: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for flow in flows {
            for ends @ [own, _] in [[flow.from, flow.to], [flow.to, flow.from]] {
                if Some(own.node as usize) == node {
                    by_port.entry(own.port).or_default().push((flow, ends));
                }
            }
        }
        Self { workers, by_port }
    }

    /// Gives each port the command that `make` has for its flows, if any. A port whose worker is lost has no answer.
    pub async fn command(
        &self,
        make: impl Fn(&[(Flow, [FlowEnd; 2])]) -> Option<FlowCommand>,
    ) -> BTreeMap<u16, FlowAnswer> {
        let worker = |port: u16| (port.into(), MemoryKind::Host);
        let commands: Vec<_> =
            self.by_port.iter().filter_map(|(&port, flows)| Some((worker(port), make(flows)?))).collect();
        if commands.is_empty() {
            return BTreeMap::new();
        }
        let mut answers = self.workers.command(WorkerAction::Flows, commands).await;
        self.by_port.keys().filter_map(|&port| Some((port, answers.remove(&worker(port))?.ok()?))).collect()
    }

    pub async fn create(&self) -> FlowOffers {
        let answers = self
            .command(|flows| {
                let last = flows.iter().map(|(_, [own, _])| own.index).max()?;
                Some(FlowCommand::Create(usize::from(last) + 1))
            })
            .await;
        let offer = |(port, answer)| match answer {
            FlowAnswer::Created(offer) => Some((port, offer)),
            _ => None,
        };
        answers.into_iter().filter_map(offer).collect()
    }

    /// Connects the flows for which `is_due` holds, and which both ends have made.
    pub async fn connect(
        &self,
        (offers, flow_offers): (&[Offers], &[FlowOffers]),
        attempt: u8,
        is_due: impl Fn(Flow) -> bool,
    ) -> FlowErrors {
        let peer = |end: FlowEnd, label| {
            let offer = entry_of(flow_offers, end)?.as_ref().ok()?;
            let of_port = offers.get(end.node as usize)?.get(&(end.port.into(), MemoryKind::Host))?;
            let PortAddress::Verbs(address) = of_port.address.clone()? else { return None };
            let (index, &FlowOffer { remote_addr, rkey, seed, .. }) = (end.index.into(), offer);
            let qp_num = *offer.qp_nums.get(usize::from(end.index))?;
            Some(FlowPeer { address, index, qp_num, remote_addr, rkey, seed, label })
        };
        let argument = |flow: Flow, [own, partner]: [FlowEnd; 2]| {
            peer(own, flow.label).filter(|_| is_due(flow))?;
            Some((own.index.into(), peer(partner, flow.label)?))
        };
        self.run_step(
            argument,
            |peers| FlowCommand::Connect { peers, attempt },
            |_, _| true,
            FlowError::Untested,
        )
        .await
    }

    /// Sends on the flows for which `is_due` holds, and which both ends have connected.
    pub async fn send(
        &self,
        connected: &[FlowErrors],
        attempt: u8,
        is_due: impl Fn(Flow) -> bool,
    ) -> FlowErrors {
        let sends = |flow: Flow, own: FlowEnd| flow.from == own;
        let argument = |flow: Flow, [own, _]: [FlowEnd; 2]| {
            let is_connected = connection(connected, flow).is_ok();
            (sends(flow, own) && is_connected && is_due(flow)).then_some(own.index.into())
        };
        self.run_step(argument, |indices| FlowCommand::Send { indices, attempt }, sends, FlowError::NoResult)
            .await
    }

    /// Puts each flow that has an `argument` in its port's command. Lists every flow that `has_step` and has not
    /// succeeded, whether or not it was in the command.
    async fn run_step<T>(
        &self,
        argument: impl Fn(Flow, [FlowEnd; 2]) -> Option<T>,
        command: impl Fn(Vec<T>) -> FlowCommand,
        has_step: impl Fn(Flow, FlowEnd) -> bool,
        without_result: FlowError,
    ) -> FlowErrors {
        let mut answers = self
            .command(|flows| {
                let arguments: Vec<_> =
                    flows.iter().filter_map(|&(flow, ends)| argument(flow, ends)).collect();
                (!arguments.is_empty()).then(|| command(arguments))
            })
            .await;
        let mut all = FlowErrors::new();
        for (&port, flows) in &self.by_port {
            let mut outcomes = match answers.remove(&port) {
                Some(FlowAnswer::Outcomes(outcomes)) => outcomes.into_iter(),
                _ => Vec::new().into_iter(),
            };
            let mut errors = Vec::new();
            for &(flow, ends @ [own, _]) in flows.iter().filter(|(flow, [own, _])| has_step(*flow, *own)) {
                let error = match argument(flow, ends).map(|_| outcomes.next()) {
                    Some(Some(Ok(()))) => continue,
                    Some(Some(Err(TestError::Failed(fault)))) => FlowError::Failed(fault),
                    Some(_) => without_result,
                    None => FlowError::Untested,
                };
                errors.push((own.index, error));
            }
            all.push((port, errors));
        }
        all
    }
}
