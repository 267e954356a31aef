//! Plans the test of every NIC with every other, between neighbouring nodes and inside each node, and
//! reads the fabric's shape from the results.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::check::evidence::{Evidence, Mesh};
use crate::model::link::{Link, ring};
use crate::model::outcome::{Fault, fault_of};
use crate::model::port_ref::PortRef;

/// With this many connections on each port, eight rails take one round.
const MAX_MESH_CONNECTIONS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FabricShape {
    /// Every port reaches every rail.
    Full,
    /// Ports reach their own rail and no other.
    RailOnly,
    /// Some ports reach other rails, and some do not.
    Partial,
}

/// One node's ports against another node's, or against its own. Each port follows its rail's position.
pub struct PortMatrix {
    pub rows: Vec<(usize, PortRef)>,
    pub columns: Vec<(usize, PortRef)>,
}

struct MeshLink {
    link: Link,
    crosses_rails: bool,
}

impl PortMatrix {
    pub fn is_local(&self) -> bool {
        self.rows == self.columns
    }

    /// The link that fills a cell. A test both writes and reads, so inside a node one link fills the two
    /// cells of its ports.
    pub fn cell(&self, from: PortRef, to: PortRef) -> Option<Link> {
        let link = Link { from, to };
        (from != to).then(|| if self.is_local() { link.undirected() } else { link })
    }

    fn links(&self) -> impl Iterator<Item = MeshLink> {
        let is_local = self.is_local();
        self.rows.iter().flat_map(move |&(from_rail, from)| {
            let columns = self.columns.iter().filter(move |&&(_, to)| !is_local || from < to);
            columns.map(move |&(to_rail, to)| MeshLink {
                link: Link { from, to },
                crosses_rails: from_rail != to_rail,
            })
        })
    }
}

/// One matrix for each pair of neighbouring nodes, and then one for each node that has several ports.
pub fn port_matrices(evidence: &Evidence) -> Vec<PortMatrix> {
    let mut ports_by_node = vec![Vec::new(); evidence.nodes.len()];
    for rail in 0..evidence.rails.len() {
        for port in evidence.working_ports(rail) {
            ports_by_node[port.node].push((rail, port));
        }
    }
    let nodes: Vec<_> = ports_by_node.iter().filter(|ports| !ports.is_empty()).collect();
    // A ring of two would hold the same pair twice, and a ring of one is no pair.
    let pairs = if nodes.len() > 2 { nodes.len() } else { nodes.len().saturating_sub(1) };
    let between_nodes = ring(&nodes, 1).take(pairs).map(|pair| (pair.from, pair.to));
    let inside_nodes = nodes.iter().filter(|ports| ports.len() > 1).map(|&ports| (ports, ports));
    between_nodes
        .chain(inside_nodes)
        .map(|(rows, columns)| PortMatrix { rows: rows.clone(), columns: columns.clone() })
        .collect()
}

/// Whether the link's ports reach each other, or `None` if no try has shown it.
pub fn reaches(mesh: &Mesh, link: Link) -> Option<bool> {
    let outcomes = mesh.get(&link)?;
    let mut faults = outcomes.iter().filter_map(fault_of);
    if outcomes.iter().any(Result::is_ok) {
        Some(faults.all(|fault| fault != Fault::Corrupt))
    } else {
        faults.next().map(|_| false)
    }
}

/// Returns `None` while a cell is unknown. A host's own routing often stops traffic between its ports,
/// so the links inside a node count only in a step of one node.
pub fn shape(matrices: &[PortMatrix], mesh: &Mesh) -> Option<FabricShape> {
    let is_one_node = matrices.iter().all(PortMatrix::is_local);
    let counted = matrices.iter().filter(|matrix| is_one_node || !matrix.is_local());
    let mut is_full = true;
    let mut is_rail_only = true;
    for MeshLink { link, crosses_rails } in counted.flat_map(PortMatrix::links) {
        let reached = reaches(mesh, link)?;
        is_full &= reached;
        is_rail_only &= reached != crosses_rails;
    }
    Some(match (is_full, is_rail_only) {
        (true, _) => FabricShape::Full,
        (false, true) => FabricShape::RailOnly,
        (false, false) => FabricShape::Partial,
    })
}

/// Every link is tried once. Then those with no result, and those that make the fabric partial, get one
/// more try, because so many links at once can fail a healthy one.
pub fn next_round(evidence: &Evidence) -> Vec<Link> {
    let mesh = &evidence.mesh;
    let matrices = port_matrices(evidence);
    let all_links = || matrices.iter().flat_map(PortMatrix::links).map(|mesh_link| mesh_link.link);
    let mut wanted: Vec<_> = all_links().filter(|link| !mesh.contains_key(link)).collect();
    if wanted.is_empty() {
        let is_regular = matches!(shape(&matrices, mesh), Some(FabricShape::Full | FabricShape::RailOnly));
        let needs_retry = |link| reaches(mesh, link).is_none_or(|reached| !reached && !is_regular);
        wanted = all_links().filter(|&link| mesh[&link].len() == 1 && needs_retry(link)).collect();
    }
    keep_those_that_fit(&mut wanted);
    wanted
}

fn keep_those_that_fit(links: &mut Vec<Link>) {
    let mut connections: HashMap<PortRef, usize> = HashMap::new();
    links.retain(|link| {
        let ends = [link.from, link.to];
        let fits =
            ends.iter().all(|port| connections.get(port).is_none_or(|&held| held < MAX_MESH_CONNECTIONS));
        if fits {
            ends.into_iter().for_each(|port| *connections.entry(port).or_default() += 1);
        }
        fits
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, SILENCE, cluster, examine_fully, hosts, summary};
    use crate::model::outcome::{TestError, TestOutcome};

    fn shape_and_findings(
        nodes: usize,
        rails: u8,
        fabric: impl FnMut(Link) -> TestOutcome,
    ) -> (Option<FabricShape>, Vec<String>) {
        let evidence = examine_fully(cluster(nodes, rails), hosts(fabric));
        (shape(&port_matrices(&evidence), &evidence.mesh), summary(&evidence))
    }

    fn connected_within(group: fn(PortRef) -> usize) -> impl Fn(Link) -> TestOutcome {
        move |link| if group(link.from) == group(link.to) { PASS } else { SILENCE }
    }

    #[test]
    fn the_shape_is_named_on_any_number_of_nodes() {
        for nodes in [1, 2, 5] {
            assert_eq!(shape_and_findings(nodes, 4, |_| PASS), (Some(FabricShape::Full), vec![]));
            let rail_only = (Some(FabricShape::RailOnly), vec!["-/- FabricRailOnly Info Fabric".into()]);
            assert_eq!(shape_and_findings(nodes, 4, connected_within(|port_ref| port_ref.port)), rail_only);
            let partial = (Some(FabricShape::Partial), vec!["-/- FabricPartial Warn Fabric".into()]);
            assert_eq!(shape_and_findings(nodes, 4, connected_within(|port_ref| port_ref.port / 2)), partial);
        }
    }

    #[test]
    fn a_job_that_crosses_rails_is_warned_of_a_rail_only_fabric() {
        let mut evidence = examine_fully(cluster(2, 2), hosts(connected_within(|port_ref| port_ref.port)));
        evidence.cross_rail_variable = Some("NVSHMEM_HCA_LIST".into());
        assert_eq!(summary(&evidence), ["-/- FabricRailOnly Warn Job"]);
    }

    #[test]
    fn ports_of_one_node_that_do_not_meet_leave_the_fabric_full() {
        let apart = |link: Link| if link.from.node == link.to.node { SILENCE } else { PASS };
        assert_eq!(shape_and_findings(3, 2, apart), (Some(FabricShape::Full), vec![]));
    }

    #[test]
    fn a_cell_that_fails_once_is_tried_again() {
        let mut first = true;
        let fails_once = |link: Link| {
            if link.from.port != link.to.port && std::mem::take(&mut first) { SILENCE } else { PASS }
        };
        assert_eq!(shape_and_findings(3, 2, fails_once), (Some(FabricShape::Full), vec![]));
    }

    #[test]
    fn an_untested_cell_or_corrupt_data_is_no_pass() {
        let across = |outcome: TestOutcome| {
            let fabric = move |link: Link| if link.from.port < link.to.port { outcome.clone() } else { PASS };
            let (_, findings) = shape_and_findings(2, 2, fabric);
            findings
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
