//! An end's buffer: its own pattern, a place for its partner's, and scratch for the measurements.
//!
//! The sender writes its outbox to the partner's inbox, and reads the partner's outbox into its own.

use super::{Direction, Transfer};

pub const PAYLOAD: u32 = 32 << 10;
pub const MESSAGE: u32 = 64 << 10;
pub const OUTBOX: usize = 0;
pub const INBOX: usize = PAYLOAD as usize;
pub const SCRATCH: usize = 2 * PAYLOAD as usize;
pub const BUFFER: usize = SCRATCH + MESSAGE as usize;

const TINY: u32 = 8;
/// The offset and length of each part in which the payload travels: tiny, and then larger than any MTU.
pub const PARTS: [(usize, u32); 2] = [(0, TINY), (TINY as usize, PAYLOAD - TINY)];

/// A NIC's writes may still be on their way across PCIe when it reports them done; a read of the inbox
/// by the same NIC cannot overtake them.
pub const FLUSH: Transfer =
    Transfer { direction: Direction::Read, local_offset: 0, remote_offset: SCRATCH - 1, length: 1 };
