//! Each bound on what a user can have one warden do, and each reason for which a warden stops.

use std::time::Duration;

use fabric_check_core::warden::confirm::{ConfirmPlan, Member};
use fabric_check_core::warden::machine::{Quota, StopReason};
use fabric_check_core::warden::request::{WardenReply, WardenRequest};
use strum::VariantArray;

use crate::attacks::{UserStep, accusations};
use crate::cluster::Cluster;
use crate::fixtures::{cluster, opened, with_gpus};
use crate::warden::{Warden, Work};
use crate::world::World;

fn world() -> World {
    World::healthy(0, with_gpus(cluster(3, 1)))
}

/// Gives how many of the requests the warden of n1 answered, what it did, and why it stopped.
fn serve(requests: impl IntoIterator<Item = WardenRequest>) -> (usize, Work, Option<StopReason>) {
    let world = world();
    let cluster = Cluster::new(&world, 0);
    let mut warden = Warden::start(&cluster, 0);
    let answered =
        requests.into_iter().filter(|request| warden.ask(request, Duration::ZERO).is_some()).count();
    (answered, warden.work, warden.stopped)
}

fn plan(world: &World) -> ConfirmPlan {
    ConfirmPlan::new(
        &opened(world.nodes.clone()),
        &accusations(world, (0, 0), &mut fastrand::Rng::with_seed(0))[..1],
    )
}

#[test]
fn each_quota_allows_its_limit_and_the_next_request_stops_the_warden() {
    for &quota in Quota::VARIANTS {
        let (limit, request): (usize, fn() -> WardenRequest) = match quota {
            Quota::Requests => (128, || WardenRequest::FirstUpkeepError),
            Quota::Confirmations => (2, || WardenRequest::Confirm(ConfirmPlan::default())),
            Quota::GpuTests => (1, || WardenRequest::TryGpus(Vec::new())),
            Quota::Inspections => (3, || WardenRequest::RenewBaseline),
        };
        let (answered, _, stopped) = serve((0..limit).map(|_| request()));
        assert_eq!((answered, stopped), (limit, None), "{quota}");
        let (answered, _, stopped) = serve((0..limit + 5).map(|_| request()));
        assert_eq!((answered, stopped), (limit, Some(StopReason::OverQuota(quota))));
    }
}

#[test]
fn the_three_kinds_of_inspection_share_one_quota() {
    let kinds: [fn() -> WardenRequest; 3] = [
        || WardenRequest::ReadBridges(Vec::new()),
        || WardenRequest::RenewBaseline,
        || WardenRequest::AnnotateInspection { rail: 0 },
    ];
    for one_more in kinds {
        let (answered, work, stopped) = serve(kinds.map(|kind| kind()).into_iter().chain([one_more()]));
        assert_eq!(
            (answered, work.inspections, stopped),
            (3, 3, Some(StopReason::OverQuota(Quota::Inspections)))
        );
    }
}

#[test]
fn a_second_test_of_gpus_starts_no_workers() {
    let pair = || vec![(world().nodes[0].ports[0].id.clone(), world().nodes[0].gpus.pairs[0].gpu.clone())];
    let (answered, work, _) = serve([WardenRequest::TryGpus(pair()), WardenRequest::TryGpus(pair())]);
    assert_eq!((answered, work.worker_setups), (1, 1));
}

#[test]
fn a_third_confirmation_sends_no_traffic() {
    let world = world();
    let cluster = Cluster::new(&world, 0);
    let mut step = UserStep::new(&cluster);
    let all_gathers = [(); 3].map(|()| step.confirm(&plan(&world)).len());
    assert_eq!(all_gathers, [5, 5, 0]);
    assert_eq!(step.warden(0).work, Work { sessions: 2, worker_setups: 2, inspections: 0 });
}

#[test]
fn a_warden_stops_at_its_timeout() {
    let world = world();
    let cluster = Cluster::new(&world, 0);
    let mut warden = Warden::start(&cluster, 0);
    assert!(warden.ask(&WardenRequest::FirstUpkeepError, Duration::from_secs(30)).is_some());
    assert!(warden.ask(&WardenRequest::FirstUpkeepError, Duration::from_millis(30_001)).is_none());
    assert_eq!(warden.stopped, Some(StopReason::TimedOut));
}

#[test]
fn a_confirmation_is_abandoned_when_its_messages_are_held_for_a_third_of_the_timeout() {
    let world = world();
    let cluster = Cluster::new(&world, 0);
    let mut warden = Warden::start(&cluster, 0);
    warden.ask(&WardenRequest::Confirm(plan(&world)), Duration::ZERO);
    let reply = warden.ask(&WardenRequest::Gathered(Vec::new()), Duration::from_secs(11));
    assert!(
        matches!(reply, Some((at, WardenReply::Outcomes(_))) if at == Duration::from_secs(10)),
        "{reply:?}"
    );
    assert!(cluster.retesting.borrow().is_empty(), "its workers still run");
    assert_eq!(warden.stopped, Some(StopReason::StrayMessage));
}

#[test]
fn a_warden_stops_at_a_request_past_the_limits_and_when_its_probe_ends() {
    let members = (0..33).map(|node| Member { name: format!("n{node}"), ..Member::default() }).collect();
    let too_wide = ConfirmPlan { members, ..ConfirmPlan::default() };
    let (answered, _, stopped) = serve([WardenRequest::Confirm(too_wide), WardenRequest::FirstUpkeepError]);
    assert_eq!((answered, stopped), (0, Some(StopReason::MalformedRequest)));

    let world = world();
    let cluster = Cluster::new(&world, 0);
    let mut warden = Warden::start(&cluster, 0);
    warden.hang_up();
    assert_eq!(warden.stopped, Some(StopReason::ProbeEnded));
}
