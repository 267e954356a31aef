//! Opening a port: its address, and what each way of failing means.

use std::sync::Arc;
use std::time::Instant;

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::fabric::{LinkState, Network, PortId};
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::{self, InfiniBand, TrafficSettings, VerbsAddress};

use super::device::{Device, OpenError};
use super::memory::Memory;
use super::queue::{Origin, Queues};
use super::sys::{IB_UVERBS_QPF_GRH_REQUIRED, IBV_LINK_LAYER_ETHERNET};
use super::wire::Connection;
use crate::sys::transport::layout::FLUSH;
use crate::sys::transport::{
    Buffer, CallError, Events, MemoryError, OpenPort, RdmaConnection, interface_addresses,
};

pub struct VerbsPort {
    device: Arc<Device>,
    origin: Origin,
    address: VerbsAddress,
    network: Network,
    tuning: TrafficSettings,
    has_gpu_ends: bool,
}

impl From<OpenError> for PortProblem {
    fn from(error: OpenError) -> Self {
        match error {
            // In both cases the application may bring its own, as in a container.
            OpenError::Library(error) => {
                Self::Unfinished(format!("{error:#}; install libibverbs 32 or later"))
            }
            OpenError::NotListed => Self::Unfinished(
                "libibverbs does not list the device: install its provider, and check /dev/infiniband".into(),
            ),
            OpenError::Call(
                error @ CallError { errno: libc::EPERM | libc::EACCES | libc::ENOENT | libc::ENOSYS, .. },
            ) => Self::CannotOpen(format!("the job cannot use the device: {error}")),
            OpenError::Call(error) => error.into(),
        }
    }
}

impl VerbsPort {
    pub fn open(id: &PortId, tuning: &TrafficSettings) -> Result<Self, PortProblem> {
        let device = Arc::new(Device::open(&id.device)?);
        let port = device.query_port(id.number)?;
        let gids = device.gids(id.number)?;
        let (gid, network, infiniband) = if u32::from(port.link_layer) == IBV_LINK_LAYER_ETHERNET {
            let gid = addressing::choose_gid(&gids, tuning)?;
            (gid, addressing::ip_network(gid.value, &interface_addresses(|_| true)), None)
        } else {
            let gid = *gids.first().ok_or_else(|| PortProblem::Unsupported("the port has no GID".into()))?;
            let keys = (0..port.pkey_tbl_len).map(|index| device.partition_key(id.number, index));
            let infiniband = InfiniBand {
                lid: port.lid,
                partitions: addressing::offer_partitions(&keys.collect::<Result<Vec<_>, _>>()?, tuning)?,
                needs_global_header: u32::from(port.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
            };
            let network =
                Network::InfiniBand { prefix: addressing::subnet_prefix(gid.value), manager: port.sm_lid };
            (gid, network, Some(infiniband))
        };
        let gid_index =
            gid.index.try_into().map_err(|_| PortProblem::Unsupported("its GID index is over 255".into()))?;
        let address = VerbsAddress { gid: gid.value, mtu: port.active_mtu, infiniband };
        let origin = Origin { port: id.number, gid_index };
        Ok(Self { device, origin, address, network, tuning: tuning.clone(), has_gpu_ends: false })
    }

    fn connection(&self, buffer: Buffer, queue_pairs: u8) -> Result<Connection, MemoryError> {
        Ok(Connection {
            memory: Memory::register(&self.device, buffer)?,
            queues: Queues::create(&self.device, queue_pairs)?,
            origin: self.origin,
            address: self.address.clone(),
            tuning: self.tuning.clone(),
        })
    }

    /// A queue pair that is connected to itself.
    fn loopback(&self) -> Result<Connection, TestError> {
        let mut own = self.connection(Buffer::in_host(1)?, 1)?;
        own.connect(0, &self.address(), &own.handles(0))?;
        Ok(own)
    }
}

impl OpenPort for VerbsPort {
    fn address(&self) -> PortAddress {
        PortAddress::Verbs(self.address.clone())
    }

    fn network(&self) -> Network {
        self.network
    }

    fn is_active(&self) -> bool {
        self.device
            .query_port(self.origin.port)
            .is_ok_and(|port| LinkState::from_code(port.state) == LinkState::Active)
    }

    fn take_events(&mut self) -> Events {
        self.device.take_events(self.origin.port)
    }

    fn try_to_register(&mut self, buffer: Buffer) -> Result<(), MemoryError> {
        Memory::register(&self.device, buffer).map(drop)
    }

    fn make_wire(&mut self, buffer: Buffer) -> Result<Box<dyn RdmaConnection>, MemoryError> {
        self.has_gpu_ends |= buffer.gpu().is_some();
        Ok(Box::new(self.connection(buffer, self.tuning.queue_pairs)?))
    }

    fn flush(&mut self, ends: &[ConnectionInfo]) -> Vec<bool> {
        if !self.has_gpu_ends {
            return vec![true; ends.len()];
        }
        let Ok(mut loopback) = self.loopback() else { return vec![false; ends.len()] };
        let mut flush = |end| {
            loopback.post(0, 1, FLUSH, end)?;
            loopback.complete(Instant::now() + self.tuning.give_up_after, Fault::NoAnswer)
        };
        ends.iter().map(|end| flush(end).is_ok()).collect()
    }
}
