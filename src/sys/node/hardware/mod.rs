//! A node's ports and GPUs, as its `/sys` and `/proc` show them. Whatever cannot be read is unknown.

mod data_direct;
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

pub(super) use self::ports::may_manage_nvlink;
pub(super) use self::tables::{gid_table, partition_table};
use super::rooted::RootedPath;
use crate::sys::os::clock::with_timeout;

/// Reads the hardware and works out its layout. The findings are about settings that describe the topology.
///
/// `config` must already be narrowed to this node. With no `topo_file`, NCCL's default file is used if it exists. A
/// stuck driver can block any read of its part of sysfs, so after `timeout` the error says that nothing was checked.
pub fn describe(
    root: &Path,
    config: &Config,
    topo_file: Option<&Path>,
    timeout: Duration,
) -> Result<(Hardware, Layout, Vec<Finding>), Box<Finding>> {
    let root = RootedPath::at(root);
    let config = config.clone();
    let topo_file = topo_file.map(Path::to_owned);
    let describe = move || {
        let file_timeout = config.budget().file_read_timeout();
        let mut hardware = Hardware::new(
            ports::read(&root, file_timeout),
            gpus::read(&root, file_timeout),
            numa_distances(&root),
        );
        data_direct::add(&root, &config, &mut hardware);
        let mut findings =
            Vec::from_iter(topology_file::apply(&root, topo_file.as_deref(), &mut hardware, file_timeout));
        findings.extend(findings::missing_paired_gpus(&hardware, &config.rails));
        let layout = lay_out(&hardware, &config.rails);
        (hardware, layout, findings)
    };
    with_timeout(timeout, describe).ok_or_else(|| {
        Finding::unchecked(Code::NotChecked, "its PCI layout could not be read in time").into()
    })
}

fn numa_distances(root: &RootedPath) -> BTreeMap<(u32, u32), u32> {
    let folder = root.join("sys/devices/system/node");
    let mut nodes: Vec<u32> =
        folder.entries().iter().filter_map(|name| name.strip_prefix("node")?.parse().ok()).collect();
    nodes.sort_unstable();
    let mut distances = BTreeMap::new();
    for &from in &nodes {
        let row = folder.join(format!("node{from}/distance")).text().unwrap_or_default();
        let columns = nodes.iter().zip(row.split_whitespace());
        distances.extend(columns.filter_map(|(&to, distance)| Some(((from, to), distance.parse().ok()?))));
    }
    distances
}
