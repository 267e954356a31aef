//! Rails that were measured alone: which port, or which pair, is slow.

use std::collections::{BTreeMap, BTreeSet};

use super::{ConfirmMethod, PortFinding};
use crate::check::evidence::{Evidence, SpeedSeries};
use crate::check::plan::speed as schedule;
use crate::check::speed::{Shortfall, SpeedTable};
use crate::check::test_result::TestResult;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError};
use crate::model::port_ref::PortMemory;
use crate::wording::figure;

/// Each comes with its rail.
pub(super) fn charges(evidence: &Evidence) -> Vec<(usize, PortFinding)> {
    let (mut charges, mut slow_in_host) = (Vec::new(), BTreeSet::new());
    for (&series, rounds) in &evidence.speed_results {
        let table = SpeedTable::alone(evidence, series);
        let mishaps = mishaps(evidence, &table, rounds.iter().flatten()).into_iter();
        let mut found: BTreeMap<_, _> = mishaps.map(|(place, finding)| (place, (finding, None))).collect();
        // One slow figure is a reason to look again, and no more.
        if rounds.len() > 1 {
            let failed = |place: &PortMemory| {
                found.get(place).is_some_and(|it: &Blame| it.0.severity == Severity::Fail)
            };
            let slow: Vec<_> =
                slow_places(evidence, &table).into_iter().filter(|it| !failed(&it.0)).collect();
            found.extend(slow);
        }
        for (place, (finding, ground)) in found {
            // A port that is slow in host memory is slow in GPU memory for the same reason.
            let key = (place.port_ref, finding.code, finding.severity);
            let is_news = match series.gpu {
                None => slow_in_host.insert(key),
                Some(_) => !place.is_host() && !slow_in_host.contains(&key),
            };
            if is_news {
                charges.push((series.rail, PortFinding { place, finding, ground }));
            }
        }
    }
    charges
}

/// A finding, and how wardens should measure it.
type Blame = (Finding, Option<ConfirmMethod>);

pub(super) fn left_out(evidence: &Evidence) -> Option<Finding> {
    evidence.out_of_time.then_some(())?;
    let pending = SpeedSeries::all(evidence).filter(|&it| !schedule::links(evidence, it).is_empty());
    let rails: BTreeSet<_> = pending.map(|series| evidence.rail_number(series.rail)).collect();
    let rails = rails.iter().map(ToString::to_string).reduce(|all, next| format!("{all},{next}"))?;
    let message = format!("no time was left to measure alone: rail {rails}");
    Some(
        Finding::unchecked(Code::NotChecked, message)
            .with_remedy("have `timeout` raised, or `speed.sample` lowered"),
    )
}

/// Measurements that gave no figure.
fn mishaps<'a>(
    evidence: &Evidence,
    table: &SpeedTable<'_>,
    tests: impl Iterator<Item = &'a TestResult<PortMemory>>,
) -> BTreeMap<PortMemory, Finding> {
    let mut found: BTreeMap<PortMemory, Finding> = BTreeMap::new();
    for TestResult { link, outcome } in tests {
        for place in [link.from, link.to] {
            let with = evidence.name(link.partner_of(place).port_ref);
            let unmeasured = |why: &str| {
                Finding::unchecked(
                    Code::NotChecked,
                    format!("the measurement with {with} did not finish: {why}"),
                )
            };
            let finding = match outcome {
                Ok(_) if table.lacks_latency(*link) => unmeasured("no ping was answered"),
                Ok(_) => continue,
                Err(TestError::Failed(Fault::Corrupt)) => {
                    let code = if link.is_host() { Code::PayloadCorrupt } else { Code::GpuPayloadCorrupt };
                    let message = format!("{} with {with}", Fault::Corrupt.describe());
                    Finding::new(code, Severity::Fail, Owner::Unknown, message)
                }
                // The link gave a figure in its other try.
                Err(_) if table.links_of(place).any(|measured| measured == *link) => continue,
                Err(TestError::Untested(why)) => unmeasured(why),
                Err(TestError::Failed(fault)) => unmeasured(&fault.describe()),
            };
            if found.get(&place).is_none_or(|earlier| earlier.severity < finding.severity) {
                found.insert(place, finding);
            }
        }
    }
    found
}

/// A port is slow if it is so with every partner, two at least, as sender or as receiver. A slow link
/// with no such end is the fabric's, unless there was no third node to ask.
fn slow_places(evidence: &Evidence, table: &SpeedTable<'_>) -> BTreeMap<PortMemory, Blame> {
    let short: BTreeMap<_, _> =
        table.links().filter_map(|link| Some((link, table.shortfall(link)?))).collect();
    let (mut ports, mut pairs) = (BTreeMap::new(), BTreeMap::new());
    for &link in short.keys() {
        let like = |place: PortMemory| {
            table.links_of(place).filter(move |it| (it.from == place) == (link.from == place))
        };
        let always_short =
            |&place: &PortMemory| like(place).count() > 1 && like(place).all(|it| short.contains_key(&it));
        let slow: Vec<_> = [link.from, link.to].into_iter().filter(always_short).collect();
        let blame = |place: PortMemory, link: Link<PortMemory>, way: &str, owner| {
            if table.had_other_traffic(link) {
                return (crowded(table, link, way), None);
            }
            // The partner with which it is slow comes first.
            let others = like(place).filter(|&other| other != link);
            let partners = [link].into_iter().chain(others).map(|it| it.partner_of(place));
            let partners =
                partners.filter(|partner| partner.port_ref.node != place.port_ref.node).take(2).collect();
            let ground = ConfirmMethod::Speed { sends: link.from == place, partners };
            (describe(table, link, short[&link], way, owner), Some(ground))
        };
        for &place in &slow {
            let best =
                like(place).max_by(|&a, &b| table.best_sample(a).gbps.total_cmp(&table.best_sample(b).gbps));
            let best = best.unwrap_or(link);
            let way = if link.from == place { "sends" } else { "receives" };
            ports.entry(place).or_insert_with(|| blame(place, best, way, Owner::Node));
        }
        for place in [link.from, link.to].into_iter().filter(|_| slow.is_empty()) {
            let others = [link.from, link.to].iter().all(|&end| like(end).count() > 1);
            let way = if link.from == place { "sends to" } else { "receives from" };
            let way = format!("{way} {}", evidence.name(link.partner_of(place).port_ref));
            let owner = if others { Owner::Fabric } else { Owner::Unknown };
            pairs.entry(place).or_insert_with(|| blame(place, link, &way, owner));
        }
    }
    let measured: BTreeSet<_> = table.links().flat_map(|link| [link.from, link.to]).collect();
    if 2 * ports.len() > measured.len() {
        ports.values_mut().filter(|it: &&mut Blame| it.1.is_some()).for_each(|it| it.0.owner = Owner::Fabric);
    }
    pairs.extend(ports);
    pairs
}

/// Such a figure says nothing of the rail, so not even a floor fails it.
fn crowded(table: &SpeedTable<'_>, link: Link<PortMemory>, way: &str) -> Finding {
    let message = format!("beside other traffic, it {way} at {} Gb/s", figure(table.best_sample(link).gbps));
    Finding::new(Code::RailSlow, Severity::Warn, Owner::Unknown, message)
        .with_remedy("check again while the nodes are idle, since its own speed is not known")
}

fn describe(
    table: &SpeedTable<'_>,
    link: Link<PortMemory>,
    shortfall: Shortfall,
    way: &str,
    owner: Owner,
) -> Finding {
    let pace = table.best_sample(link);
    let memory = if link.is_host() { "host" } else { "GPU" };
    let rate = format!("measured alone in {memory} memory, it {way} at {} Gb/s", figure(pace.gbps));
    let (code, severity, message) = match shortfall {
        Shortfall::Floor(floor) => (
            Code::BandwidthBelowFloor,
            Severity::Fail,
            format!("{rate}; the site's floor is {}", figure(floor)),
        ),
        Shortfall::Latency(limit) => {
            let (latency, limit) = (figure(pace.latency.unwrap_or_default()), figure(limit));
            let message = format!(
                "measured alone, it {way} with a latency of {latency} us; the site's limit is {limit}"
            );
            (Code::LatencyAboveLimit, Severity::Fail, message)
        }
        Shortfall::Peers(peers) => (
            Code::RailSlow,
            Severity::Warn,
            format!("{rate}; like nodes reach {} on this rail", figure(peers)),
        ),
        Shortfall::Capacity(most) => (
            Code::RailSlow,
            Severity::Warn,
            format!("{rate}; the ports and PCIe paths can carry {}", figure(most)),
        ),
    };
    let finding = Finding::new(code, severity, owner, message);
    if owner == Owner::Fabric {
        finding.with_remedy("have the switches between these nodes checked for congestion and errors")
    } else {
        finding
    }
}
