//! Turns the wardens' messages from a retest into one warden's actions on its own node.

use anyhow::Result;
use fabric_check_contract::config::Drain;
use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

use super::case::ConfirmCase;
use super::plan::{ConfirmPlan, Member};
use super::retest::{Conclusion, Disturbance, Retest};
use super::{gpu, host, memlock, speed};
use crate::check::round::messages::{Offers, Opened, ports_offered};
use crate::check::round::results::RoundResults;
use crate::model::drain::{ConfirmedFault, DrainBlocker, DrainOutcome, FaultKey};
use crate::model::gpu::{GpuNicPair, NodeGpus};
use crate::model::node::{Node, SpeedLimits};
use crate::model::outcome::TestError;
use crate::model::port_problem::PortProblem;
use crate::model::port_ref::{PortMemory, PortRef};
use crate::warden::drainer::{Controller, Drainer};

/// A warden's first message to the other wardens of a retest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WardenHello {
    /// Each component of a heterogeneous job has its own id.
    pub job: u32,
    pub pairs: Vec<GpuNicPair>,
    pub speed_limits: SpeedLimits,
    pub offers: Offers,
}

/// A finished retest, ready to be acted on.
pub struct Confirmation {
    retest: Retest,
    /// The job id of each member.
    jobs: Vec<u32>,
}

impl Confirmation {
    /// `hellos`, `results` and `disturbances` must come from the members' authenticated messages.
    pub fn new(
        plan: &ConfirmPlan,
        hellos: &[WardenHello],
        results: &RoundResults,
        disturbances: Vec<Option<Disturbance>>,
        policy: &Drain,
    ) -> Self {
        let mut retest = Retest {
            nodes: plan.members.iter().zip(hellos).map(|(member, hello)| node_of(member, hello)).collect(),
            disturbances,
            outcomes: results.outcomes(&plan.tests()),
            error_counters: results.error_counters(),
            policy: policy.clone(),
            ..Retest::default()
        };
        for (node, hello) in hellos.iter().enumerate() {
            for (&worker, offer) in hello.offers.iter() {
                if let Opened::Gpu(access) = &offer.opened {
                    retest.gpu_access.insert(PortMemory::at(node, worker), access.clone());
                }
            }
        }
        Self { retest, jobs: hellos.iter().map(|hello| hello.job).collect() }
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
        let mut outcomes = Vec::new();
        for case in plan.cases_about(me) {
            let key = plan.fault_key(case);
            let outcome = match conclude(&self.retest, case) {
                Conclusion::NotReproduced => DrainOutcome::NotReproduced,
                Conclusion::Unconfirmed(why) => DrainOutcome::Unconfirmed(why),
                Conclusion::Confirmed { label, evidence, blocker } => {
                    let port = Some(case.suspect().port_ref.of(&self.retest.nodes).id.clone());
                    drainer.act_on(
                        controller,
                        &ConfirmedFault { key: key.clone(), label, port, evidence, blocker },
                    )
                }
            };
            outcomes.push((key, outcome));
        }
        outcomes
    }

    /// Only slurmctld can be trusted for each member's leaf switch, and for which jobs belong together.
    fn look_up_witnesses(&mut self, me: usize, controller: &dyn Controller) -> Result<()> {
        let names: Vec<_> = self.retest.nodes.iter().map(|node| node.name.as_str()).collect();
        let leaves = controller.leaf_switches(&names)?;
        for (node, leaf) in self.retest.nodes.iter_mut().zip(leaves) {
            node.leaf = leaf;
        }
        let own_job = self.jobs[me];
        if self.jobs.iter().any(|&job| job != own_job) {
            let components = controller.job_components(own_job)?;
            for (disturbance, job) in self.retest.disturbances.iter_mut().zip(&self.jobs) {
                if !components.contains(job) {
                    disturbance.get_or_insert(Disturbance::OtherJob);
                }
            }
        }
        Ok(())
    }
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
    use crate::model::link::Link;
    use crate::model::outcome::TestOutcome;
    use crate::model::transport::Transport;
    use crate::warden::confirm::HostCase;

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
