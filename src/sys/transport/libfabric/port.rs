//! A port that is open through libfabric, with its one endpoint for the round.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::fabric::{LinkState, Network, PortId};
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::model::port::Port;
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::transport::address::{LibfabricAddress, PortAddress};
use fabric_check_core::transport::addressing::TrafficSettings;

use super::connection::LibfabricConnection;
use super::connection_state::ConnectionState;
use super::domain::Domain;
use super::error::open_problem;
use super::progress_engine::SharedEngine;
use super::progress_thread::{ProgressStarter, ProgressThread};
use crate::sys::gpu::Gpu;
use crate::sys::node::counters::{CounterKind, PortCounter};
use crate::sys::node::sysfs::Sysfs;
use crate::sys::transport::buffer::Buffer;
use crate::sys::transport::error::MemoryError;
use crate::sys::transport::layout::FLUSH_READ;
use crate::sys::transport::traits::{OpenPort, PortEvents, RdmaConnection};

pub struct LibfabricPort {
    /// The thread comes first, so that it has ended before the endpoint is closed.
    _progress_thread: ProgressThread,
    progress_starter: ProgressStarter,
    engine: SharedEngine,
    id: PortId,
    address: LibfabricAddress,
    give_up_after: Duration,
    silence_limit: Duration,
    link_drops: PortCounter,
    has_gpu_buffers: bool,
}

impl LibfabricPort {
    /// The caller must first drop any earlier port on this domain, and that port's connections.
    pub fn open(
        domain: &Arc<Mutex<Domain>>,
        port: &Port,
        gpu: Option<Arc<Gpu>>,
        settings: &TrafficSettings,
    ) -> Result<Self, PortProblem> {
        let give_up_after = settings.give_up_after;
        let has_gpu_buffers = gpu.is_some();
        let link_drops = PortCounter::start(&Sysfs::system(), &port.id, CounterKind::LinkDrops);
        let engine = SharedEngine::open(domain, gpu, give_up_after)
            .map_err(|error| open_problem(&port.transport, error))?;
        let address = {
            let engine = engine.lock();
            LibfabricAddress {
                protocol: engine.caps.protocol,
                rma: engine.caps.rma,
                name: engine.endpoint_name()?,
            }
        };
        let (progress_thread, progress_starter) = ProgressThread::spawn_parked(engine.clone())?;
        Ok(Self {
            _progress_thread: progress_thread,
            progress_starter,
            engine,
            id: port.id.clone(),
            address,
            give_up_after,
            silence_limit: settings.silence_limit(),
            link_drops,
            has_gpu_buffers,
        })
    }

    fn new_connection(&self, buffer: Buffer) -> Result<LibfabricConnection, MemoryError> {
        let index = self.engine.lock().add_connection(buffer)?;
        Ok(LibfabricConnection::new(
            self.engine.clone(),
            index,
            self.address.clone(),
            self.silence_limit,
            self.progress_starter.clone(),
        ))
    }

    fn flush_by_read(
        &self,
        loopback: &mut LibfabricConnection,
        target: &ConnectionInfo,
    ) -> Result<(), TestError> {
        loopback.connect(0, &self.address(), target)?;
        loopback.post(0, 1, FLUSH_READ, target)?;
        loopback.wait_for_completion(Instant::now() + self.give_up_after, Fault::NoAnswer).map(drop)
    }
}

impl OpenPort for LibfabricPort {
    fn address(&self) -> PortAddress {
        PortAddress::Libfabric(self.address.clone())
    }

    fn network(&self) -> Network {
        self.engine.lock().caps.network
    }

    fn is_active(&self) -> bool {
        Sysfs::system().state(&self.id) == LinkState::Active
    }

    fn take_events(&mut self) -> PortEvents {
        let link_drops = self.link_drops.take_growth();
        PortEvents { link_drops, any_change: link_drops > 0 }
    }

    fn try_register(&mut self, buffer: Buffer, meanwhile: &mut dyn FnMut()) -> Result<(), MemoryError> {
        self.engine.lock().try_register(&buffer, meanwhile)
    }

    fn create_connection(&mut self, buffer: Buffer) -> Result<Box<dyn RdmaConnection>, MemoryError> {
        Ok(Box::new(self.new_connection(buffer)?))
    }

    fn flush(&mut self, connections: &[ConnectionInfo]) -> Vec<bool> {
        if !self.address.rma {
            // A tagged message is visible once its receive has completed.
            return self.engine.lock().connections.iter().map(ConnectionState::has_whole_payload).collect();
        }
        if !self.has_gpu_buffers {
            return vec![true; connections.len()];
        }
        let mut loopback = Buffer::in_host(1).ok().and_then(|buffer| self.new_connection(buffer).ok());
        let mut flushed = Vec::new();
        for target in connections {
            if loopback.as_mut().is_some_and(|loopback| self.flush_by_read(loopback, target).is_err()) {
                // After one failure, a completion could be the earlier read's.
                loopback = None;
            }
            flushed.push(loopback.is_some());
        }
        flushed
    }
}
