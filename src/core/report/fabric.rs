//! The report's matrices of which NIC reaches which.

use serde::{Deserialize, Serialize};

use crate::check::evidence::Evidence;
use crate::check::plan::mesh::{self, FabricShape, PortMatrix};
use crate::model::port_ref::PortRef;
use crate::wording::printable;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fabric {
    pub shape: Option<FabricShape>,
    pub matrices: Vec<Matrix>,
}

/// `from` and `to` are the same for the ports inside one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Matrix {
    pub from: String,
    pub to: String,
    /// The rails of `from`'s ports.
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
    /// `None` for a cell that was not tried.
    pub reaches: Vec<Vec<Option<bool>>>,
}

impl Fabric {
    pub fn of(evidence: &Evidence) -> Option<Self> {
        let sheets = evidence.full.then(|| mesh::port_matrices(evidence))?;
        let name = |ports: &[(usize, PortRef)]| ports.first().map(|port| printable(evidence.name(port.1)));
        let matrix = |sheet: &PortMatrix| {
            let cell = |from, to| mesh::reaches(&evidence.mesh, sheet.cell(from, to)?);
            let row = |from| sheet.columns.iter().map(|column| cell(from, column.1)).collect();
            Some(Matrix {
                from: name(&sheet.rows)?,
                to: name(&sheet.columns)?,
                rows: sheet.rows.iter().map(|port| evidence.rail_number(port.0)).collect(),
                columns: sheet.columns.iter().map(|port| evidence.rail_number(port.0)).collect(),
                reaches: sheet.rows.iter().map(|port| row(port.1)).collect(),
            })
        };
        let shape = mesh::shape(&sheets, &evidence.mesh).filter(|_| !sheets.is_empty());
        Some(Self { shape, matrices: sheets.iter().filter_map(matrix).collect() })
    }
}
