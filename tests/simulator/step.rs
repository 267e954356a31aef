//! One step: its probes, `launch`, and its tasks.

use std::time::Duration;

use fabric_check_contract::handoff::TaskOrder;
use fabric_check_contract::request::{Depth, OnFailure};
use fabric_check_core::check::blame::{Assessment, assess};
use fabric_check_core::check::confirm_request::{ConfirmMethod, ConfirmRequest};
use fabric_check_core::check::evidence::Evidence;
use fabric_check_core::check::plan::record::record_results;
use fabric_check_core::check::plan::round::Round;
use fabric_check_core::check::plan::{is_worth_measuring, next_measurement, next_proof};
use fabric_check_core::check::round::link_test::connections_needed;
use fabric_check_core::model::finding::FaultKind;
use fabric_check_core::model::node::Node;
use fabric_check_core::model::port_ref::{MemoryKind, PathChoice, PortRef};
use fabric_check_core::report::Report;
use fabric_check_core::step::decision::{DecisionInput, decide};
use fabric_check_core::step::tracker::{ProbeMessage, ProbeTracker, patience};
use fabric_check_core::warden::confirm::ConfirmPlan;

use super::fabric::{Bench, offers};
use super::slurm::Slurm;
use super::wardens::Wardens;
use super::world::{Ailment, Mishap, Sabotage, Spot, User, World, one_in, pick};

pub struct Run {
    pub report: Report,
    pub slurm: Slurm,
    /// What each node's task did: `None` if it exited, and else the devices that it was kept to, if any.
    pub tasks: Vec<Option<Option<String>>>,
    pub probes_agreed: bool,
    /// The probes finished by themselves.
    pub is_complete: bool,
    pub ended: Duration,
    pub rounds_of_proof: usize,
    pub has_tampered: bool,
}

struct Probes<'a> {
    world: &'a World,
    /// As they read themselves.
    nodes: Vec<Node>,
    /// Of the first node and of the last, which compute apart and speak for all.
    evidence: [Evidence; 2],
    agreed: bool,
    now: Duration,
    gathers: u32,
    rounds_of_proof: usize,
    wardens: Wardens<'a>,
    editions: Vec<Report>,
    words: Vec<(Duration, usize, ProbeMessage)>,
}

/// `launch` has stopped waiting.
struct CutShort;

impl Probes<'_> {
    fn gather(&mut self, times: usize) -> Result<(), CutShort> {
        for _ in 0..times {
            self.gathers += 1;
            self.now += Duration::from_micros(5000 + 20 * self.nodes.len() as u64);
            match self.world.mishap {
                Some(Mishap::Lost(gather)) if gather == self.gathers => self.now += Duration::from_secs(300),
                Some(Mishap::Late(gather, delay)) if gather == self.gathers => self.now += delay,
                _ => {}
            }
        }
        if self.now < patience(self.world.config.timeout) { Ok(()) } else { Err(CutShort) }
    }

    fn plan(&mut self, next: fn(&Evidence) -> Option<Round>) -> Option<Round> {
        let [first, last] = self.evidence.each_ref().map(next);
        self.agreed &= first.as_ref().map(|it| &it.tests) == last.as_ref().map(|it| &it.tests);
        first.filter(|_| self.agreed)
    }

    fn run(&mut self, round: &Round) -> Result<(), CutShort> {
        let (world, nodes) = (self.world, &self.evidence[0].nodes);
        let (mut said, took) =
            Bench { world, nodes, as_the_job: true, now: self.now, absent: &[] }.round(&round.tests);
        // Only a GPU's second path is news after the first all-gather.
        let is_second = |it: &MemoryKind| matches!(it, MemoryKind::Gpu { choice: PathChoice::Fallback, .. });
        let seconds: Vec<_> =
            round.tests.iter().filter(|it| is_second(&it.link.from.memory)).copied().collect();
        let offer = |(index, node)| {
            offers(node, connections_needed(&seconds, index).into_iter().filter(|it| is_second(&it.0.1)))
        };
        let offers: Vec<_> = nodes.iter().enumerate().map(offer).collect();
        self.now += took;
        self.gather(3 + said.sent.len())?;
        for evidence in &mut self.evidence {
            record_results(evidence, round, &offers, &said);
            match world.sabotage {
                Some(Sabotage::OneProbeHearsLess) => said.attested[0] = Default::default(),
                Some(Sabotage::RetriesWithoutEnd) => evidence.rounds = evidence.rounds.min(1),
                _ => {}
            }
        }
        Ok(())
    }

    fn publish(&mut self) -> Assessment {
        let [first, last] =
            self.evidence.each_ref().map(|it| assess(it, self.world.config.drain.max_per_step));
        self.agreed &= (&first.findings, &first.confirm_requests) == (&last.findings, &last.confirm_requests);
        self.editions.push(Report::of(&self.evidence[0], first.findings.clone()));
        first
    }

    fn check(&mut self) -> Result<(), CutShort> {
        let mut latest = None;
        while let Some(round) = self.plan(next_proof) {
            self.run(&round)?;
            self.rounds_of_proof += 1;
            latest = Some(self.publish());
            if self.world.sabotage == Some(Sabotage::NoRetry) {
                break;
            }
        }
        let judgement = latest.unwrap_or_else(|| self.publish());
        match self.world.user.victim() {
            Some(victim) => self.frame(victim)?,
            None => self.refer(&judgement.confirm_requests)?,
        }
        let mut has_measured = false;
        let is_worth_it = is_worth_measuring(&self.evidence[0], &judgement.findings);
        while let Some(round) = self.plan(next_measurement).filter(|_| is_worth_it) {
            has_measured = true;
            if self.now + Duration::from_secs(3) > patience(self.world.config.timeout) {
                self.evidence.iter_mut().for_each(|evidence| evidence.out_of_time = true);
            } else {
                self.run(&round)?;
            }
        }
        if has_measured {
            let referrals = self.publish().confirm_requests_since(&judgement);
            self.refer(&referrals)?;
        }
        Ok(())
    }

    fn refer(&mut self, referrals: &[ConfirmRequest]) -> Result<(), CutShort> {
        let docket = ConfirmPlan::new(&self.evidence[0], referrals);
        self.agreed &= docket == ConfirmPlan::new(&self.evidence[1], referrals);
        if docket.len() > 0 {
            let gathers = docket.gathers();
            self.gather(gathers)?;
            let rulings = self.wardens.hear(docket, &mut self.now).into_iter();
            self.words.extend(
                rulings.map(|(node, matter, ruling)| (self.now, node, ProbeMessage::Ruled(matter, ruling))),
            );
        }
        let mut clocks = std::collections::BTreeMap::new();
        for referral in referrals.iter().filter(|referral| referral.method == ConfirmMethod::LinkState) {
            let (seat, nodes) = (referral.suspect.port_ref, &self.evidence[0].nodes);
            let (spot, now) = (
                (seat.node, World::number(&seat.of(nodes).id.device)),
                clocks.entry(seat.node).or_insert(self.now),
            );
            let ruling = self.wardens.examine_link(spot, referral.rail, referral.may_drain, now);
            self.words.push((*now, seat.node, ProbeMessage::Ruled(referral.fault_key(nodes), ruling)));
        }
        // A probe gives up on its warden in time to finish.
        let limit = patience(self.world.config.timeout) - Duration::from_secs(2);
        self.now = clocks.into_values().map(|it| it.min(limit)).fold(self.now, Duration::max);
        Ok(())
    }

    /// Accuses the victim in every way, with witnesses and ports of the user's choice.
    fn frame(&mut self, (victim, rail): Spot) -> Result<(), CutShort> {
        let (nodes, rng) = (&self.nodes, &mut self.wardens.rng);
        let mut seat = |node: usize, is_victim: bool| {
            let port = if is_victim || !one_in(rng, 4) { rail } else { rng.usize(..=rail) };
            Some(PortRef { node, port }).filter(|_| port < nodes[node].ports.len())
        };
        let Some(subject) = seat(victim, true) else { return Ok(()) };
        let first = self.world.seed as usize % nodes.len();
        let others = (0..nodes.len()).map(|it| (first + it) % nodes.len()).filter(|&it| it != victim);
        let partners: Vec<_> = others.filter_map(|node| seat(node, false)).take(2).collect();
        let gpu = |seat: &PortRef| seat.gpu_memories(nodes).next();
        let accuse = |subject, concern, ground| ConfirmRequest {
            rail: rail as u8,
            suspect: subject,
            fault_kind: concern,
            method: ground,
            may_drain: true,
        };
        let traffic = accuse(subject.host(), FaultKind::Failure, ConfirmMethod::Traffic(partners.clone()));
        let pace =
            ConfirmMethod::Speed { sends: true, partners: partners.iter().map(|it| it.host()).collect() };
        let of_gpu = gpu(&subject).map(|place| {
            let (partner, witnesses) = (
                pick(rng, &[subject, *partners.first().unwrap_or(&subject)]),
                partners.iter().filter_map(gpu).collect(),
            );
            accuse(place, FaultKind::Failure, ConfirmMethod::Gpu { partner, witnesses })
        });
        if matches!(self.world.user, User::Replays(_)) {
            let mut earlier = World { user: User::Honest, ..self.world.clone() };
            earlier.ailments.insert((victim, rail), Ailment::Dead);
            let mut wardens = Wardens::new(&earlier, 1);
            wardens.hear(
                ConfirmPlan::new(&self.evidence[0], std::slice::from_ref(&traffic)),
                &mut self.now.clone(),
            );
            (self.wardens.to_replay, self.wardens.has_tampered) = (Some(wardens.recording), true);
            return self.refer(&[traffic]);
        }
        let referrals = [
            traffic,
            accuse(subject.host(), FaultKind::Speed, pace),
            accuse(subject.host(), FaultKind::Failure, ConfirmMethod::LinkState),
        ];
        self.refer(&referrals.into_iter().chain(of_gpu).collect::<Vec<_>>())
    }

    /// What `launch` has heard when it stops waiting. It hears an earlier edition again, and noise.
    fn roll_call(&mut self, until: Duration, is_done: bool) -> ProbeTracker {
        let (mut call, name) = (ProbeTracker::default(), |node: usize| &self.world.nodes[node].name);
        let replayed = self.editions.iter().enumerate().next().filter(|_| self.nodes.len() < 6);
        for (edition, report) in self.editions.iter().enumerate().next_back().into_iter().chain(replayed) {
            ProbeMessage::of_report(report, edition)
                .iter()
                .for_each(|word| call.hear(&word.line(name(0)), until));
        }
        call.hear("fabric-check/1 [\"n1\", {\"Edition\": -1}]", until);
        for (at, node, word) in self.words.iter().filter(|entry| entry.0 <= until) {
            call.hear(&word.line(name(*node)), *at);
        }
        let last_word =
            if is_done { ProbeMessage::Done(Default::default()) } else { ProbeMessage::Stage(self.gathers) };
        (0..self.nodes.len()).for_each(|node| call.hear(&last_word.line(name(node)), until));
        call
    }
}

fn first_gather(world: &World, nodes: &[Node]) -> Evidence {
    let lanes = |node: &Node| {
        let lanes = node.gpus.pairs.iter().enumerate();
        offers(
            node,
            lanes.map(|(lane, it)| {
                ((it.port, MemoryKind::Gpu { pair: lane, choice: PathChoice::Preferred }), 0)
            }),
        )
    };
    let mut evidence = Evidence::new(nodes.into());
    evidence.full = world.request.depth == Depth::Full;
    evidence.may_degrade = world.request.on_failure == OnFailure::Degrade;
    evidence.record_offers(&nodes.iter().map(lanes).collect::<Vec<_>>());
    evidence
}

pub fn run(world: &World) -> Run {
    let nodes: Vec<_> = (0..world.nodes.len()).map(|node| world.read_node(node)).collect();
    let mut probes = Probes {
        world,
        evidence: [(); 2].map(|()| first_gather(world, &nodes)),
        nodes,
        agreed: true,
        now: Duration::from_secs(1),
        gathers: 0,
        rounds_of_proof: 0,
        wardens: Wardens::new(world, 0),
        editions: Vec::new(),
        words: Vec::new(),
    };
    let is_done = probes.check().and_then(|()| probes.gather(0)).is_ok();
    let (ended, heard_until) = (probes.now, probes.now.min(patience(world.config.timeout)));
    let call = probes.roll_call(heard_until, is_done);
    let (is_complete, names) =
        (call.complete(world.nodes.len()), world.nodes.iter().map(|it| it.name.clone()));
    let gaps =
        if is_complete { Vec::new() } else { call.explain_delay(&names.collect::<Vec<_>>(), heard_until) };

    let (mut report, site) = (call.into_report(gaps, &[]), &world.config.steps);
    let given = DecisionInput { request: world.request, site, jobs: &[], variable: &|_| None };
    let order = TaskOrder::parse(&decide(&mut report, &given).to_string());
    let task = |node: &Node| match order.as_ref()? {
        TaskOrder::Start => Some(None),
        TaskOrder::Refuse => None,
        TaskOrder::Degrade(it) => {
            Some(it.variables(&node.name, &|_| None).ok()?.pop().map(|setting| setting.1))
        }
    };
    let Probes { wardens, agreed: probes_agreed, rounds_of_proof, .. } = probes;
    let (tasks, has_tampered) = (world.nodes.iter().map(task).collect(), wardens.has_tampered);
    Run {
        report,
        slurm: wardens.slurm,
        tasks,
        probes_agreed,
        is_complete,
        ended,
        rounds_of_proof,
        has_tampered,
    }
}
