//! The warden process, which the plugin starts as root beside each probe. Its arguments come from slurmstepd, and its
//! standard input is a socket that leads to the job's user.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Instant, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use fabric_check_contract::config::Config;
use fabric_check_core::check::round::workers::WorkerSetup;
use fabric_check_core::inspect::InspectData;
use fabric_check_core::model::environment::Environment;
use fabric_check_core::model::fabric::{LinkLayer, PortId};
use fabric_check_core::model::transport::Transport;
use fabric_check_core::warden::confirm::Disturbance;
use fabric_check_core::warden::journal::{Event, JournalEvent};
use fabric_check_core::warden::machine::{
    PortStatus, ReceiveError, StopReason, WardenAction, WardenSettings, warden_machine,
};
use fabric_check_core::warden::session::Nonce;
use nix::unistd::{Gid, User};

use crate::sys::inspection;
use crate::sys::node::counters::{CounterKind, PortCounter};
use crate::sys::node::readings::access_controls;
use crate::sys::node::state::StateFolder;
use crate::sys::node::sysfs::Sysfs;
use crate::sys::node::{self, drain_marker, hardware};
use crate::sys::os::channel::Channel;
use crate::sys::os::clock::time_left;
use crate::sys::os::files::trusted_config;
use crate::sys::os::process::{Account, close_inherited_descriptors};
use crate::sys::os::{log, memlock};
use crate::sys::slurm::controller::SlurmController;
use crate::sys::slurm::scontrol::Scontrol;
use crate::sys::warden::disturbance::Watch;
use crate::sys::warden::seal::Seal;
use crate::sys::warden::{cables, subnet_manager};
use crate::sys::workers::gpus;
use crate::sys::workers::pool::WorkerPool;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    cluster: String,
    #[arg(long)]
    job: u32,
    #[arg(long)]
    step: u32,
    /// The uid of the job's user.
    #[arg(long)]
    uid: u32,
    #[arg(long)]
    node: String,
    #[arg(long)]
    scontrol: PathBuf,
    #[arg(long)]
    config: Option<PathBuf>,
}

pub fn main(arguments: Arguments) {
    close_inherited_descriptors();
    log::start_syslog();
    let _span =
        tracing::info_span!("warden", job = arguments.job, step = arguments.step, node = %arguments.node)
            .entered();
    match Channel::from_stdin().map(|probe| serve(arguments, probe)) {
        Ok(reason @ StopReason::ProbeEnded) => tracing::info!("stopping: {reason}"),
        Ok(reason) => tracing::warn!("stopping: {reason}"),
        Err(error) => tracing::warn!("stopping: there is no socket to the probe: {error}"),
    }
}

fn serve(
    Arguments { cluster, job, step, uid, node, scontrol, config }: Arguments,
    probe: Channel,
) -> StopReason {
    let (config, disabled) = match trusted_config(config.as_deref()) {
        Ok(config) => (config.for_node(&node), None),
        Err(error) => (Config::default(), Some(format!("{error:#}"))),
    };
    let start = Instant::now();
    let budget = config.budget();
    let path = config.warden.scontrol.clone().unwrap_or(scontrol);
    let controller = SlurmController {
        scontrol: Scontrol { path, deadline: start + budget.deadline() },
        call_timeout: budget.controller_call_timeout(),
        before_drain: drain_marker::create,
    };
    let sysfs = Sysfs::system();
    let mut driver = Driver {
        start,
        probe,
        user: uid,
        log_context: format!("warden job={job} step={step} node={node}"),
        counters: start_counters(&sysfs, &config),
        config: config.clone(),
        sysfs,
        state: StateFolder::of_this_node(),
        workers: WorkerPool::default(),
        watch: None,
        seal: None,
    };
    let ports = driver.counters.keys().map(|port| (port.clone(), driver.sysfs.state(port))).collect();
    if disabled.is_none() {
        cables::record_in_background(driver.counters.keys().cloned().collect());
    }
    let settings = WardenSettings {
        cluster,
        job,
        step,
        user: uid,
        node,
        config,
        disabled,
        ports,
        boot_id: node::boot_id(),
    };
    warden_machine(settings, controller).run(|| start.elapsed(), |action| driver.perform(action))
}

struct PortCounters {
    packets: PortCounter,
    ip_packets: PortCounter,
    link_drops: PortCounter,
}

/// The counters start before the probe does, so they cover the whole check.
fn start_counters(sysfs: &Sysfs, config: &Config) -> BTreeMap<PortId, PortCounters> {
    let is_on_sockets = Transport::choose(&config.transport, LinkLayer::Unknown).is_on_sockets();
    let start = |port: PortId| {
        let is_rdma = !sysfs.is_slingshot(&port.device) && !is_on_sockets;
        let packets = PortCounter::start(
            sysfs,
            &port,
            if is_rdma { CounterKind::PacketsReceived } else { CounterKind::AnyReceived },
        );
        let link_drops = PortCounter::start(sysfs, &port, CounterKind::LinkDrops);
        let ip_packets = PortCounter::start(sysfs, &port, CounterKind::AnyReceived);
        (port, PortCounters { packets, ip_packets, link_drops })
    };
    node::ports_with_readable_counters(config).into_iter().map(start).collect()
}

/// A system daemon may keep a context on every GPU without running a job. The system's accounts are the low ones,
/// systemd's dynamic ones, and `nobody`.
fn is_system_account(uid: u32) -> bool {
    matches!(uid, 0..1000 | 61184..=65534)
}

struct Driver {
    start: Instant,
    probe: Channel,
    user: u32,
    log_context: String,
    config: Config,
    sysfs: Sysfs,
    state: StateFolder,
    counters: BTreeMap<PortId, PortCounters>,
    workers: WorkerPool,
    watch: Option<Watch>,
    seal: Option<Seal>,
}

impl Driver {
    fn perform(&mut self, action: WardenAction) {
        match action {
            WardenAction::Receive { deadline, reply } => reply.send(self.receive(self.start + deadline)),
            WardenAction::Send { message, deadline, reply } => {
                reply.send(self.probe.send(&message, self.start + deadline).is_ok());
            }
            WardenAction::Sleep(time) => thread::sleep(time),
            WardenAction::ReadNode(reply) => {
                let (facts, _) = node::read_facts(&self.config, &Environment::default());
                reply.send(facts);
            }
            WardenAction::ListPorts(reply) => reply.send(self.sysfs.ports()),
            WardenAction::ReadPort(port, reply) => reply.send(self.read_port(&port)),
            WardenAction::ReadBridges(bridges, reply) => {
                reply.send(access_controls(Path::new("/"), &bridges))
            }
            WardenAction::Inspect(reply) => reply.send(self.inspect()),
            WardenAction::PrepareWorkers(setup, reply) => reply.send(self.prepare_workers(setup)),
            WardenAction::Workers(action) => self.workers.perform(action),
            WardenAction::WatchUser { rdma_devices, gpu_files } => {
                let devices: Vec<_> = rdma_devices.iter().map(String::as_str).collect();
                let mut files = [self.sysfs.device_files(&devices), gpu_files].concat();
                // In a step of root's, such as `recheck` starts, the holders would be the system's daemons.
                files.retain(|_| self.user != 0);
                self.watch = Some(Watch::start(self.user, files));
            }
            // Without a watch, the warden assumes the worst.
            WardenAction::EndWatch(reply) => {
                reply.send(self.watch.take().map_or(Some(Disturbance::PortHeld), Watch::finish))
            }
            WardenAction::QueryPaths(queries, reply) => {
                reply.send(subnet_manager::have_paths(queries, self.config.budget().subnet_manager_timeout()))
            }
            WardenAction::BeginSession(reply) => reply.send(self.begin_session()),
            WardenAction::Seal(message, reply) => {
                reply.send(self.seal().and_then(|seal| seal.seal(&message)))
            }
            WardenAction::Unseal(sealed, reply) => {
                reply.send(self.seal().and_then(|seal| seal.open(&sealed)))
            }
            WardenAction::ReadCables(reply) => reply.send(node::cables::read(self.config.budget())),
            WardenAction::ReadHistory(reply) => reply.send(self.state.history()),
            WardenAction::UpdateHistory(change, reply) => reply.send(self.state.update_history(change)),
            WardenAction::ReadDate(reply) => reply.send(UNIX_EPOCH.elapsed().unwrap_or_default()),
            WardenAction::AddToJournal(events, reply) => reply.send(self.add_to_journal(events)),
            WardenAction::SaveBaseline(baseline, reply) => reply.send(self.state.save_baseline(&baseline)),
        }
    }

    fn receive(&self, deadline: Instant) -> Result<Vec<u8>, ReceiveError> {
        self.probe.receive_bytes(deadline).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => ReceiveError::TimedOut,
            ErrorKind::InvalidData => ReceiveError::TooLong,
            _ => ReceiveError::Closed,
        })
    }

    fn add_to_journal(&self, events: Vec<Event>) -> Result<()> {
        let has_drain = events.iter().any(|event| event.entry.action == JournalEvent::Drained);
        self.state.add_to_journal(events)?;
        if has_drain {
            drain_marker::remove();
        }
        Ok(())
    }

    fn read_port(&self, port: &PortId) -> PortStatus {
        let counters = self.counters.get(port);
        PortStatus {
            state: self.sysfs.state(port),
            packets: counters.and_then(|counters| counters.packets.growth()),
            ip_packets: counters.and_then(|counters| counters.ip_packets.growth()),
            link_drops: counters.and_then(|counters| counters.link_drops.growth()),
            lacks_device_file: self.sysfs.lacks_device_file(port),
        }
    }

    fn inspect(&self) -> Result<InspectData> {
        let root = Path::new("/");
        let timeout = time_left(self.start + self.config.budget().deadline());
        let (hardware, layout, _) = hardware::describe(root, &self.config, None, timeout)
            .map_err(|finding| anyhow!(finding.message))?;
        Ok(inspection::read_node(root, hardware, layout, &self.config, &Environment::default()))
    }

    /// Workers never run as root, nor as the job's user, who could then stop or trace them.
    fn prepare_workers(&mut self, setup: WorkerSetup) -> Result<u64> {
        let name = &self.config.warden.account;
        let entry = User::from_name(name)?.with_context(|| {
            format!("there is no account `{name}`; `fabric-check selftest` says how to add it")
        })?;
        let own = entry.uid.as_raw();
        let user = self.user;
        ensure!(own != 0 && own != user, "the account `{name}` is root or the job's user");
        let limit = memlock::raise().context("cannot set the memlock limit")?;
        let other_groups = gpus::owning_groups(&setup.gpus).into_iter().map(Gid::from_raw).collect();
        let account = Account { user: entry.uid, group: entry.gid, other_groups };
        let is_other_user = move |uid| !is_system_account(uid) && uid != user && uid != own;
        self.workers = WorkerPool::new(
            setup,
            Some(account),
            is_other_user,
            self.config.budget(),
            self.log_context.clone(),
        );
        Ok(limit)
    }

    fn begin_session(&mut self) -> Result<Nonce> {
        self.seal = Some(Seal::new(&self.config.warden)?);
        let mut nonce = Nonce::default();
        getrandom::fill(&mut nonce)?;
        Ok(nonce)
    }

    fn seal(&self) -> Result<&Seal> {
        self.seal.as_ref().context("no session has begun")
    }
}
