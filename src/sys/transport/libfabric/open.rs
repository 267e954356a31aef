//! A port's endpoint for one round.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::fabric::{LinkState, Network, PortId};
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::model::port::Port;
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::transport::address::{LibfabricAddress, PortAddress};
use fabric_check_core::transport::addressing::TrafficSettings;

use super::domain::{Domain, refusal};
use super::hub::SharedHub;
use super::poller::{Poller, Starter};
use super::wire::DatagramWire;
use crate::sys::gpu::Gpu;
use crate::sys::node::counters::{Count, Counter};
use crate::sys::node::sysfs::Sysfs;
use crate::sys::transport::layout::FLUSH;
use crate::sys::transport::{Buffer, Events, MemoryError, OpenPort, RdmaConnection};

pub struct DatagramPort {
    _progress: Poller,
    starter: Starter,
    hub: SharedHub,
    id: PortId,
    own: LibfabricAddress,
    give_up_after: Duration,
    link_drops: Counter,
    is_for_gpu: bool,
}

impl DatagramPort {
    /// The domain's last port, and its wires, are gone.
    pub fn open(
        domain: &Arc<Mutex<Domain>>,
        port: &Port,
        gpu: Option<Arc<Gpu>>,
        tuning: &TrafficSettings,
    ) -> Result<Self, PortProblem> {
        let (give_up_after, is_for_gpu) = (tuning.give_up_after, gpu.is_some());
        let link_drops = Counter::start(&Sysfs::system(), &port.id, Count::LinkDrops);
        let hub =
            SharedHub::open(domain, gpu, give_up_after).map_err(|error| refusal(&port.transport, error))?;
        let own = {
            let hub = hub.lock();
            LibfabricAddress { protocol: hub.terms.protocol, rma: hub.terms.rma, name: hub.name()? }
        };
        let (_progress, starter) = Poller::prepare(hub.clone())?;
        Ok(Self { _progress, starter, hub, id: port.id.clone(), own, give_up_after, link_drops, is_for_gpu })
    }

    fn channel(&self, buffer: Buffer) -> Result<DatagramWire, MemoryError> {
        let station = self.hub.lock().add(buffer)?;
        // Twice as long as verbs, since a first packet that is lost is sent again only after a second.
        let patience = 2 * self.give_up_after;
        Ok(DatagramWire::new(self.hub.clone(), station, self.own.clone(), patience, self.starter.clone()))
    }

    fn read_by_loopback(&self, loopback: &mut DatagramWire, end: &ConnectionInfo) -> Result<(), TestError> {
        loopback.connect(0, &self.address(), end)?;
        loopback.post(0, 1, FLUSH, end)?;
        loopback.complete(Instant::now() + self.give_up_after, Fault::NoAnswer).map(drop)
    }
}

impl OpenPort for DatagramPort {
    fn address(&self) -> PortAddress {
        PortAddress::LibfabricAddress(self.own.clone())
    }

    fn network(&self) -> Network {
        self.hub.lock().terms.network
    }

    fn is_active(&self) -> bool {
        Sysfs::system().state(&self.id) == LinkState::Active
    }

    fn take_events(&mut self) -> Events {
        let link_drops = self.link_drops.take_growth();
        Events { link_drops, any_change: link_drops > 0 }
    }

    fn try_to_register(&mut self, buffer: Buffer) -> Result<(), MemoryError> {
        self.hub.lock().try_to_register(&buffer)
    }

    fn make_wire(&mut self, buffer: Buffer) -> Result<Box<dyn RdmaConnection>, MemoryError> {
        Ok(Box::new(self.channel(buffer)?))
    }

    fn flush(&mut self, ends: &[ConnectionInfo]) -> Vec<bool> {
        if !self.own.rma {
            return self.hub.lock().stations.iter().map(|station| station.has_whole_payload()).collect();
        }
        if !self.is_for_gpu {
            return vec![true; ends.len()];
        }
        let mut loopback = Buffer::in_host(1).ok().and_then(|buffer| self.channel(buffer).ok());
        let mut flush = |end| {
            // After one failure, a completion could be the earlier read's.
            loopback =
                loopback.take().and_then(|mut it| self.read_by_loopback(&mut it, end).ok().map(|()| it));
            loopback.is_some()
        };
        ends.iter().map(&mut flush).collect()
    }
}
