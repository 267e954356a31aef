//! Folds a finding that several nodes share into one finding with a host list.

use std::collections::BTreeMap;

use crate::model::finding::{Finding, Owner};
use crate::wording::host_list;

/// Folds the fabric's faults that have the same code on the same rail.
pub(super) fn by_rail(findings: Vec<Finding>) -> Vec<Finding> {
    fold_by(findings, |finding| {
        let is_shared = finding.owner == Owner::Fabric && finding.node.is_some() && finding.rail.is_some();
        is_shared.then_some((finding.rail, finding.code, finding.severity, finding.gpu.is_some()))
    })
}

/// Folds the findings that differ only in their node.
pub(super) fn identical(findings: Vec<Finding>) -> Vec<Finding> {
    fold_by(findings, |finding| {
        let Finding { code, severity, rail, gpu, message, remedy, .. } = finding;
        Some((*code, *severity, *rail, finding.port_id(), gpu.clone(), message.clone(), remedy.clone()))
    })
}

/// Merges the findings that have the same key, and keeps their order. A finding with no key stays as it is.
fn fold_by<K: Ord>(findings: Vec<Finding>, key_of: impl Fn(&Finding) -> Option<K>) -> Vec<Finding> {
    let mut groups: Vec<Vec<Finding>> = Vec::new();
    let mut index_by_key = BTreeMap::new();
    for finding in findings {
        let next_index = groups.len();
        let index = key_of(&finding).map_or(next_index, |key| *index_by_key.entry(key).or_insert(next_index));
        match groups.get_mut(index) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups.into_iter().filter_map(merge).collect()
}

fn merge(mut group: Vec<Finding>) -> Option<Finding> {
    let [first, _, ..] = &group[..] else { return group.pop() };
    let is_same_port = all_agree(&group, |finding| (&finding.device, finding.port));
    Some(Finding {
        node: None,
        nodes: Some(host_list(group.iter().filter_map(|finding| finding.node.as_deref()))),
        device: first.device.clone().filter(|_| is_same_port),
        port: first.port.filter(|_| is_same_port),
        gpu: first.gpu.clone().filter(|_| all_agree(&group, |finding| &finding.gpu)),
        message: merged_message(first, &group)?,
        why: merged_why(&group),
        done: Some(done_by_host_list(&group).join("; ")).filter(|done| !done.is_empty()),
        node_outcome: first.node_outcome.filter(|_| all_agree(&group, |finding| finding.node_outcome)),
        is_cause: group.iter().all(|finding| finding.is_cause),
        identity: None,
        cable: None,
        ..first.clone()
    })
}

fn all_agree<'a, T: PartialEq>(group: &'a [Finding], field: impl Fn(&'a Finding) -> T) -> bool {
    group.windows(2).all(|pair| field(&pair[0]) == field(&pair[1]))
}

/// Where the messages differ, the first node's serves as the example.
fn merged_message(first: &Finding, group: &[Finding]) -> Option<String> {
    let node = first.node.as_deref()?;
    if all_agree(group, |finding| &finding.message) {
        return Some(first.message.clone());
    }
    // A message says what is wrong, and after a semicolon what is particular to its node. This split only
    // chooses where the example begins.
    Some(match first.message.split_once("; ") {
        Some((shared, detail)) if group.iter().all(|finding| finding.message.starts_with(shared)) => {
            format!("{shared}; {node}, for example: {detail}")
        }
        _ => format!("{node}, for example: {}", first.message),
    })
}

fn merged_why(group: &[Finding]) -> Option<String> {
    let (node, why) = group.iter().find_map(|finding| finding.node.as_ref().zip(finding.why.as_ref()))?;
    let is_shared = all_agree(group, |finding| &finding.why);
    Some(if is_shared { why.clone() } else { format!("on {node}, {why}") })
}

/// Says each distinct `done` once, after the nodes that it applies to, as in `n[2-4] drained`.
pub(super) fn done_by_host_list<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<String> {
    let mut nodes_by_done: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for finding in findings {
        if let (Some(done), Some(node)) = (&finding.done, &finding.node) {
            nodes_by_done.entry(done).or_default().push(node);
        }
    }
    nodes_by_done.into_iter().map(|(done, nodes)| format!("{} {done}", host_list(nodes))).collect()
}
