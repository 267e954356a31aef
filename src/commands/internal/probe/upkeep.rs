//! What a probe asks of its warden about its own node: its bridges, its comment, its history and its baseline.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::{Probe, rulings_in};
use crate::adapters::node::boot_id;
use crate::adapters::os::clock::time_left;
use crate::commands::shared::check::Check;
use crate::commands::shared::checkup::Pending;
use crate::pure::blame::Judgement;
use crate::pure::checkup::Checkup;
use crate::pure::evidence::Evidence;
use crate::pure::finding::{Concern, Severity};
use crate::pure::launch::roll_call::Word;
use crate::pure::node::annotation::is_outdated;
use crate::pure::node::place::Seat;
use crate::pure::topology::Role;
use crate::pure::warden::petition::{FromWarden, ToWarden};

/// Keeping the node's history and comment is not worth holding up a job for longer.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

impl Probe {
    /// Also says whether the node needs a new baseline.
    pub(super) fn finish_checkup(&mut self, pending: Option<Pending>) -> (Checkup, bool) {
        let finished = pending.and_then(Pending::finish).map(|(mut reading, diagnosis)| {
            let unread = reading.inspected().unread_bridges();
            let by = Instant::now() + time_left(self.deadline) / 3;
            if !unread.is_empty()
                && let Some(FromWarden::Bridges(words)) = self.warden.ask(&ToWarden::ReadBridges(unread), by)
            {
                reading.condition.acs.extend(words);
            }
            (Checkup::of(&reading.inspected(), diagnosis), reading.condition.needs_new_baseline())
        });
        let finished = finished.unwrap_or_default();
        Word::of_checkup(&finished.0).iter().for_each(|word| self.say(word));
        finished
    }

    /// Keeps the node's comment true to its inspection. `launch` lets only a few nodes call the controller.
    pub(super) fn annotate(
        &mut self,
        evidence: &Evidence,
        me: usize,
        judgement: &Judgement,
        checkup: &Checkup,
        input: &Receiver<String>,
    ) {
        let node = &evidence.nodes[me];
        let is_taken = judgement.referrals.iter().any(|it| it.subject.seat.node == me)
            || judgement
                .findings
                .iter()
                .any(|it| it.node.as_ref() == Some(&node.name) && it.severity == Severity::Fail);
        match (checkup.ailment(), &node.annotation) {
            _ if is_taken || node.reports_only => {}
            (None, Some(old)) if old.concern == Concern::Setting && checkup.is_complete => {
                self.ask_briefly(&ToWarden::Outdated);
            }
            (Some(ailment), None) => {
                self.say(&Word::AsksToAnnotate);
                let by = self.deadline.min(Instant::now() + self.upkeep_patience);
                if std::iter::from_fn(|| input.recv_timeout(time_left(by)).ok()).any(|name| name == self.name)
                {
                    let is_it = |seat: &Seat| {
                        seat.node == me && Some(&evidence.port(*seat).id) == ailment.port.as_ref()
                    };
                    let rail = evidence.rails.iter().position(|rail| rail.iter().any(is_it));
                    let number = rail.and_then(|rail| evidence.number_of(rail).try_into().ok());
                    let request = ToWarden::Ailing { rail: number.unwrap_or(0) };
                    let rulings = rulings_in(self.warden.ask(&request, self.deadline));
                    rulings.into_iter().for_each(|(_, ruling)| self.say(&Word::Annotated(ruling)));
                }
            }
            _ => {}
        }
    }

    /// Once a node's ports and GPUs are all known, a healthy check has its warden write nothing but a baseline, twice a day.
    pub(super) fn keep_up(
        &mut self,
        check: &Check,
        me: usize,
        judgement: &Judgement,
        needs_baseline: bool,
        timeout: Duration,
    ) {
        let Check { evidence, machine, .. } = check;
        let proven = evidence.seats_of(me).filter(|&seat| evidence.proven(seat)).map(|it| evidence.port(it));
        let new = proven
            .filter(|port| port.role == Role::Rail && machine.history.would_learn(&machine.present, port));
        let new: Vec<_> = new.map(|port| port.id.clone()).collect();
        // Loopback does not show that a port is cabled as a rail.
        if (!new.is_empty() || !machine.misremembered().is_empty()) && evidence.nodes.len() > 1 {
            self.ask_briefly(&ToWarden::Carried(new));
        }
        if is_outdated(evidence, &judgement.findings, me) && self.ask_briefly(&ToWarden::Outdated).is_none() {
            self.say(&Word::Mishap("its warden did not clear its comment in time".into()));
        }
        // The warden's try must not make a check that has finished late.
        if time_left(self.deadline) > timeout / 4 {
            self.tell_warden_of_new_gpus(check, me, Instant::now() + timeout / 4);
        }
        if needs_baseline {
            self.ask_briefly(&ToWarden::RenewBaseline);
        }
        if self.warden.was_asked
            && let Some(FromWarden::Mishap(Some(what))) = self.ask_briefly(&ToWarden::AnyMishap)
        {
            self.say(&Word::Mishap(what));
        }
    }

    fn ask_briefly(&mut self, request: &ToWarden) -> Option<FromWarden> {
        self.warden.ask(request, self.deadline.min(Instant::now() + self.upkeep_patience))
    }

    fn tell_warden_of_new_gpus(&mut self, check: &Check, me: usize, deadline: Instant) {
        let (Check { evidence, machine, .. }, boot) = (check, boot_id());
        let places = evidence.seats_of(me).flat_map(|seat| seat.gpu_places(&evidence.nodes));
        let new = places.filter(|&place| evidence.gpu.working(place).is_some()).filter_map(|place| {
            let (port, lane) = (evidence.port(place.seat), place.lane(&evidence.nodes)?);
            let is_new =
                !lane.known && machine.history.would_learn_gpu(&machine.present, port, &lane.gpu, &boot);
            is_new.then(|| (port.id.clone(), lane.gpu.clone()))
        });
        let new: Vec<_> = new.collect();
        if !new.is_empty() {
            self.warden.ask(&ToWarden::TryGpus(new), deadline);
        }
    }
}
