//! Decides which port, or which pair of ports, is slow on a rail that was measured alone.
//!
//! A port is slow if it falls short with every partner, two at least, as the sender or as the receiver. A
//! slow link with no such end is the fabric's fault, unless there was no third node to compare with. A link is
//! slow only if two tries fall short by more than other traffic or a wait for a CPU explains.

use std::collections::{BTreeMap, BTreeSet};

use super::port_finding::PortFinding;
use crate::check::confirm_request::ConfirmMethod;
use crate::check::evidence::Evidence;
use crate::check::plan::speed::pending_links;
use crate::check::speed::{Shortfall, SpeedTable, all_series};
use crate::check::test_result::TestResult;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError};
use crate::model::port_ref::PortMemory;
use crate::wording::figure;

/// One slow figure is a reason to measure again, and no more.
const MIN_SLOW_TRIES: usize = 2;

pub fn find(evidence: &Evidence) -> Vec<PortFinding> {
    let mut findings = Vec::new();
    let mut found_in_host_memory = BTreeSet::new();
    for (&series, rounds) in &evidence.speed_results {
        let measured = MeasuredRail::new(evidence, series.rail, SpeedTable::alone(evidence, series));
        let mut by_end = measured.failed_measurements(rounds.iter().flatten());
        // A rail that had no second round is among the `unmeasured_rails`.
        if rounds.len() > 1 {
            for (end, slow) in measured.slow_ends() {
                let is_outranked =
                    |earlier: &PortFinding| earlier.is_failure() || slow.finding.code == Code::SpeedUnknown;
                if !by_end.get(&end).is_some_and(is_outranked) {
                    by_end.insert(end, slow);
                }
            }
        }
        for found in by_end.into_values() {
            // A port that is slow in host memory is slow in GPU memory for the same reason.
            let key = (found.port(), found.finding.code, found.finding.severity);
            let is_new = match series.gpu {
                None => found_in_host_memory.insert(key),
                Some(_) => !found.suspect.is_host() && !found_in_host_memory.contains(&key),
            };
            if is_new {
                findings.push(found);
            }
        }
    }
    findings
}

pub fn blamed_nodes(findings: &[PortFinding]) -> usize {
    let blamed = findings.iter().filter(|found| found.finding.owner == Owner::Node);
    blamed.map(PortFinding::node).collect::<BTreeSet<_>>().len()
}

/// A rail that needed a measurement, and for which time ran out, has not passed.
pub fn unmeasured_rails(evidence: &Evidence) -> Option<Finding> {
    if !evidence.out_of_time {
        return None;
    }
    let pending = all_series(evidence).filter(|&series| !pending_links(evidence, series).is_empty());
    let rails: BTreeSet<_> = pending.map(|series| evidence.rail_number(series.rail)).collect();
    if rails.is_empty() {
        return None;
    }
    let numbers: Vec<_> = rails.iter().map(ToString::to_string).collect();
    let message = format!("no time was left to measure the speed of rail {}", numbers.join(","));
    let remedy = "have `timeout` raised, or `speed.sample` lowered";
    Some(Finding::unchecked(Code::NotChecked, message).with_remedy(remedy))
}

/// The measurements of one rail in one kind of memory.
struct MeasuredRail<'a> {
    evidence: &'a Evidence,
    rail: usize,
    table: SpeedTable<'a>,
    shortfalls: BTreeMap<Link<PortMemory>, Shortfall>,
    /// These links fall short too, but their own speed is not known.
    doubtful: BTreeMap<Link<PortMemory>, Shortfall>,
}

impl<'a> MeasuredRail<'a> {
    fn new(evidence: &'a Evidence, rail: usize, table: SpeedTable<'a>) -> Self {
        let (shortfalls, doubtful) = table
            .links()
            .filter_map(|link| Some((link, table.shortfall(link)?)))
            .partition(|&(link, _)| table.unexplained_shortfalls(link) >= MIN_SLOW_TRIES);
        Self { evidence, rail, table, shortfalls, doubtful }
    }

    /// The most severe finding of each end whose measurement gave no figure.
    fn failed_measurements<'t>(
        &self,
        tests: impl Iterator<Item = &'t TestResult<PortMemory>>,
    ) -> BTreeMap<PortMemory, PortFinding> {
        let mut by_end: BTreeMap<PortMemory, PortFinding> = BTreeMap::new();
        for test in tests {
            for end in [test.link.from, test.link.to] {
                let Some(finding) = self.failed_measurement(test, end) else { continue };
                if by_end.get(&end).is_none_or(|earlier| earlier.finding.severity < finding.severity) {
                    by_end.insert(end, PortFinding::new(self.rail, end, finding));
                }
            }
        }
        by_end
    }

    fn failed_measurement(&self, test: &TestResult<PortMemory>, end: PortMemory) -> Option<Finding> {
        let link = test.link;
        let partner = self.evidence.node_name(link.partner_of(end).port_ref);
        let why = match &test.outcome {
            Ok(_) if self.table.lacks_latency(link) => "no ping was answered".into(),
            Ok(_) => return None,
            Err(TestError::Failed(Fault::Corrupt)) => {
                let code = if link.is_host() { Code::PayloadCorrupt } else { Code::GpuPayloadCorrupt };
                let message = format!("{} in a transfer with {partner}", Fault::Corrupt.describe());
                return Some(Finding::new(code, Severity::Fail, Owner::Unknown, message));
            }
            // The link gave a figure in another try.
            Err(_) if self.table.links_of(end).any(|measured| measured == link) => return None,
            Err(TestError::Untested(why)) => why.clone(),
            Err(TestError::Failed(fault)) => fault.describe(),
        };
        Some(Finding::unchecked(
            Code::NotChecked,
            format!("the measurement with {partner} did not finish: {why}"),
        ))
    }

    fn slow_ends(&self) -> BTreeMap<PortMemory, PortFinding> {
        let mut slow_ports = BTreeMap::new();
        let mut slow_pairs = BTreeMap::new();
        for &link in self.shortfalls.keys() {
            let ends = [link.from, link.to];
            let always_slow: Vec<_> =
                ends.into_iter().filter(|&end| self.is_always_slow(end, link)).collect();
            if always_slow.is_empty() {
                for end in ends {
                    slow_pairs.entry(end).or_insert_with(|| self.blame_pair(end, link));
                }
            }
            for end in always_slow {
                slow_ports.entry(end).or_insert_with(|| self.blame_port(end, link));
            }
        }
        // If most of a rail's ports are slow, they are slow for one reason.
        let measured: BTreeSet<_> = self.table.links().flat_map(|link| [link.from, link.to]).collect();
        if 2 * slow_ports.len() > measured.len() {
            for found in slow_ports.values_mut().filter(|found| found.finding.owner == Owner::Node) {
                found.finding.owner = Owner::Fabric;
            }
        }
        let mut by_end = self.ends_of_unknown_speed();
        by_end.extend(slow_pairs.into_iter().chain(slow_ports));
        by_end
    }

    /// The ports that have shown their speed with no partner, as the sender or as the receiver.
    fn ends_of_unknown_speed(&self) -> BTreeMap<PortMemory, PortFinding> {
        let mut by_end = BTreeMap::new();
        for &link in self.doubtful.keys() {
            for end in [link.from, link.to] {
                if self.known_links(end, link).next().is_none() {
                    by_end
                        .entry(end)
                        .or_insert_with(|| PortFinding::new(self.rail, end, self.unknown_speed(end, link)));
                }
            }
        }
        by_end
    }

    /// The measured links on which `end` has the part, sender or receiver, that it has on `link`.
    fn links_in_same_direction(
        &self,
        end: PortMemory,
        link: Link<PortMemory>,
    ) -> impl Iterator<Item = Link<PortMemory>> {
        self.table.links_of(end).filter(move |other| (other.from == end) == (link.from == end))
    }

    /// Those of [`Self::links_in_same_direction`] whose speed is known.
    fn known_links(&self, end: PortMemory, link: Link<PortMemory>) -> impl Iterator<Item = Link<PortMemory>> {
        self.links_in_same_direction(end, link).filter(|other| !self.doubtful.contains_key(other))
    }

    fn has_second_partner(&self, end: PortMemory, link: Link<PortMemory>) -> bool {
        self.known_links(end, link).count() > 1
    }

    fn is_always_slow(&self, end: PortMemory, link: Link<PortMemory>) -> bool {
        self.has_second_partner(end, link)
            && self.known_links(end, link).all(|other| self.shortfalls.contains_key(&other))
    }

    /// The finding quotes the port's fastest link, which shows that even its best is slow.
    fn blame_port(&self, end: PortMemory, link: Link<PortMemory>) -> PortFinding {
        let gbps = |link| self.table.best_sample(link).gbps;
        let links = self.known_links(end, link);
        let fastest = links.max_by(|&one, &other| gbps(one).total_cmp(&gbps(other))).unwrap_or(link);
        let action = if link.from == end { "sends" } else { "receives" };
        self.blame(end, fastest, action, Owner::Node)
    }

    fn blame_pair(&self, end: PortMemory, link: Link<PortMemory>) -> PortFinding {
        let partner = self.evidence.node_name(link.partner_of(end).port_ref);
        let action =
            if link.from == end { format!("sends to {partner}") } else { format!("receives from {partner}") };
        let had_third_node =
            self.has_second_partner(link.from, link) && self.has_second_partner(link.to, link);
        self.blame(end, link, &action, if had_third_node { Owner::Fabric } else { Owner::Unknown })
    }

    fn blame(&self, end: PortMemory, link: Link<PortMemory>, action: &str, owner: Owner) -> PortFinding {
        // The wardens get the partner of the quoted link first.
        let other_links = self.links_in_same_direction(end, link).filter(|&other| other != link);
        let partners = [link]
            .into_iter()
            .chain(other_links)
            .map(|link| link.partner_of(end))
            .filter(|partner| partner.port_ref.node != end.port_ref.node)
            .take(2)
            .collect();
        PortFinding::new(self.rail, end, self.falls_short(link, action, owner))
            .confirmed_by(ConfirmMethod::Speed { sends: link.from == end, partners })
    }

    /// Such a figure says nothing of the rail. It is worth a warning only where the site's limit goes unchecked.
    fn unknown_speed(&self, end: PortMemory, link: Link<PortMemory>) -> Finding {
        let sample = self.table.best_sample(link);
        let circumstance = if self.table.had_other_traffic(link) {
            "while other traffic shares the link"
        } else if self.table.unexplained_shortfalls(link) < self.table.try_count(link) {
            "while the CPUs are busy"
        } else {
            "in its only measurement"
        };
        let action = if link.from == end { "sends" } else { "receives" };
        let message = format!("{circumstance}, it {action} at {} Gb/s", figure(sample.gbps));
        let severity = match self.doubtful[&link] {
            Shortfall::Floor(_) | Shortfall::Latency(_) => Severity::Warn,
            Shortfall::Peers(_) | Shortfall::Capacity(_) => Severity::Info,
        };
        Finding::new(Code::SpeedUnknown, severity, Owner::Unknown, message)
    }

    fn falls_short(&self, link: Link<PortMemory>, action: &str, owner: Owner) -> Finding {
        let sample = self.table.best_sample(link);
        let memory = if link.is_host() { "host" } else { "GPU" };
        let rate = format!("measured alone in {memory} memory, it {action} at {} Gb/s", figure(sample.gbps));
        let finding = match self.shortfalls[&link] {
            Shortfall::Floor(floor) => {
                let message = format!("{rate}; the site's floor is {}", figure(floor));
                Finding::new(Code::BandwidthBelowFloor, Severity::Fail, owner, message)
            }
            Shortfall::Latency(limit) => {
                let latency = figure(sample.latency.unwrap_or_default());
                let limit = figure(limit);
                let message = format!(
                    "measured alone, it {action} with a latency of {latency} us; the site's limit is {limit}"
                );
                Finding::new(Code::LatencyAboveLimit, Severity::Fail, owner, message)
            }
            Shortfall::Peers(median) => {
                let message =
                    format!("{rate}; nodes with the same hardware reach {} on this rail", figure(median));
                Finding::new(Code::RailSlow, Severity::Warn, owner, message)
            }
            Shortfall::Capacity(capacity) => {
                let message = format!("{rate}; the ports and PCIe paths can carry {}", figure(capacity));
                Finding::new(Code::RailSlow, Severity::Warn, owner, message)
            }
        };
        if owner == Owner::Fabric {
            finding.with_remedy("have the switches between these nodes checked for congestion and errors")
        } else {
            finding
        }
    }
}
