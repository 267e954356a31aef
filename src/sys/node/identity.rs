//! This node's name and location, and this task's position on the node.

use std::env;
use std::path::Path;

use fabric_check_core::model::location::{Location, UnitKind};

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

/// What Slurm's variables say. It stands only until, or unless, the controller is asked.
pub fn location() -> Location {
    let variable = |name| env::var(name).unwrap_or_default();
    location_in(&variable("SLURM_TOPOLOGY_ADDR"), &variable("SLURM_TOPOLOGY_ADDR_PATTERN"), &node_name())
        .unwrap_or_default()
}

/// Slurm joins the switches' names with dots, and does not escape a dot within a name. If a name has one, the leaf's
/// name cannot be cut out, so the whole path identifies the leaf.
fn location_in(address: &str, pattern: &str, node: &str) -> Option<Location> {
    let path = address.strip_suffix(node)?.strip_suffix('.')?;
    if pattern == "block.node" {
        return Some(Location::within(UnitKind::Block, path));
    }
    let names_have_dots = path.split('.').count() != pattern.matches("switch").count();
    // The last name is empty for a node under no leaf.
    let leaf = path.rsplit('.').next().filter(|leaf| !leaf.is_empty() && pattern.ends_with("switch.node"))?;
    Some(Location::within(UnitKind::Switch, if names_have_dots { path } else { leaf }))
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
        let two_levels = |address, node| location_in(address, "switch.switch.node", node);
        let under = |name| Some(Location::within(UnitKind::Switch, name));
        assert_eq!(two_levels("core.leaf1.n1", "n1"), under("leaf1"));
        assert_eq!(two_levels("core.leaf1.n1.site", "n1.site"), under("leaf1"));
        assert_eq!(two_levels("core.ib.leaf1.ib.n1", "n1"), under("core.ib.leaf1.ib"));
        // The second address is what mpirun hands on from another node.
        assert_eq!([two_levels("..n1", "n1"), two_levels("core.leaf1.n1", "n2")], [None, None]);
        assert_eq!(location_in("n1", "node", "n1"), None);
    }

    #[test]
    fn a_block_has_its_whole_name() {
        assert_eq!(
            location_in("row.1.n1", "block.node", "n1"),
            Some(Location::within(UnitKind::Block, "row.1"))
        );
    }
}
