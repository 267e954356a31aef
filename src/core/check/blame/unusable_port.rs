//! Decides whose fault it is when a port could carry no traffic at all. A port without an active link is
//! left to `link_down`. Any other could not be opened, which is usually because of the job's environment.

use std::cell::LazyCell;

use super::link_down::{LinkCounts, LinkFault};
use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::confirm_request::ConfirmMethod;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::port::{Port, Usage};
use crate::model::port_problem::PortProblem;
use crate::model::port_ref::PortRef;
use crate::wording::bytes;

const NO_DEVICE_FILE: &str = "the port is ACTIVE, and its file is missing from /dev/infiniband";

pub fn apply(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    let link_counts = LazyCell::new(|| LinkCounts::of(rail));
    for &port in rail.ports {
        let facts = rail.evidence.port(port);
        if let Some(fault) = LinkFault::of(facts.state) {
            findings.extend(link_counts.blame(rail, port, fault));
        } else if !facts.is_usable() {
            let finding = match &facts.problem {
                Some(problem) => blame_problem(rail, port, problem),
                None => Finding::unchecked(Code::NotChecked, "the port's state cannot be read"),
            };
            let confirm = (finding.owner == Owner::Node).then_some(ConfirmMethod::LinkState);
            findings.push(rail.finding_on(port, finding).confirmed_by(confirm));
        }
    }
}

fn blame_problem(rail: &RailView<'_>, port: PortRef, problem: &PortProblem) -> Finding {
    let evidence = rail.evidence;
    let facts = evidence.port(port);
    // While another port is open to the job, the job may well mean to use that one.
    let has_another_port = evidence.nodes[port.node].ports.iter().any(Port::is_usable);
    let severity = if has_another_port { Severity::Warn } else { Severity::Fail };
    // No node can use this rail, so the job runs on the others.
    let is_bypassed = has_another_port && rail.usable_count == 0;
    let not_tested = |why: &str| format!("not tested: {why}");
    let unsupported =
        |severity, why| Finding::new(Code::PortUnsupported, severity, Owner::Unknown, not_tested(why));
    match problem {
        PortProblem::Memlock { soft, hard } => memlock_too_low(*soft, *hard, severity),
        PortProblem::BadSetting(error) => {
            Finding::new(Code::AddressSetting, severity, error.setting().owner(), error.to_string())
        }
        PortProblem::CannotOpen(why) => Finding::new(Code::DeviceUnusable, severity, Owner::Job, why),
        // A container is given only some of the files, and only a warden can tell that from a node's fault.
        PortProblem::NoDeviceFile if facts.expected && evidence.has_wardens => {
            Finding::new(Code::DeviceUnusable, Severity::Fail, Owner::Node, NO_DEVICE_FILE)
                .with_remedy("have udev and the NIC's driver checked; resubmit on other nodes")
        }
        PortProblem::NoDeviceFile => {
            // libibverbs does not list such a device, so the job takes the others.
            let is_spare = is_bypassed && facts.usage != Usage::Named;
            let severity = if is_spare { Severity::Info } else { severity };
            let remedy =
                "give the job's container this file, or keep the job to the devices that all nodes have";
            Finding::new(Code::DeviceUnusable, severity, Owner::Job, NO_DEVICE_FILE).with_remedy(remedy)
        }
        PortProblem::NoProvider(why) => {
            Finding::new(Code::TransportMissing, Severity::Warn, Owner::Job, not_tested(why))
        }
        PortProblem::NoAccess(why) => {
            let remedy = "see why with `FI_LOG_LEVEL=warn fi_info` in the job; \
                          on Slingshot, the step needs a VNI from Slurm";
            Finding::unchecked(Code::NotChecked, not_tested(why)).with_remedy(remedy)
        }
        // One example is a virtual machine's Ethernet NIC, which makes no reliable connections.
        PortProblem::Unsupported(why) if is_bypassed && !facts.is_needed() => {
            unsupported(Severity::Info, why)
        }
        PortProblem::Unsupported(why) => unsupported(Severity::Warn, why),
        PortProblem::Unfinished(why) if is_bypassed && !evidence.counts_as_rail(port) => {
            unsupported(Severity::Info, why)
        }
        PortProblem::Unfinished(why) => Finding::unchecked(Code::NotChecked, why),
    }
}

fn memlock_too_low(soft: u64, hard: Option<u64>, severity: Severity) -> Finding {
    let message = format!("the locked-memory limit (memlock) is {}, too low for RDMA", bytes(soft));
    if hard == Some(soft) {
        Finding::new(Code::MemlockLimit, severity, Owner::Site, message).with_remedy(
            "that is the hard limit too, which `ulimit -l` cannot raise: have slurmd run with \
             LimitMEMLOCK=infinity, and memlock set to unlimited in limits.conf",
        )
    } else {
        Finding::new(Code::MemlockLimit, severity, Owner::Job, message)
    }
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::model::layout::Role;
    use crate::model::port_problem::PortProblem;

    #[test]
    fn a_low_memlock_limit_refuses_the_job_only_when_no_port_is_left() {
        let limited = |rails, hard| {
            let mut nodes = cluster(3, rails);
            nodes[0].ports[0].problem = Some(PortProblem::Memlock { soft: 65536, hard });
            blame(nodes, dead(&[]))
        };
        assert_eq!(limited(1, None), ["n1/0 MemlockLimit Fail Job"]);
        assert_eq!(limited(1, Some(65536)), ["n1/0 MemlockLimit Fail Site"]);
        assert_eq!(limited(2, None), ["n1/0 MemlockLimit Warn Job"]);
    }

    #[test]
    fn an_optional_port_that_cannot_be_driven_anywhere_is_a_note() {
        let mut nodes = with_optional_port(cluster(2, 2), Role::Storage);
        nodes
            .iter_mut()
            .for_each(|node| node.ports[1].problem = Some(PortProblem::Unfinished("EINVAL".into())));
        assert_eq!(blame(nodes, dead(&[])), each(&[1, 2], "1 PortUnsupported Info Unknown"));
    }

    #[test]
    fn an_optional_rail_whose_worker_is_lost_is_no_pass() {
        let mut nodes = with_optional_port(cluster(2, 2), Role::Rail);
        nodes
            .iter_mut()
            .for_each(|node| node.ports[1].problem = Some(PortProblem::Unfinished("crashed".into())));
        assert_eq!(blame(nodes, dead(&[])), each(&[1, 2], "1 NotChecked Warn Unknown"));
    }
}
