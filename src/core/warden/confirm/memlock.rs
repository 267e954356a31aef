//! Recognises a warden whose memlock limit is too low for the retest, which proves nothing about any port.

use anyhow::{Result, ensure};

use crate::model::node::Node;
use crate::model::port::Port;
use crate::model::port_problem::PortProblem;
use crate::wording::bytes;

fn too_low(node: &str, limit: u64) -> String {
    format!(
        "the retest on {node} cannot raise its locked-memory limit (memlock) above {}, which is too low; \
         start slurmd, or its container, with memlock unlimited",
        bytes(limit)
    )
}

/// Some transports pin more memory under traffic and do not report a shortage, so a warden checks its limit
/// before the retest.
pub fn check(node: &str, ports: &[Port], limit: u64) -> Result<()> {
    ensure!(
        ports.iter().all(|port| port.transport.bytes_pinned_under_traffic() <= limit),
        too_low(node, limit)
    );
    Ok(())
}

/// Describes the limit of the first warden that could not register its buffers.
pub(super) fn shortage(nodes: &[Node]) -> Option<String> {
    for node in nodes {
        for port in &node.ports {
            if let Some(PortProblem::Memlock { soft, .. }) = port.problem {
                return Some(too_low(&node.name, soft));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::cluster;
    use crate::model::transport::Transport;

    #[test]
    fn a_low_limit_is_enough_unless_the_provider_pins_more_under_traffic() {
        let is_enough = |transport: &str, limit| {
            let mut ports = cluster(1, 2).remove(0).ports;
            ports[1].transport = Transport::from(transport);
            check("n0", &ports, limit).is_ok()
        };
        for transport in ["verbs", "libfabric:tcp", "libfabric:cxi"] {
            assert!(is_enough(transport, 8 << 20), "{transport}");
        }
        for transport in ["libfabric:efa", "libfabric:verbs"] {
            assert!(!is_enough(transport, 8 << 20) && is_enough(transport, u64::MAX), "{transport}");
        }
    }

    #[test]
    fn a_warden_that_cannot_register_its_buffers_is_named_with_its_limit() {
        let mut nodes = cluster(3, 1);
        assert_eq!(shortage(&nodes), None);
        nodes[1].ports[0].problem = Some(PortProblem::Memlock { soft: 65536, hard: Some(65536) });
        assert_eq!(shortage(&nodes), Some(too_low("n2", 65536)));
    }
}
