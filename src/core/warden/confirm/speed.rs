//! Confirms that a port is slow.

use fabric_check_contract::fault_label::FaultLabel;

use super::case::SpeedCase;
use super::retest::{Conclusion, Retest};
use super::witnesses;
use crate::check::evidence::Evidence;
use crate::check::speed::{Shortfall, SpeedTable};
use crate::check::test_result::TestResult;
use crate::model::drain::DrainBlocker;
use crate::model::link::Link;
use crate::model::outcome::{PerfSample, TestError};
use crate::model::port_ref::PortMemory;
use crate::model::transport::Transport;
use crate::wording::figure;

/// Slowness is confirmed if the link that the job's check found slow is slow again, and other work does not explain it.
pub(super) fn conclude(retest: &Retest, case: &SpeedCase) -> Conclusion {
    let suspect_links = case.suspect_links();
    match suspect_links.iter().find_map(|&link| retest.outcome(link).err()) {
        Some(TestError::Untested(why)) => return Conclusion::Unconfirmed(why),
        Some(TestError::Failed(fault)) => return Conclusion::Unconfirmed(fault.describe()),
        None => {}
    }
    let evidence = Evidence::new(retest.nodes.clone());
    let results = || case.links().map(|link| TestResult { link, outcome: retest.outcome(link) });
    let measured = SpeedTable::new(&evidence, results());
    if suspect_links.first().is_none_or(|&quoted| measured.shortfall(quoted).is_none()) {
        return Conclusion::NotReproduced;
    }
    let mut unexplained = suspect_links.iter().filter(|&&link| measured.unexplained_shortfalls(link) > 0);
    let Some((link, shortfall)) = unexplained.find_map(|&link| Some((link, measured.shortfall(link)?)))
    else {
        let had_other_traffic = suspect_links.iter().any(|&link| measured.had_other_traffic(link));
        let why = if had_other_traffic {
            "other traffic was on the port".into()
        } else {
            DrainBlocker::BusyCpus.to_string()
        };
        return Conclusion::Unconfirmed(why);
    };
    let best_case = results().map(|mut result| {
        if suspect_links.contains(&result.link) {
            result.outcome = result.outcome.map(without_cpu_wait);
        }
        result
    });
    Conclusion::Confirmed {
        label: FaultLabel::Slow,
        evidence: describe(measured.best_sample(link), shortfall, case.sends),
        blocker: blocker(retest, case, &measured, &SpeedTable::new(&evidence, best_case)),
    }
}

/// Gives the most that the link could have done, had its sender never waited for a CPU.
fn without_cpu_wait(sample: PerfSample) -> PerfSample {
    let wait_share = sample.load.map_or(1.0, |load| load.cpu_wait_share);
    PerfSample { gbps: sample.gbps / (1.0 - wait_share).max(0.0), latency: None, ..sample }
}

fn describe(sample: PerfSample, shortfall: Shortfall, sends: bool) -> String {
    match shortfall {
        Shortfall::Latency(limit) => {
            format!("latency {} us, against {}", figure(sample.latency.unwrap_or_default()), figure(limit))
        }
        Shortfall::Floor(expected) | Shortfall::Peers(expected) | Shortfall::Capacity(expected) => {
            let direction = if sends { "sends" } else { "receives" };
            format!("{direction} at {} Gb/s, against {}", figure(sample.gbps), figure(expected))
        }
    }
}

/// `best_case` is `measured` with the suspect's waits for a CPU taken out.
fn blocker(
    retest: &Retest,
    case: &SpeedCase,
    measured: &SpeedTable<'_>,
    best_case: &SpeedTable<'_>,
) -> Option<DrainBlocker> {
    let port = case.suspect.port_ref;
    let witness_ports: Vec<_> = case.witnesses.iter().map(|witness| witness.port_ref).collect();
    let suspect_links = case.suspect_links();
    let is_quiet = |&link: &Link<PortMemory>| {
        measured.best_sample(link).load.is_some_and(|load| load.other_traffic == Some(false))
    };
    if let Some(blocker) = witnesses::blocker(retest, port, &witness_ports, case.witness_link()) {
        Some(blocker)
    } else if suspect_links.iter().any(|&link| measured.shortfall(link).is_none()) {
        Some(DrainBlocker::SlowWithOneWitness)
    } else if case.witness_link().is_some_and(|link| measured.shortfall(link).is_some()) {
        Some(DrainBlocker::WitnessesSlow)
    } else if !retest.policy.slow {
        Some(DrainBlocker::SlowDrainsOff)
    } else if !suspect_links.iter().all(|link| link.is_host()) {
        Some(DrainBlocker::SlowInGpuMemory)
    } else if port.of(&retest.nodes).transport != Transport::Verbs {
        Some(DrainBlocker::SlowOverLibfabric)
    } else if !suspect_links.iter().all(is_quiet) {
        Some(DrainBlocker::OtherTrafficPossible)
    } else if suspect_links.iter().any(|&link| best_case.shortfall(link).is_none()) {
        Some(DrainBlocker::BusyCpus)
    } else if !case.may_drain {
        Some(DrainBlocker::MayBeFabric)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use DrainBlocker::*;
    use fabric_check_contract::config::Drain;

    use super::*;
    use crate::fixtures::{cluster, gpu, with_gpus};
    use crate::model::outcome::BackgroundLoad;
    use crate::model::port_ref::PortRef;

    const QUIET: BackgroundLoad =
        BackgroundLoad { bytes: 0, cpu_wait_share: 0.0, other_traffic: Some(false) };

    struct Setup {
        suspect: PortMemory,
        /// The rates to each witness, and then the rate between the two.
        gbps: [f32; 3],
        load: BackgroundLoad,
        drain_slow: bool,
    }

    fn slow_port() -> Setup {
        let suspect = PortRef { node: 0, port: 0 }.host();
        Setup { suspect, gbps: [40.0, 40.0, 100.0], load: QUIET, drain_slow: true }
    }

    fn conclusion_of(setup: Setup) -> Conclusion {
        let witnesses = [1, 2].map(|node| PortRef { node, port: 0 }.host()).into();
        let case = SpeedCase { rail: 0, suspect: setup.suspect, sends: true, witnesses, may_drain: true };
        let sample = |gbps| Ok(PerfSample { gbps, latency: None, load: Some(setup.load) });
        let mut nodes = with_gpus(cluster(3, 1));
        nodes.iter_mut().for_each(|node| node.speed_limits.min_gbps = Some(60.0));
        let retest = Retest {
            outcomes: case.links().zip(setup.gbps.map(sample)).collect(),
            policy: Drain { slow: setup.drain_slow, ..Drain::default() },
            ..Retest::among(nodes)
        };
        conclude(&retest, &case)
    }

    #[test]
    fn a_slow_port_drains_only_by_the_sites_choice_and_on_a_quiet_node() {
        let under = |load| Setup { load, ..slow_port() };
        for (expected, setup) in [
            (None, slow_port()),
            (Some(SlowDrainsOff), Setup { drain_slow: false, ..slow_port() }),
            (Some(SlowInGpuMemory), Setup { suspect: gpu(0, 0), ..slow_port() }),
            (Some(SlowWithOneWitness), Setup { gbps: [40.0, 100.0, 100.0], ..slow_port() }),
            (Some(OtherTrafficPossible), under(BackgroundLoad { other_traffic: None, ..QUIET })),
            (
                Some(BusyCpus),
                Setup { gbps: [20.0, 40.0, 100.0], ..under(BackgroundLoad { cpu_wait_share: 0.5, ..QUIET }) },
            ),
            (Some(BusyCpus), under(BackgroundLoad { cpu_wait_share: 1.0, ..QUIET })),
        ] {
            match conclusion_of(setup) {
                Conclusion::Confirmed { blocker, .. } => assert_eq!(blocker, expected),
                other => panic!("{expected:?}: {other:?}"),
            }
        }
    }

    #[test]
    fn a_busy_port_is_not_annotated_and_neither_is_one_whose_slow_link_has_recovered() {
        let load = BackgroundLoad { cpu_wait_share: 0.5, ..QUIET };
        assert_eq!(
            conclusion_of(Setup { load, drain_slow: false, ..slow_port() }),
            Conclusion::Unconfirmed(BusyCpus.to_string())
        );
        assert_eq!(
            conclusion_of(Setup { gbps: [100.0, 40.0, 100.0], ..slow_port() }),
            Conclusion::NotReproduced
        );
    }

    #[test]
    fn a_port_that_is_fast_or_has_other_traffic_is_not_confirmed_slow() {
        assert_eq!(
            conclusion_of(Setup { gbps: [90.0, 100.0, 100.0], ..slow_port() }),
            Conclusion::NotReproduced
        );
        let load = BackgroundLoad { other_traffic: Some(true), ..QUIET };
        assert_eq!(
            conclusion_of(Setup { load, ..slow_port() }),
            Conclusion::Unconfirmed("other traffic was on the port".into())
        );
    }
}
