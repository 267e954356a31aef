//! From the wardens' messages to one warden's rulings on its own node.

use std::collections::{BTreeMap, HashMap};

use fabric_check_contract::config::Drain;
use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

use super::{Conclusion, ConfirmPlan, Disturbance, Member};
use crate::check::round::messages::{Offers, Opened, ports_offered};
use crate::check::round::results::RoundResults;
use crate::model::drain::{ConfirmedFault, DrainOutcome, FaultKey};
use crate::model::error_counters::ErrorCounters;
use crate::model::fabric::LinkState;
use crate::model::gpu::{GpuAccess, GpuNicPair, NodeGpus};
use crate::model::link::Link;
use crate::model::node::{Node, SpeedLimits};
use crate::model::outcome::{TestError, TestOutcome};
use crate::model::port::Port;
use crate::model::port_problem::PortProblem;
use crate::model::port_ref::{PortMemory, PortRef};
use crate::warden::drainer::{Controller, Drainer};

/// A warden's first message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WardenHello {
    /// The parts of a heterogeneous job have different ones.
    pub job: u32,
    pub pairs: Vec<GpuNicPair>,
    pub speed_limits: SpeedLimits,
    pub offers: Offers,
}

/// What the wardens have told each other, all of it authenticated.
#[derive(Default)]
pub struct Confirmation {
    /// The docket's members. Each lists the docket's ports in its order, and then all its others.
    pub nodes: Vec<Node>,
    pub jobs: Vec<u32>,
    pub access: HashMap<PortMemory, GpuAccess>,
    /// For each member, what may have spoilt the test there.
    pub disturbances: Vec<Option<Disturbance>>,
    pub outcomes: Vec<(Link<PortMemory>, TestOutcome)>,
    pub strains: BTreeMap<PortRef, ErrorCounters>,
    pub policy: Drain,
}

impl Member {
    /// The node as the docket counts it: the docket's ports in its order and then the others, and its
    /// lanes. A user could otherwise name a pair that was never meant to work.
    pub fn arrange(&self, node: Node) -> anyhow::Result<(Vec<Port>, Vec<GpuNicPair>)> {
        let lane = |(port, gpu): &(usize, String)| {
            let is_it =
                |it: &&GpuNicPair| it.gpu == *gpu && Some(&node.ports[it.port].id) == self.ports.get(*port);
            let own = node.gpus.pairs.iter().find(is_it).map(|own| GpuNicPair { port: *port, ..own.clone() });
            own.ok_or_else(|| anyhow::anyhow!("the node's own layout does not pair this GPU and port"))
        };
        let lanes = self.pairs.iter().map(lane).collect::<Result<_, _>>()?;
        let (mut ports, wanted) = (node.ports, &self.ports);
        ports.retain(|port| port.state != LinkState::Missing);
        ports.sort_by_key(|port| wanted.iter().position(|id| *id == port.id).unwrap_or(usize::MAX));
        let has_all = ports.iter().map(|port| &port.id).take(wanted.len()).eq(wanted);
        if has_all { Ok((ports, lanes)) } else { Err(anyhow::anyhow!("no such port")) }
    }
}

impl Confirmation {
    pub fn among(nodes: Vec<Node>) -> Self {
        Self { disturbances: vec![None; nodes.len()], nodes, ..Self::default() }
    }

    pub fn of(
        docket: &ConfirmPlan,
        depositions: &[WardenHello],
        transcript: &RoundResults,
        disturbances: Vec<Option<Disturbance>>,
        policy: &Drain,
    ) -> Self {
        let node = |(member, said): (&Member, &WardenHello)| Node {
            name: member.name.clone(),
            ports: ports_offered(&said.offers),
            gpus: NodeGpus { pairs: said.pairs.clone(), ..NodeGpus::default() },
            speed_limits: said.speed_limits,
            ..Node::default()
        };
        let access = depositions.iter().enumerate().flat_map(|(node, said)| {
            said.offers.iter().filter_map(move |(&station, offer)| match &offer.opened {
                Opened::Gpu(access) => Some((PortMemory::at(node, station), access.clone())),
                Opened::Port(_) => None,
            })
        });
        Self {
            jobs: depositions.iter().map(|said| said.job).collect(),
            access: access.collect(),
            disturbances,
            outcomes: transcript.outcomes(&docket.tests()),
            strains: transcript.error_counters(),
            policy: policy.clone(),
            ..Self::among(docket.members.iter().zip(depositions).map(node).collect())
        }
    }

    pub(super) fn outcome(&self, link: Link<PortMemory>) -> TestOutcome {
        let found = self.outcomes.iter().find(|entry| entry.0 == link);
        found.map_or(Err(TestError::Untested("not tested".into())), |entry| entry.1.clone())
    }

    /// In the order of [`Docket::subjects`].
    fn conclusions(&self, docket: &ConfirmPlan, me: usize) -> Vec<Conclusion> {
        let ports = docket.host_cases.iter().filter(|it| it.subject.node == me).map(|it| self.conclude(it));
        let gpus = docket.gpu_cases.iter().filter(|it| it.subject.port_ref.node == me);
        let paces = docket.speed_cases.iter().filter(|it| it.subject.port_ref.node == me);
        let all =
            ports.chain(gpus.map(|it| self.conclude_gpu(it))).chain(paces.map(|it| self.conclude_pace(it)));
        let all = all.map(|it| self.or_memlock(it));
        all.zip(docket.suspects(me)).map(|(it, (subject, _))| self.or_hearsay(it, subject.port_ref)).collect()
    }

    /// Where only the job can reach the network, its word is worth a comment, and never a drain.
    fn or_hearsay(&self, conclusion: Conclusion, subject: PortRef) -> Conclusion {
        let port = subject.of(&self.nodes);
        let obstacle = match &port.problem {
            Some(PortProblem::NoProvider(why) | PortProblem::NoAccess(why)) => Some(why),
            _ => None,
        };
        let mut tests = self.outcomes.iter().filter(|(link, _)| link.port_refs().touches(subject));
        let is_shut_out = (obstacle.is_some() || port.transport.is_granted_by_step())
            && tests.all(|(_, outcome)| matches!(outcome, Err(TestError::Untested(_))));
        match conclusion {
            Conclusion::Unconfirmed(why) if is_shut_out => Conclusion::Confirmed {
                label: FaultLabel::Suspect,
                evidence: format!("a job's check blamed it, and for the warden {}", obstacle.unwrap_or(&why)),
                doubt: Some("the warden cannot repeat the test"),
            },
            conclusion => conclusion,
        }
    }

    /// What only the controller knows of the witnesses.
    fn consult(&mut self, me: usize, controller: &dyn Controller) -> anyhow::Result<()> {
        let names: Vec<_> = self.nodes.iter().map(|node| node.name.as_str()).collect();
        let leaves = controller.leaf_switches(&names)?;
        self.nodes.iter_mut().zip(leaves).for_each(|(node, leaf)| node.leaf = leaf);
        if self.jobs.iter().any(|&job| job != self.jobs[me]) {
            let family = controller.parts_of_job(self.jobs[me])?;
            for (disturbance, job) in self.disturbances.iter_mut().zip(&self.jobs) {
                *disturbance = disturbance.or((!family.contains(job)).then_some(Disturbance::OtherJob));
            }
        }
        Ok(())
    }

    /// Rules on the cases about the member `me`. Only a node with a confirmed fault calls the controller.
    pub fn act(
        mut self,
        docket: &ConfirmPlan,
        me: usize,
        controller: &dyn Controller,
        drainer: &mut Drainer,
    ) -> Vec<(FaultKey, DrainOutcome)> {
        let is_confirmed = |it: &Conclusion| matches!(it, Conclusion::Confirmed { .. });
        let is_needed = drainer.may_act() && self.conclusions(docket, me).iter().any(is_confirmed);
        if is_needed && let Err(error) = self.consult(me, controller) {
            drainer.give_up(&error);
        }
        let rule = |((subject, matter), conclusion): ((PortMemory, FaultKey), _)| {
            let ruling = match conclusion {
                Conclusion::Cleared => DrainOutcome::NotReproduced,
                Conclusion::Unconfirmed(why) => DrainOutcome::Unconfirmed(why),
                Conclusion::Confirmed { label, evidence, doubt } => {
                    let (matter, port) = (matter.clone(), Some(subject.port_ref.of(&self.nodes).id.clone()));
                    drainer.act_on(
                        controller,
                        &ConfirmedFault { key: matter, label, port, evidence, blocker: doubt },
                    )
                }
            };
            (matter, ruling)
        };
        docket.suspects(me).zip(self.conclusions(docket, me)).map(rule).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, cluster, with_gpus};
    use crate::model::transport::Transport;

    #[test]
    fn a_test_that_no_warden_can_repeat_earns_a_comment_only_where_wardens_are_shut_out() {
        let seat = |node| PortRef { node, port: 0 };
        let doubt = |transport: &str, trouble, outcome: TestOutcome| {
            let mut hearing = Confirmation::among(cluster(2, 1));
            let port = &mut hearing.nodes[0].ports[0];
            (port.transport, port.problem) = (Transport::from(transport.to_owned()), trouble);
            hearing.outcomes.push((Link { from: seat(0), to: seat(1) }.in_host_memory(), outcome));
            match hearing.or_hearsay(Conclusion::Unconfirmed("why".into()), seat(0)) {
                Conclusion::Confirmed { doubt, .. } => Some(doubt.unwrap()),
                _ => None,
            }
        };
        let untested = || Err(TestError::Untested("no ends".into()));
        assert!(doubt("libfabric:cxi", None, untested()).is_some());
        assert!(doubt("libfabric:efa", Some(PortProblem::NoProvider("none".into())), untested()).is_some());
        assert_eq!([doubt("libfabric:cxi", None, PASS), doubt("verbs", None, untested())], [None; 2]);
    }

    #[test]
    fn only_the_nodes_own_pairs_are_heard() {
        let node = with_gpus(cluster(1, 2)).remove(0);
        let member = |gpu: usize| Member {
            name: node.name.clone(),
            ports: vec![node.ports[1].id.clone()],
            pairs: vec![(0, node.gpus.pairs[gpu].gpu.clone())],
        };
        let (ports, lanes) = member(1).arrange(node.clone()).unwrap();
        assert_eq!((&ports[lanes[0].port], ports.len()), (&node.ports[1], 2));
        assert!(member(0).arrange(node.clone()).is_err());
    }
}
