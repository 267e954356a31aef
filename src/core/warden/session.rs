//! Binding the wardens' messages to one confirmation, so that none can be replayed or mixed in.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::confirm::ConfirmPlan;

/// This text keeps anything else that root has ever sealed from being read as a warden's message. Raise its number
/// with any change to the messages' layout.
const PURPOSE: &str = "fabric-check warden 5";

pub type Nonce = [u8; 16];

/// What all wardens of one confirmation must agree on. The job's id is not here, because the parts of a
/// heterogeneous job have different ones. Each warden gives its own in its first message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Context {
    pub cluster: String,
    pub user: u32,
    pub step: u32,
    pub plan: ConfirmPlan,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    purpose: String,
    context: Context,
    sender: String,
    /// How many all-gathers came before this message's.
    turn: usize,
    /// The first message has the sender's own nonce, and later ones have every member's. A requeued job reuses its
    /// ids, so only the nonces show that a message is fresh.
    nonces: Vec<Nonce>,
    body: Vec<u8>,
}

pub struct Session {
    context: Context,
    me: usize,
    turn: usize,
    nonces: Vec<Nonce>,
}

impl Session {
    /// `me` is this node's index among the plan's members.
    pub fn new(context: Context, me: usize, nonce: Nonce) -> Self {
        Self { context, me, turn: 0, nonces: vec![nonce] }
    }

    pub fn wrap(&self, body: Vec<u8>) -> Envelope {
        Envelope {
            purpose: PURPOSE.into(),
            context: self.context.clone(),
            sender: self.context.plan.members[self.me].name.clone(),
            turn: self.turn,
            nonces: self.nonces.clone(),
            body,
        }
    }

    /// Takes every member's authenticated envelope in order, this node's own among them, and gives their bodies.
    pub fn unwrap_all(&mut self, envelopes: Vec<Envelope>) -> Result<Vec<Vec<u8>>> {
        let members = &self.context.plan.members;
        ensure!(envelopes.len() == members.len(), "a node's message is missing");
        for (index, (envelope, member)) in envelopes.iter().zip(members).enumerate() {
            let is_fresh = match self.turn {
                0 if index != self.me => envelope.nonces.len() == 1,
                _ => envelope.nonces == self.nonces,
            };
            let belongs = envelope.purpose == PURPOSE && envelope.context == self.context;
            ensure!(
                belongs && is_fresh && envelope.sender == member.name && envelope.turn == self.turn,
                "the message from {} belongs to another check or turn",
                member.name
            );
        }
        if self.turn == 0 {
            self.nonces = envelopes.iter().flat_map(|envelope| envelope.nonces.clone()).collect();
        }
        self.turn += 1;
        Ok(envelopes.into_iter().map(|envelope| envelope.body).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::warden::confirm::Member;

    fn wardens(salt: u8) -> Vec<Session> {
        let members = ["n1", "n2", "n3"].map(|name| Member { name: name.into(), ..Member::default() }).into();
        let context = Context {
            cluster: "c".into(),
            user: 7,
            step: 1,
            plan: ConfirmPlan { members, ..ConfirmPlan::default() },
        };
        (0..3).map(|me| Session::new(context.clone(), me.into(), [salt + me; 16])).collect()
    }

    fn wrap_all(wardens: &[Session]) -> Vec<Envelope> {
        wardens.iter().map(|warden| warden.wrap(warden.me.to_string().into())).collect()
    }

    fn honest_turn(wardens: &mut [Session]) -> Vec<Envelope> {
        let envelopes = wrap_all(wardens);
        for warden in wardens {
            assert_eq!(warden.unwrap_all(envelopes.clone()).unwrap(), [b"0", b"1", b"2"]);
        }
        envelopes
    }

    #[test]
    fn a_message_out_of_place_is_refused() {
        let tamperings: [fn(&mut Vec<Envelope>); 9] = [
            |envelopes| envelopes[1].context.cluster.push('x'),
            |envelopes| envelopes[1].context.user += 1,
            |envelopes| envelopes[1].context.step += 1,
            |envelopes| envelopes[1].context.plan.members.reverse(),
            |envelopes| envelopes[1].turn += 1,
            |envelopes| envelopes[1].purpose.clear(),
            |envelopes| envelopes.swap(1, 2),
            |envelopes| envelopes[2] = envelopes[1].clone(),
            |envelopes| envelopes.truncate(2),
        ];
        for tamper in tamperings {
            let mut wardens = wardens(0);
            honest_turn(&mut wardens);
            let mut envelopes = wrap_all(&wardens);
            tamper(&mut envelopes);
            assert!(wardens[0].unwrap_all(envelopes).is_err());
        }
    }

    #[test]
    fn a_recording_with_the_same_ids_fails_at_the_second_turn() {
        let mut earlier = wardens(10);
        let recording = [honest_turn(&mut earlier), honest_turn(&mut earlier)];
        let victim = &mut wardens(20)[0];
        let results = recording.map(|mut envelopes| {
            envelopes[0] = victim.wrap(Vec::new());
            victim.unwrap_all(envelopes).is_ok()
        });
        assert_eq!(results, [true, false]);
    }
}
