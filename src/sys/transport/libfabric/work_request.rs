//! The work requests that carry a transfer: one RMA operation, or tagged messages on a device without RMA.
//!
//! Tagged messages emulate RMA. A write is a message for which the peer has posted a receive, at the offset
//! where the write would land. A read is an empty message, to which the peer responds with such a write.

use crate::sys::transport::layout::{
    DESTINATION_OFFSET, MESSAGE_SIZE, PAYLOAD_PARTS, SCRATCH_OFFSET, SOURCE_OFFSET,
};
use crate::sys::transport::traits::{Opcode, Transfer};

/// This many posted receives keep a link busy. The provider buffers a message that finds none.
const SCRATCH_RECEIVES: usize = 16;

/// What a tagged message is for. The number is an index into [`PAYLOAD_PARTS`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum MessageKind {
    /// The message carries a part of the payload.
    Payload(usize),
    /// The message is empty, and asks for a part of the payload.
    ReadRequest(usize),
    /// The message is a write to the scratch area.
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum WorkRequest {
    Rma(Transfer),
    Send {
        kind: MessageKind,
        offset: usize,
        length: u32,
    },
    /// A send of the part of the payload that the peer has asked for.
    ReadResponse(usize),
    Receive(MessageKind),
}

impl MessageKind {
    /// Returns the kind of each receive that a connection posts.
    pub fn all_receives() -> impl Iterator<Item = Self> {
        let parts = (0..PAYLOAD_PARTS.len()).flat_map(|part| [Self::Payload(part), Self::ReadRequest(part)]);
        parts.chain([Self::Scratch; SCRATCH_RECEIVES])
    }

    /// `receiver` is the index of the receiving connection on its endpoint.
    pub fn tag(self, receiver: u64) -> u64 {
        let kind = match self {
            Self::Scratch => 0,
            Self::Payload(part) => 1 + 2 * part,
            Self::ReadRequest(part) => 2 + 2 * part,
        };
        receiver << 8 | kind as u64
    }
}

impl WorkRequest {
    /// Returns the tagged message that emulates the transfer.
    pub fn tagged_send(transfer: Transfer) -> Self {
        let part_in =
            |area| PAYLOAD_PARTS.iter().position(|part| area + part.offset == transfer.remote_offset);
        let (kind, length) = match (transfer.opcode, part_in(DESTINATION_OFFSET), part_in(SOURCE_OFFSET)) {
            (Opcode::Write, Some(part), _) => (MessageKind::Payload(part), transfer.length),
            (Opcode::Read, _, Some(part)) => (MessageKind::ReadRequest(part), 0),
            _ => (MessageKind::Scratch, transfer.length),
        };
        Self::Send { kind, offset: transfer.local_offset, length }
    }

    /// Returns the offset and the length of the request's bytes in the connection's own buffer.
    pub fn local_range(self) -> (usize, u32) {
        let part_range = |area, part: usize| (area + PAYLOAD_PARTS[part].offset, PAYLOAD_PARTS[part].length);
        match self {
            Self::Rma(transfer) => (transfer.local_offset, transfer.length),
            Self::Send { offset, length, .. } => (offset, length),
            Self::ReadResponse(part) => part_range(SOURCE_OFFSET, part),
            Self::Receive(MessageKind::Payload(part)) => part_range(DESTINATION_OFFSET, part),
            Self::Receive(MessageKind::ReadRequest(_)) => (SCRATCH_OFFSET, 0),
            Self::Receive(MessageKind::Scratch) => (SCRATCH_OFFSET, MESSAGE_SIZE),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_message_lands_where_the_write_would() {
        let parts = PAYLOAD_PARTS.map(|part| (DESTINATION_OFFSET + part.offset, part.length));
        for (remote_offset, length) in parts.into_iter().chain([(SCRATCH_OFFSET, MESSAGE_SIZE)]) {
            let write = Transfer { opcode: Opcode::Write, local_offset: 0, remote_offset, length };
            let WorkRequest::Send { kind, .. } = WorkRequest::tagged_send(write) else { panic!() };
            assert_eq!(WorkRequest::Receive(kind).local_range(), (remote_offset, length));
        }
    }

    #[test]
    fn no_two_connections_or_kinds_of_message_share_a_tag() {
        let tags_of = |receiver| MessageKind::all_receives().map(move |kind| kind.tag(receiver));
        let tags: BTreeSet<_> = (0..64).flat_map(tags_of).collect();
        assert_eq!(tags.len(), 64 * 5);
    }
}
