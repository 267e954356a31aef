//! Slingshot retries for longer than a check usually waits, so a link there can end neither passed nor failed. Such a
//! link is no pass, even if both of its ports work with others.

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::test_result::TestResult;
use crate::model::finding::{Code, Finding};

pub fn apply(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    if rail.hosts_all_passed() {
        return;
    }
    let evidence = rail.evidence;
    for port in rail.proven_ports().filter(|&port| evidence.port(port).transport.retries_for().is_some()) {
        let unanswered = evidence.tests(port).find_map(|test| {
            let partner = test.link.to;
            let is_undecided = |test: &TestResult| test.why_untested().is_some();
            let is_open = test.link.from == port
                && evidence.is_proven(partner)
                && evidence.tests(port).filter(|other| other.link == test.link).all(is_undecided);
            Some((evidence.node_name(partner), test.why_untested()?)).filter(|_| is_open)
        });
        if let Some((partner, why)) = unanswered {
            let message = format!("the test with {partner} did not finish: {why}");
            findings.push(rail.finding_on(port, Finding::unchecked(Code::NotChecked, message)));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::model::link::Link;
    use crate::model::outcome::TestError;
    use crate::model::transport::Transport;

    #[test]
    fn a_silent_slingshot_link_is_inconclusive_and_gets_nothing_more_to_retry() {
        let mut nodes = cluster(4, 1);
        nodes.iter_mut().for_each(|node| node.ports[0].transport = Transport::Libfabric("cxi".into()));
        let silent =
            |link: Link| if link.from.node == 1 { Err(TestError::Untested("silent".into())) } else { PASS };
        let evidence = examine(nodes, silent);
        assert_eq!((summary(&evidence), evidence.rounds), (vec!["n2/0 NotChecked Warn Unknown".into()], 1));
    }
}
