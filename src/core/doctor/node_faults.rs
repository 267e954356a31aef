//! The faults of the node that `fabric-check doctor` repeats from `inspect`, since they look like faults of the job.

use super::context::Context;
use crate::model::finding::Code;

const CODES: [Code; 3] = [Code::GpuLost, Code::AddressMissing, Code::DriverMissing];

pub(super) fn check(context: &mut Context<'_>) {
    // A step's report has the whole inspection.
    if !context.input.application.in_step {
        let findings = context.input.node.findings();
        context.report_all(findings.into_iter().filter(|finding| CODES.contains(&finding.code)));
    }
}
