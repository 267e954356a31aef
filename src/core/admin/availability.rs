//! Which nodes an administrator's command may borrow from Slurm.

/// Two witnesses show which end of a failing link is at fault.
const WITNESS_COUNT: usize = 2;

/// One line of `sinfo --Node`.
pub struct SinfoNode {
    pub name: String,
    pub partition: String,
    pub state: SlurmState,
}

/// The states that the commands tell apart. A suffix, as in `idle~` or `drained*`, makes a state `Other`.
#[derive(Clone, Debug, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum SlurmState {
    Idle,
    /// The node is idle, and held for a pending job. Slurm lends it only if that does not delay the job.
    Planned,
    Reserved,
    /// The node is in a maintenance reservation.
    Maint,
    /// A `$` marks a maintenance reservation, which does not hinder a recheck.
    #[strum(to_string = "drained", serialize = "drained$")]
    Drained,
    #[strum(default)]
    Other(String),
}

impl SinfoNode {
    pub fn is_available(&self) -> bool {
        matches!(self.state, SlurmState::Idle | SlurmState::Planned)
    }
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

/// Picks available nodes of the suspect's partition, since asking Slurm for any two could preempt a job. Idle
/// nodes come before planned ones, and then the nearest in sinfo's order, which tend to share its rack.
pub fn witnesses<'a>(all: &'a [SinfoNode], suspect: &SinfoNode) -> Vec<&'a SinfoNode> {
    let partition: Vec<_> = all.iter().filter(|node| node.partition == suspect.partition).collect();
    let suspect_index = partition.iter().position(|node| node.name == suspect.name).unwrap_or(0);
    let mut available: Vec<_> =
        partition.into_iter().enumerate().filter(|(_, node)| node.is_available()).collect();
    available.sort_by_key(|(index, node)| (node.state != SlurmState::Idle, index.abs_diff(suspect_index)));
    available.into_iter().take(WITNESS_COUNT).map(|(_, node)| node).collect()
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

    fn witnesses_of_the_drained(all: &[SinfoNode]) -> Vec<&str> {
        let drained = all.iter().find(|node| node.state == SlurmState::Drained).unwrap();
        witnesses(all, drained).into_iter().map(|node| node.name.as_str()).collect()
    }

    #[test]
    fn witnesses_are_the_nearest_idle_nodes_of_the_partition() {
        let all = nodes("n1 a idle, n2 a idle, n3 b idle, n4 a drained, n5 a mixed, n6 a idle");
        assert_eq!(witnesses_of_the_drained(&all), ["n2", "n1"]);
    }

    #[test]
    fn a_planned_node_is_a_witness_only_if_too_few_are_idle() {
        let all = nodes("n1 a drained, n2 a planned, n3 a planned, n4 a reserved, n5 a idle");
        assert_eq!(witnesses_of_the_drained(&all), ["n5", "n2"]);
    }

    #[test]
    fn a_reservation_lends_only_its_own_nodes() {
        let all = nodes("n1 a idle, n2 a drained$, n3 a allocated$, n4 a maint, n5 a reserved");
        let members = ["n2", "n3", "n4"].map(String::from);
        assert_eq!(witnesses_of_the_drained(&within_reservation(all, &members)), ["n4"]);
    }
}
