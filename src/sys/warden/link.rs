//! The probe's end of the socket to its node's warden.

use std::time::Instant;

use fabric_check_contract::handoff::WARDEN_FD;
use fabric_check_core::warden::request::{WardenReply, WardenRequest};

use crate::sys::os::channel::Channel;
use crate::sys::os::process::inherited_socket;

/// The default has no warden.
#[derive(Default)]
pub struct WardenLink(Option<Channel>);

impl WardenLink {
    pub fn inherited() -> Self {
        Self(inherited_socket(WARDEN_FD).map(Channel::new))
    }

    /// The first failure closes the socket, since a late reply would be taken for the next request's.
    pub fn ask(&mut self, request: &WardenRequest, deadline: Instant) -> Option<WardenReply> {
        let channel = self.0.take()?;
        let reply = channel.send(request, deadline).and_then(|()| channel.receive(deadline));
        let reply = reply.inspect_err(|error| tracing::debug!("lost the warden: {error}")).ok()?;
        self.0 = Some(channel);
        Some(reply)
    }
}
