//! A worker's flows, which perform the path sweep's commands on the simulated fabric.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use fabric_check_core::check::round::flows::{
    Attestation, FlowAddress, FlowAnswer, FlowCommand, FlowOffer, FlowPeer, Trace,
};
use fabric_check_core::model::fabric::LinkState;

use crate::fabric::{End, Fabric};
use crate::world::{NodeRail, Outage};

/// A flow's other end, and its label.
type Peer = (End, u16);

#[derive(Default)]
pub struct Flows {
    peers: BTreeMap<usize, Peer>,
    created: Duration,
}

/// The handles name the port, so a flow that is connected to the wrong peer takes the wrong path.
pub fn flow_offer((node, rail): NodeRail, count: usize) -> FlowOffer {
    FlowOffer { qp_nums: (0..count as u32).collect(), remote_addr: node as u64, rkey: rail as u32, seed: 0 }
}

pub fn attestation(
    fabric: Fabric<'_>,
    port @ (node, rail): NodeRail,
    since: Duration,
    now: Duration,
) -> Attestation {
    let world = fabric.world;
    let address = match world.is_infiniband(rail) {
        true => FlowAddress::Lid(node as u16 + 1),
        false => FlowAddress::RoceV2(Ipv4Addr::new(10, rail as u8, (node >> 8) as u8, node as u8).into()),
    };
    let steady = world.link_state(port, now) == LinkState::Active && world.link_drops(port, since, now) == 0;
    Attestation { steady, address }
}

/// The switch at this distance from the leaf. The leaf itself is at 1.
pub fn router(leaf: usize, distance: usize) -> IpAddr {
    Ipv4Addr::new(172, 16 + distance as u8, (leaf >> 8) as u8, leaf as u8).into()
}

impl Flows {
    pub fn perform(
        &mut self,
        fabric: Fabric<'_>,
        own: End,
        command: FlowCommand,
        now: Duration,
    ) -> FlowAnswer {
        match command {
            FlowCommand::Create(count) => {
                self.created = now;
                FlowAnswer::Created(Ok(flow_offer(own.port, count)))
            }
            FlowCommand::Connect { peers, .. } => {
                let mut connect = |index, peer: FlowPeer| {
                    assert_eq!(peer.qp_num as usize, peer.index);
                    let end = End { port: (peer.remote_addr as usize, peer.rkey as usize), is_gpu: false };
                    self.peers.insert(index, (end, peer.label));
                    Ok(())
                };
                FlowAnswer::Outcomes(peers.into_iter().map(|(index, peer)| connect(index, peer)).collect())
            }
            FlowCommand::Send { indices, .. } => {
                let send = |index| fabric.flow(own, self.peers[&index].0, self.peers[&index].1, now);
                FlowAnswer::Outcomes(indices.into_iter().map(send).collect())
            }
            FlowCommand::Attest => FlowAnswer::Attested(attestation(fabric, own.port, self.created, now)),
            FlowCommand::Trace(index) => FlowAnswer::Traced(trace(fabric, own, self.peers[&index])),
        }
    }
}

fn trace(fabric: Fabric<'_>, own: End, (peer, label): Peer) -> Trace {
    let world = fabric.world;
    let packet = fabric.packet(own, peer, label.into());
    let lost_after = match world.outages.get(&own.port.1) {
        Some(&Outage::DeadPath(cable)) => world.tree.lost_after(packet, cable),
        _ => None,
    };
    let reached = lost_after.unwrap_or(world.tree.switches(packet));
    (1..=reached).map(|distance| Some(router(packet.leaves[0], distance))).collect()
}
