//! The messages of the nodes whose probes are not run.
//!
//! Each probe holds every node's results, so running all of them costs the square of the step's size. In a large step,
//! the nodes that neither send the report nor need their warden only answer each all-gather, from the same fabric.

use std::collections::BTreeMap;
use std::time::Duration;

use fabric_check_core::check::introduction::{Introduction, first_connections};
use fabric_check_core::check::plan::round::Round;
use fabric_check_core::check::round::exchange::Topic;
use fabric_check_core::check::round::flow_plan::Flow;
use fabric_check_core::check::round::gather_message::pack;
use fabric_check_core::check::round::link_test::{Sampling, assign_connections};
use fabric_check_core::check::round::messages::{Offers, WorkerResults};
use fabric_check_core::check::round::sweep::{ByPort, FlowError, FlowErrors, FlowOffers};
use fabric_check_core::check::round::sweep_retry::RetryReport;
use fabric_check_core::model::fabric::LinkState;
use fabric_check_core::model::location::Location;
use fabric_check_core::model::node::Node;
use fabric_check_core::model::outcome::TestError;
use fabric_check_core::model::port_ref::{MemoryKind, PortMemory, PortRef, WorkerId};
use fabric_check_core::warden::request::Contribution;

use crate::fabric::{End, Fabric, offer};
use crate::flows::{attestation, flow_offer};
use crate::node;
use crate::probes::STEP_START_TIME;
use crate::workers::{NO_PEER, crashed};
use crate::world::World;

/// One end of one test.
struct Connection {
    own: End,
    /// `None` if the other port could not be opened.
    peer: Option<End>,
    /// The wave in which this end sends, if it is the sender.
    sends_in: Option<usize>,
    is_alone: bool,
}

pub struct Bystanders<'a> {
    fabric: Fabric<'a>,
    nodes: Vec<Node>,
    /// Each node's connections in the current round.
    connections: Vec<BTreeMap<WorkerId, Vec<Connection>>>,
    /// Each node's flows in the current round, by port.
    flows: Vec<BTreeMap<u16, Vec<Flow>>>,
}

impl<'a> Bystanders<'a> {
    /// The nodes describe themselves as they are at `now`.
    pub fn new(world: &'a World, now: Duration) -> Self {
        let job = node::job_environment(world);
        let describe = |index: usize| Node {
            name: world.nodes[index].name.clone(),
            location: world.location_in_variables(index),
            ..node::facts(world, index, now).describe_for_check(&world.config, &job, job.gpu_allocation(true))
        };
        let nodes = (0..world.nodes.len()).map(describe).collect();
        Self { fabric: Fabric { world, as_the_job: true }, nodes, connections: Vec::new(), flows: Vec::new() }
    }

    pub fn begin_round(&mut self, round: &Round) {
        self.connections = self.nodes.iter().map(|_| BTreeMap::new()).collect();
        self.flows = vec![BTreeMap::new(); self.nodes.len()];
        for (flow, end) in round.flows.iter().flat_map(|(_, flow)| [(flow, flow.from), (flow, flow.to)]) {
            self.flows[end.node as usize].entry(end.port).or_default().push(flow);
        }
        let end = |at: PortMemory| End::new(at.port_ref.node, at.port_ref.of(&self.nodes), at.memory);
        for (test, [(from, _), (to, _)]) in assign_connections(&round.tests) {
            for (own, peer, sends_in) in [(from, to, Some(test.wave)), (to, from, None)] {
                let peer = peer.port_ref.of(&self.nodes).is_usable().then(|| end(peer));
                let connection =
                    Connection { own: end(own), peer, sends_in, is_alone: test.sampling == Sampling::Alone };
                self.connections[own.port_ref.node].entry(own.worker_id()).or_default().push(connection);
            }
        }
    }

    /// The work before this all-gather began at `now`, and ended at `ended`.
    pub fn message(&self, node: usize, topic: Topic, full: bool, [now, ended]: [Duration; 2]) -> Vec<u8> {
        let fabric = self.fabric;
        match topic {
            Topic::Introductions => {
                let offers = self.offers(node, first_connections(&self.nodes[node]));
                let node = Node { ports: Vec::new(), ..self.nodes[node].clone() };
                pack(&Some(Introduction { node, offers, findings: Vec::new(), full, listeners: Vec::new() }))
                    .unwrap()
            }
            Topic::Offers => {
                let needed = self.connections[node].iter().map(|(&worker, own)| (worker, own.len()));
                pack(&(self.offers(node, needed), true)).unwrap()
            }
            Topic::Connected => {
                let links = self.results(node, false, |connection, _| {
                    connection.peer.map(drop).ok_or_else(|| TestError::Untested(NO_PEER.into()))
                });
                let flows: FlowOffers =
                    self.by_port(node, |own, flows| Ok(flow_offer(own.port, flows.len())));
                pack(&(links, flows)).unwrap()
            }
            Topic::Transferred { wave } => {
                let links = self.results(node, false, |connection, _| {
                    let peer = connection.peer.filter(|_| connection.sends_in == Some(wave))?;
                    Some(fabric.transfer(connection.own, peer, connection.is_alone, now))
                });
                pack(&(links, self.connected_flows(node))).unwrap()
            }
            Topic::Verified => {
                let links = self.results(node, true, |connection, index| {
                    fabric.verify(connection.own, index == 0, now, now)
                });
                pack(&(links, self.sent_flows(node, now))).unwrap()
            }
            // These answer for all flows, and the probes read only those that they try again.
            Topic::FlowsReconnected => pack(&self.connected_flows(node)).unwrap(),
            Topic::FlowsRenewed => unreachable!("the simulated NICs reset their queue pairs"),
            Topic::FlowsResent => pack(&self.sent_flows(node, now)).unwrap(),
            Topic::FlowsAttested => {
                let report = |own: End, _: &[Flow]| RetryReport {
                    attestation: attestation(fabric, own.port, STEP_START_TIME, now),
                    trace: None,
                };
                pack(&self.by_port(node, report)).unwrap()
            }
            Topic::Links => {
                let ports = &self.nodes[node].ports;
                let has_returned = |&port: &usize| {
                    let at = End::new(node, &ports[port], MemoryKind::Host).port;
                    ports[port].state.is_inactive() && fabric.world.link_state(at, ended) == LinkState::Active
                };
                pack(
                    &(0..ports.len())
                        .filter(has_returned)
                        .map(|port| PortRef { node, port })
                        .collect::<Vec<_>>(),
                )
                .unwrap()
            }
            Topic::Locations => {
                let mut recorded = node::cables(self.fabric.world, node);
                let cables = self.nodes[node].ports.iter().map(|port| recorded.remove(&port.id)?.cable);
                pack(&(None::<Vec<Location>>, cables.collect::<Vec<_>>())).unwrap()
            }
            Topic::Wardens => pack(&None::<Contribution>).unwrap(),
            Topic::Inspections => unreachable!("the launcher collects the inspections"),
        }
    }

    fn offers(&self, node: usize, needed: impl IntoIterator<Item = (WorkerId, usize)>) -> Offers {
        let ports = &self.nodes[node].ports;
        needed
            .into_iter()
            .map(|((port, memory), count)| {
                ((port, memory), offer(self.fabric.world, node, &ports[port], memory, count))
            })
            .collect()
    }

    fn host_end(&self, port: PortRef) -> End {
        End::new(port.node, port.of(&self.nodes), MemoryKind::Host)
    }

    fn by_port<T>(&self, node: usize, entry: impl Fn(End, &[Flow]) -> T) -> ByPort<T> {
        let of_port = |(&port, flows): (&u16, &Vec<Flow>)| {
            (port, entry(self.host_end(PortRef { node, port: port.into() }), flows))
        };
        self.flows[node].iter().map(of_port).collect()
    }

    fn connected_flows(&self, node: usize) -> FlowErrors {
        self.by_port(node, |_, _| Vec::new())
    }

    fn sent_flows(&self, node: usize, now: Duration) -> FlowErrors {
        self.by_port(node, |own, flows| {
            let error = |flow: &Flow| {
                let outcome = self.fabric.flow(own, self.host_end(flow.to.port_ref()), flow.label, now);
                let Err(TestError::Failed(fault)) = outcome else { return None };
                Some((flow.from.index, FlowError::Failed(fault)))
            };
            flows.iter().filter(|flow| flow.from.node as usize == node).filter_map(error).collect()
        })
    }

    fn results<T>(
        &self,
        node: usize,
        may_crash: bool,
        result: impl Fn(&Connection, usize) -> T,
    ) -> WorkerResults<T> {
        let opened =
            self.connections[node].iter().filter(|&(&(port, _), _)| self.nodes[node].ports[port].is_usable());
        let of_worker = |(&worker, own): (&WorkerId, &Vec<Connection>)| {
            if may_crash && self.fabric.crashes(own[0].own) {
                return (worker, Err(crashed()));
            }
            (
                worker,
                Ok(own.iter().enumerate().map(|(index, connection)| result(connection, index)).collect()),
            )
        };
        opened.map(of_worker).collect()
    }
}
