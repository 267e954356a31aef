//! The probe's part in the test of the job's bootstrap. The kernel makes the connections while the rounds run.

use std::time::Duration;

use anyhow::Result;
use fabric_check_contract::budget::Budget;

use super::action::{ProbeAction, TcpAction};
use crate::check::introduction::FirstOffers;
use crate::check::tcp::{Listener, TcpAttempt, is_needed, neighbours};
use crate::doctor::offers::Bootstrap;
use crate::machine::Io;
use crate::model::node::Node;

#[derive(Default)]
pub(super) struct TcpTest {
    own: Vec<Listener>,
    /// The neighbours' listeners, each with its node's name.
    targets: Vec<(String, Listener)>,
    started_at: Duration,
}

impl TcpTest {
    pub async fn start(
        io: &Io<ProbeAction>,
        own: Vec<Listener>,
        me: usize,
        nodes: &[Node],
        introductions: &FirstOffers,
    ) -> Result<Self> {
        let mut targets = Vec::new();
        for node in neighbours(me, nodes.len()) {
            let listeners = introductions.listeners_of(node)?.into_iter();
            targets.extend(listeners.map(|listener| (nodes[node].name.clone(), listener)));
        }
        let listeners = targets.iter().map(|(_, listener)| listener.clone()).collect();
        io.perform(ProbeAction::Tcp(TcpAction::Connect(listeners))).await;
        Ok(Self { own, targets, started_at: io.now() })
    }

    /// Waits only for the connections that the job will need, so an unused network costs no time.
    pub async fn finish(
        self,
        io: &Io<ProbeAction>,
        bootstrap: &Bootstrap,
        budget: Budget,
    ) -> Vec<TcpAttempt> {
        if self.targets.is_empty() {
            return Vec::new();
        }
        let awaited = self.targets.iter().map(|(_, it)| is_needed(it, &self.own, bootstrap)).collect();
        let silent_at = self.started_at + Budget::TCP_CONNECT_TIMEOUT;
        let deadline = silent_at.min(budget.tcp_deadline(io.now()));
        let results = io
            .request(|reply| ProbeAction::Tcp(TcpAction::Collect { awaited, deadline, silent_at, reply }))
            .await;
        let attempt = |((node, Listener { interface, ip, .. }), (outcome, is_own_address))| TcpAttempt {
            node,
            interface,
            ip,
            is_own_address,
            outcome,
        };
        self.targets.into_iter().zip(results).map(attempt).collect()
    }
}
