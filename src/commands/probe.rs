//! A task of the sibling step. It runs as the job's user, and tells `launch` what happens.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::print;
use super::survey::{Survey, node_name};
use crate::adapters::exchange::{Gather, Team};
use crate::adapters::process::input_ends_by;
use crate::adapters::warden_link::{FromWarden, ToWarden, WardenLink};
use crate::pure::blame::{Ground, Referral, judge};
use crate::pure::confirm::Docket;
use crate::pure::draining::Ruling;
use crate::pure::evidence::Evidence;
use crate::pure::port::{PortId, Seat};
use crate::pure::report::Report;
use crate::pure::roll_call::{HEARTBEAT, Word};
use crate::pure::schedule::next_round;
use crate::pure::session::GATHERS;

/// Keeping the node's history is not worth holding up a job for longer.
const HISTORY_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[arg(long)]
    config: Option<PathBuf>,
}

struct Probe {
    name: String,
    deadline: Instant,
    warden: WardenLink,
}

pub fn main(arguments: &Arguments) {
    let mut probe = Probe {
        name: node_name(),
        deadline: Instant::now() + arguments.timeout,
        warden: WardenLink::inherited(),
    };
    let team = start_heartbeat(&probe.name).and_then(|on_stage| Team::join(probe.deadline, on_stage));
    let (result, team) = match team {
        Ok(mut team) => (probe.check(&mut team, arguments), Some(team)),
        Err(error) => (Err(error), None),
    };
    probe.say(&result.map_or_else(|error| Word::GaveUp(format!("{error:#}")), |()| Word::Done));
    drop(team);
}

/// Returns the function through which the stage is set.
fn start_heartbeat(name: &str) -> Result<Box<dyn Fn(u32)>> {
    let stage = Arc::new(AtomicU32::new(0));
    let (name, latest) = (name.to_owned(), stage.clone());
    thread::Builder::new().spawn(move || {
        loop {
            print(&Word::Stage(latest.load(Ordering::Relaxed)).line(&name));
            thread::sleep(HEARTBEAT);
        }
    })?;
    Ok(Box::new(move |now| stage.store(now, Ordering::Relaxed)))
}

impl Probe {
    fn say(&self, word: &Word) {
        print(&word.line(&self.name));
    }

    fn check(&mut self, team: &mut Team, arguments: &Arguments) -> Result<()> {
        let config = crate::settings::load(arguments.config.as_deref())?;
        // Slurm 22.05's fence hangs if data reaches a node that is still starting its task.
        anyhow::ensure!(input_ends_by(self.deadline)?, "not every probe started in time");
        let mut survey = Survey::begin(team, &config, self.deadline)?;
        let Some(me) = team.position() else { anyhow::bail!("two probes have the node name {}", self.name) };
        self.tell_warden_of_new_ports(&survey.evidence, me, ToWarden::Watch, |seat| {
            survey.evidence.port(seat).usable()
        });

        // What is established reaches `launch` at once, in case a later all-gather never ends.
        let referrals = loop {
            survey.advance(team)?;
            let evidence = &survey.evidence;
            let judgement = judge(evidence, config.drain.max_per_step);
            // Every probe has the same report. Two send it, so that losing one does not lose it.
            if me == 0 || me + 1 == evidence.nodes.len() {
                let report = Report::of(evidence, judgement.findings);
                Word::of_report(&report, evidence.rounds).iter().for_each(|word| self.say(word));
            }
            if next_round(evidence).is_empty() {
                break judgement.referrals;
            }
        };
        let evidence = survey.end();
        self.tell_warden_of_new_ports(&evidence, me, ToWarden::Carried, |seat| evidence.proven(seat));

        let own = || referrals.iter().filter(|referral| referral.subject.node == me);
        let docket = Docket::draw_up(&evidence, &referrals);
        let rulings = if docket.cases.is_empty() { Vec::new() } else { self.relay(team, &evidence, docket)? };
        for referral in own() {
            let ruling = match referral.ground {
                Ground::Link => self.refer_link(&evidence, referral),
                Ground::Traffic(_) => {
                    rulings.iter().find(|it| usize::from(it.0) == referral.rail).map(|it| it.1.clone())
                }
            };
            let ruling = ruling.unwrap_or_else(|| Ruling::Unconfirmed("no warden examined it".into()));
            self.say(&Word::Ruled(referral.rail, ruling));
        }
        Ok(())
    }

    /// Once a node's ports are all known, a healthy check asks nothing of its warden.
    fn tell_warden_of_new_ports(
        &mut self,
        evidence: &Evidence,
        me: usize,
        request: fn(Vec<PortId>) -> ToWarden,
        chosen: impl Fn(Seat) -> bool,
    ) {
        let new = evidence.seats_of(me).filter(|&seat| !evidence.port(seat).known && chosen(seat));
        let new: Vec<_> = new.map(|seat| evidence.port(seat).id.clone()).collect();
        // Loopback does not show that a port is cabled as a rail.
        if !new.is_empty() && evidence.nodes.len() > 1 {
            self.warden.ask(&request(new), self.deadline.min(Instant::now() + HISTORY_PATIENCE));
        }
    }

    fn refer_link(&mut self, evidence: &Evidence, referral: &Referral) -> Option<Ruling> {
        let port = evidence.port(referral.subject).id.clone();
        let request =
            ToWarden::NoLink { port, rail: referral.rail.try_into().ok()?, may_drain: referral.may_drain };
        match self.warden.ask(&request, self.deadline)? {
            FromWarden::Rulings(mut rulings) => Some(rulings.pop()?.1),
            _ => None,
        }
    }

    /// Carries the wardens' sealed messages. Every probe joins every all-gather, with nothing to say
    /// if its warden takes no part, or has stopped.
    fn relay(&mut self, team: &mut Team, evidence: &Evidence, docket: Docket) -> Result<Vec<(u8, Ruling)>> {
        let place = |name: &String| evidence.nodes.iter().position(|node| node.name == *name);
        let members: Vec<_> = docket.members.iter().filter_map(|member| place(&member.name)).collect();
        let takes_part = docket.position(&self.name).is_some();
        let mut answer =
            takes_part.then(|| self.warden.ask(&ToWarden::Confirm(docket), self.deadline)).flatten();
        for _ in 0..GATHERS {
            let own = match &answer {
                Some(FromWarden::Contribution(sealed)) => Some(sealed.clone()),
                _ => None,
            };
            let all = team.gather(&own)?;
            if own.is_some() {
                let theirs = members.iter().map(|&member| all[member].clone().unwrap_or_default()).collect();
                answer = self.warden.ask(&ToWarden::Gathered(theirs), self.deadline);
            }
        }
        Ok(match answer {
            Some(FromWarden::Rulings(rulings)) => rulings,
            _ => Vec::new(),
        })
    }
}
