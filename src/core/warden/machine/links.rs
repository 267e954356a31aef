//! Reading a warden's links, and finding a witness to one that is down.

use std::time::Duration;

use anyhow::Result;

use super::action::PortStatus;
use super::known_links::Comparison;
use super::state::Warden;
use crate::model::drain::DrainBlocker;
use crate::model::fabric::{LinkState, PortId};
use crate::model::layout::Role;
use crate::model::port::Port;
use crate::warden::confirm::link_record::LinkRecord;
use crate::warden::confirm::link_witness::{self, LinkStatus, LinkWitness};
use crate::warden::confirm::members;

/// `port` must be one of the warden's own list.
pub(super) async fn read(warden: &Warden<'_>, port: &PortId) -> (PortStatus, LinkRecord) {
    let status = warden.read_port(port).await;
    let record = warden.links.add_reading(port, &status, warden.io.now());
    (status, record)
}

/// The shortest time for which any of these links has been down, of those that still are.
pub(super) async fn down_for(warden: &Warden<'_>, named: &[PortId]) -> Duration {
    let mut times = Vec::new();
    for port in warden.settings.ports.keys().filter(|port| named.contains(port)) {
        let (_, record) = read(warden, port).await;
        times.extend(record.down_since.map(|_| record.down_for(warden.io.now())));
    }
    times.into_iter().min().unwrap_or_default()
}

/// Reads every port but the idle virtual functions. The packets count from `earlier`, where that has the port.
pub(super) async fn read_all(warden: &Warden<'_>, ports: &[Port], earlier: &[LinkStatus]) -> Vec<LinkStatus> {
    let mut links = Vec::new();
    for port in ports.iter().filter(|port| port.role == Role::Rail || !port.virtual_function) {
        let (status, record) = read(warden, &port.id).await;
        let before = earlier.iter().find(|link| link.id == port.id);
        links.push(LinkStatus {
            id: port.id.clone(),
            pci: port.pci.clone(),
            switch: warden.drainer.switch_of(&port.id).map(String::from),
            is_rail: port.role == Role::Rail,
            is_up: status.state == LinkState::Active,
            drops: record.drops(),
            packets: status.packets.unwrap_or(0).saturating_sub(before.map_or(0, |link| link.packets)),
            ip_packets: status
                .ip_packets
                .unwrap_or(0)
                .saturating_sub(before.map_or(0, |link| link.ip_packets)),
        });
    }
    links
}

/// Gives a blocker unless the last retest had a witness to this link, which has since dropped no further.
pub(super) fn witness_blocker(warden: &mut Warden<'_>, port: &PortId) -> Result<Option<DrainBlocker>> {
    let record = warden.links.record(port);
    let is_witnessed = |comparison: &&mut Comparison| {
        let drops_then = comparison.own.iter().find(|link| link.id == *port).map_or(0, |link| link.drops);
        // A link that has dropped twice is flapping, whatever it has done since.
        drops_then > 1 || (drops_then == record.drops() && record.down_since <= Some(comparison.began))
    };
    let Some(comparison) = warden.links.comparison.as_mut().filter(is_witnessed) else {
        return Ok(Some(DrainBlocker::NoLinkWitness));
    };
    let Comparison { own, me, names, closings, placements, .. } = comparison;
    let placements = match placements {
        Some(known) => known,
        None => {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            let jobs: Vec<_> = closings.iter().map(|closing| closing.job).collect();
            placements.insert(members::look_up(warden.controller, &names, &jobs, warden.settings.job)?)
        }
    };
    let witnesses: Vec<_> = (0..closings.len())
        .filter(|&member| member != *me && placements[member].is_in_same_job)
        .map(|member| LinkWitness {
            links: &closings[member].links,
            is_neighbour: placements[member].location == placements[*me].location,
        })
        .collect();
    Ok(link_witness::blocker(port, own, &witnesses))
}
