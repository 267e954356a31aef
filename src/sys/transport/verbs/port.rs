//! A port that is open through verbs: its GID, LID and partitions, and the connections that it creates.

use std::sync::Arc;
use std::time::Instant;

use fabric_check_core::check::round::flows::FlowAddress;
use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::fabric::{Network, PortId};
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::{self, InfiniBandAddress, TrafficSettings, VerbsAddress};
use fabric_check_core::transport::gid::{Gid, choose_infiniband_gid};

use super::async_events::take_port_events;
use super::bindings::{IB_UVERBS_QPF_GRH_REQUIRED, IBV_LINK_LAYER_ETHERNET, ibv_port_attr};
use super::connection::VerbsConnection;
use super::device::Device;
use super::flow_connector::Endpoint;
use super::memory_region::MemoryRegion;
use super::operations::Operations;
use super::queue_pair::LocalPort;
use super::queue_pairs::QueuePairs;
use super::sweep::VerbsSweep;
use crate::sys::transport::buffer::Buffer;
use crate::sys::transport::error::MemoryError;
use crate::sys::transport::ip_addresses::interface_addresses;
use crate::sys::transport::layout::FLUSH_READ;
use crate::sys::transport::traits::{OpenPort, PathSweep, PortEvents, RdmaConnection};

pub struct VerbsPort {
    device: Arc<Device>,
    local: LocalPort,
    address: VerbsAddress,
    network: Network,
    settings: TrafficSettings,
    flow_address: FlowAddress,
    has_gpu_buffers: bool,
    /// The flush's queue pair is made with the first GPU buffer, since the flows may take all that the NIC has left.
    loopback: Option<VerbsConnection>,
}

/// The parts of a port's address that depend on its link layer.
struct LinkLayerAddress {
    gid: Gid,
    network: Network,
    infiniband: Option<InfiniBandAddress>,
}

fn roce_address(gids: &[Gid], settings: &TrafficSettings) -> Result<LinkLayerAddress, PortProblem> {
    let gid = settings.gid.choose(gids)?;
    let network = addressing::ip_network(gid.value, &interface_addresses(|_| true));
    Ok(LinkLayerAddress { gid, network, infiniband: None })
}

fn infiniband_address(
    device: &Device,
    port: u8,
    attributes: &ibv_port_attr,
    gids: &[Gid],
    settings: &TrafficSettings,
) -> Result<LinkLayerAddress, PortProblem> {
    let gid = choose_infiniband_gid(gids, settings.flid_gid_index)?;
    let pkeys: Vec<_> =
        (0..attributes.pkey_tbl_len).map(|index| device.query_pkey(port, index)).collect::<Result<_, _>>()?;
    let infiniband = InfiniBandAddress {
        lid: attributes.lid,
        partitions: addressing::offer_partitions(&pkeys, settings)?,
        grh_required: u32::from(attributes.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
    };
    // Only the first GID's prefix is the same throughout a subnet.
    let prefix = addressing::subnet_prefix(gids.first().unwrap_or(&gid).value);
    let network = Network::InfiniBand { prefix, sm_lid: attributes.sm_lid };
    Ok(LinkLayerAddress { gid, network, infiniband: Some(infiniband) })
}

impl VerbsPort {
    pub fn open(id: &PortId, settings: &TrafficSettings) -> Result<Self, PortProblem> {
        let device = Arc::new(Device::open(&id.device)?);
        let attributes = device.query_port(id.number)?;
        let gids = device.query_gids(id.number)?;
        let is_roce = u32::from(attributes.link_layer) == IBV_LINK_LAYER_ETHERNET;
        let LinkLayerAddress { gid, network, infiniband } = if is_roce {
            roce_address(&gids, settings)?
        } else {
            infiniband_address(&device, id.number, &attributes, &gids, settings)?
        };
        let gid_index =
            gid.index.try_into().map_err(|_| PortProblem::Unsupported("its GID index is over 255".into()))?;
        let flow_address = match (is_roce, gid.roce_v2) {
            (true, true) => FlowAddress::RoceV2(gid.value.to_canonical()),
            (true, false) => FlowAddress::RoceV1,
            (false, _) => FlowAddress::Lid(attributes.lid),
        };
        Ok(Self {
            device,
            local: LocalPort { number: id.number, gid_index },
            address: VerbsAddress { gid: gid.value, mtu: attributes.active_mtu, infiniband },
            network,
            settings: settings.clone(),
            flow_address,
            has_gpu_buffers: false,
            loopback: None,
        })
    }

    fn new_connection(&self, buffer: Buffer, queue_pairs: u8) -> Result<VerbsConnection, MemoryError> {
        let region = MemoryRegion::register(&self.device, buffer)?;
        Ok(VerbsConnection {
            operations: Operations::new(self.device.has_atomics, region.atomic_access_refused),
            region,
            queue_pairs: QueuePairs::create(&self.device, queue_pairs)?,
            local: self.local,
            address: self.address.clone(),
            settings: self.settings.clone(),
        })
    }

    fn new_loopback(&self) -> Result<VerbsConnection, MemoryError> {
        self.new_connection(Buffer::in_host(1)?, 1)
    }

    /// Returns a queue pair that is connected to itself, and so can read any region of the protection domain.
    fn take_loopback(&mut self) -> Result<VerbsConnection, TestError> {
        let mut loopback = self.loopback.take().map_or_else(|| self.new_loopback(), Ok)?;
        loopback.connect(0, &self.address(), &loopback.connection_info(0))?;
        Ok(loopback)
    }

    fn flush_by_read(
        &self,
        loopback: &mut VerbsConnection,
        target: &ConnectionInfo,
    ) -> Result<(), TestError> {
        loopback.post(0, 1, FLUSH_READ, target)?;
        loopback.wait_for_completion(Instant::now() + self.settings.give_up_after, Fault::NoAnswer).map(drop)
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
        self.device.is_active(self.local.number)
    }

    fn take_events(&mut self) -> PortEvents {
        take_port_events(&self.device, self.local.number)
    }

    fn try_register(&mut self, buffer: Buffer, meanwhile: &mut dyn FnMut()) -> Result<(), MemoryError> {
        MemoryRegion::register(&self.device, buffer).map(|_region| meanwhile())
    }

    fn create_connection(&mut self, buffer: Buffer) -> Result<Box<dyn RdmaConnection>, MemoryError> {
        self.has_gpu_buffers |= buffer.gpu().is_some();
        let connection = self.new_connection(buffer, self.settings.queue_pairs)?;
        if self.has_gpu_buffers && self.loopback.is_none() {
            self.loopback = self.new_loopback().ok();
        }
        Ok(Box::new(connection))
    }

    fn flush(&mut self, connections: &[ConnectionInfo]) -> Vec<bool> {
        if !self.has_gpu_buffers {
            return vec![true; connections.len()];
        }
        let Ok(mut loopback) = self.take_loopback() else { return vec![false; connections.len()] };
        connections.iter().map(|target| self.flush_by_read(&mut loopback, target).is_ok()).collect()
    }

    fn create_flows(&self, count: usize) -> Result<Box<dyn PathSweep>, String> {
        if self.flow_address == FlowAddress::RoceV1 {
            return Err("RoCE v1 has no UDP port for a flow label to vary".into());
        }
        let endpoint =
            Endpoint { local: self.local, address: self.address.clone(), settings: self.settings.clone() };
        let sweep = VerbsSweep::create(&self.device, endpoint, self.flow_address, count);
        Ok(Box::new(sweep.map_err(|error| error.to_string())?))
    }
}
