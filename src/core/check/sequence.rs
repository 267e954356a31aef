//! The order of a check's work: prove the links, wait for those that are down, confirm the failures,
//! measure, and confirm what that adds.

use std::collections::BTreeMap;
use std::mem;

use super::awaited_links::awaited_links;
use super::blame::{Assessment, assess};
use super::confirm_request::ConfirmRequest;
use super::evidence::Evidence;
use super::link_waits::LinkWaits;
use super::plan::round::Round;
use super::plan::{is_worth_measuring, next_measurement, next_proof};
use crate::model::cable::{Cable, with_distinct_names};
use crate::model::location::Location;
use crate::model::port_ref::PortRef;

/// One check, from the first all-gather to the last finding. It depends on the evidence alone, and every node
/// has the same evidence, so all nodes take the same tasks in the same order.
pub struct Check {
    pub evidence: Evidence,
    /// The findings as of the latest [`Task::Publish`].
    pub assessment: Assessment,
    max_drains: usize,
    stage: Stage,
    has_asked_for_locations: bool,
    has_looked_at_links: bool,
}

pub enum Task {
    /// Run these tests, and record their results in the evidence.
    Run(Round),
    /// Ask Slurm where the nodes are, and tell [`Check::set_locations`]. A check without a fault never needs that.
    Locate,
    /// Look once at these links. If all are back, the check starts again.
    LookAtLinks(Vec<PortRef>),
    /// Wait for these links. If any comes back, the check starts again with [`Check::after_waiting`].
    AwaitLinks(Vec<PortRef>),
    /// Wait for these links, which were proven before they dropped. The measurements then go on.
    AwaitMeasuredLinks(Vec<PortRef>),
    /// The assessment is new. It goes to the user at once, in case a later all-gather never ends.
    Publish,
    /// Have the wardens retest these findings. This task comes at least once, even with no request.
    Confirm(Vec<ConfirmRequest>),
}

enum Stage {
    Starting,
    ProofRoundRan,
    ProofPublished,
    Measuring { has_run: bool },
    MeasurementsPublished(Vec<ConfirmRequest>),
    Done,
}

impl Check {
    /// `max_drains` is the job's cap on drained nodes.
    pub fn new(evidence: Evidence, max_drains: usize) -> Self {
        Self {
            evidence,
            assessment: Assessment::default(),
            max_drains,
            stage: Stage::Starting,
            has_asked_for_locations: false,
            has_looked_at_links: false,
        }
    }

    /// Makes this fresh check the sequel of `earlier`, in which the links of `returned` have come back. It keeps
    /// count of the drops and of the waits so far.
    pub fn after_waiting(&mut self, earlier: &Evidence, returned: &[PortRef]) {
        let evidence = &mut self.evidence;
        let find = |evidence: &Evidence, old: PortRef| {
            evidence.ports_of(old.node).find(|&port| evidence.port(port).id == earlier.port(old).id)
        };
        let links = earlier.link_waits.links.iter().filter_map(|&old| find(evidence, old)).collect();
        evidence.link_waits = LinkWaits { count: earlier.link_waits.count, links };
        evidence.has_wardens = earlier.has_wardens;
        let flapped = earlier.counters_by_port.keys().filter(|&&port| earlier.has_flapped(port));
        for &old in flapped.chain(returned) {
            if let Some(port) = find(evidence, old) {
                let drops = earlier.error_counters(old).link_drops.max(1);
                evidence.counters_by_port.entry(port).or_default().link_drops = drops;
            }
        }
    }

    pub fn next_task(&mut self) -> Option<Task> {
        let (stage, task) = match mem::replace(&mut self.stage, Stage::Done) {
            Stage::Starting => match next_proof(&self.evidence) {
                Some(round) => (Stage::ProofRoundRan, Task::Run(round)),
                None => self.publish_proof(),
            },
            Stage::ProofRoundRan => self.publish_proof(),
            Stage::ProofPublished if self.needs_locations() => {
                self.has_asked_for_locations = true;
                (Stage::ProofPublished, Task::Locate)
            }
            Stage::ProofPublished => match next_proof(&self.evidence) {
                Some(round) => self.look_at_links().unwrap_or((Stage::ProofRoundRan, Task::Run(round))),
                None => self.end_proof(),
            },
            stage @ Stage::Measuring { .. } if !self.evidence.dropped_in_measurement.is_empty() => {
                let links = mem::take(&mut self.evidence.dropped_in_measurement);
                self.evidence.link_waits.add(&links);
                (stage, Task::AwaitMeasuredLinks(links))
            }
            Stage::Measuring { has_run } => match next_measurement(&self.evidence) {
                Some(round) => (Stage::Measuring { has_run: true }, Task::Run(round)),
                None if has_run => self.publish_measurements(),
                None => return None,
            },
            Stage::MeasurementsPublished(requests) => (Stage::Done, Task::Confirm(requests)),
            Stage::Done => return None,
        };
        self.stage = stage;
        Some(task)
    }

    fn needs_locations(&self) -> bool {
        let evidence = &self.evidence;
        let has_failed_transfer = || {
            let mut ports = (0..evidence.nodes.len()).flat_map(|node| evidence.ports_of(node));
            !evidence.has_only_passes() && ports.any(|port| evidence.failures(port).next().is_some())
        };
        !self.has_asked_for_locations
            && evidence.nodes.len() > 1
            && (!self.assessment.confirm_requests.is_empty()
                || evidence.sweep.has_any_dead_path()
                || has_failed_transfer())
    }

    /// There is a location for each node. New ones can move the blame, so the findings are published again.
    pub fn set_locations(&mut self, locations: Vec<Location>) {
        for (node, location) in self.evidence.nodes.iter_mut().zip(locations) {
            if node.location != location {
                node.location = location;
                self.stage = Stage::ProofRoundRan;
            }
        }
    }

    /// The recorded switches can move the blame too.
    pub fn set_cables(&mut self, cables: BTreeMap<PortRef, Cable>) {
        if !cables.is_empty() {
            self.evidence.cables = with_distinct_names(cables);
            self.stage = Stage::ProofRoundRan;
        }
    }

    /// Brings the assessment up to date with the evidence, and returns the one before.
    pub fn reassess(&mut self) -> Assessment {
        mem::replace(&mut self.assessment, assess(&self.evidence, self.max_drains))
    }

    fn publish_proof(&mut self) -> (Stage, Task) {
        self.reassess();
        (Stage::ProofPublished, Task::Publish)
    }

    /// Retries take seconds, and a fresh start would discard their results. So the links are looked at first.
    fn look_at_links(&mut self) -> Option<(Stage, Task)> {
        if self.evidence.rounds == 0 || mem::replace(&mut self.has_looked_at_links, true) {
            return None;
        }
        let links = awaited_links(&self.evidence, &self.assessment.findings);
        self.evidence.link_waits.allow(&links).then_some((Stage::ProofPublished, Task::LookAtLinks(links)))
    }

    fn end_proof(&mut self) -> (Stage, Task) {
        let links = awaited_links(&self.evidence, &self.assessment.findings);
        if self.evidence.link_waits.allow(&links) && !self.evidence.out_of_time {
            self.evidence.link_waits.add(&links);
            return (Stage::ProofPublished, Task::AwaitLinks(links));
        }
        let measures = is_worth_measuring(&self.evidence, &self.assessment.findings);
        let next = if measures { Stage::Measuring { has_run: false } } else { Stage::Done };
        (next, Task::Confirm(self.assessment.confirm_requests.clone()))
    }

    fn publish_measurements(&mut self) -> (Stage, Task) {
        let earlier = self.reassess();
        (Stage::MeasurementsPublished(self.assessment.confirm_requests_since(&earlier)), Task::Publish)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::plan::record::record_outcomes;
    use crate::fixtures::{PASS, at, cluster, dead, opened, unplug};
    use crate::model::link::Link;
    use crate::model::node::Node;
    use crate::model::outcome::TestOutcome;

    /// Each task of a check on four nodes, with repeats of one task in a row shown once.
    fn tasks(fabric: impl Fn(Link) -> TestOutcome) -> String {
        tasks_on(cluster(4, 1), fabric)
    }

    fn tasks_on(nodes: Vec<Node>, fabric: impl Fn(Link) -> TestOutcome) -> String {
        let mut check = Check::new(opened(nodes), 2);
        let mut names = Vec::new();
        while let Some(task) = check.next_task() {
            names.push(match task {
                Task::Run(round) => {
                    let outcomes = round.tests.iter().map(|test| (test.link, fabric(test.link.port_refs())));
                    record_outcomes(&mut check.evidence, round.purpose, outcomes.collect());
                    if round.is_measurement() { "measure" } else { "prove" }.to_owned()
                }
                Task::AwaitLinks(_) | Task::AwaitMeasuredLinks(_) => "wait".to_owned(),
                Task::LookAtLinks(_) => "look".to_owned(),
                Task::Locate => "locate".to_owned(),
                Task::Publish => "publish".to_owned(),
                Task::Confirm(requests) => format!("confirm {}", requests.len()),
            });
        }
        names.dedup();
        names.join(", ")
    }

    #[test]
    fn a_healthy_fabric_takes_one_round() {
        assert_eq!(tasks(|_| PASS), "prove, publish, confirm 0");
    }

    #[test]
    fn a_failure_is_published_after_each_round_and_is_not_measured() {
        assert_eq!(tasks(dead(&[(1, 0)])), "prove, publish, locate, prove, publish, confirm 1");
    }

    #[test]
    fn a_link_that_is_down_is_looked_at_before_another_ports_retries_and_awaited_after_them() {
        let mut nodes = cluster(5, 1);
        unplug(&mut nodes[4].ports[0]);
        assert_eq!(
            tasks_on(nodes, dead(&[(1, 0)])),
            "prove, publish, locate, look, prove, publish, wait, confirm 2"
        );
    }

    #[test]
    fn a_slow_port_is_measured_and_then_confirmed() {
        let slow_sender = |link: Link| at(if link.from.node == 1 { 1.0 } else { 100.0 });
        assert_eq!(tasks(slow_sender), "prove, publish, confirm 0, measure, publish, confirm 1");
    }
}
