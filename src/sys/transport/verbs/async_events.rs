//! The asynchronous events that the kernel has queued for a device since it was opened.

use std::iter;
use std::os::fd::BorrowedFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::bindings::*;
use super::device::Device;
use crate::sys::transport::traits::PortEvents;

/// A port that raises events without end must not hold up its worker.
const MAX_EVENTS: usize = 4096;

struct AsyncEvent {
    kind: ibv_event_type,
    /// This has a meaning only if the event is about a port.
    port: i32,
}

pub(super) fn take_port_events(device: &Device, port: u8) -> PortEvents {
    let mut events = PortEvents::default();
    for event in iter::from_fn(|| next_event(device)).take(MAX_EVENTS) {
        let is_for_port = event.port == i32::from(port);
        events.link_drops += u64::from(is_for_port && event.kind == IBV_EVENT_PORT_ERR);
        events.any_change |= match event.kind {
            IBV_EVENT_DEVICE_FATAL => true,
            IBV_EVENT_PORT_ERR
            | IBV_EVENT_LID_CHANGE
            | IBV_EVENT_GID_CHANGE
            | IBV_EVENT_PKEY_CHANGE
            | IBV_EVENT_SM_CHANGE
            | IBV_EVENT_CLIENT_REREGISTER => is_for_port,
            _ => false,
        };
    }
    events
}

/// Returns `None` at once if no event is queued.
fn next_event(device: &Device) -> Option<AsyncEvent> {
    // SAFETY: the context is live, and keeps its descriptor open.
    let descriptor = unsafe { BorrowedFd::borrow_raw((*device.context.as_ptr()).async_fd) };
    poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], PollTimeout::ZERO)
        .ok()
        .filter(|&ready| ready > 0)?;
    let mut event = ibv_async_event::default();
    // SAFETY: the context is live, and `event` is writable.
    if unsafe { (device.api.ibv_get_async_event)(device.context.as_ptr(), &mut event) } != 0 {
        return None;
    }
    // SAFETY: any bits of the union make an integer. The event is acknowledged exactly once, without which
    // its queue pair could not be destroyed.
    unsafe {
        let copy = AsyncEvent { kind: event.event_type, port: event.element.port_num };
        (device.api.ibv_ack_async_event)(&mut event);
        Some(copy)
    }
}
