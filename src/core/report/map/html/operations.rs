//! The page's table of which operations were tested, in which memory.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use strum::VariantArray;

use super::parts::{css_class, long_table, text};
use crate::model::operation::Operation;
use crate::report::mark::Mark;
use crate::report::nodes::{Measurement, Status};
use crate::report::overview::Overview;

/// A cell gives this many of the different reasons for a failure, and as many for a test that was left out.
const MAX_REASONS: usize = 2;

pub fn section(overview: &Overview<'_>) -> Markup {
    let in_host: Vec<_> = overview.ports().map(|port| &port.host).collect();
    let gpus = overview.ports().flat_map(|port| [&port.gpu].into_iter().chain(&port.other_gpus));
    let in_gpus: Vec<_> = gpus.map(|gpu| &gpu.result).collect();
    // `None` stands for RDMA write and read, which decide a port's own status.
    let operations: Vec<_> =
        [None].into_iter().chain(Operation::VARIANTS.iter().copied().map(Some)).collect();
    let row = |&operation: &Option<Operation>| {
        html! {
            tr {
                td { (operation.map_or("write and read".into(), |operation| operation.to_string())) }
                (cell(&in_host, operation))
                (cell(&in_gpus, operation))
            }
        }
    };
    html! {
        @if !in_host.is_empty() {
            h2 { "Operations" }
            (long_table("operations", &["Operation", "Host memory", "GPU memory"], &operations, row))
            p.aside { "The numbers count ports, and in GPU memory each port once for each of its GPUs." }
        }
    }
}

fn result(memory: &Measurement, operation: Option<Operation>) -> (Status, Option<&str>) {
    match (operation, &memory.operations) {
        (None, _) => (memory.status, memory.reason.as_deref()),
        (Some(operation), Some(all)) => (all.get(operation).status, all.get(operation).reason.as_deref()),
        (Some(_), None) => (Status::Skipped, None),
    }
}

fn cell(memories: &[&Measurement], operation: Option<Operation>) -> Markup {
    let mut reasons_by_status: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (status, reason) in memories.iter().map(|memory| result(memory, operation)) {
        reasons_by_status.entry(status).or_default().push(reason);
    }
    html! {
        td {
            @for (status, reasons) in reasons_by_status {
                @let (mark, word) = match status {
                    Status::Fail => (Mark::Fail, "failed"),
                    Status::Pass => (Mark::Pass, "passed"),
                    Status::Skipped => (Mark::Skipped, "not tested"),
                };
                @let distinct: BTreeSet<_> = reasons.iter().flatten().collect();
                div {
                    b.label.(css_class(mark)) { (reasons.len()) " " (word) }
                    @for (index, reason) in distinct.iter().take(MAX_REASONS).enumerate() {
                        (if index == 0 { " " } else { "; " }) (text(reason))
                    }
                    @if distinct.len() > MAX_REASONS { "; and other reasons" }
                }
            }
        }
    }
}
