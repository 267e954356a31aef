//! The tests of the rules in `slowness.rs`, with the plan that picks the rails for them to measure.

use super::test_support::NO_FINDINGS;
use crate::check::evidence::Evidence;
use crate::check::plan::next_measurement;
use crate::check::plan::record::record_outcomes;
use crate::check::round::link_test::{LinkTest, Sampling};
use crate::fixtures::{
    PASS, SILENCE, at, cluster, each, each_port, examine_fully, examine_with, gpu, gpu_nic_pair, opened,
    report_of, run, summary, with_gpus,
};
use crate::model::gpu::GpuNicPair;
use crate::model::layout::Distance;
use crate::model::node::Node;
use crate::model::outcome::{BackgroundLoad, PerfSample, TestOutcome};
use crate::model::port_ref::{MemoryKind, PathChoice, PortMemory, PortRef};
use crate::model::transport::Transport;
use crate::report::Verdict;

const SUSPECT: PortRef = PortRef { node: 1, port: 1 };

/// Every other link runs at 100 Gb/s.
fn suspect_at(gbps: f32) -> impl Fn(LinkTest) -> TestOutcome {
    move |test| if test.link.port_refs().touches(SUSPECT) { at(gbps) } else { PASS }
}

fn with_limits(min_gbps: Option<f32>, max_latency: Option<f32>) -> Vec<Node> {
    let mut nodes = cluster(3, 2);
    for node in &mut nodes {
        node.speed_limits.min_gbps = min_gbps;
        node.speed_limits.max_latency = max_latency;
    }
    nodes
}

/// The rail of each series that was measured alone, and whether it was in GPU memory.
fn measured(evidence: &Evidence) -> Vec<(usize, bool)> {
    evidence.speed_results.keys().map(|series| (series.rail, series.gpu.is_some())).collect()
}

#[test]
fn a_slow_port_is_named_against_the_same_rail_of_other_nodes() {
    for nodes in [3, 4, 50] {
        assert_eq!(
            summary(&examine_fully(cluster(nodes, 2), suspect_at(50.0))),
            ["n2/1 RailSlow Warn Node!"]
        );
        assert_eq!(summary(&examine_fully(cluster(nodes, 2), suspect_at(70.0))), NO_FINDINGS);
    }
}

#[test]
fn a_rail_that_is_slow_everywhere_is_compared_with_what_it_can_carry() {
    let nodes = || each_port(cluster(3, 1), |port| port.capacity = Some(400.0));
    assert_eq!(summary(&examine_fully(nodes(), |_| PASS)), each(&[1, 2, 3], "0 RailSlow Warn Fabric"));
    assert_eq!(summary(&examine_fully(nodes(), |_| at(300.0))), NO_FINDINGS);
}

#[test]
fn a_slower_kind_of_node_is_not_slow() {
    let mut nodes = cluster(6, 2);
    nodes[1].ports[1].model = 9;
    assert_eq!(summary(&examine_fully(nodes, suspect_at(25.0))), NO_FINDINGS);
}

#[test]
fn concurrent_figures_only_pick_the_rails_to_measure() {
    let slow_when_concurrent =
        |test: LinkTest| if test.sampling == Sampling::Alone { PASS } else { suspect_at(10.0)(test) };
    let evidence = examine_with(cluster(4, 2), slow_when_concurrent);
    assert_eq!((summary(&evidence).len(), measured(&evidence)), (0, vec![(1, false)]));
    let labels = report_of(&evidence).nodes.remove(0).rails.into_iter().map(|rail| rail.host.concurrent);
    assert_eq!(labels.collect::<Vec<_>>(), [Some(true), Some(false)]);

    assert_eq!(summary(&examine_with(cluster(4, 2), suspect_at(10.0))), ["n2/1 RailSlow Warn Node!"]);
}

#[test]
fn a_third_of_the_rate_with_all_rails_running_costs_no_measurement() {
    let nodes = each_port(cluster(4, 8), |port| port.capacity = Some(300.0));
    assert_eq!(measured(&examine_with(nodes, |_| PASS)), []);
}

#[test]
fn a_link_is_slow_only_if_all_four_tries_are() {
    let found = |slow_tries| {
        let mut tries = 0;
        let fabric = |test: LinkTest| {
            let counts = test.sampling == Sampling::Alone
                && (test.link.from.port_ref.node, test.link.to.port_ref.node) == (0, 1);
            tries += usize::from(counts);
            if counts && tries <= slow_tries { at(1.0) } else { PASS }
        };
        summary(&examine_fully(cluster(3, 1), fabric)).len()
    };
    assert_eq!([1, 3, 4].map(found), [0, 0, 2]);
}

#[test]
fn a_sample_of_a_few_messages_must_be_far_off_to_count() {
    let picked = |gbps| {
        measured(&examine_with(cluster(4, 2), |test| {
            at(if test.link.port_refs().touches(SUSPECT) { gbps } else { 0.1 })
        }))
    };
    assert_eq!((picked(0.02), picked(0.005)), (vec![], vec![(1, false)]));
}

#[test]
fn a_lost_second_try_gives_the_partner_no_finding() {
    let mut tries = 0;
    let fabric = |test: LinkTest| {
        let is_slow = test.sampling == Sampling::Alone && test.link.from.port_ref == SUSPECT;
        tries += usize::from(is_slow && test.link.to.port_ref.node == 2);
        match (is_slow, test.link.to.port_ref.node, tries) {
            (true, 2, 2) => SILENCE,
            (true, ..) => at(10.0),
            _ => PASS,
        }
    };
    assert_eq!(summary(&examine_fully(cluster(3, 2), fabric)), ["n2/1 RailSlow Warn Node!"]);
}

#[test]
fn a_slow_pair_is_the_fabrics() {
    let pair = |test: LinkTest| {
        if (test.link.from.port_ref.node, test.link.to.port_ref.node) == (0, 1) { at(10.0) } else { PASS }
    };
    assert_eq!(summary(&examine_fully(cluster(5, 1), pair)), each(&[1, 2], "0 RailSlow Warn Fabric"));
}

#[test]
fn the_sites_limits_fail_the_check_at_either_depth() {
    let late = |test: LinkTest| {
        let latency = if test.link.port_refs().touches(SUSPECT) { 20.0 } else { 2.0 };
        Ok(PerfSample { gbps: 100.0, latency: test.ping.then_some(latency), load: None })
    };
    for full in [false, true] {
        let found = |nodes, fabric: &dyn Fn(LinkTest) -> TestOutcome| {
            let mut evidence = opened(nodes);
            evidence.full = full;
            summary(&run(evidence, fabric))
        };
        assert_eq!(
            found(with_limits(Some(90.0), None), &suspect_at(80.0)),
            ["n2/1 BandwidthBelowFloor Fail Node!"]
        );
        assert_eq!(found(with_limits(None, Some(10.0)), &late), ["n2/1 LatencyAboveLimit Fail Node!"]);
        assert_eq!(found(with_limits(Some(90.0), Some(30.0)), &late), NO_FINDINGS);
        let no_pings = found(with_limits(None, Some(10.0)), &|_| {
            Ok(PerfSample { gbps: 100.0, latency: None, load: None })
        });
        assert!(
            !no_pings.is_empty() && no_pings.iter().all(|line| line.contains("NotChecked")),
            "{no_pings:?}"
        );
    }
}

#[test]
fn a_gpu_is_called_slow_only_if_its_port_is_not() {
    let named = |fabric: &dyn Fn(LinkTest) -> TestOutcome| {
        let findings = report_of(&examine_fully(with_gpus(cluster(4, 2)), fabric)).findings;
        findings.into_iter().map(|found| (found.node.unwrap(), found.gpu.is_some())).collect::<Vec<_>>()
    };
    assert_eq!(
        named(&|test| if test.link.touches(gpu(1, 1)) { at(10.0) } else { PASS }),
        [("n2".into(), true)]
    );
    assert_eq!(named(&suspect_at(10.0)), [("n2".into(), false)]);
}

#[test]
fn the_floor_holds_for_every_gpu_that_is_as_near_as_the_ports_own() {
    let found = |distance| {
        let mut nodes = with_gpus(with_limits(Some(50.0), None));
        nodes.iter_mut().for_each(|node| node.gpus.pairs.push(GpuNicPair { distance, ..gpu_nic_pair(0, 2) }));
        let extra = PortMemory::at(1, (0, MemoryKind::Gpu { pair: 2, choice: PathChoice::Preferred }));
        summary(&examine_with(nodes, |test| if test.link.touches(extra) { at(5.0) } else { PASS }))
    };
    assert_eq!(found(Distance::Switch), ["n2/0 BandwidthBelowFloor Fail Node!"]);
    assert_eq!(found(Distance::Remote), NO_FINDINGS);
}

#[test]
fn a_rail_is_measured_with_nothing_else_running_on_its_nodes() {
    for nodes in [1, 2, 5, 6] {
        let mut evidence = examine_with(cluster(nodes, 3), |_| PASS);
        evidence.full = true;
        while let Some(round) = next_measurement(&evidence) {
            let alone: Vec<_> = round.tests.iter().filter(|test| test.sampling == Sampling::Alone).collect();
            for (index, one) in alone.iter().enumerate() {
                let meets = |other: &&LinkTest| {
                    let nodes = |test: &LinkTest| [test.link.from.port_ref.node, test.link.to.port_ref.node];
                    other.wave == one.wave && nodes(one).iter().any(|node| nodes(other).contains(node))
                };
                assert!(one.wave < 3 && !alone[..index].iter().any(meets));
                assert_eq!(one.link.from.port_ref.port, alone[0].link.from.port_ref.port);
            }
            record_outcomes(
                &mut evidence,
                round.purpose,
                round.tests.iter().map(|test| (test.link, PASS)).collect(),
            );
        }
        assert_eq!(measured(&evidence).len(), 3);
    }
}

#[test]
fn what_there_was_no_time_to_measure_is_not_passed() {
    let mut evidence = opened(with_limits(Some(200.0), None));
    evidence.out_of_time = true;
    assert_eq!(summary(&run(evidence, |_| PASS)), ["-/- NotChecked Warn Unknown"]);
}

fn loaded(gbps: f32, cpu_wait_share: f32, other_traffic: bool) -> TestOutcome {
    let load = BackgroundLoad { bytes: 0, cpu_wait_share, other_traffic: Some(other_traffic) };
    Ok(PerfSample { gbps, latency: Some(2.0), load: Some(load) })
}

/// The suspect's sends give `outcome`, and every other link runs at 100 Gb/s.
fn suspect_sends(outcome: TestOutcome) -> impl Fn(LinkTest) -> TestOutcome {
    move |test| if test.link.from.port_ref == SUSPECT { outcome.clone() } else { PASS }
}

#[test]
fn a_figure_that_other_work_explains_is_no_warning() {
    for outcome in [loaded(30.0, 0.7, false), loaded(1.0, 0.0, true), loaded(1.0, 1.02, false)] {
        let evidence = examine_fully(cluster(4, 2), suspect_sends(outcome.clone()));
        assert_eq!(summary(&evidence), ["n2/1 SpeedUnknown Info Unknown"]);
        assert_eq!(report_of(&evidence).verdict, Verdict::Pass);

        let under_a_floor = examine_fully(with_limits(Some(90.0), None), suspect_sends(outcome));
        assert_eq!(summary(&under_a_floor), ["n2/1 SpeedUnknown Warn Unknown"]);
    }
    let nodes = each_port(cluster(4, 1), |port| port.capacity = Some(100.0));
    assert_eq!(report_of(&examine_fully(nodes, |_| loaded(30.0, 0.7, false))).verdict, Verdict::Pass);
}

#[test]
fn a_port_that_is_slower_than_its_load_explains_is_still_found() {
    // A share of exactly 1 comes from a kernel that does not count the wait.
    for outcome in [loaded(20.0, 0.5, false), loaded(20.0, 1.0, false)] {
        assert_eq!(
            summary(&examine_fully(cluster(4, 2), suspect_sends(outcome))),
            ["n2/1 RailSlow Warn Node!"]
        );
    }
}

#[test]
fn it_takes_two_slow_figures_that_nothing_explains() {
    let verdict = |quiet_tries| {
        let mut tries = 0;
        let fabric = |test: LinkTest| {
            let counts = test.sampling == Sampling::Alone
                && (test.link.from.port_ref.node, test.link.to.port_ref.node) == (0, 1);
            tries += usize::from(counts);
            if counts { loaded(10.0, 0.0, tries > quiet_tries) } else { PASS }
        };
        report_of(&examine_fully(cluster(3, 1), fabric)).verdict
    };
    assert_eq!([1, 2].map(verdict), [Verdict::Pass, Verdict::Warn]);
}

#[test]
fn a_busy_receiver_explains_a_figure_only_over_libfabric() {
    let verdict = |transport: &str| {
        let nodes = each_port(cluster(4, 2), |port| port.transport = Transport::from(transport));
        let fabric = |test: LinkTest| match test.link.port_refs() {
            link if link.from == SUSPECT => loaded(30.0, 0.7, false),
            link if link.to == SUSPECT => loaded(30.0, 0.0, false),
            _ => PASS,
        };
        report_of(&examine_fully(nodes, fabric)).verdict
    };
    assert_eq!(["libfabric:tcp", "verbs"].map(verdict), [Verdict::Pass, Verdict::Warn]);
}
