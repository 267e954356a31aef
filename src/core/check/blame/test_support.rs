//! What the rules' tests share. A test builds a cluster, runs the real plan on a made-up fabric, and
//! compares the findings with lines such as `n2/1 RailUnreachable Fail Node!`. Each line has the node and
//! rail, the code, the severity and the owner, and ends in `!` if the finding may lead to a drain.

pub use crate::fixtures::{
    PASS, SILENCE, cluster, dead, each, examine, faulty, subnet, summary, uncable, unplug, with_history,
};
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::node::Node;
use crate::model::outcome::{Fault, TestError, TestOutcome};
use crate::model::port::Usage;

pub const NO_FINDINGS: [&str; 0] = [];

/// The findings of a quick check, in which `fabric` gives the outcome of each test.
pub fn blame(nodes: Vec<Node>, fabric: impl FnMut(Link) -> TestOutcome) -> Vec<String> {
    summary(&examine(nodes, fabric))
}

/// A fabric on which the very first test fails, and every other passes.
pub fn fails_once(fault: Fault) -> impl FnMut(Link) -> TestOutcome {
    let mut fault = Some(fault);
    move |_| fault.take().map_or(PASS, |fault| Err(TestError::Failed(fault)))
}

/// Makes each node's second port one that the job may or may not need.
pub fn with_optional_port(mut nodes: Vec<Node>, role: Role) -> Vec<Node> {
    for node in &mut nodes {
        node.ports[1].usage = Usage::Possible;
        node.ports[1].role = role;
    }
    nodes
}
