//! Says so if a node has data direct functions, which NCCL will use, and the check has not sent by them.

use super::port_finding::PortFinding;
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::gpu::GpuPath;

pub fn apply(evidence: &Evidence, findings: &mut Vec<Finding>) {
    for (node, facts) in evidence.nodes.iter().enumerate() {
        if let Some(why) = &facts.gpus.data_direct_error {
            let message = format!("not tested: data direct, NCCL's path to GPU memory ({why})");
            let note = Finding::new(Code::DataDirectSkipped, Severity::Info, Owner::Unknown, message);
            findings.push(note.on_node(&facts.name));
        }
        let ports = evidence.ports_of(node).filter(|&port| evidence.port(port).data_direct);
        for gpu in ports.flat_map(|port| port.gpu_memories(&evidence.nodes)) {
            if let Some(path) = evidence.gpu.path(gpu).filter(|&path| path != GpuPath::DataDirect)
                && let Some(rail) = evidence.rail_of(gpu.port_ref)
            {
                let message =
                    format!("GPU memory registers via {path}, but not via data direct, which NCCL will use");
                let warning =
                    Finding::new(Code::GpudirectPathBroken, Severity::Warn, Owner::Unknown, message)
                        .with_remedy(
                            "set NCCL_IB_DATA_DIRECT=0, and have the NIC's and the GPU's drivers checked",
                        );
                findings.push(PortFinding::new(rail, gpu, warning).into_finding(evidence));
            }
        }
    }
}
