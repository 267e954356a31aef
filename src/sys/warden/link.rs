//! The probe's end of the socket to its node's warden.

use std::time::Instant;

use fabric_check_contract::handoff::WARDEN_FD;
use fabric_check_core::warden::request::{WardenReply, WardenRequest};

use crate::sys::os::channel::Channel;
use crate::sys::os::process::inherited_socket;

pub struct WardenLink {
    channel: Option<Channel>,
    pub was_asked: bool,
}

impl WardenLink {
    pub fn inherited() -> Self {
        Self { channel: inherited_socket(WARDEN_FD).map(Channel::new), was_asked: false }
    }

    /// `None` from the first time that the warden fails to answer: a late answer would be misread.
    pub fn ask(&mut self, request: &WardenRequest, deadline: Instant) -> Option<WardenReply> {
        let channel = self.channel.take()?;
        self.was_asked = true;
        let answer = channel.send(request, deadline).and_then(|()| channel.receive(deadline));
        let answer = answer.inspect_err(|error| tracing::debug!("lost the warden: {error}")).ok()?;
        self.channel = Some(channel);
        Some(answer)
    }
}
