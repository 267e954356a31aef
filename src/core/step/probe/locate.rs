//! Learning where Slurm's topologies put the step's nodes, and which switches the nodes have recorded for their ports.

use anyhow::Result;

use super::action::ProbeAction;
use super::state::Probe;
use crate::check::round::exchange::{Exchange, Topic};
use crate::model::cable::Cable;
use crate::model::location::Location;
use crate::model::port_ref::PortRef;

/// One probe asks the controller for all. If that fails, each node keeps the location that its variables gave it.
pub(super) async fn locate_nodes(probe: &mut Probe) -> Result<()> {
    let mut own: Option<Vec<Location>> = None;
    if probe.exchange.position() == Some(0) {
        let deadline = probe.settings.budget.topology_deadline(probe.io.now());
        let topology = probe.io.request(|reply| ProbeAction::ReadTopology { deadline, reply }).await;
        let nodes = &probe.check.evidence.nodes;
        own = topology.map(|topology| nodes.iter().map(|node| topology.locate(&node.name)).collect());
    }
    let switches = own_switches(probe).await;
    let (locations, switches): (Vec<_>, Vec<_>) =
        probe.exchange.all_gather(Topic::Locations, (own, switches)).await?.into_iter().unzip();
    if let Some(locations) = locations.into_iter().flatten().next() {
        probe.check.set_locations(locations);
    }
    let of_node = |(node, switches): (usize, Vec<Option<Cable>>)| {
        switches
            .into_iter()
            .enumerate()
            .filter_map(move |(port, cable)| Some((PortRef { node, port }, cable?)))
    };
    probe.check.set_cables(switches.into_iter().enumerate().flat_map(of_node).collect());
    Ok(())
}

/// Every node receives every node's message, so it has no more of each port's cable than the switch.
async fn own_switches(probe: &Probe) -> Vec<Option<Cable>> {
    let Some(me) = probe.exchange.position() else { return Vec::new() };
    let mut recorded = probe.io.request(ProbeAction::ReadCables).await;
    let switch_of = |id| {
        let Cable { switch, switch_id, .. } = recorded.remove(id)?.cable?;
        switch_id.is_some().then(|| Cable { switch, switch_id, ..Cable::default() })
    };
    probe.check.evidence.nodes[me].ports.iter().map(|port| &port.id).map(switch_of).collect()
}
