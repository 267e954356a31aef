//! A node's ports and GPUs, as its `/sys` and `/proc` show them. Whatever cannot be read is unknown.

mod gpus;
mod interfaces;
pub(super) mod pci;
mod ports;
mod tables;
mod topology_file;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use fabric_check_contract::config::Config;
use fabric_check_core::model::finding::{Code, Finding};
use fabric_check_core::model::layout::Layout;
use fabric_check_core::topology::hardware::Hardware;
use fabric_check_core::topology::{findings, lay_out};

pub(super) use self::tables::{gid_table, partition_table};
use super::rooted::Rooted;
use crate::sys::os::clock::one_within;

/// The layout, with the facts that it rests on. `config` is already this node's. With no `topo_file`,
/// NCCL's default one is used if it exists. A wedged driver can block any read of its part of sysfs.
pub fn describe(
    root: &Path,
    config: &Config,
    topo_file: Option<&Path>,
    patience: Duration,
) -> Result<(Hardware, Layout, Vec<Finding>), Box<Finding>> {
    let (root, config, topo_file) = (Rooted::at(root), config.clone(), topo_file.map(Path::to_owned));
    let describe = move || {
        let for_one = config.budget().file_read_timeout();
        let mut hardware =
            Hardware::new(ports::read(&root, for_one), gpus::read(&root, for_one), numa_costs(&root));
        let mut findings =
            Vec::from_iter(topology_file::apply(&root, topo_file.as_deref(), &mut hardware, for_one));
        findings.extend(findings::of_pairs(&hardware, &config.rails));
        let layout = lay_out(&hardware, &config.rails);
        (hardware, layout, findings)
    };
    one_within(patience, describe).ok_or_else(|| {
        Finding::unchecked(Code::NotChecked, "its PCI layout could not be read in time").into()
    })
}

fn numa_costs(root: &Rooted) -> BTreeMap<(u32, u32), u32> {
    let folder = root.join("sys/devices/system/node");
    let mut nodes: Vec<u32> =
        folder.entries().iter().filter_map(|name| name.strip_prefix("node")?.parse().ok()).collect();
    nodes.sort_unstable();
    let mut costs = BTreeMap::new();
    for &from in &nodes {
        let row = folder.join(format!("node{from}/distance")).text().unwrap_or_default();
        let columns = nodes.iter().zip(row.split_whitespace());
        costs.extend(columns.filter_map(|(&to, cost)| Some(((from, to), cost.parse().ok()?))));
    }
    costs
}
