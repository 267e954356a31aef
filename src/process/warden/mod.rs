//! Root's part, one on each node of the sibling step: keeps the node's history, confirms failures,
//! and drains or annotates its own node.
//!
//! Its arguments come from slurmstepd. Its socket leads to the job's user, and nothing read from it
//! is believed: a request only says where to look.

mod court;
mod crew;
mod gpu_history;
mod hearing;
mod inspection;
mod records;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use fabric_check_contract::config::Config;
use fabric_check_core::model::drain::{ConfirmedFault, DrainOutcome, FaultKey};
use fabric_check_core::model::fabric::{LinkLayer, LinkState, PortId};
use fabric_check_core::model::transport::Transport;
use fabric_check_core::warden::confirm::local::{self, PortReading};
use fabric_check_core::warden::drainer::Drainer;
use fabric_check_core::warden::request::{WardenReply, WardenRequest};

use crate::sys::node::counters::{Count, Counter};
use crate::sys::node::readings::access_controls;
use crate::sys::node::state::State;
use crate::sys::node::sysfs::Sysfs;
use crate::sys::os::channel::Channel;
use crate::sys::os::files::trusted_config;
use crate::sys::os::log::syslog;
use crate::sys::os::process::close_inherited_descriptors;
use crate::sys::slurm::controller::SlurmController;
use crate::sys::slurm::scontrol::Scontrol;

/// More than an honest probe makes, and a bound on what a user can have root do.
const MAX_REQUESTS: usize = 128;
/// One for failures, and one for what the measurements show.
const MAX_HEARINGS: usize = 2;
/// The bridges, the baseline and the comment.
const MAX_INSPECTIONS: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    cluster: String,
    #[arg(long)]
    job: u32,
    #[arg(long)]
    step: u32,
    /// The job's user.
    #[arg(long)]
    uid: u32,
    #[arg(long)]
    node: String,
    #[arg(long)]
    scontrol: PathBuf,
    #[arg(long)]
    config: Option<PathBuf>,
}

struct Warden {
    arguments: Arguments,
    config: Config,
    /// Why this warden may not act, if its configuration is broken or untrustworthy.
    disabled: Option<String>,
    probe: Channel,
    deadline: Instant,
    sysfs: Sysfs,
    state: State,
    counters: BTreeMap<PortId, PortCounters>,
    drainer: RefCell<Drainer>,
}

/// A port's counters, from before the probe starts.
struct PortCounters {
    packets: Counter,
    drops: Counter,
}

pub fn main(arguments: Arguments) {
    close_inherited_descriptors();
    // slurmstepd's own exemption from the out-of-memory killer is not for us.
    let _ = std::fs::write("/proc/self/oom_score_adj", "0");
    let Ok(probe) = Channel::from_stdin() else { return };
    let (config, disabled) = match trusted_config(arguments.config.as_deref()) {
        Ok(config) => (config.for_node(&arguments.node), None),
        Err(error) => (Config::default(), Some(format!("{error:#}"))),
    };
    let deadline = Instant::now() + config.timeout;
    let (sysfs, drainer) =
        (Sysfs::system(), Drainer::new(&arguments.node, arguments.job, &config.drain).into());
    let counters_of = |id: PortId| {
        let is_rdma = !sysfs.is_slingshot(&id.device)
            && !Transport::choose(&config.transport, LinkLayer::Unknown).is_on_sockets();
        let received = if is_rdma { Count::PacketsReceived } else { Count::Arrivals };
        let [packets, drops] = [received, Count::LinkDrops].map(|it| Counter::start(&sysfs, &id, it));
        (id, PortCounters { packets, drops })
    };
    let counters = sysfs.ports().into_iter().map(|port| counters_of(port.id)).collect();
    Warden {
        arguments,
        config,
        disabled,
        probe,
        deadline,
        sysfs,
        state: State::of_this_node(),
        counters,
        drainer,
    }
    .serve();
}

impl Warden {
    fn serve(&self) {
        let (mut hearings, mut has_tried_gpus, mut mishap) = (0, false, None);
        let mut inspections = 0..MAX_INSPECTIONS;
        for _ in 0..MAX_REQUESTS {
            let mut upkeep = Ok(());
            let mut noting = |result| {
                upkeep = result;
                WardenReply::Done
            };
            let answer = match self.next_request(self.deadline) {
                Some(WardenRequest::NoLink { port, rail, may_drain }) => {
                    self.rule_alone(rail, self.examine_link(&port, rail, may_drain))
                }
                Some(WardenRequest::TooFewRails { rail, may_drain }) => self.rule_alone(
                    rail,
                    self.read_node().map(|it| local::confirm_too_few_rails(&it.1, rail, may_drain)),
                ),
                Some(WardenRequest::Confirm(docket)) if hearings < MAX_HEARINGS => {
                    hearings += 1;
                    WardenReply::Outcomes(self.confirm(&docket))
                }
                Some(WardenRequest::RecordRails(ports)) => noting(self.record(&ports)),
                Some(WardenRequest::TryGpus(pairs)) if !std::mem::replace(&mut has_tried_gpus, true) => {
                    noting(self.try_gpus(&pairs).context("cannot try GPUDirect"))
                }
                Some(WardenRequest::ClearComment) => noting(self.clear_comment()),
                Some(WardenRequest::FirstUpkeepError) => WardenReply::UpkeepError(mishap.clone()),
                Some(WardenRequest::ReadBridges(bridges)) if inspections.next().is_some() => {
                    WardenReply::Bridges(access_controls(Path::new("/"), &bridges))
                }
                Some(WardenRequest::RenewBaseline) if inspections.next().is_some() => {
                    noting(self.renew_baseline())
                }
                Some(WardenRequest::AnnotateInspection { rail }) if inspections.next().is_some() => {
                    self.rule_alone(rail, self.find_ailment(rail))
                }
                // One too many of its kind, a stray message, or none.
                _ => return,
            };
            if let Err(error) = upkeep.and(self.write_up()) {
                let what = format!("{error:#}");
                syslog(&what);
                // Later ones mostly have the same cause.
                mishap.get_or_insert(what);
            }
            if self.probe.send(&answer, self.deadline).is_err() {
                return;
            }
        }
    }

    /// The only place where root reads from the job's user.
    fn next_request(&self, deadline: Instant) -> Option<WardenRequest> {
        WardenRequest::parse(&self.probe.receive_bytes(deadline).ok()?).filter(|_| Instant::now() <= deadline)
    }

    fn ensure_enabled(&self) -> Result<()> {
        self.disabled.as_ref().map_or(Ok(()), |why| bail!("{why}"))
    }

    fn controller(&self) -> SlurmController {
        let path = self.config.warden.scontrol.as_ref().unwrap_or(&self.arguments.scontrol).clone();
        SlurmController {
            scontrol: Scontrol { path, deadline: self.deadline },
            call_timeout: self.config.timeout / 4,
        }
    }

    fn rule_alone(&self, rail: u8, found: Result<Result<ConfirmedFault, DrainOutcome>>) -> WardenReply {
        let ruling = match found {
            Ok(Ok(conviction)) => self.drainer.borrow_mut().act_on(&self.controller(), &conviction),
            Ok(Err(ruling)) => ruling,
            Err(error) => DrainOutcome::Unconfirmed(format!("{error:#}")),
        };
        WardenReply::Outcomes(vec![(FaultKey::rail(rail), ruling)])
    }

    /// The name from the probe is only ever compared with those of this warden's own reading.
    fn examine_link(
        &self,
        id: &PortId,
        rail: u8,
        may_drain: bool,
    ) -> Result<Result<ConfirmedFault, DrainOutcome>> {
        let (machine, mut looks) = (self.read_node()?.0, Vec::new());
        let ports = machine.inventory(&self.config);
        let port = ports.iter().find(|port| port.id == *id).context("no such port")?;
        loop {
            let now = machine.history.inventory(self.sysfs.ports(), &self.config.rails);
            let state = now.iter().find(|it| it.id == *id).context("no such port")?.state;
            looks.push(PortReading {
                state: if state == LinkState::Missing { state } else { self.sysfs.state(&port.id) },
                drops: self.counters.get(&port.id).and_then(|it| it.drops.growth()).unwrap_or(0),
                lacks_device_file: self.sysfs.lacks_device_file(&port.id),
            });
            match local::confirm_link_fault(port, &looks, rail, may_drain) {
                Some(found) => return Ok(found),
                None => thread::sleep(local::READING_INTERVAL),
            }
        }
    }
}
