//! Root's part, one on each node of the sibling step: keeps the node's history, confirms failures,
//! and drains or annotates its own node.
//!
//! Its arguments come from slurmstepd. Its socket leads to the job's user, and nothing read from it
//! is believed: a request only says where to look.

mod court;
mod crew;
mod gpu_history;
mod hearing;
mod measures;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::adapters::channel::Channel;
use crate::adapters::files::{HistoryFile, STATE_FOLDER, require_roots};
use crate::adapters::log::syslog;
use crate::adapters::process::close_inherited_descriptors;
use crate::adapters::scontrol::Scontrol;
use crate::adapters::sysfs::Sysfs;
use crate::adapters::warden_link::{FromWarden, ToWarden};
use crate::pure::draining::{Conviction, Matter, Ruling};
use crate::pure::history::History;
use crate::pure::port::{LinkState, Port, PortId};
use crate::settings::config::Config;

/// More than an honest probe makes, and a bound on what a user can have root do.
const MAX_REQUESTS: usize = 64;
/// A link must stay down this long to count as down.
const SECOND_LOOK: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Arguments {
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
    /// Packets received by each watched port, before the check's traffic.
    baseline: BTreeMap<PortId, u64>,
}

pub fn main(arguments: Arguments) {
    close_inherited_descriptors();
    // slurmstepd's own exemption from the out-of-memory killer is not for us.
    let _ = std::fs::write("/proc/self/oom_score_adj", "0");
    // Users must be able to read the history, whatever slurmd's mask is.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let Ok(probe) = Channel::from_stdin() else { return };
    let (config, disabled) = match trusted_config(arguments.config.as_deref()) {
        Ok(config) => (config.for_node(&arguments.node), None),
        Err(error) => (Config::default(), Some(format!("{error:#}"))),
    };
    let deadline = Instant::now() + config.timeout;
    Warden {
        arguments,
        config,
        disabled,
        probe,
        deadline,
        sysfs: Sysfs::system(),
        baseline: BTreeMap::new(),
    }
    .serve();
}

fn trusted_config(named: Option<&Path>) -> Result<Config> {
    let path = named.unwrap_or(Path::new(crate::settings::DEFAULT_PATH));
    if path.exists() {
        require_roots(path, 0o022)?;
    }
    Ok(crate::settings::load(named)?)
}

impl Warden {
    fn serve(mut self) {
        let (mut has_confirmed, mut has_tried_gpus) = (false, false);
        for _ in 0..MAX_REQUESTS {
            let answer = match self.probe.receive(self.deadline) {
                _ if Instant::now() > self.deadline => return,
                Ok(ToWarden::Watch(ports)) => self.watch(&ports),
                Ok(ToWarden::Carried(ports)) => self.record(&ports),
                Ok(ToWarden::NoLink { port, rail, may_drain }) => {
                    let ruling = self.examine_link(&port, rail, may_drain).unwrap_or_else(unconfirmed);
                    FromWarden::Rulings(vec![(Matter::rail(rail), ruling)])
                }
                Ok(ToWarden::Confirm(docket)) if !std::mem::replace(&mut has_confirmed, true) => {
                    FromWarden::Rulings(self.confirm(&docket))
                }
                Ok(ToWarden::TryGpus(pairs)) if !std::mem::replace(&mut has_tried_gpus, true) => {
                    if let Err(error) = self.try_gpus(&pairs) {
                        syslog(&format!("cannot try GPUDirect: {error:#}"));
                    }
                    FromWarden::Noted
                }
                Ok(ToWarden::Confirm(_) | ToWarden::TryGpus(_) | ToWarden::Gathered(_)) | Err(_) => return,
            };
            if self.probe.send(&answer, self.deadline).is_err() {
                return;
            }
        }
    }

    fn ensure_enabled(&self) -> Result<()> {
        self.disabled.as_ref().map_or(Ok(()), |why| bail!("{why}"))
    }

    /// The node's ports by this warden's own reading. Names from the probe are only ever compared with these.
    fn inventory(&self) -> Result<Vec<Port>> {
        self.ensure_enabled()?;
        Ok(HistoryFile::in_folder(STATE_FOLDER).load().inventory(self.sysfs.ports(), &self.config.rails))
    }

    fn scontrol(&self) -> Scontrol {
        let path = self.config.warden.scontrol.as_ref().unwrap_or(&self.arguments.scontrol);
        Scontrol { path: path.clone(), deadline: self.deadline }
    }

    fn watch(&mut self, wanted: &[PortId]) -> FromWarden {
        let ports = self.inventory().unwrap_or_default().into_iter().filter(|port| wanted.contains(&port.id));
        self.baseline = ports
            .filter_map(|port| Some((port.id.clone(), self.sysfs.packets_received(&port.id)?)))
            .collect();
        FromWarden::Noted
    }

    fn record(&self, claimed: &[PortId]) -> FromWarden {
        let has_carried = |(id, before): &(&PortId, &u64)| {
            claimed.contains(id)
                && self.sysfs.packets_received(id) > Some(**before)
                && self.sysfs.state(id) == LinkState::Active
        };
        let carried: Vec<_> = self.baseline.iter().filter(has_carried).map(|entry| entry.0.clone()).collect();
        if !carried.is_empty() {
            update_history(|history| history.remember(&self.sysfs.ports(), &carried));
        }
        FromWarden::Noted
    }

    fn examine_link(&self, id: &PortId, rail: u8, may_drain: bool) -> Result<Ruling> {
        let look = || {
            let mut port =
                self.inventory()?.into_iter().find(|port| port.id == *id).context("no such port")?;
            if port.state != LinkState::Missing {
                port.state = self.sysfs.state(&port.id);
            }
            anyhow::ensure!(port.state != LinkState::Unknown, "the port's state cannot be read");
            Ok(Conviction::of_link(&port, rail, may_drain))
        };
        let Some(first) = look()? else { return Ok(Ruling::Cleared) };
        thread::sleep(SECOND_LOOK);
        anyhow::ensure!(look()?.as_ref() == Some(&first), "the link's state is changing");
        Ok(self.act(&first))
    }
}

fn update_history(change: impl FnOnce(&mut History)) {
    if let Err(error) = HistoryFile::in_folder(STATE_FOLDER).update(change) {
        syslog(&format!("{error:#}"));
    }
}

fn unconfirmed(error: anyhow::Error) -> Ruling {
    Ruling::Unconfirmed(format!("{error:#}"))
}
