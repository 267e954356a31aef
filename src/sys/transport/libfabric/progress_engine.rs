//! The endpoint that a port's connections share, with the state of each connection.
//!
//! The domain is opened with `FI_THREAD_DOMAIN`, so only the thread that holds the engine's lock may call the
//! provider. A poll by any thread makes progress for every connection.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use fabric_check_core::transport::watchdog::PollWatchdog;

use super::connection_state::ConnectionState;
use super::domain::{Domain, ProviderCaps};
use super::endpoint::{Completions, Endpoint, POLL_BATCH};
use super::memory_region::MemoryRegion;
use crate::sys::gpu::Gpu;
use crate::sys::transport::buffer::Buffer;
use crate::sys::transport::error::{CallError, MemoryError};

pub(super) struct ProgressEngine {
    endpoint: Endpoint,
    pub connections: Vec<ConnectionState>,
    /// The `fi_addr_t` of each name in the address vector. Some providers refuse to insert a name twice.
    inserted_names: HashMap<Vec<u8>, u64>,
    pub caps: ProviderCaps,
    /// This is set once the endpoint or its completion queue has failed.
    pub endpoint_error: Option<CallError>,
    pub poll_count: u64,
    watchdog: PollWatchdog,
    first_poll_at: Option<Instant>,
    domain: Arc<Mutex<Domain>>,
}

#[derive(Clone)]
pub(super) struct SharedEngine {
    engine: Arc<Mutex<ProgressEngine>>,
    gpu: Option<Arc<Gpu>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    // Poison can be ignored, since a panic in any thread ends the worker.
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SharedEngine {
    /// The domain must have no other engine, since each engine has a lock of its own.
    pub fn open(
        domain: &Arc<Mutex<Domain>>,
        gpu: Option<Arc<Gpu>>,
        stall_timeout: Duration,
    ) -> Result<Self, CallError> {
        let locked_domain = lock(domain);
        let engine = ProgressEngine {
            // SAFETY: the domain is in a later field, and so outlives the endpoint.
            endpoint: unsafe { Endpoint::open(&locked_domain, gpu.is_some()) }?,
            connections: Vec::new(),
            inserted_names: HashMap::new(),
            caps: locked_domain.caps.clone(),
            endpoint_error: None,
            poll_count: 0,
            watchdog: PollWatchdog::new(stall_timeout),
            first_poll_at: None,
            domain: domain.clone(),
        };
        Ok(Self { engine: Arc::new(Mutex::new(engine)), gpu })
    }

    pub fn lock(&self) -> MutexGuard<'_, ProgressEngine> {
        thread_local!(static GPU_IS_CURRENT: Cell<bool> = const { Cell::new(false) });
        // Providers copy small messages with the GPU's runtime, on whichever thread polls them.
        if let Some(gpu) = self.gpu.as_ref().filter(|_| !GPU_IS_CURRENT.get()) {
            GPU_IS_CURRENT.set(gpu.make_current().is_ok());
        }
        lock(&self.engine)
    }
}

impl ProgressEngine {
    pub fn endpoint_name(&self) -> Result<Vec<u8>, CallError> {
        self.endpoint.name()
    }

    /// Returns the `fi_addr_t` of the endpoint with this name.
    pub fn insert_address(&mut self, name: &[u8]) -> Result<u64, CallError> {
        if let Some(&fi_addr) = self.inserted_names.get(name) {
            return Ok(fi_addr);
        }
        let fi_addr = self.endpoint.insert_address(name)?;
        self.inserted_names.insert(name.into(), fi_addr);
        Ok(fi_addr)
    }

    pub fn try_register(&mut self, buffer: &Buffer, meanwhile: &mut dyn FnMut()) -> Result<(), MemoryError> {
        // SAFETY: the region is closed at once.
        unsafe { MemoryRegion::register(&lock(&self.domain), &self.endpoint, buffer) }
            .map(|_region| meanwhile())
    }

    /// Registers the buffer, and returns the index of its new connection.
    pub fn add_connection(&mut self, buffer: Buffer) -> Result<usize, MemoryError> {
        // SAFETY: the engine's `drop` closes the region in the order that the provider requires.
        let region = unsafe { MemoryRegion::register(&lock(&self.domain), &self.endpoint, &buffer) }?;
        let index = self.connections.len();
        self.connections.push(ConnectionState::new(index as u64, region, buffer, self.caps.rma));
        Ok(index)
    }

    pub fn post_backlogs(&mut self, index: usize) {
        // SAFETY: the engine's `drop` closes the endpoint before it frees a connection's state.
        unsafe { self.connections[index].post_backlogs(&mut self.endpoint) };
    }

    /// Reads the completion queue once and posts the backlogs. Returns whether any operation has completed.
    pub fn poll(&mut self) -> bool {
        self.poll_count += 1;
        self.watchdog.record_poll(self.first_poll_at.get_or_insert_with(Instant::now).elapsed());
        let mut entries = [ptr::null_mut(); POLL_BATCH];
        let Completions { contexts, result } = self.endpoint.poll(&mut entries).unwrap_or_else(|error| {
            self.endpoint_error = Some(error);
            Completions::NONE
        });
        for &context in contexts {
            for connection in &mut self.connections {
                if connection.complete(context, result) {
                    break;
                }
            }
        }
        for index in 0..self.connections.len() {
            self.post_backlogs(index);
        }
        !contexts.is_empty()
    }

    /// Returns how often the endpoint has gone unpolled for long enough to seem dead to a peer.
    pub fn stalls(&self) -> u32 {
        self.watchdog.stalls()
    }
}

impl Drop for ProgressEngine {
    /// An endpoint cannot be closed while a region is bound to it, so bound regions are closed first. An
    /// unbound region may be in use until the endpoint is closed, so it is closed last.
    fn drop(&mut self) {
        // SAFETY: neither the regions nor the endpoint are used after this.
        let is_closed = unsafe {
            let mut close_regions = || self.connections.iter_mut().all(|state| state.region.object.close());
            if self.caps.binds_regions {
                // The endpoint is closed even if a region could not be.
                close_regions() & self.endpoint.object.close()
            } else {
                self.endpoint.object.close() && close_regions()
            }
        };
        // cxi, which binds regions, waits only so long for its NIC to end the operations in flight.
        let nic_may_be_busy =
            self.caps.binds_regions && self.connections.iter().any(ConnectionState::has_operations_in_flight);
        if !is_closed || nic_may_be_busy {
            // The buffers and the contexts are leaked, since the provider may still write to them.
            mem::forget(mem::take(&mut self.connections));
        }
    }
}
