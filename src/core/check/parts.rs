//! The parts of a rail: the groups of ports that passing tests have joined.

use std::collections::HashSet;

use super::evidence::Evidence;
use crate::model::port_ref::PortRef;

/// Groups a rail's `proven` ports. The parts are in the order of their first nodes, and so are the ports of each.
pub fn parts_of(evidence: &Evidence, proven: &[PortRef]) -> Vec<Vec<PortRef>> {
    let mut unplaced: HashSet<_> = proven.iter().copied().collect();
    let mut parts = Vec::new();
    for &first in proven {
        let mut part = Vec::from_iter(unplaced.take(&first));
        let mut next = 0;
        while let Some(&port) = part.get(next) {
            let passes = evidence.tests(port).filter(|test| test.passed());
            part.extend(passes.filter_map(|test| unplaced.take(&test.link.partner_of(port))));
            next += 1;
        }
        part.sort_unstable();
        parts.extend((!part.is_empty()).then_some(part));
    }
    parts
}
