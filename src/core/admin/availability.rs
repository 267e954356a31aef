//! Which nodes an administrator's command may borrow from Slurm.

use fabric_check_contract::config::HostList;

/// One line of `sinfo --Node`.
pub struct SinfoNode {
    pub name: String,
    pub partition: String,
    pub state: SlurmState,
}

/// The states that the commands tell apart. Most suffixes, as in `idle~` or `drained*`, make a state `Other`.
#[derive(Clone, Debug, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum SlurmState {
    Idle,
    /// The node is idle, and held for a pending job. Slurm lends it only if that does not delay the job.
    Planned,
    /// The node has just been resumed and has not registered yet, or it has stopped answering.
    #[strum(to_string = "idle*")]
    Unresponsive,
    /// The node is idle, and Slurm turns it on for a job.
    #[strum(to_string = "idle~")]
    PoweredDown,
    /// A `+` marks a job that is ending, and a `-` a plan for a pending one.
    #[strum(to_string = "allocated", serialize = "allocated+")]
    Allocated,
    #[strum(to_string = "mixed", serialize = "mixed-")]
    Mixed,
    Completing,
    Reserved,
    /// The node is in a maintenance reservation.
    Maint,
    /// A `$` marks a maintenance reservation, which does not hinder a recheck.
    #[strum(to_string = "drained", serialize = "drained$")]
    Drained,
    #[strum(default)]
    Other(String),
}

impl SlurmState {
    pub fn is_available(&self) -> bool {
        matches!(self, Self::Idle | Self::Planned)
    }

    /// The node is in service, and has jobs.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Allocated | Self::Mixed | Self::Completing)
    }

    /// Unlike [`Self::is_busy`], this includes a node that is draining, and a state with any suffix.
    pub fn has_jobs(&self) -> bool {
        ["allocated", "mixed", "completing", "draining", "failing"]
            .iter()
            .any(|word| self.to_string().starts_with(word))
    }

    /// The node is likely to be idle within seconds.
    pub fn is_about_to_be_idle(&self) -> bool {
        matches!(self, Self::Completing | Self::Unresponsive)
    }
}

/// Chooses among a node's partitions. The best is `open` to a job, and has a node that it has `failed_with`.
pub fn best_partition<'a>(
    all: &'a [SinfoNode],
    node: &str,
    open: &[String],
    failed_with: Option<&HostList>,
) -> Option<&'a str> {
    let has_partner = |partition: &String| {
        failed_with.is_some_and(|nodes| {
            all.iter().any(|line| line.partition == *partition && nodes.contains(&line.name))
        })
    };
    let own = all.iter().filter(|line| line.name == node).map(|line| &line.partition);
    own.min_by_key(|partition| (!open.contains(partition), !has_partner(partition))).map(String::as_str)
}

/// The nodes as a job in a reservation sees them. That job can have only `members`, and finds them free.
pub fn within_reservation(mut nodes: Vec<SinfoNode>, members: &[String]) -> Vec<SinfoNode> {
    nodes.retain(|node| members.contains(&node.name));
    for node in &mut nodes {
        if matches!(node.state, SlurmState::Reserved | SlurmState::Maint) {
            node.state = SlurmState::Idle;
        }
    }
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(lines: &str) -> Vec<SinfoNode> {
        let node = |line: &str| {
            let columns: Vec<_> = line.split(' ').collect();
            SinfoNode { name: columns[0].into(), partition: columns[1].into(), state: columns[2].into() }
        };
        lines.split(", ").map(node).collect()
    }

    #[test]
    fn the_best_partition_is_open_and_has_a_node_that_the_test_has_failed_with() {
        let all = nodes("n1 closed idle, n1 small idle, n1 large idle, n2 closed idle, n2 large idle");
        let open = ["small", "large"].map(String::from);
        let n2 = HostList::try_from("n2".to_owned()).ok();
        assert_eq!(best_partition(&all, "n1", &open, None), Some("small"));
        assert_eq!(best_partition(&all, "n1", &open, n2.as_ref()), Some("large"));
        assert_eq!(best_partition(&all, "n1", &[], None), Some("closed"));
    }

    #[test]
    fn a_state_has_jobs_whatever_its_suffix() {
        let has_jobs = |state: &str| SlurmState::from(state).has_jobs();
        assert!(["allocated+", "mixed$", "completing*", "draining"].into_iter().all(has_jobs));
        assert!(!["idle", "reserved", "drained$", "maint", "planned"].into_iter().any(has_jobs));
    }

    #[test]
    fn a_reservation_lends_only_its_own_nodes() {
        let all = nodes("n1 a idle, n2 a drained$, n3 a allocated$, n4 a maint, n5 a reserved");
        let members = within_reservation(all, &["n2", "n3", "n4"].map(String::from));
        let states: Vec<_> = members.iter().map(|node| format!("{} {}", node.name, node.state)).collect();
        assert_eq!(states, ["n2 drained", "n3 allocated$", "n4 idle"]);
    }
}
