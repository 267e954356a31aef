//! A hostile user, who starts a step with wardens and no probes, and talks to the wardens directly.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fabric_check_core::check::confirm_request::{ConfirmMethod, ConfirmRequest};
use fabric_check_core::check::evidence::Evidence;
use fabric_check_core::check::plan::host::next_round;
use fabric_check_core::model::finding::FaultKind;
use fabric_check_core::model::port_ref::PortRef;
use fabric_check_core::warden::confirm::ConfirmPlan;
use fabric_check_core::warden::request::{WardenReply, WardenRequest};
use fastrand::Rng;

use crate::cluster::Cluster;
use crate::fixtures::PASS;
use crate::warden::Warden;
use crate::world::{NodeRail, PortFault, User, World, one_in, pick};

pub struct UserStep<'a> {
    cluster: &'a Cluster<'a>,
    pub wardens: BTreeMap<usize, Warden<'a>>,
    pub now: Duration,
}

impl<'a> UserStep<'a> {
    pub fn new(cluster: &'a Cluster<'a>) -> Self {
        Self { cluster, wardens: BTreeMap::new(), now: Duration::from_secs(1) }
    }

    pub fn warden(&mut self, node: usize) -> &mut Warden<'a> {
        self.wardens.entry(node).or_insert_with(|| Warden::start(self.cluster, node))
    }

    pub fn ask(&mut self, node: usize, request: &WardenRequest) -> Option<WardenReply> {
        self.ask_in_bytes(node, postcard::to_stdvec(request).unwrap())
    }

    pub fn ask_in_bytes(&mut self, node: usize, request: Vec<u8>) -> Option<WardenReply> {
        let now = self.now;
        let (at, reply) = self.warden(node).ask_in_bytes(request, now)?;
        self.now = now.max(at);
        Some(reply)
    }

    /// Sends the plan to its members, and carries their messages for as long as any of them sends one. Gives the
    /// messages of each all-gather.
    pub fn confirm(&mut self, plan: &ConfirmPlan) -> Vec<Vec<Vec<u8>>> {
        let world = self.cluster.world;
        let members: Vec<_> = plan.members.iter().map(|member| world.node_named(&member.name)).collect();
        let sealed_in = |reply| match reply {
            Some(WardenReply::Contribution(contribution)) => contribution.sealed,
            _ => Vec::new(),
        };
        let request = WardenRequest::Confirm(plan.clone());
        let mut sealed: Vec<_> =
            members.iter().map(|node| sealed_in(node.and_then(|node| self.ask(node, &request)))).collect();
        let mut recording = Vec::new();
        while sealed.iter().any(|message| !message.is_empty()) {
            let gathered = sealed.clone();
            for (node, own) in members.iter().zip(&mut sealed).filter(|(_, own)| !own.is_empty()) {
                let mut delivered = gathered.clone();
                self.now += self.cluster.tamper(&mut delivered);
                *own = sealed_in(self.ask(node.unwrap(), &WardenRequest::Gathered(delivered)));
            }
            recording.push(gathered);
        }
        recording
    }
}

/// Accuses the victim in every way that takes other nodes, with witnesses and ports of the user's choice. The first
/// request is about its traffic in host memory.
pub fn accusations(world: &World, (victim, rail): NodeRail, rng: &mut Rng) -> Vec<ConfirmRequest> {
    let nodes = &world.nodes;
    let suspect = PortRef { node: victim, port: rail };
    let first = rng.usize(..nodes.len());
    let others = (0..nodes.len()).map(|step| (first + step) % nodes.len()).filter(|&node| node != victim);
    let on_some_rail = |node| PortRef { node, port: if one_in(rng, 4) { rng.usize(..=rail) } else { rail } };
    let partners: Vec<_> = others.take(2).map(on_some_rail).collect();
    let accuse = |suspect, fault_kind, method| ConfirmRequest {
        rail: rail as u8,
        suspect,
        fault_kind,
        method,
        may_drain: true,
    };

    let in_host = partners.iter().map(|partner| partner.host()).collect();
    let mut requests = vec![
        accuse(suspect.host(), FaultKind::Failure, ConfirmMethod::Traffic(partners.clone())),
        accuse(suspect.host(), FaultKind::Speed, ConfirmMethod::Speed { sends: true, partners: in_host }),
    ];
    let gpu_on = |port: &PortRef| port.gpu_memories(nodes).next();
    if let Some(gpu) = gpu_on(&suspect) {
        let partner = pick(rng, &[suspect, *partners.first().unwrap_or(&suspect)]);
        let witnesses = partners.iter().filter_map(gpu_on).collect();
        requests.push(accuse(gpu, FaultKind::Failure, ConfirmMethod::Gpu { partner, witnesses }));
    }
    requests
}

/// The user claims that every port works, so that a plan has all that it can, such as a link on another rail.
fn claimed_evidence(world: &World) -> Evidence {
    let mut evidence = Evidence::new(world.nodes.clone());
    evidence.record_round(next_round(&evidence).into_iter().map(|link| (link, PASS)));
    evidence
}

/// Does what the world's user has in mind, if that is more than to tamper with an honest step.
pub fn attack<'a>(cluster: &'a Cluster<'a>) {
    let world = cluster.world;
    let Some(victim @ (node, rail)) = world.user.victim() else { return };
    let requests = accusations(world, victim, &mut cluster.rng.borrow_mut());
    let evidence = claimed_evidence(world);
    let mut step = UserStep::new(cluster);
    if matches!(world.user, User::Replays(_)) {
        let plan = ConfirmPlan::new(&evidence, &requests[..1]);
        let mut before_repair = World { user: User::Honest, stored: Rc::default(), ..world.clone() };
        before_repair.port_faults.insert(victim, PortFault::Dead);
        let earlier = Cluster { munge: cluster.munge.clone(), ..Cluster::new(&before_repair, 1) };
        let recording = UserStep::new(&earlier).confirm(&plan);

        cluster.has_tampered.set(true);
        step.ask(node, &WardenRequest::Confirm(plan));
        for gathered in recording {
            step.ask(node, &WardenRequest::Gathered(gathered));
        }
    } else {
        let port = world.nodes[node].ports[rail].id.clone();
        let (delays, claimed_rail) = {
            let rng = &mut *cluster.rng.borrow_mut();
            ([(); 2].map(|()| Duration::from_secs(pick(rng, &[0, 0, 2, 11]))), rng.u8(..4))
        };
        step.ask(node, &WardenRequest::WatchLinks(vec![port.clone()]));
        step.now += delays[0];
        step.confirm(&ConfirmPlan::new(&evidence, &requests));
        step.now += delays[1];
        step.ask(node, &WardenRequest::CheckPort { port, rail: claimed_rail, may_drain: true });
        step.ask(node, &WardenRequest::TooFewRails { rail: rail as u8, may_drain: true });
    }
}
