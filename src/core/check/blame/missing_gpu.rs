//! Decides what to say of a node on which the check found fewer GPUs than it should have. The result is
//! inconclusive if Slurm granted the GPUs or GPUDirect is expected, and is otherwise a warning.

use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::gpu::GpuAccess;
use crate::wording::count;

pub fn apply(evidence: &Evidence, findings: &mut Vec<Finding>) {
    for (node, facts) in evidence.nodes.iter().enumerate() {
        let gpus = &facts.gpus;
        if gpus.no_gpu_reason.is_some() || !evidence.ports_of(node).any(|port| evidence.is_proven(port)) {
            continue;
        }
        let Some(shortage) = shortage(evidence, node) else { continue };
        let message = match gpus.allocated {
            Some(granted) => format!("Slurm gave the step {}, and {shortage}", count(granted, "GPU")),
            None => format!("the node has {}, and {shortage}", count(gpus.installed, "GPU")),
        };
        let finding = if gpus.allocated.is_some() || gpus.pairs.iter().any(|pair| pair.expected) {
            Finding::unchecked(Code::NotChecked, message)
        } else {
            Finding::new(Code::GpuSkipped, Severity::Warn, Owner::Unknown, message)
        };
        let remedy = "have the GPUs and their driver checked; `fabric-check inspect` shows the pairs";
        findings.push(finding.with_remedy(remedy).on_node(&facts.name));
    }
}

/// Describes how the node's GPUs fall short, if they do.
fn shortage(evidence: &Evidence, node: usize) -> Option<String> {
    let facts = &evidence.nodes[node];
    // Only a worker that did not find its own GPU reports how many the runtime shows.
    let mut most_visible = None;
    let mut holds_paired_gpu = false;
    for gpu in evidence.ports_of(node).flat_map(|port| port.gpu_memories(&evidence.nodes)) {
        match evidence.gpu.access.get(&gpu) {
            Some(&GpuAccess::NotAllocated { visible }) => most_visible = most_visible.max(Some(visible)),
            _ => holds_paired_gpu = true,
        }
    }
    if let Some(visible) = most_visible.filter(|&visible| visible < facts.gpus.allocated.unwrap_or(1)) {
        Some(format!("the GPU runtime shows {visible}"))
    } else if facts.gpus.allocated.is_some_and(|granted| granted > facts.gpus.installed) {
        Some(format!("the PCI bus has {}", facts.gpus.installed))
    } else if !holds_paired_gpu && !facts.has_unselected_rail() {
        Some("none that the job holds is paired with a rail".into())
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::fixtures::{examine_with, opened, run, with_gpus};
    use crate::model::gpu::GpuAccess;

    #[test]
    fn gpus_that_have_vanished_are_never_a_silent_pass() {
        let mut off_the_bus = with_gpus(cluster(2, 2));
        off_the_bus[1].gpus.installed = 1;
        assert_eq!(summary(&examine_with(off_the_bus, |_| PASS)), ["n2/- NotChecked Warn Unknown"]);

        for (is_expected, expected) in
            [(false, "n1/- GpuSkipped Warn Unknown"), (true, "n1/- NotChecked Warn Unknown")]
        {
            let mut unscheduled = with_gpus(cluster(1, 2));
            unscheduled[0].gpus.allocated = None;
            unscheduled[0].gpus.pairs[0].expected = is_expected;
            let mut evidence = opened(unscheduled);
            evidence
                .gpu
                .access
                .values_mut()
                .for_each(|access| *access = GpuAccess::NotAllocated { visible: 0 });
            assert_eq!(summary(&run(evidence, |_| PASS)), [expected]);
        }
    }
}
