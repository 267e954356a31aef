//! Keeping the node's history and its comment true. What goes wrong here changes no verdict.

use anyhow::{Result, anyhow};
use fabric_check_core::model::fabric::{LinkState, PortId};
use fabric_check_core::model::layout::{PlacedPort, Role};
use fabric_check_core::warden::journal::{Event, JournalEntry, PortNote};

use super::{Arguments, PortCounters, Warden};
use crate::sys::os::clock::unix_time;
use crate::sys::os::log::syslog;

impl Warden {
    /// By its own counters; `None` for a port that has none.
    fn has_carried(&self, id: &PortId) -> Option<bool> {
        Some(self.counters.get(id)?.packets.growth()? > 0 && self.sysfs.state(id) == LinkState::Active)
    }

    /// Only rails, or a user could make any port one that must work by selecting it once.
    pub(super) fn record(&self, claimed: &[PortId]) -> Result<()> {
        let (machine, _) = self.read_node()?;
        let rails = machine.layout.ports.iter().filter(|port| port.role == Role::Rail).map(|port| &port.id);
        let carried = rails.filter(|id| claimed.contains(id) && self.has_carried(id) == Some(true));
        let (carried, others): (Vec<_>, _) = (carried.cloned().collect(), machine.non_rails_in_history());
        if carried.is_empty() && others.is_empty() {
            return Ok(());
        }
        self.state.update_history(|history| {
            history.remember(&machine.present, &carried);
            history.forget(&machine.present, &others);
        })
    }

    /// Few jobs would ever test another port again, so a comment on one lasts only until the rails pass.
    fn awaits_traffic(&self, id: &PortId) -> Result<bool> {
        let is_it =
            |port: &PlacedPort| port.id == *id && matches!(port.role, Role::Storage | Role::Management);
        Ok(self.has_carried(id) == Some(false) && !self.read_node()?.0.layout.ports.iter().any(is_it))
    }

    pub(super) fn clear_comment(&self) -> Result<()> {
        self.ensure_enabled()?;
        let Some(annotation) = self.state.history().annotation else { return Ok(()) };
        let mut drainer = self.drainer.borrow_mut();
        if !drainer.may_act() || annotation.port.map_or(Ok(false), |id| self.awaits_traffic(&id))? {
            return Ok(());
        }
        drainer
            .clear_comment(&self.controller())
            .map_err(|why| anyhow!("cannot clear its comment: {why}"))?;
        self.state.update_history(|history| history.annotation = None)
    }

    /// Logs what has been done since the last call, and notes a new comment.
    pub(super) fn write_up(&self) -> Result<()> {
        let mut drainer = self.drainer.borrow_mut();
        let deeds = std::mem::take(&mut drainer.journal_entries);
        deeds.iter().for_each(|deed| {
            syslog(&format!("{}, in job {}: {}", self.arguments.node, self.arguments.job, deed.line()))
        });
        let events: Vec<_> = deeds.into_iter().map(|deed| self.event(deed)).collect();
        let recorded = self.state.add_to_journal(events);
        let noted = drainer
            .annotation
            .take()
            .map(|it| self.state.update_history(|history| history.annotation = Some(it)));
        noted.unwrap_or(Ok(())).and(recorded)
    }

    fn event(&self, deed: JournalEntry) -> Event {
        let note = |(id, since): (&PortId, &PortCounters)| PortNote {
            device: id.device.clone(),
            port: id.number,
            state: self.sysfs.state(id).name().into(),
            packets: since.packets.growth(),
            link_drops: since.drops.growth(),
        };
        let Arguments { job, step, uid, .. } = self.arguments;
        Event {
            time: unix_time(),
            job,
            step,
            user: uid,
            entry: deed,
            ports: self.counters.iter().map(note).collect(),
        }
    }
}
