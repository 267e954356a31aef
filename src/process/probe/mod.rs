//! A task of the sibling step. It runs as the job's user, and tells `launch` what happens.

mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fabric_check_contract::config::Config;
use fabric_check_core::check::blame::{Assessment, assess};
use fabric_check_core::check::confirm_request::{ConfirmMethod, ConfirmRequest};
use fabric_check_core::check::evidence::Evidence;
use fabric_check_core::check::plan::is_worth_measuring;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::model::drain::{DrainOutcome, FaultKey};
use fabric_check_core::model::phases::Phase;
use fabric_check_core::report::Report;
use fabric_check_core::step::tracker::{HEARTBEAT, ProbeMessage};
use fabric_check_core::warden::confirm::ConfirmPlan;
use fabric_check_core::warden::request::{WardenReply, WardenRequest};

use super::check::{Check, Scope};
use crate::sys::exchange::{Communicator, Gather};
use crate::sys::node::identity::node_name;
use crate::sys::os::clock::time_left;
use crate::sys::os::process::input_lines;
use crate::sys::os::stopwatch::{self, timed};
use crate::sys::output::print;
use crate::sys::warden::link::WardenLink;

/// Kept back from the warden, for the all-gathers that are left and the verdict.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[arg(long)]
    full: bool,
    #[arg(long)]
    degrade: bool,
    #[arg(long)]
    config: Option<PathBuf>,
    #[arg(long, value_parser = |text: &str| serde_json::from_str::<Application>(text))]
    application: Option<Application>,
}

struct Probe {
    name: String,
    /// Until when a warden is waited for.
    deadline: Instant,
    warden: WardenLink,
    upkeep_patience: Duration,
    editions: usize,
}

pub fn main(arguments: &Arguments) {
    let start = Instant::now();
    let mut probe = Probe {
        name: node_name(),
        deadline: start + arguments.timeout,
        warden: WardenLink::inherited(),
        upkeep_patience: upkeep::PATIENCE,
        editions: 0,
    };
    let team = start_heartbeat(&probe.name).and_then(|on_stage| Communicator::join(probe.deadline, on_stage));
    let (result, team) = match team {
        Ok(mut team) => (probe.check(&mut team, arguments), Some(team)),
        Err(error) => (Err(error), None),
    };
    probe.say(&result.map_or_else(
        |error| ProbeMessage::GaveUp(format!("{error:#}")),
        |()| ProbeMessage::Done(stopwatch::read(start)),
    ));
    drop(team);
}

/// Returns the function through which the stage is set.
fn start_heartbeat(name: &str) -> Result<Box<dyn Fn(u32)>> {
    let stage = Arc::new(AtomicU32::new(0));
    let (name, latest) = (name.to_owned(), stage.clone());
    thread::Builder::new().spawn(move || {
        loop {
            print(&ProbeMessage::Stage(latest.load(Ordering::Relaxed)).line(&name));
            thread::sleep(HEARTBEAT);
        }
    })?;
    Ok(Box::new(move |now| stage.store(now, Ordering::Relaxed)))
}

impl Probe {
    fn say(&self, word: &ProbeMessage) {
        print(&word.line(&self.name));
    }

    fn check(&mut self, team: &mut Communicator, arguments: &Arguments) -> Result<()> {
        let config = fabric_check_contract::load(arguments.config.as_deref())?.for_node(&self.name);
        self.upkeep_patience = upkeep::PATIENCE;
        // Slurm 22.05's fence hangs if data reaches a node that is still starting its task.
        let input = input_lines()?;
        let left = match timed(Phase::Exchange, || input.recv_timeout(time_left(self.deadline))) {
            Err(RecvTimeoutError::Timeout) => bail!("not every probe started in time"),
            line => line.unwrap_or_default(),
        };
        // Sooner than our own deadline, by the time that this step took to start.
        let awaited_until = humantime::parse_duration(&left).map_or(self.deadline, |it| Instant::now() + it);
        let application = Application { in_step: true, ..arguments.application.clone().unwrap_or_default() };
        let scope = Scope { full: arguments.full, every_rail: false };
        let mut check = Check::begin(team, &config, application, scope, awaited_until)?;
        (check.evidence.may_degrade, check.evidence.has_wardens) = (arguments.degrade, true);
        let Some(me) = team.position() else { bail!("two probes have the node name {}", self.name) };
        self.deadline = awaited_until.checked_sub(TIME_TO_FINISH).unwrap_or(awaited_until);

        let speaker = (me == 0 && arguments.full).then(|| self.name.clone());
        let mut announce = |doing| {
            if let Some(name) = &speaker {
                print(&ProbeMessage::Doing(doing).line(name));
            }
        };
        let mut latest = None;
        while check.prove(team, &mut announce)? {
            latest = Some(self.publish(&check.evidence, me, &config));
        }
        let mut judgement = latest.unwrap_or_else(|| self.publish(&check.evidence, me, &config));
        // Before the wardens, to whom the doctor's processes would be the user's, holding the ports.
        let (checkup, needs_baseline) = timed(Phase::Inspect, || self.finish_checkup(check.checkup.take()));
        timed(Phase::Confirm, || {
            self.refer(team, &mut check, me, &judgement.confirm_requests, &mut announce)
        })?;
        if is_worth_measuring(&check.evidence, &judgement.findings) && check.measure(team, &mut announce)? {
            let earlier = std::mem::replace(&mut judgement, self.publish(&check.evidence, me, &config));
            let referrals = judgement.confirm_requests_since(&earlier);
            timed(Phase::Confirm, || self.refer(team, &mut check, me, &referrals, &mut announce))?;
        }
        timed(Phase::Upkeep, || {
            check.crew.dismiss();
            self.annotate(&check.evidence, me, &judgement, &checkup, &input);
            self.keep_up(&check, me, &judgement, needs_baseline, config.timeout);
        });
        Ok(())
    }

    /// What is established reaches `launch` at once, in case a later all-gather never ends.
    fn publish(&mut self, evidence: &Evidence, me: usize, config: &Config) -> Assessment {
        let judgement = assess(evidence, config.drain.max_per_step);
        self.editions += 1;
        // Every probe has the same report. Two send it, so that losing one does not lose it.
        if me == 0 || me + 1 == evidence.nodes.len() {
            let report = Report::of(evidence, judgement.findings.clone());
            ProbeMessage::of_report(&report, self.editions).iter().for_each(|word| self.say(word));
        }
        judgement
    }

    fn refer(
        &mut self,
        team: &mut Communicator,
        check: &mut Check,
        me: usize,
        referrals: &[ConfirmRequest],
        announce: &mut dyn FnMut(String),
    ) -> Result<()> {
        let (evidence, docket) = (&check.evidence, ConfirmPlan::new(&check.evidence, referrals));
        if docket.len() > 0 {
            announce("having the findings confirmed".into());
            // To a warden, our own workers would be the user's processes holding the ports.
            check.crew.dismiss();
            let subjects = docket.position(&self.name).into_iter().flat_map(|it| docket.suspects(it));
            let matters: Vec<_> = subjects.map(|subject| subject.1).collect();
            let rulings = self.relay(team, evidence, docket)?;
            matters.into_iter().for_each(|matter| self.tell_ruling(matter, &rulings));
        }
        for referral in referrals.iter().filter(|it| it.suspect.port_ref.node == me && it.is_local()) {
            let &ConfirmRequest { rail, may_drain, .. } = referral;
            let request = if referral.method == ConfirmMethod::RailCount {
                WardenRequest::TooFewRails { rail, may_drain }
            } else {
                WardenRequest::NoLink {
                    port: evidence.port(referral.suspect.port_ref).id.clone(),
                    rail,
                    may_drain,
                }
            };
            let rulings = rulings_in(self.warden.ask(&request, self.deadline));
            self.tell_ruling(referral.fault_key(&evidence.nodes), &rulings);
        }
        Ok(())
    }

    fn tell_ruling(&self, matter: FaultKey, rulings: &[(FaultKey, DrainOutcome)]) {
        let ruling = rulings.iter().find(|it| it.0 == matter).map(|it| it.1.clone());
        self.say(&ProbeMessage::Ruled(
            matter,
            ruling.unwrap_or(DrainOutcome::Unconfirmed("no warden examined it".into())),
        ));
    }

    /// Carries the wardens' sealed messages. Every probe joins every all-gather, with nothing to say
    /// if its warden takes no part, or has stopped.
    fn relay(
        &mut self,
        team: &mut Communicator,
        evidence: &Evidence,
        docket: ConfirmPlan,
    ) -> Result<Vec<(FaultKey, DrainOutcome)>> {
        let place = |name: &String| evidence.nodes.iter().position(|node| node.name == *name);
        let members: Vec<_> = docket.members.iter().filter_map(|member| place(&member.name)).collect();
        let (takes_part, gathers) = (docket.position(&self.name).is_some(), docket.gathers());
        let mut answer =
            takes_part.then(|| self.warden.ask(&WardenRequest::Confirm(docket), self.deadline)).flatten();
        for _ in 0..gathers {
            let own = match &answer {
                Some(WardenReply::Contribution(sealed)) => Some(sealed.clone()),
                _ => None,
            };
            let all = team.gather(&own)?;
            if own.is_some() {
                let theirs = members.iter().map(|&member| all[member].clone().unwrap_or_default()).collect();
                answer = self.warden.ask(&WardenRequest::Gathered(theirs), self.deadline);
            }
        }
        Ok(rulings_in(answer))
    }
}

fn rulings_in(answer: Option<WardenReply>) -> Vec<(FaultKey, DrainOutcome)> {
    match answer {
        Some(WardenReply::Outcomes(rulings)) => rulings,
        _ => Vec::new(),
    }
}
