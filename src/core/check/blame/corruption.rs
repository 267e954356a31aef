//! Decides that corrupt data always fails the check. A NIC retransmits what is lost, but nothing repairs a
//! wrong byte, so once is enough. If the earlier rules have failed neither end of such a transfer, both fail.

use super::port_finding::{PortFinding, failed_ports, supersede};
use super::rail_view::RailView;
use crate::check::confirm_request::ConfirmMethod;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::outcome::Fault;

pub fn apply(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    if rail.hosts_all_passed() {
        return;
    }
    let failed = failed_ports(findings);
    let mut corrupt = Vec::new();
    for &port in rail.ports.iter().filter(|port| !failed.contains(port)) {
        let mut failures = rail.evidence.failures(port);
        let unexplained =
            failures.find(|(partner, fault)| *fault == Fault::Corrupt && !failed.contains(partner));
        let Some((partner, fault)) = unexplained else { continue };
        let message = format!("{} in a transfer with {}", fault.describe(), rail.evidence.node_name(partner));
        let finding = Finding::new(Code::PayloadCorrupt, Severity::Fail, Owner::Unknown, message);
        let partners = if partner == port { Vec::new() } else { vec![partner] };
        corrupt.push(rail.finding_on(port, finding).confirmed_by(ConfirmMethod::Traffic(partners)));
    }
    supersede(findings, corrupt);
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::model::outcome::Fault;

    #[test]
    fn a_wrong_byte_fails_even_if_it_does_not_repeat() {
        for (size, named) in [(1, &[1][..]), (3, &[1, 2])] {
            assert_eq!(
                blame(cluster(size, 1), fails_once(Fault::Corrupt)),
                each(named, "0 PayloadCorrupt Fail Unknown")
            );
        }
    }

    #[test]
    fn a_wrong_byte_fails_on_a_port_that_is_no_known_rail() {
        let found = |size| blame(cluster(size, 2), faulty(&[(0, 1)], Fault::Corrupt));
        assert_eq!(found(1), ["n1/1 PayloadCorrupt Fail Unknown"]);
        assert_eq!(found(2), each(&[1, 2], "1 PayloadCorrupt Fail Unknown"));
    }
}
