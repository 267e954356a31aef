//! Learning where Slurm's topologies put the step's nodes.

use anyhow::Result;

use super::action::ProbeAction;
use super::state::Probe;
use crate::check::round::exchange::{Exchange, Topic};
use crate::model::location::Location;

/// One probe asks the controller for all. If that fails, each node keeps the location that its variables gave it.
pub(super) async fn locate_nodes(probe: &mut Probe) -> Result<()> {
    let mut own: Option<Vec<Location>> = None;
    if probe.exchange.position() == Some(0) {
        let deadline = probe.settings.budget.topology_deadline(probe.io.now());
        let topology = probe.io.request(|reply| ProbeAction::ReadTopology { deadline, reply }).await;
        let nodes = &probe.check.evidence.nodes;
        own = topology.map(|topology| nodes.iter().map(|node| topology.locate(&node.name)).collect());
    }
    if let Some(locations) =
        probe.exchange.all_gather(Topic::Locations, own).await?.into_iter().flatten().next()
    {
        probe.check.set_locations(locations);
    }
    Ok(())
}
