//! Which nodes a recheck reserves and waits for, at a site where a job in the queue could preempt others.
//!
//! No job can use a reserved node that is idle while the recheck waits for another. So several nodes are reserved only
//! if all their jobs end soon. One node alone wastes no such time, and the cap on drains limits how many are held.

use fabric_check_contract::config::HostList;

use super::witnesses::{Candidate, POOL_SIZE};

/// A job ends soon if its time limit leaves it less than this.
pub const SOON_MINUTES: u32 = 15;

pub struct RunningJob {
    pub nodes: HostList,
    pub ends_soon: bool,
}

/// What keeps the partition's nodes from a recheck.
pub struct Commitments {
    /// The job whose time limit ends first comes first.
    pub jobs: Vec<RunningJob>,
    /// The nodes of other reservations.
    pub reserved: Vec<HostList>,
}

/// The witnesses that a test asks for.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub count: usize,
    /// The node is drained, and a single witness can show its repair.
    pub one_suffices: bool,
    /// This node must be among them.
    pub awaited: Option<&'a Candidate>,
    /// The number of earlier tries, which had other witnesses.
    pub attempt: u32,
}

impl Commitments {
    fn is_free_soon(&self, node: &Candidate) -> bool {
        self.jobs.iter().all(|job| job.ends_soon || !job.nodes.contains(&node.name))
    }

    /// Gives `None` if the wait would keep idle nodes from jobs for long.
    pub fn witnesses<'a>(
        &self,
        node: &Candidate,
        partition: &'a [Candidate],
        demand: Demand<'a>,
    ) -> Option<Vec<&'a Candidate>> {
        let can_serve = |other: &&Candidate| {
            (other.state.is_available() || other.state.is_busy())
                && other.name != node.name
                && !self.reserved.iter().any(|nodes| nodes.contains(&other.name))
        };
        let mut others: Vec<_> = partition.iter().filter(can_serve).collect();
        others.sort_by_cached_key(|other| {
            let last_job = self.jobs.iter().rposition(|job| job.nodes.contains(&other.name));
            (other.has_our_note, other.location != node.location, last_job)
        });
        let count = demand.count.min(others.len().max(1));
        let soon = others.iter().copied().filter(|other| self.is_free_soon(other)).collect();
        let all_soon = take(soon, count, demand).filter(|_| self.is_free_soon(node));
        all_soon.or_else(|| take(others, 1, demand).filter(|_| demand.one_suffices))
    }
}

/// Successive tries take turns among the best of `pool`.
fn take<'a>(mut pool: Vec<&'a Candidate>, count: usize, demand: Demand<'a>) -> Option<Vec<&'a Candidate>> {
    if let Some(awaited) = demand.awaited {
        pool.remove(pool.iter().position(|&other| other == awaited)?);
    }
    pool.truncate(POOL_SIZE);
    let first = (demand.attempt as usize * count).checked_rem(pool.len()).unwrap_or(0);
    pool.rotate_left(first);
    let taken: Vec<_> = demand.awaited.into_iter().chain(pool).take(count).collect();
    (taken.len() == count).then_some(taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO: Demand<'static> = Demand { count: 2, one_suffices: false, awaited: None, attempt: 0 };

    /// n1 is under test. n5 is down, and n6 is in another reservation.
    fn partition() -> Vec<Candidate> {
        let candidate = |(number, state): (u32, &str)| Candidate {
            name: format!("n{number}"),
            state: state.into(),
            has_our_note: false,
            location: Default::default(),
        };
        (1..).zip(["idle", "mixed", "allocated", "allocated", "down", "allocated"]).map(candidate).collect()
    }

    fn chosen(soon: &[&str], later: &[&str], demand: Demand<'_>) -> Option<String> {
        let list = |text: &str| HostList::try_from(text.to_owned()).unwrap();
        let job = |ends_soon| move |nodes: &&str| RunningJob { nodes: list(nodes), ends_soon };
        let jobs = soon.iter().map(job(true)).chain(later.iter().map(job(false))).collect();
        let all = partition();
        let witnesses = Commitments { jobs, reserved: vec![list("n6")] }.witnesses(&all[0], &all, demand)?;
        Some(witnesses.iter().map(|witness| &witness.name[..]).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_nodes_whose_last_jobs_end_first_are_taken_in_turn() {
        let jobs = ["n6", "n2", "n4", "n3", "n2"];
        assert_eq!(chosen(&jobs, &[], TWO).unwrap(), "n4 n3");
        assert_eq!(chosen(&jobs, &[], Demand { attempt: 1, ..TWO }).unwrap(), "n2 n4");
        assert_eq!(chosen(&jobs, &[], Demand { awaited: Some(&partition()[1]), ..TWO }).unwrap(), "n2 n4");
    }

    #[test]
    fn no_node_is_kept_idle_for_a_long_job_on_another() {
        assert_eq!(chosen(&["n4"], &["n[2-3]"], TWO), None);
        assert_eq!(chosen(&["n[2-4]"], &["n1"], TWO), None);
        assert_eq!(chosen(&[], &["n4", "n[2-3]"], Demand { one_suffices: true, ..TWO }).unwrap(), "n4");
    }
}
