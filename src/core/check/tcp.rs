//! The test of the job's bootstrap, in which each node connects over TCP to the addresses that its neighbours would
//! offer.
//!
//! The addresses must go into the first all-gather, before the doctor has found which libraries the job uses. So a node
//! listens for every library, and the launcher later picks the results that matter.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::doctor::network::NodeNetwork;
use crate::doctor::offers::{Bootstrap, TcpLibrary};
use crate::doctor::possible_offers;
use crate::model::environment::Environment;

/// Only a long list of interfaces for Gloo or Open MPI gives a node more addresses than this.
const MAX_LISTENERS: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    /// The libraries that would offer this address. There are none for an address that is only tried as a remedy.
    pub libraries: Vec<TcpLibrary>,
    pub interface: String,
    pub ip: IpAddr,
    /// The libraries hand a link-local address on with its own node's interface index, and so does the test.
    pub scope: u32,
    /// This is zero until the kernel has chosen one.
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TcpOutcome {
    Connected,
    Refused,
    NoRoute,
    NoAnswer,
    /// The attempt shows nothing about the network.
    Unknown,
}

/// One node's attempt to connect to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TcpAttempt {
    pub node: String,
    pub interface: String,
    pub ip: IpAddr,
    /// The node that connects has this address too, so the attempt never left it.
    pub is_own_address: bool,
    pub outcome: TcpOutcome,
}

impl TcpOutcome {
    pub fn has_failed(self) -> bool {
        !matches!(self, Self::Connected | Self::Unknown)
    }
}

pub fn plan_listeners(network: &NodeNetwork, job: &Environment) -> Vec<Listener> {
    let offers =
        possible_offers(network, &|name| job.get(name).filter(|it| !it.is_empty()).map(String::from));
    let remedy = network.best_address().map(|address| (None, address.clone()));
    let mut listeners: Vec<Listener> = Vec::new();
    for (library, address) in remedy.into_iter().chain(offers.into_iter().map(|(it, at)| (Some(it), at))) {
        let Some(ip) = address.ip() else { continue };
        match listeners.iter_mut().find(|listener| listener.ip == ip) {
            Some(listener) => listener.libraries.extend(library),
            None => listeners.push(Listener {
                libraries: Vec::from_iter(library),
                interface: address.interface,
                ip,
                scope: address.scope,
                port: 0,
            }),
        }
    }
    listeners.truncate(MAX_LISTENERS);
    listeners
}

/// With two neighbours, a node that nobody reaches can be told from one that reaches nobody.
pub fn neighbours(me: usize, nodes: usize) -> Vec<usize> {
    let mut neighbours = vec![(me + 1) % nodes, (me + nodes - 1) % nodes];
    neighbours.dedup();
    neighbours.retain(|&node| node != me);
    neighbours
}

/// Whether the job needs a neighbour's address, going by what the doctor has found on this node. It does not if the
/// command changes the variables by which the listeners were planned, or if silence would prove nothing.
pub fn is_needed(theirs: &Listener, own: &[Listener], bootstrap: &Bootstrap) -> bool {
    let is_as_planned = |library: &TcpLibrary| {
        let mut planned = own.iter().filter(|listener| listener.libraries.contains(library));
        planned.all(|it| bootstrap.offers.iter().any(|offer| offer.library == *library && offer.ip == it.ip))
    };
    let mut libraries = theirs.libraries.iter().filter(|library| !library.has_fixed_port());
    libraries.any(|library| bootstrap.libraries.contains(library) && is_as_planned(library))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::offers::Offer;

    #[test]
    fn every_node_has_two_neighbours_at_most_at_any_size() {
        assert_eq!(
            [1, 2, 3, 4096].map(|nodes| neighbours(0, nodes)),
            [vec![], vec![1], vec![1, 2], vec![1, 4095]]
        );
    }

    #[test]
    fn only_an_address_that_the_job_will_use_is_waited_for() {
        let ip = |last: u8| IpAddr::from([10, 0, 0, last]);
        let library = TcpLibrary::Nccl;
        let listener = |last| Listener {
            libraries: vec![library],
            interface: "ib0".into(),
            ip: ip(last),
            scope: 0,
            port: 1,
        };
        let offering = |last| Bootstrap {
            libraries: vec![library],
            offers: vec![Offer { library, interface: String::new(), ip: ip(last) }],
        };
        let needs = |bootstrap| is_needed(&listener(2), &[listener(1)], &bootstrap);
        assert_eq!([offering(1), offering(9), Bootstrap::default()].map(needs), [true, false, false]);

        let libraries = vec![TcpLibrary::TorchRendezvous];
        let bootstrap = Bootstrap { libraries: libraries.clone(), offers: Vec::new() };
        assert!(!is_needed(&Listener { libraries, ..listener(2) }, &[], &bootstrap));
    }
}
