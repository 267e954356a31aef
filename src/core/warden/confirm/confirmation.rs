//! Turns the wardens' messages from a retest into one warden's actions on its own node.

use anyhow::Result;
use fabric_check_contract::config::Config;
use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

use super::case::{ConfirmCase, HostCase};
use super::link_witness::LinkStatus;
use super::plan::{ConfirmPlan, Member};
use super::retest::{Conclusion, Disturbance, Retest};
use super::witnesses::has_other_working_rail;
use super::{flood, gpu, host, members, memlock, speed};
use crate::check::round::messages::{Offers, Opened, ports_offered};
use crate::check::round::results::RoundResults;
use crate::model::drain::{ConfirmedFault, DrainBlocker, DrainOutcome, FaultKey};
use crate::model::fabric::PortId;
use crate::model::gpu::{GpuNicPair, NodeGpus};
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::node::{Node, SpeedLimits};
use crate::model::outcome::{PerfSample, TestError};
use crate::model::port_problem::PortProblem;
use crate::model::port_ref::{PortMemory, PortRef};
use crate::warden::drainer::{Controller, Drainer};

/// A warden's first message to the other wardens of a retest that has traffic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WardenHello {
    pub pairs: Vec<GpuNicPair>,
    pub speed_limits: SpeedLimits,
    pub offers: Offers,
}

/// A warden's last message in any retest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Closing {
    /// Each component of a heterogeneous job has its own id.
    pub job: u32,
    pub disturbance: Option<Disturbance>,
    pub links: Vec<LinkStatus>,
    /// The links from this node's ports for which their subnet managers have given a path record.
    pub path_records: Vec<Link>,
}

/// A finished retest, ready to be acted on.
pub struct Confirmation {
    retest: Retest,
    /// The job id of each member.
    jobs: Vec<u32>,
}

impl Confirmation {
    /// `hellos`, `results` and `closings` must come from the members' authenticated messages.
    pub fn new(
        plan: &ConfirmPlan,
        hellos: &[WardenHello],
        results: &RoundResults,
        closings: &[Closing],
        config: &Config,
    ) -> Self {
        let mut retest = Retest {
            nodes: plan.members.iter().zip(hellos).map(|(member, hello)| node_of(member, hello)).collect(),
            disturbances: closings.iter().map(|closing| closing.disturbance).collect(),
            path_records: closings.iter().flat_map(|closing| closing.path_records.clone()).collect(),
            outcomes: results.outcomes(&plan.tests()),
            error_counters: results.error_counters(),
            policy: config.drain.clone(),
            ..Retest::default()
        };
        for (node, (member, closing)) in plan.members.iter().zip(closings).enumerate() {
            for link in &closing.links {
                let Some(port) = member.ports.iter().position(|id| *id == link.id) else { continue };
                note_link(&mut retest, PortRef { node, port }, link, config);
            }
        }
        for (node, hello) in hellos.iter().enumerate() {
            for (&worker, offer) in hello.offers.iter() {
                if let Opened::Gpu(access) = &offer.opened {
                    retest.gpu_access.insert(PortMemory::at(node, worker), access.clone());
                }
            }
        }
        Self { retest, jobs: closings.iter().map(|closing| closing.job).collect() }
    }

    /// Acts on the cases about the member `me`. Only a node with a confirmed fault calls the controller.
    pub fn act(
        mut self,
        plan: &ConfirmPlan,
        me: usize,
        controller: &dyn Controller,
        drainer: &mut Drainer,
    ) -> Vec<(FaultKey, DrainOutcome)> {
        let is_confirmed = |case| matches!(conclude(&self.retest, case), Conclusion::Confirmed { .. });
        if drainer.may_act()
            && plan.cases_about(me).any(is_confirmed)
            && let Err(error) = self.look_up_witnesses(me, controller)
        {
            drainer.give_up(&error);
        }
        let act_on = |case| {
            let key = plan.fault_key(case);
            (key.clone(), self.act_on(case, key, controller, drainer))
        };
        plan.cases_about(me).map(act_on).collect()
    }

    fn act_on(
        &self,
        case: &ConfirmCase,
        key: FaultKey,
        controller: &dyn Controller,
        drainer: &mut Drainer,
    ) -> DrainOutcome {
        let (label, evidence, blocker) = match conclude(&self.retest, case) {
            Conclusion::NotReproduced => return DrainOutcome::NotReproduced,
            Conclusion::Unconfirmed(why) => return DrainOutcome::Unconfirmed(why),
            Conclusion::Confirmed { label, evidence, blocker } => (label, evidence, blocker),
        };
        let port = Some(case.suspect().port_ref.of(&self.retest.nodes).id.clone());
        let other_ports_in_doubt = other_ports_in_doubt(&self.retest, case);
        let may_be_site_wide =
            matches!(case, ConfirmCase::Gpu(case) if !gpu::works_on_same_hardware(&self.retest, case));
        let fault =
            ConfirmedFault { key, label, port, other_ports_in_doubt, may_be_site_wide, evidence, blocker };
        match case {
            ConfirmCase::Host(case) if label == FaultLabel::Suspect => {
                match host::pair_failure(&self.retest, case) {
                    Some(pair) => drainer.act_on_pair(controller, &fault, &pair),
                    None => drainer.act_on(controller, &fault),
                }
            }
            _ => drainer.act_on(controller, &fault),
        }
    }

    fn look_up_witnesses(&mut self, me: usize, controller: &dyn Controller) -> Result<()> {
        let Retest { nodes, disturbances, .. } = &mut self.retest;
        let names: Vec<_> = nodes.iter().map(|node| node.name.as_str()).collect();
        let placements = members::look_up(controller, &names, &self.jobs, self.jobs[me])?;
        for ((node, disturbance), placement) in nodes.iter_mut().zip(disturbances).zip(placements) {
            node.location = placement.location;
            if !placement.is_in_same_job {
                disturbance.get_or_insert(Disturbance::OtherJob);
            }
        }
        Ok(())
    }
}

fn note_link(retest: &mut Retest, port_ref: PortRef, link: &LinkStatus, config: &Config) {
    let samples = retest.outcomes.iter().filter(|(tested, _)| tested.port_refs().touches(port_ref));
    let sample_time =
        |sample: &PerfSample| if sample.load.is_some() { config.speed.sample } else { config.traffic.sample };
    let sampled = samples.filter_map(|(_, outcome)| outcome.as_ref().ok()).map(sample_time).sum();
    if flood::is_flooded(port_ref.of(&retest.nodes), link, sampled) {
        retest.flooded.insert(port_ref);
    }
    retest.switches.extend(link.switch.clone().map(|switch| (port_ref, switch)));
    if link.drops > 0 {
        retest.dropped.insert(port_ref);
    }
}

/// Unless one of the node's other rails has passed, a switch may have taken them all.
fn other_ports_in_doubt(retest: &Retest, case: &ConfirmCase) -> Vec<PortId> {
    let ConfirmCase::Host(HostCase { suspect, witnesses, .. }) = case else { return Vec::new() };
    if has_other_working_rail(retest, *suspect, witnesses) {
        return Vec::new();
    }
    let rails = retest.nodes[suspect.node].ports.iter().filter(|port| port.role == Role::Rail);
    rails.map(|port| port.id.clone()).filter(|id| *id != suspect.of(&retest.nodes).id).collect()
}

fn node_of(member: &Member, hello: &WardenHello) -> Node {
    Node {
        name: member.name.clone(),
        ports: ports_offered(&hello.offers),
        gpus: NodeGpus { pairs: hello.pairs.clone(), ..NodeGpus::default() },
        speed_limits: hello.speed_limits,
        ..Node::default()
    }
}

fn conclude(retest: &Retest, case: &ConfirmCase) -> Conclusion {
    let conclusion = match case {
        ConfirmCase::Host(case) => host::conclude(retest, case),
        ConfirmCase::Gpu(case) => gpu::conclude(retest, case),
        ConfirmCase::Speed(case) => speed::conclude(retest, case),
    };
    let Conclusion::Unconfirmed(why) = conclusion else { return conclusion };
    let why = memlock::shortage(&retest.nodes).unwrap_or(why);
    conclude_unconfirmed(retest, case.suspect().port_ref, why)
}

/// Where only a job can use the network, no retest is possible. The job's own result is then worth a
/// comment, and never a drain.
fn conclude_unconfirmed(retest: &Retest, suspect: PortRef, why: String) -> Conclusion {
    let port = suspect.of(&retest.nodes);
    let mut tests = retest.outcomes.iter().filter(|(link, _)| link.port_refs().touches(suspect));
    let nothing_ran = tests.all(|(_, outcome)| matches!(outcome, Err(TestError::Untested(_))));
    let obstacle = match &port.problem {
        Some(PortProblem::NoProvider(cause) | PortProblem::NoAccess(cause)) if nothing_ran => cause,
        _ if nothing_ran && port.transport.is_granted_by_step() => &why,
        _ => return Conclusion::Unconfirmed(why),
    };
    Conclusion::Confirmed {
        label: FaultLabel::Suspect,
        evidence: format!("a job's check blamed it, and outside the job {obstacle}"),
        blocker: Some(DrainBlocker::CannotRetest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, cluster};
    use crate::model::finding::FaultKind;
    use crate::model::outcome::TestOutcome;
    use crate::model::transport::Transport;

    const SUSPECT: PortRef = PortRef { node: 0, port: 0 };
    const WITNESS: PortRef = PortRef { node: 1, port: 0 };
    const LINK: Link = Link { from: SUSPECT, to: WITNESS };

    #[test]
    fn an_unconfirmed_fault_becomes_a_comment_only_where_wardens_cannot_use_the_network() {
        let blocker = |transport: &str, problem, outcome: TestOutcome| {
            let mut retest = Retest::among(cluster(2, 1));
            retest.nodes[0].ports[0].transport = Transport::from(transport);
            retest.nodes[0].ports[0].problem = problem;
            retest.outcomes.push((LINK.in_host_memory(), outcome));
            match conclude_unconfirmed(&retest, SUSPECT, "why".into()) {
                Conclusion::Confirmed { blocker, .. } => Some(blocker.unwrap()),
                _ => None,
            }
        };
        let untested = || Err(TestError::Untested("not connected".into()));
        let no_provider = Some(PortProblem::NoProvider("none".into()));
        assert_eq!(blocker("libfabric:cxi", None, untested()), Some(DrainBlocker::CannotRetest));
        assert_eq!(blocker("libfabric:efa", no_provider, untested()), Some(DrainBlocker::CannotRetest));
        assert_eq!([blocker("libfabric:cxi", None, PASS), blocker("verbs", None, untested())], [None; 2]);
    }

    #[test]
    fn a_memlock_shortage_explains_only_an_unconfirmed_fault() {
        let case = ConfirmCase::Host(HostCase {
            rail: 0,
            suspect: SUSPECT,
            fault_kind: FaultKind::Failure,
            witnesses: vec![WITNESS],
            other_rail: None,
            may_drain: true,
        });
        let mut retest = Retest::among(cluster(2, 1));
        assert_eq!(conclude(&retest, &case), Conclusion::Unconfirmed("not tested".into()));
        retest.nodes[1].ports[0].problem = Some(PortProblem::Memlock { soft: 65536, hard: Some(65536) });
        assert_eq!(
            conclude(&retest, &case),
            Conclusion::Unconfirmed(memlock::shortage(&retest.nodes).unwrap())
        );
        retest.outcomes = [LINK, LINK.reversed()].map(|link| (link.in_host_memory(), PASS)).into();
        assert_eq!(conclude(&retest, &case), Conclusion::NotReproduced);
    }
}
