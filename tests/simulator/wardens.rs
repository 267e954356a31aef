//! The wardens, each with a session of its own, and the user who carries their messages.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use fabric_check_core::check::round::link_test::connections_needed;
use fabric_check_core::check::round::results::RoundResults;
use fabric_check_core::model::drain::{DrainOutcome, FaultKey};
use fabric_check_core::model::gpu::NodeGpus;
use fabric_check_core::model::node::Node;
use fabric_check_core::model::port_ref::MemoryKind;
use fabric_check_core::warden::confirm::local::{self, PortReading};
use fabric_check_core::warden::confirm::{ConfirmPlan, Confirmation, Disturbance, WardenHello};
use fabric_check_core::warden::drainer::Drainer;
use fabric_check_core::warden::request::WardenRequest;
use fabric_check_core::warden::session::{Context, Envelope, Session};
use fastrand::Rng;
use serde::de::DeserializeOwned;

use super::fabric::{Bench, offers};
use super::slurm::{Line, Slurm};
use super::world::{Ailment, Sabotage, Spot, User, World, one_in};

const JOB: u32 = 7;

/// `None` for a message that is missing, or that does not open since root did not seal it.
type Sealed = Option<Envelope>;

/// Every member's message in each turn.
pub type Recording = Vec<Vec<Sealed>>;

pub type Rulings = Vec<(usize, FaultKey, DrainOutcome)>;

pub struct Wardens<'a> {
    world: &'a World,
    pub slurm: Slurm,
    pub rng: Rng,
    drainer: BTreeMap<usize, Drainer>,
    pub has_tampered: bool,
    /// Played to the first member, in place of the others.
    pub to_replay: Option<Recording>,
    pub recording: Recording,
}

/// One warden in a hearing.
struct Member {
    session: Session,
    now: Duration,
    /// Everyone's messages in each turn; `None` once it has given up.
    heard: Option<Vec<Vec<Vec<u8>>>>,
}

fn decoded<T: DeserializeOwned>(bodies: &[Vec<u8>]) -> Vec<T> {
    bodies.iter().map(|body| postcard::from_bytes(body).unwrap()).collect()
}

impl<'a> Wardens<'a> {
    pub fn new(world: &'a World, salt: u64) -> Self {
        let (slurm, rng, drainer) = (Slurm::default(), Rng::with_seed(!world.seed ^ salt), BTreeMap::new());
        Self { world, slurm, rng, drainer, has_tampered: false, to_replay: None, recording: Vec::new() }
    }

    fn with_drainer<T>(
        &mut self,
        node: usize,
        now: &mut Duration,
        act: impl FnOnce(&Line<'_>, &mut Drainer) -> T,
    ) -> T {
        let (world, slurm) = (self.world, &self.slurm);
        let line = Line { world, slurm, caller: node, now: Cell::new(*now) };
        let fresh = || Drainer::new(&world.nodes[node].name, JOB, &world.config.drain);
        let result = act(&line, self.drainer.entry(node).or_insert_with(fresh));
        *now = line.now.get();
        result
    }

    pub fn examine_link(
        &mut self,
        spot: Spot,
        rail: u8,
        may_drain: bool,
        now: &mut Duration,
    ) -> DrainOutcome {
        let (port, mut looks) = (&self.world.nodes[spot.0].ports[spot.1], Vec::new());
        let drops = 2 * u64::from(self.world.ailment(spot) == Some(Ailment::Flaps));
        loop {
            looks.push(PortReading { state: self.world.link_state(spot), drops, lacks_device_file: false });
            match local::confirm_link_fault(port, &looks, rail, may_drain) {
                None => *now += local::READING_INTERVAL,
                Some(Err(ruling)) => return ruling,
                Some(Ok(it)) => {
                    return self.with_drainer(spot.0, now, |line, drainer| drainer.act_on(line, &it));
                }
            }
        }
    }

    fn disturbance(&self, node: &Node) -> Option<Disturbance> {
        let is_jammed =
            matches!(self.world.user, User::Jams(spot) if spot.0 + 1 == World::number(&node.name));
        (is_jammed && self.world.sabotage != Some(Sabotage::NoWatchOnTheUser))
            .then_some(Disturbance::PortHeld)
    }

    /// What the user hands to one member in this turn, and how late.
    fn deliver(&mut self, to: usize) -> (Vec<Sealed>, Duration) {
        let turn = self.recording.len() - 1;
        if let Some(earlier) = &self.to_replay {
            return (earlier.get(turn).filter(|_| to == 0).cloned().unwrap_or_default(), Duration::ZERO);
        }
        let (mut sealed, rng) = (self.recording[turn].clone(), &mut self.rng);
        let rarity = if self.world.user == User::Tampers { 8 } else { 60 };
        if self.world.user == User::Honest || !one_in(rng, rarity) {
            return (sealed, Duration::ZERO);
        }
        self.has_tampered = true;
        let (one, other) = (rng.usize(..sealed.len()), rng.usize(..sealed.len()));
        match rng.u8(..5) {
            0 => sealed[one] = None,
            1 => sealed.swap(one, other),
            2 => sealed[one] = self.recording[rng.usize(..=turn)][other].clone(),
            3 => sealed.truncate(one),
            _ => return (sealed, Duration::from_secs(rng.u64(1..20))),
        }
        (sealed, Duration::ZERO)
    }

    /// As their own nodes show them; `None` if the docket names what one does not have.
    fn arrange(&self, docket: &ConfirmPlan) -> Option<Vec<Node>> {
        let arrange = |member: &fabric_check_core::warden::confirm::Member| {
            let own = self.world.read_node(World::number(&member.name) - 1);
            let (ports, lanes) = member.arrange(own.clone()).ok()?;
            Some(Node { ports, gpus: NodeGpus { pairs: lanes, ..NodeGpus::default() }, ..own })
        };
        docket.members.iter().map(arrange).collect()
    }

    pub fn hear(&mut self, docket: ConfirmPlan, now: &mut Duration) -> Rulings {
        let parsed = WardenRequest::parse(&postcard::to_stdvec(&WardenRequest::Confirm(docket)).unwrap());
        let Some(WardenRequest::Confirm(docket)) = parsed else { return Vec::new() };
        let Some(nodes) = self.arrange(&docket) else { return Vec::new() };
        let context = Context { cluster: "c".into(), user: 1000, step: 1, plan: docket.clone() };
        let mut members: Vec<_> = (0..nodes.len())
            .map(|me| {
                let is_stale = self.world.sabotage == Some(Sabotage::StaleNonces);
                let nonce = if is_stale { 0 } else { self.rng.u128(..) }.to_le_bytes();
                Member {
                    session: Session::new(context.clone(), me, nonce),
                    now: *now,
                    heard: Some(Vec::new()),
                }
            })
            .collect();
        self.recording.clear();
        (0..docket.gathers()).for_each(|_| self.take_turn(&docket, &nodes, &mut members));

        let mut rulings = Vec::new();
        for (me, Member { heard, now: own_time, .. }) in members.iter_mut().enumerate() {
            if let Some([depositions, ready, sent @ .., checked, disturbances]) = heard.as_deref() {
                let sent = sent.iter().map(|wave| decoded(wave)).collect();
                let said = RoundResults { connected: decoded(ready), sent, attested: decoded(checked) };
                let policy = &self.world.config.drain;
                let hearing =
                    Confirmation::of(&docket, &decoded(depositions), &said, decoded(disturbances), policy);
                let node = World::number(&nodes[me].name) - 1;
                let own = self.with_drainer(node, own_time, |line, it| hearing.act(&docket, me, line, it));
                rulings.extend(own.into_iter().map(|(matter, ruling)| (node, matter, ruling)));
            }
            *now = (*now).max(*own_time);
        }
        rulings
    }

    fn take_turn(&mut self, docket: &ConfirmPlan, nodes: &[Node], members: &mut [Member]) {
        let (world, trials, turn) = (self.world, docket.tests(), self.recording.len());
        let absent: Vec<_> = (0..members.len()).filter(|&it| members[it].heard.is_none()).collect();
        let start = members.iter().map(|member| member.now).max().unwrap_or_default();
        let (said, took) =
            Bench { world, nodes, as_the_job: false, now: start, absent: &absent }.round(&trials);
        let body = |me: usize| match turn {
            0 => {
                let mut ends: BTreeMap<_, _> =
                    (0..nodes[me].ports.len()).map(|it| ((it, MemoryKind::Host), 0)).collect();
                ends.extend(connections_needed(&trials, me));
                let (lanes, bounds) = (nodes[me].gpus.pairs.clone(), nodes[me].speed_limits);
                postcard::to_stdvec(&WardenHello {
                    job: JOB,
                    pairs: lanes,
                    speed_limits: bounds,
                    offers: offers(&nodes[me], ends.into_iter()),
                })
            }
            1 => postcard::to_stdvec(&said.connected[me]),
            _ if turn - 2 < said.sent.len() => postcard::to_stdvec(&said.sent[turn - 2][me]),
            _ if turn - 2 == said.sent.len() => postcard::to_stdvec(&said.attested[me]),
            _ => postcard::to_stdvec(&self.disturbance(&nodes[me])),
        };
        let seal = |(me, it): (usize, &Member)| it.heard.as_ref().map(|_| it.session.wrap(body(me).unwrap()));
        self.recording.push(members.iter().enumerate().map(seal).collect());

        let ready_at = start + if turn == 2 { took } else { Duration::from_millis(20) };
        for (me, member) in members.iter_mut().enumerate().filter(|it| it.1.heard.is_some()) {
            let (mut sealed, delay) = self.deliver(me);
            sealed.get_mut(me).into_iter().for_each(|own| *own = self.recording[turn][me].clone());
            let patience = world.config.timeout / 3;
            member.now = ready_at + delay.min(patience);
            let in_time = delay <= patience && member.now <= world.config.timeout;
            let opened = sealed.into_iter().collect::<Option<Vec<_>>>().filter(|_| in_time);
            match opened.and_then(|envelopes| member.session.unwrap_all(envelopes).ok()) {
                Some(bodies) => member.heard.as_mut().unwrap().push(bodies),
                None => member.heard = None,
            }
        }
    }
}
