//! One reliable-datagram endpoint, with its completion queue and its partners' addresses.

use std::ffi::c_int;
use std::ptr;

use super::abi::*;
use super::domain::Domain;
use super::errors::{TRANSFER, succeeded};
use super::objects::{Object, operate};
use crate::sys::transport::CallError;

const COMPLETIONS: usize = 2048;
/// More than any provider's name of an endpoint takes.
const NAME_ROOM: usize = 256;
pub(super) const BATCH: usize = 32;

pub(super) struct Socket {
    pub endpoint: Object<fid_ep>,
    completions: Object<fid_cq>,
    addresses: Object<fid_av>,
    events: Option<Object<fid_eq>>,
    /// The provider has said that it would copy GPU memory through the host's.
    pub no_gpudirect: Option<CallError>,
}

/// A range of a registered buffer.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub start: Opaque,
    pub length: usize,
    pub descriptor: Opaque,
}

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Write { to: u64, address: u64, key: u64 },
    Read { from: u64, address: u64, key: u64 },
    Send { to: u64, tag: u64 },
    Receive { tag: u64 },
}

impl Socket {
    /// # Safety
    /// The domain outlives it.
    pub unsafe fn open(domain: &Domain, for_gpu: bool) -> Result<Self, CallError> {
        let (parent, none) = (domain.object.as_ptr(), ptr::null_mut());
        let (mut table, mut queue) = (Padded::<fi_av_attr>::zeroed(), Padded::<fi_cq_attr>::zeroed());
        (queue.start.size, queue.start.format) = (COMPLETIONS, FI_CQ_FORMAT_CONTEXT);
        // SAFETY: the caller's promise, and each call is given what it asks for.
        let mut this = unsafe {
            let addresses = Object::open("fi_av_open", |made| {
                operate!(parent, ops.av_open(parent, table.as_ptr(), made, none))
            })?;
            let completions = Object::open("fi_cq_open", |made| {
                operate!(parent, ops.cq_open(parent, queue.as_ptr(), made, none))
            })?;
            let (fabric, mut wanted) = (domain.fabric.as_ptr(), Padded::<fi_eq_attr>::zeroed());
            let open_events = || {
                Object::open("fi_eq_open", |made| {
                    operate!(fabric, ops.eq_open(fabric, wanted.as_ptr(), made, none))
                })
            };
            let events = domain.terms.transport.needs_an_event_queue().then(open_events).transpose()?;
            let offer = domain.offer.as_ptr();
            let endpoint = Object::open("fi_endpoint", |made| {
                operate!(parent, ops.endpoint(parent, offer, made, none))
            })?;
            Self { endpoint, completions, addresses, events, no_gpudirect: None }
        };
        this.endpoint.bind("fi_ep_bind", &this.addresses, 0)?;
        this.endpoint.bind("fi_ep_bind", &this.completions, FI_SEND | FI_RECV)?;
        if let Some(events) = &this.events {
            this.endpoint.bind("fi_ep_bind", events, 0)?;
        }
        if for_gpu {
            // A provider that lacks the option has only the direct path.
            this.no_gpudirect =
                this.require_gpudirect().err().filter(|error| error.errno == libc::EOPNOTSUPP);
        }
        this.endpoint.enable("fi_enable")?;
        Ok(this)
    }

    fn require_gpudirect(&self) -> Result<(), CallError> {
        let (endpoint, required) = (&self.endpoint, FI_HMEM_P2P_REQUIRED);
        let (value, size) = (ptr::from_ref(&required).cast(), size_of::<c_int>());
        // SAFETY: the endpoint is live, and the option is an int.
        succeeded("FI_HMEM_P2P_REQUIRED", unsafe {
            operate!(
                endpoint.as_ptr(),
                ops.setopt(endpoint.fid(), FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, value, size)
            )
        })
    }

    pub fn name(&self) -> Result<Vec<u8>, CallError> {
        let (endpoint, mut name, mut length) = (&self.endpoint, vec![0u8; NAME_ROOM], NAME_ROOM);
        // SAFETY: the endpoint is live, and the name has the room that is stated.
        succeeded("fi_getname", unsafe {
            operate!(endpoint.as_ptr(), cm.getname(endpoint.fid(), name.as_mut_ptr().cast(), &mut length))
        })?;
        name.truncate(length);
        Ok(name)
    }

    /// Gives the number by which the endpoint with this name is addressed.
    pub fn learn(&mut self, name: &[u8]) -> Result<u64, CallError> {
        // The provider reads as much as its kind of name takes, whatever a partner has sent.
        let mut padded = [0u64; NAME_ROOM / 8 + 1];
        for (word, bytes) in padded.iter_mut().zip(name.chunks(8).take(NAME_ROOM / 8)) {
            *word = u64::from_ne_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        }
        let (call, table, mut number) = ("fi_av_insert", self.addresses.as_ptr(), ANY_ADDRESS);
        // SAFETY: the table is live, and there is one name and room for one number.
        let count = unsafe {
            operate!(table, ops.insert(table, padded.as_ptr().cast(), 1, &mut number, 0, ptr::null_mut()))
        };
        succeeded(call, count)?;
        if count == 1 { Ok(number) } else { Err(CallError { call, errno: libc::EADDRNOTAVAIL }) }
    }

    /// `EAGAIN` asks for another try after a poll.
    ///
    /// # Safety
    /// The piece, and the 64 bytes at `context`, are the provider's until it reports the context or is closed.
    pub unsafe fn start(
        &mut self,
        operation: Operation,
        piece: Piece,
        context: Opaque,
    ) -> Result<(), CallError> {
        let (own, Piece { start, length, descriptor }) = (self.endpoint.as_ptr(), piece);
        // SAFETY: the endpoint is live, and the rest is the caller's promise.
        let (call, status) = unsafe {
            match operation {
                Operation::Write { to, address, key } => (
                    "fi_write",
                    operate!(own, rma.write(own, start, length, descriptor, to, address, key, context)),
                ),
                Operation::Read { from, address, key } => (
                    "fi_read",
                    operate!(own, rma.read(own, start, length, descriptor, from, address, key, context)),
                ),
                Operation::Send { to, tag } => {
                    ("fi_tsend", operate!(own, tagged.send(own, start, length, descriptor, to, tag, context)))
                }
                Operation::Receive { tag } => (
                    "fi_trecv",
                    operate!(own, tagged.recv(own, start, length, descriptor, ANY_ADDRESS, tag, 0, context)),
                ),
            }
        };
        succeeded(call, status)
    }

    /// Fails if the provider has had an error that belongs to no operation.
    fn check_events(&self) -> Result<(), CallError> {
        let Some(events) = self.events.as_ref().map(Object::as_ptr) else { return Ok(()) };
        let (mut kind, mut room) = (0, [0u64; 16]);
        // SAFETY: the queue is live, and there is as much room as is stated.
        let status = unsafe {
            operate!(events, ops.read(events, &mut kind, room.as_mut_ptr().cast(), size_of_val(&room), 0))
        };
        match succeeded("fi_eq_read", status) {
            Err(CallError { errno: FI_EAVAIL, .. }) => {
                Err(CallError { call: "the endpoint", errno: libc::EIO })
            }
            _ => Ok(()),
        }
    }

    /// Drives the provider, and gives the contexts of what has ended: several successes, or one error.
    pub fn poll<'a>(
        &mut self,
        room: &'a mut [Opaque; BATCH],
    ) -> Result<(&'a [Opaque], Result<(), CallError>), CallError> {
        let queue = self.completions.as_ptr();
        // SAFETY: the queue is live, and an entry of its format is one context.
        let count = unsafe { operate!(queue, ops.read(queue, room.as_mut_ptr().cast(), BATCH)) };
        match succeeded("fi_cq_read", count) {
            Ok(()) => Ok((&room[..count.unsigned_abs().min(BATCH)], Ok(()))),
            Err(CallError { errno: libc::EAGAIN | libc::EINTR, .. }) => {
                self.check_events().map(|()| (&room[..0], Ok(())))
            }
            Err(CallError { errno: FI_EAVAIL, .. }) => {
                let mut entry = Padded::<fi_cq_err_entry>::zeroed();
                // SAFETY: the queue is live, and the entry is writable.
                let count = unsafe { operate!(queue, ops.readerr(queue, entry.as_ptr(), 0)) };
                room[0] = entry.start.op_context;
                let error = CallError { call: TRANSFER, errno: entry.start.err.saturating_abs() };
                Ok((&room[..usize::from(count > 0)], Err(error)))
            }
            Err(error) => Err(error),
        }
    }
}
