//! A port's part in the path sweep: its flows, and what it says about them afterwards.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::round::flows::{Attestation, FlowAddress, FlowOffer, FlowPeer, Trace};
use fabric_check_core::model::outcome::TestError;

use super::async_events::take_port_events;
use super::device::Device;
use super::flow_connector::Endpoint;
use super::flows::Flows;
use crate::sys::transport::error::MemoryError;
use crate::sys::transport::trace::{Source, trace};
use crate::sys::transport::traits::PathSweep;

/// This keeps the device open after the round's port is closed.
pub(super) struct VerbsSweep {
    flows: Flows,
    device: Arc<Device>,
    endpoint: Endpoint,
    address: FlowAddress,
    /// Each flow's destination and label, whether or not it has connected.
    routes: BTreeMap<usize, (IpAddr, u16)>,
    has_changed: bool,
}

impl VerbsSweep {
    pub fn create(
        device: &Arc<Device>,
        endpoint: Endpoint,
        address: FlowAddress,
        count: usize,
    ) -> Result<Self, MemoryError> {
        let flows = Flows::create(device, endpoint.clone(), count)?;
        Ok(Self {
            flows,
            device: device.clone(),
            endpoint,
            address,
            routes: BTreeMap::new(),
            has_changed: false,
        })
    }

    fn trace_source(&self) -> Option<Source> {
        let FlowAddress::RoceV2(address) = self.address else { return None };
        let Endpoint { local, settings, .. } = &self.endpoint;
        let interface = self.device.gid_interface(local.number, local.gid_index)?;
        Some(Source { address, interface, traffic_class: settings.traffic_class })
    }
}

impl PathSweep for VerbsSweep {
    fn offer(&self) -> FlowOffer {
        self.flows.offer()
    }

    fn renew(&mut self, count: usize) -> Result<FlowOffer, String> {
        self.flows =
            Flows::create(&self.device, self.endpoint.clone(), count).map_err(|error| error.to_string())?;
        Ok(self.offer())
    }

    fn connect(&mut self, peers: &[(usize, FlowPeer)], attempt: u8) -> Vec<Result<(), TestError>> {
        self.routes
            .extend(peers.iter().map(|(index, it)| (*index, (it.address.gid.to_canonical(), it.label))));
        self.flows.connect(peers, attempt)
    }

    fn send(&mut self, flows: &[usize], attempt: u8) -> Vec<Result<(), TestError>> {
        self.flows.send(flows, attempt)
    }

    fn attest(&mut self) -> Attestation {
        let port = self.endpoint.local.number;
        // The state is read before the events, so that a link that drops between the two is not called steady.
        self.has_changed |= !self.device.is_active(port);
        self.has_changed |= take_port_events(&self.device, port).any_change;
        Attestation { steady: !self.has_changed, address: self.address }
    }

    fn trace(&self, flow: usize) -> Trace {
        let deadline = Instant::now() + Budget::trace_wait(self.endpoint.settings.command_timeout);
        let Some((source, &(to, label))) = self.trace_source().zip(self.routes.get(&flow)) else {
            return Trace::new();
        };
        trace(&source, to, label, deadline)
    }
}
