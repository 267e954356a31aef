//! The warden's own view of its node, and its workers: the site's settings, and none of the job's.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabric_check_core::model::environment::{Environment, GpuAllocation};
use fabric_check_core::model::gpu::GpuNicPair;
use fabric_check_core::model::layout::Layout;
use fabric_check_core::model::node::Node;
use fabric_check_core::model::port::Port;
use fabric_check_core::topology::node_facts::NodeFacts;
use fabric_check_core::transport::addressing::TrafficSettings;
use fabric_check_core::warden::confirm::memlock;
use nix::unistd::{Gid, User};

use super::Warden;
use crate::sys::os::process::Account;
use crate::sys::workers::gpus;
use crate::sys::workers::pool::{CrewSettings, WorkerPool};
use crate::sys::{node, os};

/// The system's accounts, whose daemons may keep a context on every GPU without running a job: the low ones,
/// systemd's dynamic ones, and `nobody`.
fn is_system_account(uid: u32) -> bool {
    matches!(uid, 0..1000 | 61184..=65534)
}

impl Warden {
    pub(super) fn read_node(&self) -> Result<(NodeFacts, Node)> {
        self.ensure_enabled()?;
        let (machine, _) = node::read(&self.config, &Environment::default());
        ensure!(
            machine.hardware.is_some(),
            "it cannot tell its rails from other ports without the PCI layout"
        );
        let node = machine.describe_for_check(&self.config, &Environment::default(), GpuAllocation::Visible);
        Ok((machine, node))
    }

    /// It leaves alone a GPU that someone else's job is using.
    pub(super) fn clean_crew(
        &self,
        layout: &Layout,
        ports: Vec<Port>,
        lanes: &[GpuNicPair],
        patience: Duration,
    ) -> Result<WorkerPool> {
        let name = &self.config.warden.account;
        let account = User::from_name(name)?.with_context(|| {
            format!("there is no account `{name}`; `fabric-check selftest` says how to add it")
        })?;
        let (own, user) = (account.uid.as_raw(), self.arguments.uid);
        ensure!(![0, user].contains(&own), "the account `{name}` is root or the job's user");
        let limit = os::memlock::raise().context("cannot set the memlock limit")?;
        memlock::check(&self.arguments.node, &ports, limit)?;
        let groups = gpus::owning_groups(&gpus::gpu_files(layout, lanes));
        let other_groups = groups.into_iter().map(Gid::from_raw).collect();
        let account = Some(Account { user: account.uid, group: account.gid, other_groups });

        let is_rival = move |uid| !is_system_account(uid) && uid != user && uid != own;
        let gpu_setups = gpus::gpu_setups(
            &self.config,
            layout,
            lanes,
            &Environment::default(),
            GpuAllocation::Visible,
            is_rival,
        );
        let mut tuning = TrafficSettings::of_site(&self.config.traffic);
        tuning.give_up_after *= 2;
        Ok(WorkerPool::new(
            ports,
            gpu_setups,
            CrewSettings { tuning, long_sample: self.config.speed.sample, account, patience },
        ))
    }
}
