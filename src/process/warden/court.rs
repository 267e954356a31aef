//! The wardens' all-gather, whose sealed messages the probes carry.

use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use fabric_check_core::warden::confirm::{ConfirmPlan, Member};
use fabric_check_core::warden::request::{WardenReply, WardenRequest};
use fabric_check_core::warden::session::{Context, Envelope, Session};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Arguments, Warden};
use crate::sys::exchange::Gather;
use crate::sys::warden::seal::Seal;

pub(super) struct Court<'a> {
    warden: &'a Warden,
    docket: &'a ConfirmPlan,
    me: usize,
    seal: Seal,
    session: Session,
}

impl Gather for Court<'_> {
    fn position(&self) -> Option<usize> {
        Some(self.me)
    }

    fn gather<T: Serialize + DeserializeOwned>(&mut self, own: &T) -> Result<Vec<T>> {
        let Warden { probe, config, deadline, .. } = self.warden;
        // Evidence that was held back may be about a fault that has since been repaired.
        let deadline = (Instant::now() + config.timeout / 3).min(*deadline);
        let own = self.session.wrap(postcard::to_stdvec(own)?);
        probe.send(&WardenReply::Contribution(self.seal.seal(&postcard::to_stdvec(&own)?)?), deadline)?;
        let Some(WardenRequest::Gathered(sealed)) = self.warden.next_request(deadline) else {
            bail!("the other wardens' messages did not come in time")
        };

        let open = |(index, (sealed, member)): (usize, (&Vec<u8>, &Member))| -> Result<Envelope> {
            if index == self.me {
                return Ok(own.clone());
            }
            ensure!(!sealed.is_empty(), "the warden of {} took no part", member.name);
            let opened = self.seal.open(sealed).and_then(|bytes| Ok(postcard::from_bytes(&bytes)?));
            opened.with_context(|| format!("the message from {} is not authentic", member.name))
        };
        let envelopes =
            sealed.iter().zip(&self.docket.members).enumerate().map(open).collect::<Result<_>>()?;
        let bodies = self.session.unwrap_all(envelopes).map_err(|why| anyhow!(why))?;
        bodies.iter().map(|body| Ok(postcard::from_bytes(body)?)).collect()
    }
}

impl Warden {
    pub(super) fn open_court<'a>(&'a self, docket: &'a ConfirmPlan, me: usize) -> Result<Court<'a>> {
        let seal = Seal::new(&self.config.warden)?;
        let Arguments { cluster, uid, step, .. } = &self.arguments;
        let context = Context { cluster: cluster.clone(), user: *uid, step: *step, plan: docket.clone() };
        let mut nonce = [0; 16];
        getrandom::fill(&mut nonce)?;
        Ok(Court { warden: self, docket, me, seal, session: Session::new(context, me, nonce) })
    }
}
