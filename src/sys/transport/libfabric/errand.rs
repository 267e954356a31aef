//! The operations that carry a transfer: one RMA, or on a device without it, tagged messages.
//!
//! There a write is a message that the partner has a receive waiting for, at the place where the write
//! would land. A read is an empty message, which the partner answers with such a write.

use crate::sys::transport::layout::{INBOX, MESSAGE, OUTBOX, PARTS, SCRATCH};
use crate::sys::transport::{Direction, Transfer};

/// Enough to keep a link busy. The provider holds what arrives with none waiting.
const SCRATCH_LANDINGS: usize = 16;

/// What a message is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Label {
    /// Brings one of the payload's parts.
    Part(usize),
    /// Asks for one.
    Ask(usize),
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Errand {
    Rma(Transfer),
    Send {
        label: Label,
        offset: usize,
        length: u32,
    },
    /// A part that the partner has asked for.
    Reply(usize),
    Receive(Label),
}

impl Label {
    /// Each of an end's receives.
    pub fn all() -> impl Iterator<Item = Self> {
        let parts = (0..PARTS.len()).flat_map(|part| [Self::Part(part), Self::Ask(part)]);
        parts.chain([Self::Scratch; SCRATCH_LANDINGS])
    }

    /// `end` is the receiver's number among those of its endpoint.
    pub fn tag(self, end: u64) -> u64 {
        let kind = match self {
            Self::Scratch => 0,
            Self::Part(part) => 1 + 2 * part,
            Self::Ask(part) => 2 + 2 * part,
        };
        end << 8 | kind as u64
    }
}

impl Errand {
    pub fn by_message(transfer: Transfer) -> Self {
        let part = |start| PARTS.iter().position(|&(skip, _)| start + skip == transfer.remote_offset);
        let (label, length) = match (transfer.direction, part(INBOX), part(OUTBOX)) {
            (Direction::Write, Some(part), _) => (Label::Part(part), transfer.length),
            (Direction::Read, _, Some(part)) => (Label::Ask(part), 0),
            _ => (Label::Scratch, transfer.length),
        };
        Self::Send { label, offset: transfer.local_offset, length }
    }

    /// Its offset and length in the end's own buffer.
    pub fn range(self) -> (usize, u32) {
        match self {
            Self::Rma(transfer) => (transfer.local_offset, transfer.length),
            Self::Send { offset, length, .. } => (offset, length),
            Self::Reply(part) => (OUTBOX + PARTS[part].0, PARTS[part].1),
            Self::Receive(Label::Part(part)) => (INBOX + PARTS[part].0, PARTS[part].1),
            Self::Receive(Label::Ask(_)) => (SCRATCH, 0),
            Self::Receive(Label::Scratch) => (SCRATCH, MESSAGE),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_message_lands_where_the_write_would() {
        let parts = PARTS.map(|(skip, length)| (INBOX + skip, length));
        for (remote_offset, length) in parts.into_iter().chain([(SCRATCH, MESSAGE)]) {
            let write = Transfer { direction: Direction::Write, local_offset: 0, remote_offset, length };
            let Errand::Send { label, .. } = Errand::by_message(write) else { panic!() };
            assert_eq!(Errand::Receive(label).range(), (remote_offset, length));
        }
    }

    #[test]
    fn no_two_ends_or_purposes_share_a_tag() {
        let tags: BTreeSet<_> = (0..64).flat_map(|end| Label::all().map(move |it| it.tag(end))).collect();
        assert_eq!(tags.len(), 64 * 5);
    }
}
