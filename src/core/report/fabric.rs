//! The report's matrices of which NIC reaches which.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::check::evidence::Evidence;
use crate::check::plan::mesh::{self, FabricShape, PortMatrix};
use crate::model::port_ref::PortRef;
use crate::wording::printable;

/// Which ports reach ports of other rails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fabric {
    /// `full` if every port reaches every other, `rail-only` if each reaches only its own rail, `partial` for
    /// anything else, and null if that is unknown.
    #[schemars(schema_with = "shape_schema")]
    pub shape: Option<FabricShape>,
    /// One matrix for each pair of nodes that was tested, and for the ports inside each node.
    pub matrices: Vec<Matrix>,
}

fn shape_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"enum": [FabricShape::Full, FabricShape::RailOnly, FabricShape::Partial, null]})
}

/// Which of one node's ports reach which of another's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Matrix {
    /// The name of the node that sends.
    pub from: String,
    /// The name of the node that receives. It equals `from` in the matrix of the ports inside one node.
    pub to: String,
    /// The rail number of each of the sender's ports.
    pub rows: Vec<usize>,
    /// The rail number of each of the receiver's ports.
    pub columns: Vec<usize>,
    /// For each row and then each column, whether the one port reaches the other, or null if it was not tried.
    pub reaches: Vec<Vec<Option<bool>>>,
}

impl Fabric {
    /// Returns `None` unless the check had the full depth.
    pub fn of(evidence: &Evidence) -> Option<Self> {
        let matrices = evidence.full.then(|| mesh::port_matrices(evidence))?;
        Some(Self {
            shape: mesh::shape(&matrices, &evidence.mesh).filter(|_| !matrices.is_empty()),
            matrices: matrices.iter().filter_map(|ports| Matrix::of(evidence, ports)).collect(),
        })
    }
}

impl Matrix {
    fn of(evidence: &Evidence, ports: &PortMatrix) -> Option<Self> {
        let reaches = |from, to| mesh::reaches(&evidence.mesh, ports.cell(from, to)?);
        let row = |from| ports.columns.iter().map(|&(_, to)| reaches(from, to)).collect();
        Some(Self {
            from: node_name(evidence, &ports.rows)?,
            to: node_name(evidence, &ports.columns)?,
            rows: rail_numbers(evidence, &ports.rows),
            columns: rail_numbers(evidence, &ports.columns),
            reaches: ports.rows.iter().map(|&(_, from)| row(from)).collect(),
        })
    }

    pub(super) fn is_inside_a_node(&self) -> bool {
        self.from == self.to
    }
}

fn node_name(evidence: &Evidence, ports: &[(usize, PortRef)]) -> Option<String> {
    ports.first().map(|&(_, port)| printable(evidence.node_name(port)))
}

fn rail_numbers(evidence: &Evidence, ports: &[(usize, PortRef)]) -> Vec<usize> {
    ports.iter().map(|&(rail, _)| evidence.rail_number(rail)).collect()
}
