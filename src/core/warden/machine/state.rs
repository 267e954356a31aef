//! A warden's state, and the operations that several of its requests share.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::Config;

use super::action::{PortStatus, ReceiveError, StopReason, WardenAction};
use super::known_links::Links;
use crate::check::round::workers::{GpuSetup, WorkerSetup, Workers};
use crate::inspect::InspectData;
use crate::machine::Io;
use crate::model::environment::{Environment, GpuAllocation};
use crate::model::fabric::{LinkState, PortId};
use crate::model::gpu::GpuNicPair;
use crate::model::history::History;
use crate::model::layout::Layout;
use crate::model::node::Node;
use crate::model::port::Port;
use crate::topology::node_facts::NodeFacts;
use crate::transport::addressing::{RETEST_QUEUE_PAIRS, TrafficSettings};
use crate::warden::confirm::memlock;
use crate::warden::drainer::{Controller, Drainer};
use crate::warden::request::{WardenReply, WardenRequest};

/// Everything here comes from slurmstepd or from root's own files, and nothing from the job's user.
pub struct WardenSettings {
    pub cluster: String,
    pub job: u32,
    pub step: u32,
    /// The uid of the job's user.
    pub user: u32,
    pub node: String,
    /// The configuration, as it applies to this node.
    pub config: Config,
    /// Why the warden may not act, if its configuration is broken or others than root can change it.
    pub disabled: Option<String>,
    /// The ports that the node had when the warden started, with their states then.
    pub ports: BTreeMap<PortId, LinkState>,
    pub boot_id: String,
}

pub(super) struct Warden<'a> {
    pub io: Io<WardenAction>,
    pub settings: WardenSettings,
    pub budget: Budget,
    pub controller: &'a dyn Controller,
    pub drainer: Drainer,
    pub links: Links,
    /// Only the first error goes to the user, since later ones mostly have the same cause.
    pub first_upkeep_error: Option<String>,
}

impl<'a> Warden<'a> {
    pub fn new(io: Io<WardenAction>, settings: WardenSettings, controller: &'a dyn Controller) -> Self {
        let drainer = Drainer::new(&settings.node, settings.job, &settings.config.drain);
        let links = Links::starting_as(&settings.ports);
        Self {
            io,
            budget: settings.config.budget(),
            settings,
            controller,
            drainer,
            links,
            first_upkeep_error: None,
        }
    }

    pub async fn receive(&self, deadline: Duration) -> Result<WardenRequest, StopReason> {
        match self.io.request(|reply| WardenAction::Receive { deadline, reply }).await {
            // A message that was waiting is read even after the deadline, and must not count.
            Ok(_) if self.io.now() > deadline => Err(StopReason::TimedOut),
            Ok(bytes) => WardenRequest::parse(&bytes).ok_or(StopReason::MalformedRequest),
            Err(ReceiveError::Closed) => Err(StopReason::ProbeEnded),
            Err(ReceiveError::TimedOut) => Err(StopReason::TimedOut),
            Err(ReceiveError::TooLong) => Err(StopReason::MalformedRequest),
        }
    }

    pub async fn send(&self, message: WardenReply, deadline: Duration) -> Result<(), StopReason> {
        let delivered = self.io.request(|reply| WardenAction::Send { message, deadline, reply }).await;
        if delivered { Ok(()) } else { Err(StopReason::ReplyLost) }
    }

    pub fn note_upkeep(&mut self, result: Result<()>) {
        if let Err(error) = result {
            tracing::warn!("{error:#}");
            self.first_upkeep_error.get_or_insert(format!("{error:#}"));
        }
    }

    pub fn ensure_enabled(&self) -> Result<()> {
        match &self.settings.disabled {
            Some(why) => bail!("{why}"),
            None => Ok(()),
        }
    }

    pub async fn read_node(&self) -> Result<(NodeFacts, Node)> {
        self.ensure_enabled()?;
        let facts = self.io.request(WardenAction::ReadNode).await;
        ensure!(facts.hardware.is_some(), "the node's PCI layout cannot be read, so its rails are not known");
        let node =
            facts.describe_for_check(&self.settings.config, &Environment::default(), GpuAllocation::Visible);
        Ok((facts, node))
    }

    pub async fn read_port(&self, port: &PortId) -> PortStatus {
        self.io.request(|reply| WardenAction::ReadPort(port.clone(), reply)).await
    }

    pub async fn inspect(&self) -> Result<InspectData> {
        self.ensure_enabled()?;
        self.io.request(WardenAction::Inspect).await
    }

    pub async fn update_history(&self, change: impl FnOnce(&mut History) + 'static) -> Result<()> {
        self.io.request(|reply| WardenAction::UpdateHistory(Box::new(change), reply)).await
    }

    /// The workers get the site's settings and none of the job's. The caller stops them.
    pub async fn prepare_workers(
        &self,
        ports: Vec<Port>,
        gpus: Vec<GpuSetup>,
        timeout: Duration,
    ) -> Result<Workers<WardenAction>> {
        let WardenSettings { node, config, .. } = &self.settings;
        let setup = WorkerSetup { ports: ports.clone(), gpus };
        let memlock_limit = self.io.request(|reply| WardenAction::PrepareWorkers(setup, reply)).await?;
        memlock::check(node, &ports, memlock_limit)?;
        let mut traffic = TrafficSettings::from_config(&config.traffic);
        traffic.give_up_after = Budget::retest_retry_limit(traffic.give_up_after);
        traffic.queue_pairs = traffic.queue_pairs.max(RETEST_QUEUE_PAIRS);
        // No failure of those drains a node.
        traffic.tries_operations = false;
        Ok(Workers { io: self.io.clone(), ports, traffic, long_sample: config.speed.sample, timeout })
    }
}

/// A warden sees every GPU of its node, whichever of them the job holds.
pub(super) fn gpu_setups(pairs: &[GpuNicPair], layout: &Layout) -> Vec<GpuSetup> {
    GpuSetup::for_pairs(pairs, layout, &Environment::default(), GpuAllocation::Visible)
}
