//! One cluster with default settings over some days: jobs of all sizes, faults, repairs, and each node's timer.
//! Every drain of a sound node is counted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabric_check_core::warden::drain_reason::DrainReason;
use fastrand::Rng;

use crate::incidents::{self, Incident, Trouble};
use crate::launcher::{self, Run};
use crate::properties::{Property, Totals, explain, most_sound_drains_for_a_switch_fault};
use crate::timer::Timers;
use crate::world::PortFault::{Blinks, KeepsBlinking};
use crate::world::{User, World, any_leaves, any_nodes, one_in, pick, rail_of};

const JOBS: usize = 30;
/// It takes this many for a switch's drops to add up on several of its nodes.
const JOBS_OF_A_LONG_RUN: usize = 150;
const DAY: Duration = Duration::from_secs(24 * 3600);
const TIMER_INTERVAL: Duration = Duration::from_secs(300);
/// The timer of an annotated node backs off to a day.
const TIME_TO_RECOVER: Duration = DAY.saturating_mul(2);

pub struct Site {
    /// The whole cluster, as it is when healthy.
    pub cluster: World,
    incidents: Vec<Incident>,
    rng: Rng,
    jobs: usize,
    /// The number of the latest job. Once all have run, nothing is broken.
    job: usize,
    /// Sound nodes' drains, by the switch's incident that caused them. `None` is for those that no switch explains.
    sound_drains: BTreeMap<Option<usize>, Vec<usize>>,
    drains_by_node: Vec<usize>,
    /// When a node's own cable dropped its link, and which node that was.
    cable_drops: Vec<(Duration, usize)>,
    totals: Totals,
}

impl Site {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let size = if one_in(&mut rng, 20) { rng.usize(13..=64) } else { rng.usize(3..=12) };
        let rails = rng.u8(1..=3);
        let mut cluster = World::healthy(seed, any_nodes(&mut rng, size, rails));
        cluster.leaves = any_leaves(&mut rng, size);
        cluster.slurm_has_topology = rng.bool();
        cluster.date = Duration::from_secs(1_800_000_000);
        let jobs = if one_in(&mut rng, 10) { JOBS_OF_A_LONG_RUN } else { JOBS };
        let incidents = incidents::choose(&cluster, jobs, &mut rng);
        let drains_by_node = vec![0; size];
        Self {
            cluster,
            incidents,
            rng,
            jobs,
            job: 0,
            sound_drains: BTreeMap::new(),
            drains_by_node,
            cable_drops: Vec::new(),
            totals: Totals::default(),
        }
    }

    pub fn is_drained(&self, node: usize) -> bool {
        self.cluster.stored.slurm.reasons.borrow().contains_key(&self.cluster.nodes[node].name)
    }

    fn present_incidents(&self) -> impl Iterator<Item = &Incident> {
        self.incidents.iter().filter(|incident| incident.jobs.contains(&self.job))
    }

    /// A cable that drops in three jobs within a day is faulty, however the drops came about.
    fn is_faulty(&self, node: usize) -> bool {
        let drops =
            self.cable_drops.iter().filter(|&&(date, at)| at == node && self.cluster.date - date <= DAY);
        drops.count() >= 3 || self.present_incidents().any(|incident| incident.is_fault_of(node))
    }

    /// A count that grows with each job for as long as the node's link keeps dropping, whether or not it is in that job.
    pub fn link_drops(&self, node: usize) -> u64 {
        let drops =
            self.incidents.iter().filter(|incident| incident.keeps_dropping(node, self.cluster.leaves[node]));
        drops.flat_map(|incident| incident.jobs.clone()).filter(|&job| job <= self.job).count() as u64
    }

    /// A step on these nodes, with the faults of the moment.
    pub fn step_on(&mut self, members: &[usize], is_users_job: bool) -> World {
        let cluster = &self.cluster;
        let outside = (0..cluster.nodes.len()).filter(|node| !members.contains(node));
        let mut step = World {
            seed: self.rng.u64(..),
            job: self.rng.u32(1..),
            nodes: members.iter().map(|&node| cluster.nodes[node].clone()).collect(),
            leaves: members.iter().map(|&node| cluster.leaves[node]).collect(),
            outside: outside.map(|node| (cluster.nodes[node].name.clone(), cluster.leaves[node])).collect(),
            ..cluster.clone()
        };
        let mut rng = self.rng.fork();
        for incident in self.present_incidents().filter(|incident| is_users_job || !incident.is_momentary()) {
            incident.apply(&mut step, members, &mut rng);
        }
        step
    }

    /// Runs a checked step, and accounts for its drains.
    pub fn run(&mut self, step: &World) -> Run {
        let run = launcher::run(step);
        if std::env::var_os("EXPLAIN").is_some() {
            println!(
                "\njob {} at {:?} on {:?}",
                self.job,
                step.date,
                step.nodes.iter().map(|node| &node.name).collect::<Vec<_>>()
            );
            explain(step, &run);
        }
        self.totals.count("steps over time", 1);
        let blinking =
            step.port_faults.iter().filter(|(_, fault)| matches!(fault, Blinks(_) | KeepsBlinking(_)));
        let names: BTreeSet<_> = blinking.map(|(&(member, _), _)| &step.nodes[member].name).collect();
        self.cable_drops.extend(names.iter().map(|name| (step.date, self.cluster.node_named(name).unwrap())));
        for (name, reason) in self.cluster.stored.slurm.drains.take() {
            let node = self.cluster.node_named(&name).unwrap();
            self.drains_by_node[node] += 1;
            if self.is_faulty(node) {
                self.totals.count("drains of faulty nodes", 1);
                continue;
            }
            let rail = DrainReason::parse(&reason).and_then(|reason| reason.port).map(|port| rail_of(&port));
            let has_struck = |(_, incident): &(usize, &Incident)| {
                incident.is_a_switchs()
                    && incident.jobs.start <= self.job
                    && rail.is_some_and(|rail| incident.rails.contains(&rail))
            };
            let latest = self
                .incidents
                .iter()
                .enumerate()
                .filter(has_struck)
                .max_by_key(|(_, incident)| incident.jobs.start);
            self.sound_drains.entry(latest.map(|(index, _)| index)).or_default().push(node);
            self.totals.count_sound_drains(&self.cluster, 1);
        }
        run
    }

    /// Slurm gives a job neighbours where it can, and else whatever is free.
    fn allocate(&mut self) -> Vec<usize> {
        let mut free: Vec<_> = (0..self.cluster.nodes.len()).filter(|&node| !self.is_drained(node)).collect();
        let rng = &mut self.rng;
        let any_size = rng.usize(1..=free.len());
        let size = pick(rng, &[1, 2, 2, 3, 3, any_size, any_size, free.len()]).min(free.len());
        if rng.bool() {
            rng.shuffle(&mut free);
        }
        let first = rng.usize(..=free.len() - size);
        let mut members = free[first..first + size].to_vec();
        members.sort_unstable();
        members
    }

    fn run_a_users_job(&mut self) {
        let members = self.allocate();
        let mut step = self.step_on(&members, true);
        if one_in(&mut self.rng, 3) {
            let victim = step.any_port(&mut self.rng);
            step.user = User::any_hostile(&mut self.rng, victim);
        }
        self.run(&step);
    }

    fn let_time_pass(&mut self, timers: &mut Timers, time: Duration) {
        let end = self.cluster.date + time;
        while self.cluster.date < end {
            let next_tick =
                TIMER_INTERVAL * (self.cluster.date.as_secs() / TIMER_INTERVAL.as_secs() + 1) as u32;
            self.cluster.date = next_tick.min(end);
            if next_tick <= end {
                timers.tick(self);
            }
        }
    }

    /// After the repairs, only a node that was drained three times may still be waiting, and no other has a comment.
    fn has_recovered(&mut self) -> bool {
        let slurm = &self.cluster.stored.slurm;
        let nodes = 0..self.cluster.nodes.len();
        let waiting: Vec<_> = nodes.clone().filter(|&node| self.is_drained(node)).collect();
        let has_comment = |node: usize| slurm.comments.borrow().contains_key(&self.cluster.nodes[node].name);
        let has_recovered = waiting.iter().all(|&node| self.drains_by_node[node] >= 3)
            && nodes.filter(|node| !waiting.contains(node)).all(|node| !has_comment(node));
        self.totals.count("nodes that wait for a person after a third drain", waiting.len());
        has_recovered
    }
}

pub fn run(seed: u64) -> Totals {
    run_site(Site::new(seed))
}

/// One leaf switch of a cluster with no topology drops its links again and again.
pub fn run_with_a_blinking_switch(seed: u64) -> Totals {
    let mut site = Site { jobs: JOBS_OF_A_LONG_RUN, ..Site::new(seed) };
    site.cluster.slurm_has_topology = false;
    let trouble = Trouble::SwitchKeepsBlinking(site.cluster.leaves[0]);
    site.incidents = vec![Incident { jobs: 0..site.jobs, rails: 0..1, trouble }];
    run_site(site)
}

/// Slurm has no topology, and the nodes have recorded their switches.
pub fn run_with_cable_records(seed: u64) -> Totals {
    let mut site = Site::new(seed);
    (site.cluster.slurm_has_topology, site.cluster.has_cable_records) = (false, true);
    run_site(site)
}

fn run_site(mut site: Site) -> Totals {
    let seed = site.cluster.seed;
    let mut timers = Timers::new(site.cluster.nodes.len());
    if std::env::var_os("EXPLAIN").is_some() {
        println!("leaves {:?}\n{:#?}", site.cluster.leaves, site.incidents);
    }
    for job in 0..site.jobs {
        site.job = job;
        site.run_a_users_job();
        let gap = incidents::time_to_next_job(&mut site.rng);
        site.let_time_pass(&mut timers, gap);
    }
    site.job = site.jobs;
    site.let_time_pass(&mut timers, TIME_TO_RECOVER);

    let most = most_sound_drains_for_a_switch_fault(&site.cluster);
    let is_bounded =
        site.sound_drains.iter().all(|(incident, nodes)| incident.is_some() && nodes.len() <= most);
    let has_recovered = site.has_recovered();
    let mut totals = site.totals;
    totals.count_sound_drains(&site.cluster, 0);
    totals.require(
        seed,
        [(Property::NoHealthyNodeIsDrained, is_bounded), (Property::RepairedNodesReturn, has_recovered)],
    );
    totals.count("clusters over time", 1);
    let switch_faults = site.incidents.iter().filter(|incident| incident.is_a_switchs()).count();
    let what = if site.cluster.slurm_has_topology {
        "switch faults, with a topology"
    } else {
        "switch faults, with no topology"
    };
    totals.count(what, switch_faults);
    totals.count("nodes that the timer resumed", timers.resumes);
    totals
}
