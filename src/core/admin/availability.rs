//! Which nodes an administrator's command may borrow from Slurm.

/// A line of sinfo's.
pub struct NodeState {
    pub name: String,
    pub partition: String,
    /// `idle`, `drained`, `idle~` and so on.
    pub state: String,
}

impl NodeState {
    /// A planned node waits for a pending job, and Slurm lends it only if that job is not delayed.
    pub fn is_available(&self) -> bool {
        ["idle", "planned"].contains(&self.state.as_str())
    }
}

/// As a job in a reservation sees them: it can have only `members`, and to it they are not reserved.
pub fn within_reservation(all: Vec<NodeState>, members: &[String]) -> Vec<NodeState> {
    let freed = |node: NodeState| match node.state.as_str() {
        "reserved" | "maint" => NodeState { state: "idle".into(), ..node },
        _ => node,
    };
    all.into_iter().filter(|node| members.contains(&node.name)).map(freed).collect()
}

/// The two free nodes of `node`'s first partition that are nearest to it in sinfo's order, as its rack's are.
/// Asking Slurm for any two could preempt a job.
pub fn witnesses<'a>(all: &'a [NodeState], node: &NodeState) -> Vec<&'a NodeState> {
    let peers: Vec<_> = all.iter().filter(|it| it.partition == node.partition).enumerate().collect();
    let own = peers.iter().position(|it| it.1.name == node.name).unwrap_or(0);
    let mut free: Vec<_> = peers.into_iter().filter(|it| it.1.is_available()).collect();
    free.sort_by_key(|it| (it.1.state != "idle", it.0.abs_diff(own)));
    free.into_iter().take(2).map(|it| it.1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(lines: &str) -> Vec<NodeState> {
        let node = |line: &str| {
            let [name, partition, state] = [0, 1, 2].map(|at| line.split(' ').nth(at).unwrap().into());
            NodeState { name, partition, state }
        };
        lines.split(", ").map(node).collect()
    }

    fn witnesses_of_the_drained(all: &[NodeState]) -> Vec<&str> {
        let drained = all.iter().find(|it| it.state.starts_with("drained")).unwrap();
        witnesses(all, drained).into_iter().map(|it| it.name.as_str()).collect()
    }

    #[test]
    fn witnesses_are_the_nearest_idle_nodes_of_the_partition() {
        let all = nodes("n1 a idle, n2 a idle, n3 b idle, n4 a drained, n5 a mixed, n6 a idle");
        assert_eq!(witnesses_of_the_drained(&all), ["n2", "n1"]);
    }

    #[test]
    fn a_planned_node_is_a_witness_only_for_want_of_idle_ones() {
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
