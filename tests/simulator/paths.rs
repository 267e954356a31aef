//! How often the path sweep finds one dead cable between switches, and what it then says.

use std::ops::Range;
use std::time::Duration;

use fabric_check_contract::config::HostList;
use fabric_check_contract::request::{Depth, OnFailure};
use fabric_check_core::model::fabric::Network;
use fabric_check_core::model::finding::{Code, Owner};
use fabric_check_core::model::node::Node;
use fabric_check_core::report::text::render;
use fabric_check_core::report::{Decision, Status, Verdict};
use fastrand::Rng;

use crate::fixtures::{cluster, each_port, route_each_port, with_gpus, with_history};
use crate::flows::router;
use crate::launcher::{self, Run};
use crate::tree::{DeadCable, Packet, Pods, Tree};
use crate::world::{Blink, CONNECTX_RETRY_TIME, Outage, PortFault, World, chosen_seeds};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    Roce,
    RoutedRoce,
    InfiniBand,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    link: Link,
    leaves: usize,
    nodes_per_leaf: usize,
    tree: Tree,
    has_topology: bool,
    depth: Depth,
}

const TWO_LEAVES: Case = Case {
    link: Link::RoutedRoce,
    leaves: 2,
    nodes_per_leaf: 4,
    tree: Tree::two_levels(16),
    has_topology: true,
    depth: Depth::Quick,
};
const FULL: Case = Case { tree: Tree::two_levels(64), depth: Depth::Full, ..TWO_LEAVES };
/// Sixteen paths lead out of each pod.
const THREE_LEVELS: Case = Case {
    leaves: 8,
    tree: Tree { pods: Some(Pods { leaves: 2, cores: 4 }), ..Tree::two_levels(4) },
    ..TWO_LEAVES
};
const INFINIBAND: Case = Case { link: Link::InfiniBand, leaves: 8, nodes_per_leaf: 16, ..TWO_LEAVES };

impl Case {
    fn without_topology(self) -> Self {
        Self { has_topology: false, ..self }
    }

    fn symmetric(self) -> Self {
        Self { tree: Tree { is_symmetric: true, ..self.tree }, ..self }
    }

    fn nodes(self, rails: u8) -> Vec<Node> {
        let nodes = with_history(cluster(self.leaves * self.nodes_per_leaf, rails));
        let subnet = Network::InfiniBand { prefix: 0xfe80 << 48, sm_lid: 1 };
        match self.link {
            Link::Roce => nodes,
            Link::RoutedRoce => route_each_port(nodes),
            Link::InfiniBand => each_port(nodes, |port| port.network = Some(subnet)),
        }
    }

    fn world(self, seed: u64, nodes: Vec<Node>) -> World {
        let mut world = World::healthy(seed, nodes);
        world.leaves = (0..world.nodes.len()).map(|node| node / self.nodes_per_leaf).collect();
        (world.tree, world.slurm_has_topology, world.request.depth) =
            (self.tree, self.has_topology, self.depth);
        world
    }

    /// With three levels, the cable is one of a pod's.
    fn with_dead_cable(self, seed: u64) -> (World, DeadCable) {
        let rng = &mut Rng::with_seed(seed);
        let (leaf, uplink) = (rng.usize(..self.leaves), rng.usize(..self.tree.uplinks));
        let cable = match self.tree.pods {
            Some(pods) => {
                DeadCable::OfPod { pod: leaf / pods.leaves, spine: uplink, core: rng.usize(..pods.cores) }
            }
            None => DeadCable::OfLeaf { leaf, uplink },
        };
        let mut world = self.world(seed, self.nodes(1));
        world.outages.insert(0, Outage::DeadPath(cable));
        (world, cable)
    }

    /// In how many runs the dead cable is reported. No run may blame a node, or a leaf that the cable is not at.
    fn finds(self, seeds: Range<u64>) -> usize {
        let is_found = |&seed: &u64| {
            let (world, cable) = self.with_dead_cable(seed);
            let run = launcher::run(&world);
            let context = || format!("{self:?}, seed {seed}: {}", render(&run.report).join("\n"));
            assert!(run.drained.is_empty() && run.is_complete, "{}", context());
            assert!(run.report.findings.iter().all(|finding| finding.owner != Owner::Node), "{}", context());
            let dead_at = &run.report.paths[0].dead_at;
            if let DeadCable::OfLeaf { leaf, .. } = cable
                && self.has_topology
                && codes(&run).contains(&Code::PathDead)
            {
                assert!(dead_at.contains(&format!("leaf{leaf}")), "{}", context());
            }
            codes(&run) == [Code::PathDead]
        };
        seeds.filter(is_found).count()
    }

    /// How many healthy runs end with any finding, or claim no coverage.
    fn alarms(self, seeds: Range<u64>) -> usize {
        let has_alarm = |&seed: &u64| {
            let run = launcher::run(&self.world(seed, self.nodes(1)));
            run.report.verdict != Verdict::Pass || run.report.paths[0].status != Status::Pass
        };
        seeds.filter(has_alarm).count()
    }
}

fn codes(run: &Run) -> Vec<Code> {
    run.report.findings.iter().map(|finding| finding.code).collect()
}

/// The cases of the manual's table, each with the percentage that it must reach.
fn cases() -> Vec<(Case, usize)> {
    let unrouted = Case { link: Link::Roce, ..TWO_LEAVES };
    let bases = [
        (TWO_LEAVES, 95),
        (TWO_LEAVES.symmetric(), 95),
        (unrouted, 95),
        (FULL, 99),
        (FULL.symmetric(), 99),
        (THREE_LEVELS, 95),
        (INFINIBAND, 95),
    ];
    bases
        .into_iter()
        .flat_map(|(case, percent)| [(case, percent), (case.without_topology(), percent)])
        .collect()
}

#[test]
fn the_default_depth_finds_one_dead_path_of_16() {
    for case in [TWO_LEAVES, Case { link: Link::Roce, ..TWO_LEAVES }.without_topology()] {
        assert!(case.finds(0..100) >= 95, "{case:?}");
    }
}

#[test]
fn the_full_depth_finds_one_dead_path_of_64() {
    assert!(FULL.finds(0..100) >= 99);
    assert_eq!(FULL.without_topology().finds(0..20), 20);
}

#[test]
fn a_dead_path_is_found_in_three_levels_and_on_infiniband() {
    for case in [THREE_LEVELS, THREE_LEVELS.without_topology(), INFINIBAND, INFINIBAND.without_topology()] {
        assert_eq!(case.finds(0..5), 5, "{case:?}");
    }
}

#[test]
fn a_small_infiniband_step_is_refused_only_if_it_has_a_route_over_the_dead_cable() {
    let case = Case { link: Link::InfiniBand, ..TWO_LEAVES };
    let mut refused = 0;
    for (case, seed) in (0..30).flat_map(|seed| [(case, seed), (case.without_topology(), seed)]) {
        let (world, cable) = case.with_dead_cable(seed);
        let packet =
            |from: usize, to: usize| Packet { nodes: [from, to], leaves: [from / 4, to / 4], label: None };
        let has_route = (0..8).any(|from| (0..8).any(|to| world.tree.breaks(packet(from, to), cable)));
        let run = launcher::run(&world);
        assert_eq!(codes(&run), Vec::from_iter(has_route.then_some(Code::PathDead)), "{seed}");
        assert!(has_route || run.report.paths[0].coverage.as_ref().unwrap().every_pair);
        refused += usize::from(has_route);
    }
    assert!((10..50).contains(&refused));
}

#[test]
fn a_healthy_fabric_raises_no_alarm_and_takes_four_all_gathers() {
    for (case, _) in cases() {
        assert_eq!(case.alarms(0..2), 0, "{case:?}");
    }
    let run = launcher::run(&TWO_LEAVES.world(0, TWO_LEAVES.nodes(2)));
    assert_eq!((run.rounds_of_proof, run.all_gathers.len()), (1, 4));
    let coverage = run.report.paths[1].coverage.clone().unwrap();
    assert_eq!((coverage.leaves, coverage.flows_per_leaf, coverage.confidence), (Some(2), 72, 0.9904));
}

#[test]
fn the_finding_has_what_a_network_engineer_needs() {
    let case = Case { leaves: 3, nodes_per_leaf: 3, depth: Depth::Full, ..TWO_LEAVES };
    let mut world = case.world(1, with_gpus(case.nodes(2)));
    let cable = DeadCable::OfLeaf { leaf: 1, uplink: 5 };
    world.outages.insert(1, Outage::DeadPath(cable));
    world.request.on_failure = OnFailure::Degrade;
    let run = launcher::run(&world);
    assert_eq!((run.report.decision, &run.report.withdrawn_rails[..]), (Some(Decision::Degrade), &[1][..]));
    assert_eq!(codes(&run), [Code::PathDead]);

    let [healthy, dead] = &run.report.paths[..] else { panic!() };
    assert_eq!(
        (healthy.status, dead.status, &dead.dead_at[..]),
        (Status::Pass, Status::Fail, &["leaf1".into()][..])
    );
    for flow in &dead.dead_flows {
        let nodes = [&flow.from, &flow.to].map(|end| world.node_named(&end.node).unwrap());
        let label = Some(u64::from(flow.udp_source_port.unwrap() - 0xc000));
        assert!(world.tree.breaks(Packet { nodes, leaves: nodes.map(|node| node / 3), label }, cable));
    }
    let (message, first) = (&run.report.findings[0].message, &dead.dead_flows[0]);
    let details = [first.from.address.unwrap().to_string(), first.udp_source_port.unwrap().to_string()];
    assert!(
        message.starts_with("a path at leaf leaf1 is dead: ")
            && details.iter().all(|it| message.contains(it)),
        "{message}"
    );
    // A packet is lost after the faulty leaf, or after the spine on its way there.
    let last_hops = [router(1, 1), router(0, 2), router(2, 2)];
    assert!(last_hops.iter().any(|hop| message.ends_with(&format!(" is {hop}"))), "{message}");
}

#[test]
fn no_udp_port_is_named_where_the_firmware_chooses_it() {
    let (mut world, _) = FULL.with_dead_cable(0);
    world.nodes = each_port(world.nodes, |port| port.model = 0x14e4_1760);
    let report = launcher::run(&world).report;
    let flow = &report.paths[0].dead_flows[0];
    assert!(flow.from.address.is_some() && flow.flow_label > 0);
    assert_eq!((flow.udp_source_port, flow.from.last_hop, flow.to.last_hop), (None, None, None));
    assert!(!report.findings[0].message.contains("UDP"));
}

#[test]
fn loss_warns_and_claims_no_coverage() {
    for (outage, code) in
        [(Outage::SprayedOverDeadPath(1), Code::RailLossy), (Outage::LosesSomeFlows(1), Code::PathLossy)]
    {
        let mut world = FULL.world(3, FULL.nodes(1));
        world.outages.insert(0, outage);
        let run = launcher::run(&world);
        assert_eq!((run.report.decision, codes(&run)), (Some(Decision::Start), vec![code]));
        assert!(run.report.paths[0].coverage.is_none() && run.drained.is_empty());
    }
}

#[test]
fn a_dead_port_or_a_leaf_that_is_cut_off_is_no_dead_path() {
    for case in [TWO_LEAVES, TWO_LEAVES.without_topology(), Case { link: Link::InfiniBand, ..TWO_LEAVES }] {
        let mut world = case.world(0, case.nodes(2));
        world.port_faults.insert((1, 0), PortFault::Dead);
        let run = launcher::run(&world);
        assert_eq!((codes(&run), Vec::from_iter(run.drained)), (vec![Code::RailUnreachable], vec![1]));
        assert_eq!(run.report.paths[0].status, Status::Skipped);

        let mut world = case.world(0, case.nodes(2));
        world.outages.insert(0, Outage::DeadUplink(1));
        assert_eq!(codes(&launcher::run(&world)), [Code::PairUnreachable]);
    }
}

#[test]
fn a_port_that_dies_between_the_ring_and_the_sweep_is_no_dead_path() {
    let small = Case { link: Link::InfiniBand, ..TWO_LEAVES };
    for case in [TWO_LEAVES, small, INFINIBAND].into_iter().flat_map(|case| [case, case.without_topology()]) {
        let mut world = case.world(0, case.nodes(2));
        // The ring waits a second for the dead port of the other rail.
        world.port_faults.insert((0, 1), PortFault::Dead);
        world.port_faults.insert((1, 0), PortFault::Dies(Duration::from_millis(1700)));
        let run = launcher::run(&world);
        // It has passed in the ring, so it is named as one of a pair.
        assert_eq!(codes(&run), [Code::PairUnreachable, Code::RailUnreachable], "{case:?}");
        let pair: HostList = run.report.findings[0].hosts().unwrap().parse().unwrap();
        assert!(pair.contains("n2"), "{case:?}");
    }
}

#[test]
fn a_port_that_only_receives_is_no_dead_path() {
    let mut world = TWO_LEAVES.world(0, TWO_LEAVES.nodes(1));
    world.port_faults.insert((1, 0), PortFault::CannotSend);
    assert_eq!(codes(&launcher::run(&world)), [Code::PairUnreachable]);
}

#[test]
fn a_dead_gpu_beside_a_dead_path_is_still_named() {
    let (mut world, _) = FULL.with_dead_cable(0);
    world.nodes = with_gpus(world.nodes);
    world.port_faults.insert((1, 0), PortFault::DeadGpu);
    assert_eq!(codes(&launcher::run(&world)), [Code::GpudirectFailed, Code::PathDead]);
}

#[test]
fn a_dead_port_beside_a_dead_path_is_still_named() {
    let (mut world, _) = FULL.with_dead_cable(0);
    world.port_faults.insert((1, 0), PortFault::Dead);
    let run = launcher::run(&world);
    assert_eq!(codes(&run), [Code::RailUnreachable, Code::PathDead]);
    assert_eq!(run.report.findings[0].node.as_deref(), Some("n2"));
}

#[test]
fn a_connectx_leaves_time_to_drain_a_dead_port_beside_a_dead_path_or_a_link_that_is_down() {
    for case in [FULL, Case { leaves: 4, nodes_per_leaf: 8, tree: Tree::two_levels(4), ..INFINIBAND }] {
        let run_with = |outage: Option<Outage>, other_fault: Option<PortFault>| {
            let mut world = World { least_retry_time: CONNECTX_RETRY_TIME, ..case.world(0, case.nodes(2)) };
            world.port_faults.insert((1, 0), PortFault::Dead);
            world.port_faults.extend(other_fault.map(|fault| ((6, 1), fault)));
            world.outages.extend(outage.map(|outage| (1, outage)));
            launcher::run(&world)
        };
        let run = run_with(Some(Outage::DeadPath(DeadCable::OfLeaf { leaf: 1, uplink: 1 })), None);
        assert_eq!((codes(&run), run.drained), (vec![Code::RailUnreachable, Code::PathDead], [1].into()));

        let blink = Blink { from: Duration::ZERO, until: Duration::from_secs(2) };
        assert_eq!(run_with(None, Some(PortFault::Blinks(blink))).drained, [1].into(), "{case:?}");
        assert_eq!(run_with(None, Some(PortFault::LinkDown)).drained, [1, 6].into(), "{case:?}");
    }
}

#[test]
fn steps_of_two_and_of_4096_nodes_find_a_dead_path() {
    assert_eq!(Case { nodes_per_leaf: 1, tree: Tree::two_levels(16), ..FULL }.finds(0..5), 5);
    assert_eq!(
        Case { leaves: 128, nodes_per_leaf: 32, tree: Tree::two_levels(32), ..TWO_LEAVES }.finds(0..1),
        1
    );
}

#[test]
#[ignore = "make simulate"]
fn simulate_dead_paths() {
    let seeds = chosen_seeds().start..chosen_seeds().end.min(chosen_seeds().start + 1000);
    let runs = seeds.clone().count();
    for (case, percent) in cases() {
        let (found, alarms) = (case.finds(seeds.clone()), case.alarms(seeds.clone()));
        println!("{found:>5} of {runs} found, {alarms} alarms in {runs} healthy runs: {case:?}");
        assert!(100 * found >= percent * runs && alarms == 0);
    }
}
