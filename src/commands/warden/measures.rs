//! Draining or annotating this node, within the site's caps.

use anyhow::Result;

use super::Warden;
use crate::adapters::log::syslog;
use crate::pure::draining::{Conviction, Measure, Ruling, decide};

impl Warden {
    pub(super) fn act(&self, conviction: &Conviction) -> Ruling {
        let reason = conviction.reason(self.arguments.job);
        let ruling = self
            .take_measure(conviction.doubt.as_deref(), &reason)
            .unwrap_or_else(|error| Ruling::Left(format!("{error:#}")));
        syslog(&format!("{}: {reason}: {ruling:?}", self.arguments.node));
        ruling
    }

    fn take_measure(&self, doubt: Option<&str>, reason: &str) -> Result<Ruling> {
        let (scontrol, node) = (self.scontrol(), &self.arguments.node);
        let drained = if doubt.is_none() { scontrol.count_our_drains(self.arguments.job).ok() } else { None };
        // Read last: Slurm has no conditional update, so keep the gap before writing short.
        let standing = scontrol.standing(node)?;
        match decide(doubt, &self.config.drain, &standing, drained) {
            Measure::Drain => {
                scontrol.drain(node, reason)?;
                match self.step_back(reason) {
                    Some(cap) => self.take_measure(Some(cap), reason),
                    None => Ok(Ruling::Drained),
                }
            }
            Measure::Annotate(why) => scontrol.annotate(node, reason).map(|()| Ruling::Annotated(why)),
            Measure::Leave(why) => Ok(Ruling::Left(why)),
            Measure::AlreadyDrained => Ok(Ruling::AlreadyDrained),
        }
    }

    /// Wardens that count at the same moment all find room, so each counts again once it has drained.
    /// Gives the cap for which the drain was taken back.
    fn step_back(&self, reason: &str) -> Option<&'static str> {
        let (scontrol, node) = (self.scontrol(), &self.arguments.node);
        let cap = scontrol.count_our_drains(self.arguments.job).ok()?.excess(&self.config.drain)?;
        let still_ours = scontrol.standing(node).ok()?.reason?.starts_with(reason);
        (still_ours && scontrol.undrain(node).is_ok()).then_some(cap)
    }
}
