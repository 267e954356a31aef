//! The wardens' all-gather. The probes carry its messages, so each is sealed by root and bound to the session.

use anyhow::{Context as _, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::action::WardenAction;
use super::state::{Warden, WardenSettings};
use crate::check::round::exchange::{Exchange, Topic};
use crate::warden::confirm::ConfirmPlan;
use crate::warden::request::{Contribution, WardenReply, WardenRequest};
use crate::warden::session::{Context, Envelope, Session};

pub(super) struct WardenExchange<'a> {
    warden: &'a Warden<'a>,
    plan: &'a ConfirmPlan,
    me: usize,
    session: Session,
}

impl<'a> WardenExchange<'a> {
    pub async fn begin(warden: &'a Warden<'a>, plan: &'a ConfirmPlan, me: usize) -> Result<Self> {
        let nonce = warden.io.request(WardenAction::BeginSession).await?;
        let WardenSettings { cluster, user, step, .. } = &warden.settings;
        let context = Context { cluster: cluster.clone(), user: *user, step: *step, plan: plan.clone() };
        Ok(Self { warden, plan, me, session: Session::new(context, me, nonce) })
    }

    /// The last all-gather, after which the probes stop carrying messages.
    pub async fn finish<T: Serialize + DeserializeOwned>(mut self, own: T) -> Result<Vec<T>> {
        self.gather(own, true).await
    }

    async fn gather<T: Serialize + DeserializeOwned>(&mut self, own: T, is_last: bool) -> Result<Vec<T>> {
        let warden = self.warden;
        let deadline = warden.budget.warden_message_deadline(warden.io.now());
        let own = self.session.wrap(postcard::to_stdvec(&own)?);
        let plain = postcard::to_stdvec(&own)?;
        let sealed = warden.io.request(|reply| WardenAction::Seal(plain, reply)).await?;
        warden.send(WardenReply::Contribution(Contribution { sealed, is_last }), deadline).await?;

        let Ok(WardenRequest::Gathered(messages)) = warden.receive(deadline).await else {
            bail!("the other nodes' messages did not come in time")
        };
        let mut envelopes = Vec::new();
        for (index, (sealed, member)) in messages.into_iter().zip(&self.plan.members).enumerate() {
            envelopes.push(if index == self.me {
                own.clone()
            } else {
                self.unseal(sealed, &member.name).await?
            });
        }
        let bodies = self.session.unwrap_all(envelopes)?;
        bodies.iter().map(|body| Ok(postcard::from_bytes(body)?)).collect()
    }

    async fn unseal(&self, sealed: Vec<u8>, sender: &str) -> Result<Envelope> {
        ensure!(!sealed.is_empty(), "{sender} took no part in the retest");
        let plain = self.warden.io.request(|reply| WardenAction::Unseal(sealed, reply)).await;
        let envelope = plain.and_then(|bytes| Ok(postcard::from_bytes(&bytes)?));
        envelope.with_context(|| format!("the message from {sender} is not authentic"))
    }
}

impl Exchange for WardenExchange<'_> {
    fn position(&self) -> Option<usize> {
        Some(self.me)
    }

    async fn all_gather<T: Serialize + DeserializeOwned>(&mut self, _: Topic, own: T) -> Result<Vec<T>> {
        self.gather(own, false).await
    }
}
