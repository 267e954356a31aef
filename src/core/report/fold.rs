//! One finding with a host list, for what shows on several nodes.

use std::collections::BTreeMap;

use crate::model::finding::{Finding, Owner};
use crate::wording::host_list;

/// The fabric's faults, by rail.
pub(super) fn by_rail(findings: Vec<Finding>) -> Vec<Finding> {
    fold_by(findings, |it| {
        let is_shared = it.owner == Owner::Fabric && it.node.is_some() && it.rail.is_some();
        is_shared.then_some((it.rail, it.code, it.severity, it.gpu.is_some()))
    })
}

/// Those that differ only in their node.
pub fn identical(findings: Vec<Finding>) -> Vec<Finding> {
    fold_by(findings, |it| {
        Some((
            it.code,
            it.severity,
            it.rail,
            it.port_id(),
            it.gpu.clone(),
            it.message.clone(),
            it.remedy.clone(),
        ))
    })
}

fn fold_by<K: Ord>(findings: Vec<Finding>, key: impl Fn(&Finding) -> Option<K>) -> Vec<Finding> {
    let (mut groups, mut positions) = (Vec::<Vec<Finding>>::new(), BTreeMap::new());
    for finding in findings {
        let position =
            key(&finding).map_or(groups.len(), |key| *positions.entry(key).or_insert(groups.len()));
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(finding);
    }
    groups.into_iter().filter_map(merge).collect()
}

fn merge(mut group: Vec<Finding>) -> Option<Finding> {
    let [first, _, ..] = &group[..] else { return group.pop() };
    let (alike, node) = (
        |same: fn(&Finding, &Finding) -> bool| group.iter().all(|it| same(it, first)),
        first.node.as_deref()?,
    );
    // A message says what is wrong, and after a semicolon what is particular to its node.
    let message = match first.message.split_once("; ") {
        _ if alike(|a, b| a.message == b.message) => first.message.clone(),
        Some((what, detail)) if group.iter().all(|it| it.message.starts_with(what)) => {
            format!("{what}; {node}, for example: {detail}")
        }
        _ => format!("{node}, for example: {}", first.message),
    };
    let mut done: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (what, node) in group.iter().filter_map(|it| it.done.as_deref().zip(it.node.as_deref())) {
        done.entry(what).or_default().push(node);
    }
    let done = done.into_iter().map(|(what, nodes)| format!("{} {what}", host_list(nodes)));
    let same_port = alike(|a, b| (&a.device, a.port) == (&b.device, b.port));
    Some(Finding {
        node: None,
        nodes: Some(host_list(group.iter().filter_map(|it| it.node.as_deref()))),
        device: first.device.clone().filter(|_| same_port),
        port: first.port.filter(|_| same_port),
        gpu: first.gpu.clone().filter(|_| alike(|a, b| a.gpu == b.gpu)),
        message,
        why: group.iter().find_map(|it| match it.why.as_ref()? {
            why if alike(|a, b| a.why == b.why) => Some(why.clone()),
            why => Some(format!("on {}, {why}", it.node.as_ref()?)),
        }),
        done: done.reduce(|all, next| format!("{all}; {next}")),
        ..first.clone()
    })
}
