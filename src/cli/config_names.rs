//! The part of `config check` that compares the configuration's names with Slurm's nodes and this node's ports.

use std::path::Path;
use std::time::Duration;

use fabric_check_contract::config::{ClusterNames, Config, NodePorts};
use fabric_check_core::wording::printable;

use super::standalone::RootOption;
use crate::sys::node::hardware;
use crate::sys::os::log::tell_user;
use crate::sys::output::print;
use crate::sys::slurm::admin;

/// A file is often checked before Slurm runs, and sinfo keeps trying for much longer than this.
const SLURM_TIMEOUT: Duration = Duration::from_secs(3);

pub fn check(config: &Config, root: &RootOption) {
    if !config.names_nodes_or_partitions() && !config.names_ports() {
        return;
    }
    let cluster = cluster_names();
    if let Err(error) = &cluster
        && config.names_nodes_or_partitions()
    {
        print(&format!(
            "not checked: the names of nodes and partitions; {}\n",
            printable(&format!("{error:#}"))
        ));
    }
    let cluster = cluster.ok();
    let compute_node = config.names_ports().then(|| compute_node(config, root, cluster.as_ref())).flatten();
    if config.names_ports() && compute_node.is_none() {
        print("not checked: the names of ports; run this on one of Slurm's nodes that has them\n");
    }
    tell_user(config.unmatched_in_cluster(cluster.as_ref()));
    tell_user(config.unmatched_ports(compute_node.as_ref()));
}

fn cluster_names() -> anyhow::Result<ClusterNames> {
    let listed = admin::nodes_within(&["--all"], SLURM_TIMEOUT)?;
    anyhow::ensure!(!listed.is_empty(), "sinfo lists no node");
    let (nodes, partitions) = listed.into_iter().map(|node| (node.name, node.partition)).unzip();
    Ok(ClusterNames { nodes, partitions })
}

/// A head node has other ports than those that the file is about, so a host counts only if it is known to run jobs.
fn compute_node(config: &Config, root: &RootOption, cluster: Option<&ClusterNames>) -> Option<NodePorts> {
    let node = root.node();
    let runs_jobs = root.root() != Path::new("/") || cluster?.nodes.contains(&node);
    if !runs_jobs {
        return None;
    }
    let (hardware, ..) =
        hardware::describe(root.root(), &config.for_node(&node), None, config.timeout).ok()?;
    let ports: Vec<_> = hardware.ports.into_iter().map(|port| (port.id.device, port.id.number)).collect();
    (!ports.is_empty()).then_some(NodePorts { node, ports })
}
