//! Groups of nodes that have each proven a rail, and have none in common.

use super::is_proven_rail;
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Finding};
use crate::model::port_ref::PortRef;
use crate::wording::host_list;

/// As when some nodes have lost their HCA, and have only their management ports to prove with each other.
pub(super) fn finding(evidence: &Evidence) -> Option<Finding> {
    let is_proven = |seat: &&PortRef| is_proven_rail(evidence, **seat);
    let joins_all = |rail: &Vec<PortRef>| rail.iter().filter(is_proven).count() == evidence.nodes.len();
    if evidence.rails.iter().any(joins_all) {
        return None;
    }
    let mut rails: Vec<Vec<usize>> =
        evidence.rails.iter().map(|rail| rail.iter().filter(is_proven).map(|it| it.node).collect()).collect();
    // `None` for a node that has proven nothing, which has a finding of its own.
    let mut is_joined = vec![None; evidence.nodes.len()];
    rails.iter().flatten().for_each(|&node| is_joined[node] = Some(false));
    *is_joined.iter_mut().flatten().next()? = true;
    while let Some(next) = rails.iter().position(|rail| rail.iter().any(|&it| is_joined[it] == Some(true))) {
        rails.swap_remove(next).into_iter().for_each(|node| is_joined[node] = Some(true));
    }
    let names = |wanted| {
        let nodes = evidence.nodes.iter().zip(&is_joined).filter(|it| *it.1 == Some(wanted));
        host_list(nodes.map(|it| it.0.name.as_str()))
    };
    is_joined.contains(&Some(false)).then(|| {
        let message =
            format!("{} and {} have no rail in common, so nothing was sent between them", names(true), names(false));
        Finding::unchecked(Code::NotChecked, message)
            .with_remedy("keep the job to nodes of one kind; if they should be alike, compare `fabric-check inspect` on them")
    })
}
