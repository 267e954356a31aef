//! One end's share of an endpoint: its buffer, its partner, and its operations.

use std::collections::VecDeque;

use super::abi::Opaque;
use super::errand::{Errand, Label};
use super::errors::TRANSFER;
use super::region::Region;
use super::socket::{Operation, Socket};
use super::tickets::Tickets;
use crate::sys::transport::layout::PARTS;
use crate::sys::transport::{Buffer, CallError, DEPTH, Direction, Transfer};

#[derive(Clone, Copy)]
pub(super) struct Partner {
    pub number: u64,
    pub buffer: u64,
    /// Without RMA, its number among the ends of its endpoint.
    pub key: u64,
}

pub(super) struct EndState {
    pub region: Region,
    pub buffer: Buffer,
    pub partner: Option<Partner>,
    /// Requests that have ended and are not yet in the ledger.
    pub delivered: u32,
    pub failed: u32,
    pub first_error: Option<CallError>,
    /// It could not wait for a message, or answer one.
    pub is_deaf: bool,
    number: u64,
    rma: bool,
    tickets: Tickets<Errand>,
    // What the provider has had no room for. They are apart, and each end's own, so that a partner
    // that cannot be reached holds up nothing else.
    sends: VecDeque<Errand>,
    receives: VecDeque<Errand>,
    landed: [bool; PARTS.len()],
    awaits_reply: bool,
}

impl EndState {
    pub fn new(number: u64, region: Region, buffer: Buffer, rma: bool) -> Self {
        let receives: VecDeque<_> = Label::all().filter(|_| !rma).map(Errand::Receive).collect();
        Self {
            region,
            buffer,
            partner: None,
            delivered: 0,
            failed: 0,
            first_error: None,
            is_deaf: false,
            number,
            rma,
            tickets: Tickets::new(DEPTH as usize + receives.len() + PARTS.len()),
            sends: VecDeque::with_capacity(DEPTH as usize),
            receives,
            landed: [false; PARTS.len()],
            awaits_reply: false,
        }
    }

    /// What a partner is to use as [`Partner::key`].
    pub fn key(&self) -> u64 {
        if self.rma { self.region.key() } else { self.number }
    }

    pub fn has_operations_under_way(&self) -> bool {
        self.tickets.any_is_out()
    }

    pub fn has_whole_payload(&self) -> bool {
        self.landed.iter().all(|&it| it)
    }

    pub fn ask(&mut self, count: u32, transfer: Transfer) {
        let errand = if self.rma { Errand::Rma(transfer) } else { Errand::by_message(transfer) };
        self.awaits_reply = matches!(errand, Errand::Send { label: Label::Ask(_), .. });
        self.sends.extend((0..count).map(|_| errand));
    }

    /// Fails the requests that the provider has not taken.
    pub fn withdraw(&mut self) {
        while let Some(errand) = self.sends.pop_front() {
            self.note(errand, Err(CallError { call: TRANSFER, errno: libc::ECANCELED }));
        }
    }

    /// Hands the provider all that it has room for.
    ///
    /// # Safety
    /// This is not dropped until the socket's endpoint has been closed.
    pub unsafe fn submit(&mut self, socket: &mut Socket) {
        let backlogs: [fn(&mut Self) -> &mut VecDeque<Errand>; 2] =
            [|it| &mut it.receives, |it| &mut it.sends];
        for backlog in backlogs {
            while let Some(&errand) = backlog(self).front()
                && let Some(operation) = self.operation(errand)
                && let Some(context) = self.tickets.issue(errand)
            {
                let (offset, length) = errand.range();
                // SAFETY: the buffer and the context are part of this, which the caller keeps.
                let started = unsafe { socket.start(operation, self.region.piece(offset, length), context) };
                if let Err(error) = started {
                    self.tickets.redeem(context);
                    if error.errno == libc::EAGAIN {
                        break;
                    }
                    self.is_deaf |= matches!(errand, Errand::Receive(_) | Errand::Reply(_));
                    self.note(errand, started);
                }
                backlog(self).pop_front();
            }
        }
    }

    /// `None` while it needs a partner, and has none.
    fn operation(&self, errand: Errand) -> Option<Operation> {
        let send =
            |label: Label| self.partner.map(|it| Operation::Send { to: it.number, tag: label.tag(it.key) });
        match errand {
            Errand::Receive(label) => Some(Operation::Receive { tag: label.tag(self.number) }),
            Errand::Send { label, .. } => send(label),
            Errand::Reply(part) => send(Label::Part(part)),
            Errand::Rma(transfer) => {
                let Partner { number, buffer, key } = self.partner?;
                let address = buffer.wrapping_add(transfer.remote_offset as u64);
                Some(match transfer.direction {
                    Direction::Write => Operation::Write { to: number, address, key },
                    Direction::Read => Operation::Read { from: number, address, key },
                })
            }
        }
    }

    /// Says whether the context was this end's.
    pub fn finish(&mut self, context: Opaque, result: Result<(), CallError>) -> bool {
        self.tickets.redeem(context).map(|errand| self.note(errand, result)).is_some()
    }

    fn note(&mut self, errand: Errand, result: Result<(), CallError>) {
        let ends_a_request = match (errand, result) {
            (Errand::Send { label: Label::Ask(_), .. }, Ok(())) | (Errand::Reply(_), _) => false,
            (Errand::Rma(_) | Errand::Send { .. }, _) => true,
            (Errand::Receive(Label::Part(part)), _) => {
                self.landed[part] = result.is_ok();
                std::mem::take(&mut self.awaits_reply)
            }
            (Errand::Receive(Label::Ask(part)), Ok(())) => {
                self.sends.push_back(Errand::Reply(part));
                false
            }
            (Errand::Receive(Label::Scratch), Ok(())) => {
                self.receives.push_back(errand);
                false
            }
            (Errand::Receive(_), Err(_)) => false,
        };
        match result {
            _ if !ends_a_request => {}
            Ok(()) => self.delivered += 1,
            Err(error) => {
                self.failed += 1;
                self.first_error.get_or_insert(error);
            }
        }
    }
}
