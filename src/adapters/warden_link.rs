//! The messages between a probe and its node's warden, and the probe's end of that socket.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::process::inherited_socket;
use crate::pure::confirm::Docket;
use crate::pure::draining::{Matter, Ruling};
use crate::pure::port::PortId;
use crate::settings::handoff::WARDEN_FD;

/// All that the job's user can say to root.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToWarden {
    /// Every member's sealed contribution to a turn.
    Gathered(Vec<Vec<u8>>),
    NoLink {
        port: PortId,
        rail: u8,
        may_drain: bool,
    },
    Confirm(Docket),
    /// Traffic is about to cross these ports.
    Watch(Vec<PortId>),
    /// It has passed on these.
    Carried(Vec<PortId>),
    /// GPUDirect works between these ports and GPUs.
    TryGpus(Vec<(PortId, String)>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromWarden {
    Contribution(Vec<u8>),
    /// This ends a confirmation.
    Rulings(Vec<(Matter, Ruling)>),
    Noted,
}

pub struct WardenLink(Option<Channel>);

impl WardenLink {
    pub fn inherited() -> Self {
        Self(inherited_socket(WARDEN_FD).map(Channel::new))
    }

    /// `None` from the first time that the warden fails to answer: a late answer would be misread.
    pub fn ask(&mut self, request: &ToWarden, deadline: Instant) -> Option<FromWarden> {
        let channel = self.0.take()?;
        let answer = channel.send(request, deadline).and_then(|()| channel.receive(deadline));
        let answer = answer.inspect_err(|error| tracing::debug!("lost the warden: {error}")).ok()?;
        self.0 = Some(channel);
        Some(answer)
    }
}
