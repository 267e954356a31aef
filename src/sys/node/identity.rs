//! This node's name and leaf switch, and this task's position on the node.

use std::env;
use std::path::Path;

use super::rooted::RootedPath;

/// Slurm drops the domain from a host name.
fn short_host_name(host: &str) -> String {
    host.split('.').next().unwrap_or_default().into()
}

/// The host name that a copy of a node's files records.
pub fn name_under(root: &Path) -> Option<String> {
    RootedPath::at(root).join("proc/sys/kernel/hostname").text().map(|host| short_host_name(&host))
}

/// Slurm's name for this node, which need not be its host name.
pub fn node_name() -> String {
    // mpirun hands the variables of the node where it was started to tasks on other nodes.
    let under_mpirun =
        ["OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"].iter().any(|name| env::var_os(name).is_some());
    let from_slurm = env::var("SLURMD_NODENAME").ok().filter(|_| !under_mpirun);
    from_slurm
        .unwrap_or_else(|| short_host_name(&nix::unistd::gethostname().unwrap_or_default().to_string_lossy()))
}

pub fn leaf_switch() -> Option<String> {
    let address = env::var("SLURM_TOPOLOGY_ADDR").ok()?;
    let pattern = env::var("SLURM_TOPOLOGY_ADDR_PATTERN").ok()?;
    leaf_in(&address, &pattern, &node_name()).map(String::from)
}

/// Slurm joins the switches' names with dots, and does not escape a dot within a name. If a name has one, the leaf's
/// name cannot be cut out, so the whole path identifies the leaf.
fn leaf_in<'a>(address: &'a str, pattern: &str, node: &str) -> Option<&'a str> {
    let path = address.strip_suffix(node)?.strip_suffix('.').filter(|_| pattern.ends_with("switch.node"))?;
    let names_have_dots = path.split('.').count() != pattern.matches("switch").count();
    // The last name is empty for a node under no leaf.
    let leaf = path.rsplit('.').next().filter(|leaf| !leaf.is_empty())?;
    Some(if names_have_dots { path } else { leaf })
}

pub fn first_task_of_node() -> bool {
    let names = ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];
    names.iter().find_map(|name| env::var(name).ok()).is_none_or(|rank| rank == "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_are_told_apart_though_names_have_dots() {
        let two_levels = |address, node| leaf_in(address, "switch.switch.node", node);
        assert_eq!(two_levels("core.leaf1.n1", "n1"), Some("leaf1"));
        assert_eq!(two_levels("core.leaf1.n1.site", "n1.site"), Some("leaf1"));
        assert_eq!(two_levels("core.ib.leaf1.ib.n1", "n1"), Some("core.ib.leaf1.ib"));
        // The second address is what mpirun hands on from another node.
        assert_eq!([two_levels("..n1", "n1"), two_levels("core.leaf1.n1", "n2")], [None; 2]);
        assert_eq!([leaf_in("n1", "node", "n1"), leaf_in("b1.n1", "block.node", "n1")], [None; 2]);
    }
}
