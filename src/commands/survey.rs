//! The check as one node takes part in it, the same for a probe and for `run`.

use std::collections::HashSet;
use std::env;
use std::time::Instant;

use anyhow::Result;

use crate::adapters::crew::Crew;
use crate::adapters::exchange::{Gather, Team};
use crate::adapters::files::{HistoryFile, STATE_FOLDER};
use crate::adapters::sysfs::Sysfs;
use crate::pure::addressing::Tuning;
use crate::pure::evidence::Evidence;
use crate::pure::port::{Node, Seat, Trouble};
use crate::pure::round::{Offers, assign_ends, ends_needed};
use crate::pure::schedule::{RING_ENDS, next_round};
use crate::settings::config::Config;

pub struct Survey {
    pub evidence: Evidence,
    crew: Crew,
    /// The first round's ends, which travel with the inventory to save an all-gather.
    first_offers: Option<Vec<Offers>>,
}

/// Slurm's name for this node, which need not be its host name.
pub fn node_name() -> String {
    // mpirun hands the variables of the node where it was started to tasks on other nodes.
    let under_mpirun =
        ["OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"].iter().any(|name| env::var_os(name).is_some());
    let from_slurm = env::var("SLURMD_NODENAME").ok().filter(|_| !under_mpirun);
    from_slurm
        .unwrap_or_else(|| nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned())
}

fn leaf_switch() -> Option<String> {
    let (address, pattern) =
        (env::var("SLURM_TOPOLOGY_ADDR").ok()?, env::var("SLURM_TOPOLOGY_ADDR_PATTERN").ok()?);
    let switches = address.split('.').zip(pattern.split('.')).filter(|(_, kind)| *kind == "switch");
    switches.last().map(|(name, _)| name.into())
}

fn first_task_of_node() -> bool {
    let names = ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];
    names.iter().find_map(|name| env::var(name).ok()).is_none_or(|rank| rank == "0")
}

impl Survey {
    /// Opens this node's ports and learns everyone else's.
    pub fn begin(team: &mut Team, config: &Config, deadline: Instant) -> Result<Self> {
        let ports =
            HistoryFile::in_folder(STATE_FOLDER).load().inventory(Sysfs::system().ports(), &config.rails);
        let ends = (0..ports.len()).map(|port| (port, RING_ENDS)).collect();
        let tuning = Tuning::of_site(&config.traffic).for_job(|name| env::var(name).ok());
        // A stuck worker must leave time for the rest to finish and say so.
        let mut crew = Crew::new(ports, tuning, None, deadline.saturating_duration_since(Instant::now()) / 3);
        let own = first_task_of_node().then(|| (node_name(), leaf_switch(), crew.open(&ends)));

        let (mut members, mut nodes, mut offers, mut seen) =
            (Vec::new(), Vec::new(), Vec::new(), HashSet::new());
        for (rank, entry) in team.gather(&own)?.into_iter().enumerate() {
            if let Some((name, leaf, offered)) = entry.filter(|entry| seen.insert(entry.0.clone())) {
                members.push(rank);
                nodes.push(Node {
                    name,
                    leaf,
                    ports: offered.values().map(|offer| offer.port.clone()).collect(),
                });
                offers.push(offered);
            }
        }
        anyhow::ensure!(
            !members.is_empty(),
            "no task is the first on its node; start fabric-check with srun or mpirun"
        );
        team.narrow_to(members);
        Ok(Self { evidence: Evidence::new(nodes), crew, first_offers: Some(offers) })
    }

    /// Runs the next round, and says whether there was one.
    pub fn advance(&mut self, team: &mut Team) -> Result<bool> {
        let links = next_round(&self.evidence);
        if links.is_empty() {
            return Ok(false);
        }
        let offers = match self.first_offers.take() {
            Some(offers) => offers,
            None => {
                let needed = team.position().map(|node| ends_needed(&links, node)).unwrap_or_default();
                team.gather(&self.crew.open(&needed))?
            }
        };
        let transcript = self.crew.run_round(team, &links, &offers)?;

        for (node, offered) in offers.into_iter().enumerate() {
            for (port, offer) in offered {
                if let Some(facts) = self.evidence.port_mut(Seat { node, port }) {
                    *facts = offer.port;
                }
            }
        }
        for (seat, how) in transcript.lost_workers() {
            if let Some(facts) = self.evidence.port_mut(seat) {
                facts.trouble = Some(Trouble::Unfinished(how.clone()));
            }
        }
        let outcomes = assign_ends(&links).into_iter().map(|ends| transcript.outcome(ends));
        let outcomes = links.into_iter().zip(outcomes);
        self.evidence.record_round(outcomes.inspect(|(link, outcome)| {
            if Some(link.from.node) == team.position() {
                tracing::debug!("{link:?}: {outcome:?}");
            }
        }));
        Ok(true)
    }

    /// Ends the workers, so that nothing of the check holds a port.
    pub fn end(self) -> Evidence {
        self.evidence
    }
}
