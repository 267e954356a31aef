//! One reliable-datagram endpoint, with its completion queue, address vector and event queue.

use std::ffi::c_int;
use std::{array, ptr};

use super::abi::*;
use super::domain::Domain;
use super::error::{OperationError, check_status};
use super::object::{Object, call_op};
use crate::sys::transport::error::CallError;

const COMPLETION_QUEUE_SIZE: usize = 2048;
/// No provider's name for an endpoint is this long.
const MAX_NAME_LENGTH: usize = 256;
/// The most completions that one poll reads.
pub(super) const POLL_BATCH: usize = 32;

pub(super) struct Endpoint {
    /// The endpoint comes first, so that it is closed before the objects that are bound to it.
    pub object: Object<fid_ep>,
    completion_queue: Object<fid_cq>,
    address_vector: Object<fid_av>,
    event_queue: Option<Object<fid_eq>>,
    /// This is set if the provider would copy GPU memory through the host's.
    pub gpudirect_error: Option<CallError>,
}

/// The range of a memory region that an operation reads or fills.
#[derive(Clone, Copy)]
pub(super) struct LocalSegment {
    pub start: VoidPtr,
    pub length: usize,
    pub descriptor: VoidPtr,
}

/// An RMA operation or a tagged message. `to` and `from` are entries of the address vector.
#[derive(Clone, Copy)]
pub(super) enum Operation {
    Write { to: u64, address: u64, key: u64 },
    Read { from: u64, address: u64, key: u64 },
    Send { to: u64, tag: u64 },
    Receive { tag: u64 },
}

/// What one poll has found: any number of operations that succeeded, or one that failed.
pub(super) struct Completions<'a> {
    pub contexts: &'a [VoidPtr],
    pub result: Result<(), OperationError>,
}

impl Completions<'_> {
    pub const NONE: Self = Self { contexts: &[], result: Ok(()) };
}

impl Endpoint {
    /// # Safety
    /// The domain outlives the endpoint.
    pub unsafe fn open(domain: &Domain, for_gpu: bool) -> Result<Self, CallError> {
        let parent = domain.object.as_ptr();
        let fabric = domain.fabric.as_ptr();
        let no_context = ptr::null_mut();
        let mut av_attr = Padded::<fi_av_attr>::zeroed();
        let mut eq_attr = Padded::<fi_eq_attr>::zeroed();
        let mut cq_attr = Padded::<fi_cq_attr>::zeroed();
        cq_attr.fields.size = COMPLETION_QUEUE_SIZE;
        cq_attr.fields.format = FI_CQ_FORMAT_CONTEXT;
        // SAFETY: the caller keeps the domain, and each call is given the attributes that it asks for.
        let mut endpoint = unsafe {
            let address_vector = Object::open("fi_av_open", |opened| {
                call_op!(parent, ops.av_open(parent, av_attr.as_ptr(), opened, no_context))
            })?;
            let completion_queue = Object::open("fi_cq_open", |opened| {
                call_op!(parent, ops.cq_open(parent, cq_attr.as_ptr(), opened, no_context))
            })?;
            let event_queue = if domain.caps.transport.needs_an_event_queue() {
                Some(Object::open("fi_eq_open", |opened| {
                    call_op!(fabric, ops.eq_open(fabric, eq_attr.as_ptr(), opened, no_context))
                })?)
            } else {
                None
            };
            let object = Object::open("fi_endpoint", |opened| {
                call_op!(parent, ops.endpoint(parent, domain.info.as_ptr(), opened, no_context))
            })?;
            Self { object, completion_queue, address_vector, event_queue, gpudirect_error: None }
        };
        endpoint.object.bind("fi_ep_bind", &endpoint.address_vector, 0)?;
        endpoint.object.bind("fi_ep_bind", &endpoint.completion_queue, FI_SEND | FI_RECV)?;
        if let Some(event_queue) = &endpoint.event_queue {
            endpoint.object.bind("fi_ep_bind", event_queue, 0)?;
        }
        if for_gpu {
            // Other errors are ignored, since a provider that lacks the option has only the direct path.
            endpoint.gpudirect_error =
                endpoint.require_gpudirect().err().filter(|error| error.errno == libc::EOPNOTSUPP);
        }
        endpoint.object.enable("fi_enable")?;
        Ok(endpoint)
    }

    fn require_gpudirect(&self) -> Result<(), CallError> {
        let endpoint = &self.object;
        let required = FI_HMEM_P2P_REQUIRED;
        let value = ptr::from_ref(&required).cast();
        // SAFETY: the endpoint is live, and the option is an int.
        let status = unsafe {
            call_op!(
                endpoint.as_ptr(),
                ops.setopt(endpoint.fid(), FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, value, size_of::<c_int>())
            )
        };
        check_status("FI_HMEM_P2P_REQUIRED", status)
    }

    /// Returns the name that a peer inserts into its address vector.
    pub fn name(&self) -> Result<Vec<u8>, CallError> {
        let endpoint = &self.object;
        let mut name = vec![0u8; MAX_NAME_LENGTH];
        let mut length = MAX_NAME_LENGTH;
        // SAFETY: the endpoint is live, and `name` has room for `length` bytes.
        let status = unsafe {
            call_op!(endpoint.as_ptr(), cm.getname(endpoint.fid(), name.as_mut_ptr().cast(), &mut length))
        };
        check_status("fi_getname", status)?;
        name.truncate(length);
        Ok(name)
    }

    /// Inserts a peer's name into the address vector, and returns its `fi_addr_t`.
    pub fn insert_address(&mut self, name: &[u8]) -> Result<u64, CallError> {
        let call = "fi_av_insert";
        let name = padded_name(name);
        let vector = self.address_vector.as_ptr();
        let mut fi_addr = FI_ADDR_UNSPEC;
        // SAFETY: the address vector is live, and there is one name and room for one `fi_addr_t`.
        let count = unsafe {
            call_op!(vector, ops.insert(vector, name.as_ptr().cast(), 1, &mut fi_addr, 0, ptr::null_mut()))
        };
        check_status(call, count)?;
        if count == 1 { Ok(fi_addr) } else { Err(CallError { call, errno: libc::EADDRNOTAVAIL }) }
    }

    /// `EAGAIN` asks for another try after a poll.
    ///
    /// # Safety
    /// The segment, and the 64 bytes at `context`, are the provider's until the operation completes or the
    /// endpoint is closed.
    pub unsafe fn post(
        &mut self,
        operation: Operation,
        segment: LocalSegment,
        context: VoidPtr,
    ) -> Result<(), CallError> {
        let ep = self.object.as_ptr();
        let LocalSegment { start, length, descriptor } = segment;
        // SAFETY: the endpoint is live, and the caller keeps the segment and the context.
        let (call, status) = unsafe {
            match operation {
                Operation::Write { to, address, key } => (
                    "fi_write",
                    call_op!(ep, rma.write(ep, start, length, descriptor, to, address, key, context)),
                ),
                Operation::Read { from, address, key } => (
                    "fi_read",
                    call_op!(ep, rma.read(ep, start, length, descriptor, from, address, key, context)),
                ),
                Operation::Send { to, tag } => {
                    ("fi_tsend", call_op!(ep, tagged.send(ep, start, length, descriptor, to, tag, context)))
                }
                Operation::Receive { tag } => (
                    "fi_trecv",
                    call_op!(ep, tagged.recv(ep, start, length, descriptor, FI_ADDR_UNSPEC, tag, 0, context)),
                ),
            }
        };
        check_status(call, status)
    }

    /// Reads the completion queue into `entries`, which also lets the provider make progress. An error means
    /// that the endpoint itself has failed.
    pub fn poll<'a>(&mut self, entries: &'a mut [VoidPtr; POLL_BATCH]) -> Result<Completions<'a>, CallError> {
        let queue = self.completion_queue.as_ptr();
        // SAFETY: the queue is live, and an entry of its format is one context.
        let count = unsafe { call_op!(queue, ops.read(queue, entries.as_mut_ptr().cast(), POLL_BATCH)) };
        match check_status("fi_cq_read", count) {
            Ok(()) => {
                Ok(Completions { contexts: &entries[..count.unsigned_abs().min(POLL_BATCH)], result: Ok(()) })
            }
            Err(CallError { errno: libc::EAGAIN | libc::EINTR, .. }) => {
                self.check_event_queue().map(|()| Completions::NONE)
            }
            Err(CallError { errno: FI_EAVAIL, .. }) => {
                let mut error_entry = Padded::<fi_cq_err_entry>::zeroed();
                // SAFETY: the queue is live, and the entry is writable.
                let count = unsafe { call_op!(queue, ops.readerr(queue, error_entry.as_ptr(), 0)) };
                entries[0] = error_entry.fields.op_context;
                let error = OperationError::Completion { errno: error_entry.fields.err.saturating_abs() };
                Ok(Completions { contexts: &entries[..usize::from(count > 0)], result: Err(error) })
            }
            Err(error) => Err(error),
        }
    }

    /// Fails if the provider has had an error that belongs to no operation.
    fn check_event_queue(&self) -> Result<(), CallError> {
        let Some(queue) = self.event_queue.as_ref().map(Object::as_ptr) else { return Ok(()) };
        let mut kind = 0;
        let mut entry = [0u64; 16];
        // SAFETY: the queue is live, and `entry` has the size that is stated.
        let status = unsafe {
            call_op!(queue, ops.read(queue, &mut kind, entry.as_mut_ptr().cast(), size_of_val(&entry), 0))
        };
        match check_status("fi_eq_read", status) {
            Err(CallError { errno: FI_EAVAIL, .. }) => {
                Err(CallError { call: "the libfabric endpoint", errno: libc::EIO })
            }
            _ => Ok(()),
        }
    }
}

/// Aligns a name and pads it with zeros. The provider reads as many bytes as its kind of name takes, however
/// few a peer has sent.
fn padded_name(name: &[u8]) -> [u64; MAX_NAME_LENGTH / 8 + 1] {
    let mut padded = [0; MAX_NAME_LENGTH / 8 + 1];
    for (word, bytes) in padded.iter_mut().zip(name.chunks(8).take(MAX_NAME_LENGTH / 8)) {
        *word = u64::from_ne_bytes(array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)));
    }
    padded
}
