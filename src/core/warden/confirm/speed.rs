//! The wardens' own measurement of a rail that was slow.

use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

use super::{Conclusion, Confirmation};
use crate::check::evidence::Evidence;
use crate::check::speed::{Shortfall, SpeedTable};
use crate::check::test_result::TestResult;
use crate::model::link::Link;
use crate::model::outcome::{PerfSample, TestError, TestOutcome};
use crate::model::port_ref::PortMemory;
use crate::model::transport::Transport;
use crate::wording::figure;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpeedCase {
    pub rail: u8,
    pub subject: PortMemory,
    /// Whether it was slow as the sender.
    pub sends: bool,
    pub partners: Vec<PortMemory>,
    pub may_drain: bool,
}

impl SpeedCase {
    fn subject_links(&self) -> Vec<Link<PortMemory>> {
        let partners = if self.partners.is_empty() { &[self.subject][..] } else { &self.partners };
        let links = partners.iter().map(|&to| Link { from: self.subject, to });
        links.map(|link| if self.sends { link } else { link.reversed() }).collect()
    }

    fn control(&self) -> Option<Link<PortMemory>> {
        Some(Link { from: *self.partners.first()?, to: *self.partners.get(1)? })
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Link<PortMemory>> {
        self.subject_links().into_iter().chain(self.control())
    }

    pub(super) fn places(&self) -> impl Iterator<Item = PortMemory> {
        [self.subject].into_iter().chain(self.partners.iter().copied())
    }
}

/// The most that the link could have done, had its sender never waited for a CPU.
fn unhindered(pace: PerfSample) -> PerfSample {
    let waited = pace.load.map_or(1.0, |load| load.cpu_wait_share);
    PerfSample { gbps: pace.gbps / (1.0 - waited).max(0.0), latency: None, ..pace }
}

impl Confirmation {
    pub fn conclude_pace(&self, case: &SpeedCase) -> Conclusion {
        let own = case.subject_links();
        match own.iter().find_map(|&link| self.outcome(link).err()) {
            Some(TestError::Untested(why)) => return Conclusion::Unconfirmed(why),
            Some(TestError::Failed(fault)) => return Conclusion::Unconfirmed(fault.describe()),
            None => {}
        }
        let evidence = Evidence::new(self.nodes.clone());
        let table = |outcome: &dyn Fn(Link<PortMemory>) -> TestOutcome| {
            SpeedTable::new(&evidence, case.links().map(|link| TestResult { link, outcome: outcome(link) }))
        };
        let measured = table(&|link| self.outcome(link));
        let Some((link, bar)) = own.iter().find_map(|&link| Some((link, measured.shortfall(link)?))) else {
            return Conclusion::Cleared;
        };
        if measured.had_other_traffic(link) {
            return Conclusion::Unconfirmed("other traffic was on the port".into());
        }
        let at_best =
            table(&|link| self.outcome(link).map(|it| if own.contains(&link) { unhindered(it) } else { it }));
        let is_quiet =
            |link| measured.best_sample(link).load.is_some_and(|load| load.other_traffic == Some(false));
        let seats: Vec<_> = case.partners.iter().map(|partner| partner.port_ref).collect();
        let doubt = self.witness_doubt(case.subject.port_ref, &seats, case.control()).or_else(|| {
            if own.iter().any(|&link| measured.shortfall(link).is_none()) {
                Some("it is slow with one partner only")
            } else if case.control().is_some_and(|link| measured.shortfall(link).is_some()) {
                Some("its partners are slow with each other too")
            } else if !self.policy.slow {
                Some("the site does not drain for speed")
            } else if !case.places().all(PortMemory::is_host) {
                // The user chooses the GPU, and no counter shows what else crosses its PCIe path.
                Some("only a figure in host memory can drain")
            } else if case.subject.port_ref.of(&self.nodes).transport != Transport::Verbs {
                // Only a sender's wait for a CPU is measured.
                Some("through libfabric, a busy receiver could explain the figure")
            } else if !own.iter().all(|&link| is_quiet(link)) {
                Some("the ports' counters do not rule out other traffic")
            } else if own.iter().any(|&link| at_best.shortfall(link).is_none()) {
                Some("busy CPUs could explain the figure")
            } else {
                (!case.may_drain).then_some("the fault may be the fabric's")
            }
        });
        let (way, PerfSample { gbps, latency, .. }) =
            (if case.sends { "sends" } else { "receives" }, measured.best_sample(link));
        let evidence = match bar {
            Shortfall::Latency(limit) => {
                format!("latency {} us, against {}", figure(latency.unwrap_or_default()), figure(limit))
            }
            Shortfall::Floor(bar) | Shortfall::Peers(bar) | Shortfall::Capacity(bar) => {
                format!("{way} at {} Gb/s, against {}", figure(gbps), figure(bar))
            }
        };
        Conclusion::Confirmed { label: FaultLabel::Slow, evidence, doubt }
    }
}

#[cfg(test)]
mod tests {
    use fabric_check_contract::config::Drain;

    use super::*;
    use crate::fixtures::{cluster, gpu, with_gpus};
    use crate::model::outcome::BackgroundLoad;
    use crate::model::port_ref::PortRef;

    const QUIET: BackgroundLoad =
        BackgroundLoad { bytes: 0, cpu_wait_share: 0.0, other_traffic: Some(false) };

    /// The rates are those to each partner, and between the two.
    fn conclude(rates: [f32; 3], load: BackgroundLoad, slow: bool) -> String {
        conclude_at(PortRef { node: 0, port: 0 }.host(), rates, load, slow)
    }

    fn conclude_at(subject: PortMemory, rates: [f32; 3], load: BackgroundLoad, slow: bool) -> String {
        let partners = [1, 2].map(|node| PortRef { node, port: 0 }.host());
        let case = SpeedCase { rail: 0, subject, sends: true, partners: partners.into(), may_drain: true };
        let pace = |gbps| Ok(PerfSample { gbps, latency: None, load: Some(load) });
        let mut nodes = with_gpus(cluster(3, 1));
        nodes.iter_mut().for_each(|node| node.speed_limits.min_gbps = Some(60.0));
        let hearing = Confirmation {
            outcomes: case.links().zip(rates.map(pace)).collect(),
            policy: Drain { slow, ..Drain::default() },
            ..Confirmation::among(nodes)
        };
        match hearing.conclude_pace(&case) {
            Conclusion::Confirmed { doubt, .. } => doubt.unwrap_or("drains").into(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_slow_port_drains_only_by_the_sites_choice_and_on_a_quiet_node() {
        let slow = [40.0, 40.0, 100.0];
        for (expected, conclusion) in [
            ("drains", conclude(slow, QUIET, true)),
            ("does not drain for speed", conclude(slow, QUIET, false)),
            ("in host memory", conclude_at(gpu(0, 0), slow, QUIET, true)),
            ("Cleared", conclude([90.0, 100.0, 100.0], QUIET, true)),
            ("one partner only", conclude([40.0, 100.0, 100.0], QUIET, true)),
            (
                "other traffic was",
                conclude(slow, BackgroundLoad { other_traffic: Some(true), ..QUIET }, true),
            ),
            ("do not rule out", conclude(slow, BackgroundLoad { other_traffic: None, ..QUIET }, true)),
            ("busy CPUs", conclude(slow, BackgroundLoad { cpu_wait_share: 0.5, ..QUIET }, true)),
            ("busy CPUs", conclude(slow, BackgroundLoad { cpu_wait_share: 1.0, ..QUIET }, true)),
        ] {
            assert!(conclusion.contains(expected), "{expected}: {conclusion}");
        }
    }
}
