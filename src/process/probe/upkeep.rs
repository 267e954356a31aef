//! What a probe asks of its warden about its own node: its bridges, its comment, its history and its baseline.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use fabric_check_core::check::blame::Assessment;
use fabric_check_core::check::comment::is_comment_outdated;
use fabric_check_core::check::evidence::Evidence;
use fabric_check_core::model::finding::{FaultKind, Severity};
use fabric_check_core::model::layout::Role;
use fabric_check_core::model::port_ref::PortRef;
use fabric_check_core::report::inspection::NodeInspection;
use fabric_check_core::step::tracker::ProbeMessage;
use fabric_check_core::warden::request::{WardenReply, WardenRequest};

use super::{Probe, rulings_in};
use crate::process::check::Check;
use crate::sys::inspection::Pending;
use crate::sys::node::boot_id;
use crate::sys::os::clock::time_left;

/// Keeping the node's history and comment is not worth holding up a job for longer.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

impl Probe {
    /// Also says whether the node needs a new baseline.
    pub(super) fn finish_checkup(&mut self, pending: Option<Pending>) -> (NodeInspection, bool) {
        let finished = pending.and_then(Pending::finish).map(|(mut reading, diagnosis)| {
            let unread = reading.as_input().unread_bridges();
            let by = Instant::now() + time_left(self.deadline) / 3;
            if !unread.is_empty()
                && let Some(WardenReply::Bridges(words)) =
                    self.warden.ask(&WardenRequest::ReadBridges(unread), by)
            {
                reading.readings.acs.extend(words);
            }
            (NodeInspection::of(&reading.as_input(), diagnosis), reading.readings.needs_new_baseline())
        });
        let finished = finished.unwrap_or_default();
        ProbeMessage::of_checkup(&finished.0).iter().for_each(|word| self.say(word));
        finished
    }

    /// Keeps the node's comment true to its inspection. `launch` lets only a few nodes call the controller.
    pub(super) fn annotate(
        &mut self,
        evidence: &Evidence,
        me: usize,
        judgement: &Assessment,
        checkup: &NodeInspection,
        input: &Receiver<String>,
    ) {
        let node = &evidence.nodes[me];
        let is_taken = judgement.confirm_requests.iter().any(|it| it.suspect.port_ref.node == me)
            || judgement
                .findings
                .iter()
                .any(|it| it.node.as_ref() == Some(&node.name) && it.severity == Severity::Fail);
        match (checkup.fault_to_annotate(), &node.annotation) {
            _ if is_taken || node.reports_only => {}
            (None, Some(old)) if old.concern == FaultKind::Setting && checkup.is_complete => {
                self.ask_briefly(&WardenRequest::ClearComment);
            }
            (Some(ailment), None) => {
                self.say(&ProbeMessage::AsksToAnnotate);
                let by = self.deadline.min(Instant::now() + self.upkeep_patience);
                if std::iter::from_fn(|| input.recv_timeout(time_left(by)).ok()).any(|name| name == self.name)
                {
                    let is_it = |seat: &PortRef| {
                        seat.node == me && Some(&evidence.port(*seat).id) == ailment.port.as_ref()
                    };
                    let rail = evidence.rails.iter().position(|rail| rail.iter().any(is_it));
                    let number = rail.and_then(|rail| evidence.rail_number(rail).try_into().ok());
                    let request = WardenRequest::AnnotateInspection { rail: number.unwrap_or(0) };
                    let rulings = rulings_in(self.warden.ask(&request, self.deadline));
                    rulings.into_iter().for_each(|(_, ruling)| self.say(&ProbeMessage::Annotated(ruling)));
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
        judgement: &Assessment,
        needs_baseline: bool,
        timeout: Duration,
    ) {
        let Check { evidence, machine, .. } = check;
        let proven = evidence.ports_of(me).filter(|&seat| evidence.proven(seat)).map(|it| evidence.port(it));
        let new = proven
            .filter(|port| port.role == Role::Rail && machine.history.is_new_rail(&machine.present, port));
        let new: Vec<_> = new.map(|port| port.id.clone()).collect();
        // Loopback does not show that a port is cabled as a rail.
        if (!new.is_empty() || !machine.non_rails_in_history().is_empty()) && evidence.nodes.len() > 1 {
            self.ask_briefly(&WardenRequest::RecordRails(new));
        }
        if is_comment_outdated(evidence, &judgement.findings, me)
            && self.ask_briefly(&WardenRequest::ClearComment).is_none()
        {
            self.say(&ProbeMessage::Mishap("its warden did not clear its comment in time".into()));
        }
        // The warden's try must not make a check that has finished late.
        if time_left(self.deadline) > timeout / 4 {
            self.tell_warden_of_new_gpus(check, me, Instant::now() + timeout / 4);
        }
        if needs_baseline {
            self.ask_briefly(&WardenRequest::RenewBaseline);
        }
        if self.warden.was_asked
            && let Some(WardenReply::UpkeepError(Some(what))) =
                self.ask_briefly(&WardenRequest::FirstUpkeepError)
        {
            self.say(&ProbeMessage::Mishap(what));
        }
    }

    fn ask_briefly(&mut self, request: &WardenRequest) -> Option<WardenReply> {
        self.warden.ask(request, self.deadline.min(Instant::now() + self.upkeep_patience))
    }

    fn tell_warden_of_new_gpus(&mut self, check: &Check, me: usize, deadline: Instant) {
        let (Check { evidence, machine, .. }, boot) = (check, boot_id());
        let places = evidence.ports_of(me).flat_map(|seat| seat.gpu_memories(&evidence.nodes));
        let new = places.filter(|&place| evidence.gpu.working(place).is_some()).filter_map(|place| {
            let (port, lane) = (evidence.port(place.port_ref), place.pair(&evidence.nodes)?);
            let is_new =
                !lane.expected && machine.history.is_untried_gpu(&machine.present, port, &lane.gpu, &boot);
            is_new.then(|| (port.id.clone(), lane.gpu.clone()))
        });
        let new: Vec<_> = new.collect();
        if !new.is_empty() {
            self.warden.ask(&WardenRequest::TryGpus(new), deadline);
        }
    }
}
