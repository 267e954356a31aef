//! A port's one endpoint in a round, shared by its ends. Whoever holds it may call the provider.

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fabric_check_core::transport::watchdog::PollWatchdog;

use super::domain::{CrewSettings, Domain};
use super::end_state::EndState;
use super::region::Region;
use super::socket::{BATCH, Socket};
use crate::sys::gpu::Gpu;
use crate::sys::transport::{Buffer, CallError, MemoryError};

pub(super) struct Hub {
    socket: Socket,
    pub stations: Vec<EndState>,
    /// Inserting a name twice is an error with some providers.
    known: HashMap<Vec<u8>, u64>,
    pub terms: CrewSettings,
    /// The endpoint or its completion queue has failed.
    pub breakdown: Option<CallError>,
    pub polls: u64,
    vigil: PollWatchdog,
    /// From its first poll on.
    watched_since: Option<Instant>,
    domain: Arc<Mutex<Domain>>,
}

#[derive(Clone)]
pub(super) struct SharedHub {
    hub: Arc<Mutex<Hub>>,
    gpu: Option<Arc<Gpu>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    // A panic in any thread ends the worker.
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SharedHub {
    /// The domain has no other hub.
    pub fn open(
        domain: &Arc<Mutex<Domain>>,
        gpu: Option<Arc<Gpu>>,
        patience: Duration,
    ) -> Result<Self, CallError> {
        let opened = lock(domain);
        let hub = Hub {
            // SAFETY: the domain is in a later field.
            socket: unsafe { Socket::open(&opened, gpu.is_some()) }?,
            stations: Vec::new(),
            known: HashMap::new(),
            terms: opened.terms.clone(),
            breakdown: None,
            polls: 0,
            vigil: PollWatchdog::new(patience),
            watched_since: None,
            domain: domain.clone(),
        };
        Ok(Self { hub: Arc::new(Mutex::new(hub)), gpu })
    }

    pub fn lock(&self) -> MutexGuard<'_, Hub> {
        thread_local!(static IS_ON_THE_GPU: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
        // Providers copy small messages with the GPU's runtime, on whichever thread drives them.
        if let Some(gpu) = self.gpu.as_ref().filter(|_| !IS_ON_THE_GPU.get()) {
            IS_ON_THE_GPU.set(gpu.make_current().is_ok());
        }
        lock(&self.hub)
    }
}

impl Hub {
    pub fn name(&self) -> Result<Vec<u8>, CallError> {
        self.socket.name()
    }

    pub fn learn(&mut self, name: &[u8]) -> Result<u64, CallError> {
        if let Some(&number) = self.known.get(name) {
            return Ok(number);
        }
        let number = self.socket.learn(name)?;
        self.known.insert(name.into(), number);
        Ok(number)
    }

    pub fn try_to_register(&mut self, buffer: &Buffer) -> Result<(), MemoryError> {
        // SAFETY: it is closed at once.
        unsafe { Region::register(&lock(&self.domain), &self.socket, buffer) }.map(drop)
    }

    /// Gives the new station's number.
    pub fn add(&mut self, buffer: Buffer) -> Result<usize, MemoryError> {
        // SAFETY: `drop` closes the region in its turn.
        let region = unsafe { Region::register(&lock(&self.domain), &self.socket, &buffer) }?;
        let number = self.stations.len();
        self.stations.push(EndState::new(number as u64, region, buffer, self.terms.rma));
        Ok(number)
    }

    pub fn submit(&mut self, station: usize) {
        // SAFETY: `drop` closes the endpoint before it frees a station.
        unsafe { self.stations[station].submit(&mut self.socket) };
    }

    /// Drives the provider once, and says whether anything has ended.
    pub fn poll(&mut self) -> bool {
        self.polls += 1;
        self.vigil.record_poll(self.watched_since.get_or_insert_with(Instant::now).elapsed());
        let mut room = [ptr::null_mut(); BATCH];
        let (ended, result) = self.socket.poll(&mut room).unwrap_or_else(|error| {
            self.breakdown = Some(error);
            (&[], Ok(()))
        });
        for &context in ended {
            self.stations.iter_mut().any(|station| station.finish(context, result));
        }
        (0..self.stations.len()).for_each(|station| self.submit(station));
        !ended.is_empty()
    }

    /// How often it has gone unattended for long enough to seem dead.
    pub fn lapses(&self) -> u32 {
        self.vigil.stalls()
    }
}

impl Drop for Hub {
    /// An endpoint cannot be closed while a region is bound to it. Any other region may be in use until it is.
    fn drop(&mut self) {
        // SAFETY: nothing is used after this.
        let is_closed = unsafe {
            let mut close_regions = || self.stations.iter_mut().all(|it| it.region.object.close());
            if self.terms.binds_regions {
                close_regions() & self.socket.endpoint.close()
            } else {
                self.socket.endpoint.close() && close_regions()
            }
        };
        // cxi, which binds regions, waits only so long for its NIC to end what is under way.
        let is_abandoned =
            self.terms.binds_regions && self.stations.iter().any(EndState::has_operations_under_way);
        if !is_closed || is_abandoned {
            // The provider may still write to the buffers and the contexts.
            std::mem::forget(std::mem::take(&mut self.stations));
        }
    }
}
