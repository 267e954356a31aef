//! The layout of a connection's buffer, which is the same on both sides of a link.
//!
//! | Area | Content |
//! |---|---|
//! | source | This side's payload pattern. |
//! | destination | The peer's pattern, once it has arrived. |
//! | scratch | The bytes of the bandwidth and latency samples, which nobody verifies. |
//!
//! The sender writes its source area to the peer's destination area, and reads the peer's source area into
//! its own destination area. Each side then verifies what it holds.
//!
//! Once it has been read, the source area is free. The other operations go to the receiver's, and a fetch-and-add's
//! reply goes to the sender's.

use std::ops::Range;

use super::traits::{Opcode, Transfer};

pub const PAYLOAD_SIZE: u32 = 32 << 10;
/// The size of each write of a bandwidth sample.
pub const MESSAGE_SIZE: u32 = 64 << 10;
pub const SOURCE_OFFSET: usize = 0;
pub const DESTINATION_OFFSET: usize = PAYLOAD_SIZE as usize;
pub const SCRATCH_OFFSET: usize = 2 * PAYLOAD_SIZE as usize;
pub const BUFFER_SIZE: usize = SCRATCH_OFFSET + MESSAGE_SIZE as usize;

// Each of these two fits one packet. A ConnectX would deliver a send of up to 64 bytes inside its completion, for the
// CPU to copy, and that crashes if the buffer is in a GPU.
pub const IMMEDIATE_PAYLOAD: Range<usize> = SOURCE_OFFSET..SOURCE_OFFSET + 256;
pub const SEND_PAYLOAD: Range<usize> = IMMEDIATE_PAYLOAD.end..IMMEDIATE_PAYLOAD.end + 256;
pub const COUNTER: Range<usize> = SEND_PAYLOAD.end..SEND_PAYLOAD.end + 8;

#[derive(Clone, Copy)]
pub struct PayloadPart {
    /// The offset counts from the start of the source or the destination area.
    pub offset: usize,
    pub length: u32,
}

impl PayloadPart {
    pub fn write(self) -> Transfer {
        self.transfer(Opcode::Write, SOURCE_OFFSET, DESTINATION_OFFSET)
    }

    pub fn read(self) -> Transfer {
        self.transfer(Opcode::Read, DESTINATION_OFFSET, SOURCE_OFFSET)
    }

    fn transfer(self, opcode: Opcode, local_area: usize, remote_area: usize) -> Transfer {
        let Self { offset, length } = self;
        Transfer { opcode, local_offset: local_area + offset, remote_offset: remote_area + offset, length }
    }
}

const TINY_PART_SIZE: u32 = 8;
/// The payload travels as a tiny part and then one larger than any MTU, which tells a dead link from a
/// wrong MTU.
pub const PAYLOAD_PARTS: [PayloadPart; 2] = [
    PayloadPart { offset: 0, length: TINY_PART_SIZE },
    PayloadPart { offset: TINY_PART_SIZE as usize, length: PAYLOAD_SIZE - TINY_PART_SIZE },
];

/// A NIC's writes may still be crossing PCIe when it reports them complete. This loopback read of the
/// destination area's last byte goes through the same NIC, and so cannot overtake them.
pub const FLUSH_READ: Transfer =
    Transfer { opcode: Opcode::Read, local_offset: 0, remote_offset: SCRATCH_OFFSET - 1, length: 1 };
