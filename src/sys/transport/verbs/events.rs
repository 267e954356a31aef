//! What the kernel has announced about a port since its device was opened.

use std::os::fd::BorrowedFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::device::Device;
use super::sys::*;
use crate::sys::transport::Events;

/// A port that announces without end must not hold its worker.
const MAX_EVENTS: usize = 4096;

impl Device {
    pub fn take_events(&self, port: u8) -> Events {
        let mut events = Events::default();
        for (kind, about) in std::iter::from_fn(|| self.next_event()).take(MAX_EVENTS) {
            let is_ours = about == i32::from(port);
            events.link_drops += u64::from(is_ours && kind == IBV_EVENT_PORT_ERR);
            events.any_change |= match kind {
                IBV_EVENT_DEVICE_FATAL => true,
                IBV_EVENT_PORT_ERR
                | IBV_EVENT_LID_CHANGE
                | IBV_EVENT_GID_CHANGE
                | IBV_EVENT_PKEY_CHANGE
                | IBV_EVENT_SM_CHANGE
                | IBV_EVENT_CLIENT_REREGISTER => is_ours,
                _ => false,
            };
        }
        events
    }

    /// Its kind, and its port if it is about one. Never waits.
    fn next_event(&self) -> Option<(ibv_event_type, i32)> {
        // SAFETY: the context is live, and keeps its descriptor open.
        let descriptor = unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) };
        poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], PollTimeout::ZERO)
            .ok()
            .filter(|&it| it > 0)?;
        let mut event = ibv_async_event::default();
        // SAFETY: the context is live, and the event's place is writable.
        if unsafe { (self.api.ibv_get_async_event)(self.context.as_ptr(), &mut event) } != 0 {
            return None;
        }
        // SAFETY: any bits make an integer. The event is acknowledged once, or its queue pair could not be destroyed.
        unsafe {
            let read = (event.event_type, event.element.port_num);
            (self.api.ibv_ack_async_event)(&mut event);
            Some(read)
        }
    }
}
