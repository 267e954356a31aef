//! What a witness asks its InfiniBand subnet manager about a port that it cannot reach.
//!
//! Separate fabrics look alike on the default subnet prefix. A subnet manager has a path record only for the ports
//! of its own fabric, so a record tells a dead port from a sound one that is cabled elsewhere.

use std::net::Ipv6Addr;

use super::case::ConfirmCase;
use super::confirmation::WardenHello;
use super::plan::ConfirmPlan;
use crate::check::round::messages::Opened;
use crate::check::round::results::RoundResults;
use crate::model::fabric::{Network, PortId};
use crate::model::link::Link;
use crate::model::outcome::fault_of;
use crate::model::port::Port;
use crate::model::port_ref::PortRef;
use crate::transport::address::PortAddress;
use crate::transport::addressing::VerbsAddress;

/// Asks for a path record from one of this node's ports to another node's.
#[derive(Clone, Debug, PartialEq)]
pub struct PathQuery {
    pub port: PortId,
    /// The port sends only packets that have a global route header, as a virtual function does.
    pub grh_required: bool,
    pub destination: Ipv6Addr,
}

/// Gives a query for each suspect that has failed with the member `me` as its first witness. Each link leads from the
/// witness to the suspect.
pub fn needed(
    plan: &ConfirmPlan,
    me: usize,
    hellos: &[WardenHello],
    results: &RoundResults,
) -> Vec<(Link, PathQuery)> {
    let outcomes = results.outcomes(&plan.tests());
    let query_for = |case: &ConfirmCase| {
        let ConfirmCase::Host(case) = case else { return None };
        let link = Link { from: *case.witnesses.first().filter(|port| port.node == me)?, to: case.suspect };
        let (port, address) = on_default_prefix(hellos, link.from)?;
        let query = PathQuery {
            port: port.id.clone(),
            grh_required: address.infiniband.as_ref()?.grh_required,
            destination: on_default_prefix(hellos, link.to)?.1.gid,
        };
        let (_, outcome) = outcomes.iter().find(|(tested, _)| *tested == link.reversed().in_host_memory())?;
        fault_of(outcome).map(|_| (link, query))
    };
    plan.cases.iter().filter_map(query_for).collect()
}

fn on_default_prefix(hellos: &[WardenHello], port_ref: PortRef) -> Option<(&Port, &VerbsAddress)> {
    let offer = hellos.get(port_ref.node)?.offers.get(&port_ref.host().worker_id())?;
    let (Opened::Port(port), Some(PortAddress::Verbs(address))) = (&offer.opened, &offer.address) else {
        return None;
    };
    let is_default = address.infiniband.is_some() && port.network.is_some_and(Network::is_default_subnet);
    is_default.then_some((port, address))
}
