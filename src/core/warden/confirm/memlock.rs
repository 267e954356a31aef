//! A warden whose memlock limit is too low for the test. That proves nothing about any port.

use super::{Conclusion, Confirmation};
use crate::model::port::Port;
use crate::model::port_problem::PortProblem;
use crate::wording as text;

fn too_low(node: &str, limit: u64) -> String {
    format!(
        "the warden on {node} cannot raise its locked-memory limit (memlock) above {}, which is too low for the test; \
         start slurmd, or its container, with memlock unlimited",
        text::bytes(limit)
    )
}

/// Before the test, for the transports that would not report the shortage themselves.
pub fn check(node: &str, ports: &[Port], limit: u64) -> anyhow::Result<()> {
    let is_enough = ports.iter().all(|port| port.transport.pinned_under_traffic() <= limit);
    if is_enough { Ok(()) } else { Err(anyhow::anyhow!(too_low(node, limit))) }
}

impl Confirmation {
    /// Names the limit as the cause, if a warden could not register its buffers.
    pub(super) fn or_memlock(&self, conclusion: Conclusion) -> Conclusion {
        let mut ports = self.nodes.iter().flat_map(|node| node.ports.iter().map(move |port| (node, port)));
        let shortage = ports.find_map(|(node, port)| match port.problem {
            Some(PortProblem::Memlock { soft, .. }) => Some(too_low(&node.name, soft)),
            _ => None,
        });
        match conclusion {
            Conclusion::Unconfirmed(why) => Conclusion::Unconfirmed(shortage.unwrap_or(why)),
            conclusion => conclusion,
        }
    }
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
            ports[1].transport = Transport::from(transport.to_owned());
            check("n0", &ports, limit).is_ok()
        };
        assert!(["verbs", "libfabric:tcp", "libfabric:cxi"].iter().all(|it| is_enough(it, 8 << 20)));
        for transport in ["libfabric:efa", "libfabric:verbs"] {
            assert!(!is_enough(transport, 8 << 20) && is_enough(transport, u64::MAX), "{transport}");
        }
    }

    #[test]
    fn a_warden_that_cannot_register_its_buffers_is_named_with_its_limit() {
        let unready = || Conclusion::Unconfirmed("a port was not ready".into());
        let mut hearing = Confirmation::among(cluster(3, 1));
        assert_eq!(hearing.or_memlock(unready()), unready());
        hearing.nodes[1].ports[0].problem = Some(PortProblem::Memlock { soft: 65536, hard: Some(65536) });
        assert_eq!(hearing.or_memlock(unready()), Conclusion::Unconfirmed(too_low("n2", 65536)));
        assert_eq!(hearing.or_memlock(Conclusion::Cleared), Conclusion::Cleared);
    }
}
