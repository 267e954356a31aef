//! The operations besides write and read that did not pass, for the reader of a saved report.

use std::collections::BTreeMap;

use strum::VariantArray;

use crate::model::operation::Operation;
use crate::report::nodes::{Measurement, NodeReport, Status};
use crate::wording::count;

pub(in crate::report) fn operation_lines(nodes: &[NodeReport]) -> Vec<String> {
    let ports = || nodes.iter().flat_map(|node| &node.rails);
    let gpus = ports().flat_map(|port| [&port.gpu].into_iter().chain(&port.other_gpus));
    let mut lines = lines_for("host", ports().map(|port| &port.host));
    lines.extend(lines_for("GPU", gpus.map(|gpu| &gpu.result)));
    lines
}

/// The first port's reason stands for all that have the same status.
fn lines_for<'a>(memory: &str, results: impl Iterator<Item = &'a Measurement>) -> Vec<String> {
    let tried: Vec<_> = results.filter_map(|result| result.operations.as_deref()).collect();
    let mut not_passed = BTreeMap::new();
    for (all, &operation) in tried.iter().flat_map(|all| Operation::VARIANTS.iter().map(move |it| (all, it)))
    {
        let result = all.get(operation);
        if result.status != Status::Pass {
            not_passed.entry((operation, result.status)).or_insert((0, result.reason.as_deref())).0 += 1;
        }
    }
    if not_passed.is_empty() && !tried.is_empty() {
        return vec![format!("  operations in {memory} memory: all passed")];
    }
    let line = |((operation, status), (ports, reason)): (_, (usize, Option<&str>))| {
        let outcome = if status == Status::Fail { "failed" } else { "not tested" };
        let all = count(tried.len(), "port");
        format!(
            "  {operation} in {memory} memory: {outcome} on {ports} of {all}; {}",
            reason.unwrap_or_default()
        )
    };
    not_passed.into_iter().map(line).collect()
}
