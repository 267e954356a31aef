//! Which NIC reaches which, between neighbouring nodes and inside each, and the fabric's shape.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::check::evidence::{Evidence, Mesh};
use crate::model::link::{Link, ring};
use crate::model::outcome::{Fault, fault_of};
use crate::model::port_ref::PortRef;

/// Enough for eight rails in one round.
const MAX_MESH_ENDS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FabricShape {
    Full,
    /// Ports reach their own rail and no other.
    RailOnly,
    Partial,
}

/// One node's ports against another's, or against its own. Each port comes with its rail.
pub struct PortMatrix {
    pub rows: Vec<(usize, PortRef)>,
    pub columns: Vec<(usize, PortRef)>,
}

impl PortMatrix {
    pub fn is_local(&self) -> bool {
        self.rows == self.columns
    }

    /// A link writes and reads, so inside a node one serves for both of its cells.
    pub fn cell(&self, from: PortRef, to: PortRef) -> Option<Link> {
        let link = Link { from, to };
        (from != to).then(|| if self.is_local() { link.min(link.reversed()) } else { link })
    }

    /// Each link, with whether it crosses rails.
    fn links(&self) -> impl Iterator<Item = (Link, bool)> {
        let cells = self.rows.iter().flat_map(|row| self.columns.iter().map(move |column| (row, column)));
        let once = cells.filter(|(row, column)| !self.is_local() || row.1 < column.1);
        once.map(|(row, column)| (Link { from: row.1, to: column.1 }, row.0 != column.0))
    }
}

pub fn port_matrices(evidence: &Evidence) -> Vec<PortMatrix> {
    let mut ports = vec![Vec::new(); evidence.nodes.len()];
    for rail in 0..evidence.rails.len() {
        evidence.working_ports(rail).for_each(|seat| ports[seat.node].push((rail, seat)));
    }
    let nodes: Vec<_> = ports.iter().filter(|own| !own.is_empty()).collect();
    let pairs = if nodes.len() > 2 { nodes.len() } else { nodes.len().saturating_sub(1) };
    let between = ring(&nodes, 1).take(pairs).map(|pair| (pair.from, pair.to));
    let inside = nodes.iter().filter(|own| own.len() > 1).map(|&own| (own, own));
    between
        .chain(inside)
        .map(|(rows, columns)| PortMatrix { rows: rows.clone(), columns: columns.clone() })
        .collect()
}

/// Whether the cell's ports reach each other; `None` if that is not known.
pub fn reaches(mesh: &Mesh, link: Link) -> Option<bool> {
    let tries = mesh.get(&link)?;
    let faults = || tries.iter().filter_map(fault_of);
    let passed = tries.iter().any(Result::is_ok) && faults().all(|fault| fault != Fault::Corrupt);
    (passed || faults().next().is_some()).then_some(passed)
}

/// `None` while a cell is unknown. A host's own routing often stops traffic between its ports, so that
/// counts only on a single node.
pub fn shape(sheets: &[PortMatrix], mesh: &Mesh) -> Option<FabricShape> {
    let alone = sheets.iter().all(PortMatrix::is_local);
    let (mut full, mut rail_only) = (true, true);
    for (link, crosses) in sheets.iter().filter(|it| alone || !it.is_local()).flat_map(PortMatrix::links) {
        let reached = reaches(mesh, link)?;
        full &= reached;
        rail_only &= reached != crosses;
    }
    Some(match (full, rail_only) {
        (true, _) => FabricShape::Full,
        (false, true) => FabricShape::RailOnly,
        (false, false) => FabricShape::Partial,
    })
}

/// Cells not yet tried; then, once, those that were lost and those that make the fabric partial, since
/// so many links at once can fail a healthy one.
pub fn next_round(evidence: &Evidence) -> Vec<Link> {
    let (sheets, mesh) = (port_matrices(evidence), &evidence.mesh);
    let links = || sheets.iter().flat_map(PortMatrix::links).map(|entry| entry.0);
    let mut wanted: Vec<_> = links().filter(|link| !mesh.contains_key(link)).collect();
    if wanted.is_empty() {
        let regular = matches!(shape(&sheets, mesh), Some(FabricShape::Full | FabricShape::RailOnly));
        let doubtful = |link: &Link| reaches(mesh, *link).is_none_or(|reached| !reached && !regular);
        wanted = links().filter(|link| mesh[link].len() == 1 && doubtful(link)).collect();
    }
    let mut load: HashMap<PortRef, usize> = HashMap::new();
    wanted.retain(|link| {
        let ends = [link.from, link.to];
        let fits = ends.iter().all(|seat| load.get(seat).is_none_or(|&held| held < MAX_MESH_ENDS));
        ends.iter().filter(|_| fits).for_each(|&seat| *load.entry(seat).or_default() += 1);
        fits
    });
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, SILENCE, cluster, examine_fully, hosts, summary};
    use crate::model::outcome::{TestError, TestOutcome};

    fn found(
        nodes: usize,
        rails: u8,
        fabric: impl FnMut(Link) -> TestOutcome,
    ) -> (Option<FabricShape>, Vec<String>) {
        let evidence = examine_fully(cluster(nodes, rails), hosts(fabric));
        (shape(&port_matrices(&evidence), &evidence.mesh), summary(&evidence))
    }

    fn within(group: fn(PortRef) -> usize) -> impl Fn(Link) -> TestOutcome {
        move |link| if group(link.from) == group(link.to) { PASS } else { SILENCE }
    }

    #[test]
    fn the_shape_is_named_on_any_number_of_nodes() {
        for nodes in [1, 2, 5] {
            assert_eq!(found(nodes, 4, |_| PASS), (Some(FabricShape::Full), vec![]));
            let rail_only = (Some(FabricShape::RailOnly), vec!["-/- FabricRailOnly Info Fabric".into()]);
            assert_eq!(found(nodes, 4, within(|seat| seat.port)), rail_only);
            let partial = (Some(FabricShape::Partial), vec!["-/- FabricPartial Warn Fabric".into()]);
            assert_eq!(found(nodes, 4, within(|seat| seat.port / 2)), partial);
        }
    }

    #[test]
    fn a_job_that_crosses_rails_is_warned_of_a_rail_only_fabric() {
        let mut evidence = examine_fully(cluster(2, 2), hosts(within(|seat| seat.port)));
        evidence.cross_rail_variable = Some("NVSHMEM_HCA_LIST".into());
        assert_eq!(summary(&evidence), ["-/- FabricRailOnly Warn Job"]);
    }

    #[test]
    fn ports_of_one_node_that_do_not_meet_leave_the_fabric_full() {
        let apart = |link: Link| if link.from.node == link.to.node { SILENCE } else { PASS };
        assert_eq!(found(3, 2, apart), (Some(FabricShape::Full), vec![]));
    }

    #[test]
    fn a_cell_that_fails_once_is_tried_again() {
        let mut first = true;
        let hiccup = |link: Link| {
            if link.from.port != link.to.port && std::mem::take(&mut first) { SILENCE } else { PASS }
        };
        assert_eq!(found(3, 2, hiccup), (Some(FabricShape::Full), vec![]));
    }

    #[test]
    fn a_lost_cell_or_a_wrong_byte_is_no_pass() {
        let across = |outcome: TestOutcome| {
            found(2, 2, move |link| if link.from.port < link.to.port { outcome.clone() } else { PASS }).1
        };
        assert_eq!(across(Err(TestError::Untested("lost".into()))), ["-/- NotChecked Warn Unknown"]);
        assert!(
            across(Err(TestError::Failed(Fault::Corrupt)))
                .contains(&"n1/0 PayloadCorrupt Fail Unknown".into())
        );
    }

    #[test]
    fn every_cell_of_32_rails_is_tried_once() {
        let evidence = examine_fully(cluster(3, 32), hosts(|_| PASS));
        assert_eq!(evidence.mesh.len(), 3 * (32 * 32 + 32 * 31 / 2));
        assert!(evidence.mesh.values().all(|tries| tries.len() == 1));
    }
}
