//! Which nodes a survey checks, and in which partitions.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use fabric_check_contract::config::HostList;
use fabric_check_core::admin::availability::{SinfoNode, SlurmState, within_reservation};
use fabric_check_core::admin::named_nodes::{Partitions, Share, absent, not_idle_lines};
use fabric_check_core::wording::shortened;

use crate::sys::os::log::tell_user;
use crate::sys::slurm::admin;

/// Slurm itself has no more nodes than this.
const MAX_NODES: u64 = 65_536;
const MAX_SHOWN_CHARS: usize = 200;

pub struct Selection {
    /// These have the idle nodes.
    pub shares: Vec<Share>,
    pub not_idle: Vec<(String, SlurmState)>,
    pub is_by_name: bool,
}

impl Selection {
    /// A `target` that is the name of a partition is never taken for a host list.
    pub fn of(target: &str, nodes: Option<&str>, srun_options: &[String]) -> Result<Self> {
        // sinfo takes an empty name for all partitions.
        let is_partition =
            !target.trim().is_empty() && !admin::nodes(&[&format!("--partition={target}")])?.is_empty();
        match (is_partition, nodes) {
            (true, None) => Self::of_partition(target, srun_options),
            (true, Some(list)) => Self::of_names(&names_in(list)?, Some(target), srun_options),
            (false, Some(_)) => bail!("{}; join nodes with commas, as in n1,n2", no_partition(target)),
            (false, None) => {
                let names = names_in(target)?;
                if let [name] = &names[..] {
                    let is_node = !admin::nodes(&["--all", &format!("--nodes={name}")])?.is_empty();
                    ensure!(
                        is_node,
                        "there is no partition `{name}` that has nodes, and no such node; sinfo lists them"
                    );
                }
                Self::of_names(&names, option_in(srun_options, "--partition", Some("-p")), srun_options)
            }
        }
    }

    fn of_partition(partition: &str, srun_options: &[String]) -> Result<Self> {
        let (idle, not_idle) = split_idle(nodes_of_partition(partition, srun_options)?);
        ensure!(idle.len() > 1, "a survey takes two idle nodes, and `{partition}` has {}", idle.len());
        let nodes = idle.into_iter().map(|node| node.name).collect();
        Ok(Self { shares: vec![Share { partition: partition.into(), nodes }], not_idle, is_by_name: false })
    }

    /// A name that is wrong stops the survey before it has taken any node.
    fn of_names(names: &[String], partition: Option<&str>, srun_options: &[String]) -> Result<Self> {
        let is_named = |node: &SinfoNode| names.binary_search(&node.name).is_ok();
        let mut nodes =
            admin::nodes_once(&["--all"], |all| has_settled(all.iter().filter(|node| is_named(node))))?;
        nodes.retain(is_named);
        if let Some(unknown) = absent(names, &nodes) {
            bail!("{}: no partition has such a node; `sinfo --Node --all` lists the nodes", shown(&unknown));
        }
        if let Some(partition) = partition {
            nodes.retain(|node| partition.split(',').any(|name| name == node.partition));
            if let Some(outside) = absent(names, &nodes) {
                bail!(
                    "{}: not in the partition `{partition}`; name no partition, or other nodes",
                    shown(&outside)
                );
            }
        }
        if let Some(reservation) = reservation_in(srun_options) {
            nodes = within_reservation(nodes, &admin::nodes_of_reservation(reservation)?);
            if let Some(outside) = absent(names, &nodes) {
                bail!("{}: not in the reservation {reservation}; name only its nodes", shown(&outside));
            }
        }
        let (idle, not_idle) = split_idle(nodes);
        tell_user(not_idle_lines(&not_idle));
        let idle_count = names.len() - not_idle.len();
        ensure!(
            idle_count > 1,
            "a survey takes two idle nodes, and the list has {idle_count}; add sound nodes to it"
        );
        let partitions = Partitions { open: admin::partitions_for(2)?, shown: admin::partitions_shown()? };
        Ok(Self { shares: partitions.share_out(&idle), not_idle, is_by_name: true })
    }
}

fn shown(text: &str) -> String {
    shortened(text, MAX_SHOWN_CHARS)
}

fn no_partition(name: &str) -> String {
    format!("there is no partition `{}`, or it has no nodes", shown(name))
}

/// The names are sorted, and each comes once.
fn names_in(list: &str) -> Result<Vec<String>> {
    let hosts: HostList = list.parse()?;
    ensure!(
        hosts.count() <= MAX_NODES,
        "`{}` names more than {MAX_NODES} nodes; check its ranges",
        shown(list)
    );
    let mut names = admin::host_names(&hosts.to_string())?;
    names.sort();
    names.dedup();
    Ok(names)
}

/// A job that has just ended takes a moment to leave its nodes.
fn has_settled<'a>(nodes: impl IntoIterator<Item = &'a SinfoNode>) -> bool {
    nodes.into_iter().all(|node| node.state != SlurmState::Completing)
}

/// A node that is not idle comes once, however many partitions it is in.
fn split_idle(nodes: Vec<SinfoNode>) -> (Vec<SinfoNode>, Vec<(String, SlurmState)>) {
    let (idle, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| node.state == SlurmState::Idle);
    let mut seen = BTreeSet::new();
    let others = others.into_iter().filter(|node| seen.insert(node.name.clone()));
    (idle, others.map(|node| (node.name, node.state)).collect())
}

pub fn nodes_of_partition(partition: &str, srun_options: &[String]) -> Result<Vec<SinfoNode>> {
    let all = admin::nodes_once(&[&format!("--partition={partition}")], |all| has_settled(all))?;
    match reservation_in(srun_options) {
        Some(name) => Ok(within_reservation(all, &admin::nodes_of_reservation(name)?)),
        None => Ok(all),
    }
}

fn reservation_in(srun_options: &[String]) -> Option<&str> {
    option_in(srun_options, "--reservation", None)
}

/// srun takes `--name=VALUE`, `--name VALUE`, `-n VALUE` and `-nVALUE`, and the last one counts.
fn option_in<'a>(srun_options: &'a [String], long: &str, short: Option<&str>) -> Option<&'a str> {
    srun_options.iter().enumerate().rev().find_map(|(index, word)| {
        if word == long || Some(word.as_str()) == short {
            return srun_options.get(index + 1).map(String::as_str);
        }
        word.strip_prefix(long).and_then(|rest| rest.strip_prefix('=')).or_else(|| word.strip_prefix(short?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_of_srun_is_found_in_each_of_its_forms() {
        let partition = |line: &str| {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            option_in(&words, "--partition", Some("-p")).map(String::from)
        };
        for line in ["--partition=a", "--partition a", "-p a", "-pa", "-p b -v --partition=a"] {
            assert_eq!(partition(line).as_deref(), Some("a"), "{line}");
        }
        assert_eq!(partition("--prefer=a --partitions=a -p"), None);
    }
}
