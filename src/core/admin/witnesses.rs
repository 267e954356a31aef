//! Which nodes a recheck tests its node against.

use fabric_check_contract::fault_label::FaultLabel;

use super::availability::SlurmState;
use super::recheck::{NotRepaired, Note, passed_rail};
use crate::report::{NodeReport, Report};
use crate::wording::host_list;

/// Two witnesses show which end of a failing link is at fault.
pub const WITNESS_COUNT: usize = 2;
/// Successive tries take turns among this many of the best candidates.
pub(super) const POOL_SIZE: usize = 6;

/// A node of the partition, as Slurm shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub name: String,
    pub state: SlurmState,
    /// fabric-check has drained the node, or else has annotated it. A node that someone else has drained has none.
    pub has_our_note: bool,
    /// The node's leaf switch, if Slurm's topology shows one.
    pub leaf: Option<String>,
}

impl Candidate {
    /// Of drained nodes, only those that we have drained are ours to use.
    fn is_without_jobs(&self) -> bool {
        self.state.is_available() || (self.state == SlurmState::Drained && self.has_our_note)
    }

    fn is_free_and_sound(&self) -> bool {
        self.state.is_available() && !self.has_our_note
    }
}

/// The nodes that a drained node could not reach, as far as they can serve now. It must reach one of them again.
///
/// With no topology, the node may be a sound one behind a dead uplink. It would pass with its neighbours, be resumed,
/// and be drained again by the next job.
pub fn unreached<'a>(note: &Note, node: &Candidate, partition: &'a [Candidate]) -> Vec<&'a Candidate> {
    let may_be_an_uplink = note.is_drain
        && node.leaf.is_none()
        && [FaultLabel::Dead, FaultLabel::Corrupts].into_iter().any(|label| note.reason.has_label(label));
    let Some(names) = note.reason.witnesses().filter(|_| may_be_an_uplink) else { return Vec::new() };
    let can_serve = |other: &Candidate| other.is_without_jobs() || other.state.is_busy();
    partition.iter().filter(|other| names.contains(&other.name) && can_serve(other)).collect()
}

/// The rail that the note names must have passed on one of `unreached` too, if there are any.
pub fn verify_reach(
    note: &Note,
    report: &Report,
    name: &str,
    unreached: &[&Candidate],
) -> Result<(), NotRepaired> {
    let names = || unreached.iter().map(|other| other.name.as_str());
    let node_named = |name: &str| report.nodes.iter().find(|node| node.name == name);
    let own = node_named(name).and_then(|node| passed_rail(&note.reason, node).ok());
    let mut theirs = names().filter_map(node_named).flat_map(NodeReport::passed_ports);
    if unreached.is_empty() || theirs.any(|port| own.is_some_and(|own| own.rail == port.rail)) {
        return Ok(());
    }
    Err(NotRepaired::StillUnreached(host_list(names())))
}

/// Picks up to two witnesses for `node` from its partition, which is in sinfo's order. `attempt` counts the
/// earlier tries, each of which had other witnesses as far as the partition allows. The first is one of `unreached`,
/// if any of those can serve.
pub fn choose<'a>(
    node: &Candidate,
    partition: &'a [Candidate],
    unreached: &[&'a Candidate],
    attempt: u32,
    may_use_busy: bool,
) -> Vec<&'a Candidate> {
    let mut unreached = unreached.to_vec();
    unreached.retain(|other| may_use_busy || !other.state.is_busy());
    unreached.sort_by_key(|other| (other.has_our_note, other.state.is_busy()));
    let first = unreached.into_iter().cycle().nth(attempt as usize);
    let others =
        best(node, partition, attempt, may_use_busy).into_iter().filter(|&other| Some(other) != first);
    first.into_iter().chain(others).take(WITNESS_COUNT).collect()
}

/// Nodes without jobs come first. Among them, the order is: under the node's own leaf switch, without a note of
/// ours, not drained, not planned for a job, and nearest, which tends to mean the same rack. Nodes that run jobs
/// serve only if `may_use_busy` is set, and the others cannot settle the matter.
fn best<'a>(
    node: &Candidate,
    partition: &'a [Candidate],
    attempt: u32,
    may_use_busy: bool,
) -> Vec<&'a Candidate> {
    let sound = partition.iter().filter(|other| other.name != node.name && other.is_free_and_sound()).count();
    // One witness can show a pass, but it may be the faulty one.
    let needs_busy = may_use_busy && sound < if attempt == 0 { 1 } else { WITNESS_COUNT };
    let can_serve = |other: &Candidate| other.is_without_jobs() || (needs_busy && other.state.is_busy());
    let position = partition.iter().position(|other| other.name == node.name).unwrap_or(0);
    let mut pool: Vec<_> = partition
        .iter()
        .enumerate()
        .filter(|(_, other)| other.name != node.name && can_serve(other))
        .collect();
    pool.sort_by_key(|(index, other)| {
        let is_drained = other.state == SlurmState::Drained;
        let is_planned = other.state == SlurmState::Planned;
        (
            other.state.is_busy(),
            other.leaf != node.leaf,
            other.has_our_note,
            is_drained,
            is_planned,
            index.abs_diff(position),
        )
    });
    pool.truncate(POOL_SIZE);
    let first = (attempt as usize * WITNESS_COUNT).checked_rem(pool.len()).unwrap_or(0);
    pool.rotate_left(first);
    pool.into_iter().take(WITNESS_COUNT).map(|(_, witness)| witness).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::warden::drain_reason::DrainReason;

    /// Each word is a state, then `+` for a note of ours, then `@` and the leaf. The first is the node to test.
    fn chosen(states: &str, attempt: u32, may_use_busy: bool) -> String {
        chosen_for("link down rxe1: no link", states, attempt, may_use_busy)
    }

    fn chosen_for(fault: &str, states: &str, attempt: u32, may_use_busy: bool) -> String {
        let candidate = |(number, word): (u32, &str)| {
            let (state, leaf) =
                word.split_once('@').map_or((word, None), |(state, leaf)| (state, Some(leaf.into())));
            let has_our_note = state.ends_with('+');
            Candidate {
                name: format!("n{number}"),
                state: state.trim_end_matches('+').into(),
                has_our_note,
                leaf,
            }
        };
        let all: Vec<_> = (1..).zip(states.split(' ')).map(candidate).collect();
        let reason = DrainReason::parse(&format!("FC:rail1 {fault} (job 7)")).unwrap();
        let unreached = unreached(&Note { reason, is_drain: true }, &all[0], &all);
        let names: Vec<_> = choose(&all[0], &all, &unreached, attempt, may_use_busy)
            .iter()
            .map(|node| &node.name[..])
            .collect();
        names.join(" ")
    }

    #[test]
    fn the_best_witnesses_are_idle_on_the_same_leaf_and_without_a_note() {
        for (states, expected) in [
            ("drained+ mixed idle idle idle", "n3 n4"),
            ("drained+ planned planned reserved idle", "n5 n2"),
            ("idle+ idle+ idle drained+ idle", "n3 n5"),
            ("drained+@a idle@b idle@b idle+@a idle@a", "n5 n4"),
        ] {
            assert_eq!(chosen(states, 0, true), expected, "{states}");
        }
    }

    #[test]
    fn only_nodes_that_we_have_drained_witness_for_each_other() {
        assert_eq!(chosen("drained+ drained drained+ drained* drained+", 0, true), "n3 n5");
    }

    #[test]
    fn nodes_with_jobs_are_the_last_resort() {
        assert_eq!(chosen("drained+ allocated mixed", 0, true), "n2 n3");
        assert_eq!(chosen("drained+ allocated mixed", 0, false), "");
        assert_eq!([0, 1].map(|attempt| chosen("drained+ allocated idle", attempt, true)), ["n3", "n3 n2"]);
        assert!((0..9).all(|attempt| chosen("drained+ allocated idle idle", attempt, true) == "n3 n4"));
    }

    #[test]
    fn with_no_topology_one_witness_is_a_node_that_was_not_reached() {
        let tries = |states, may_use_busy| {
            let fault = "dead rxe1: no answer; confirmed with n[4-5]; and more";
            [0, 1].map(|attempt| chosen_for(fault, states, attempt, may_use_busy))
        };
        assert_eq!(tries("drained+ idle idle idle idle", true), ["n4 n2", "n5 n4"]);
        assert_eq!(tries("drained+ idle idle mixed down", true), ["n4 n2", "n4 n2"]);
        assert_eq!(tries("drained+ idle idle mixed idle", false), ["n5 n2", "n5 n2"]);
        assert_eq!(tries("drained+ idle idle down down", true), ["n2 n3", "n2 n3"]);
        assert_eq!(tries("drained+@a idle@a idle@a idle@b idle@b", true)[0], "n2 n3");
    }

    #[test]
    fn bad_witnesses_are_not_kept_for_ever() {
        let tries = |states| [0, 1, 2].map(|attempt| chosen(states, attempt, true));
        assert_eq!(tries("drained+ idle idle idle"), ["n2 n3", "n4 n2", "n3 n4"]);
        assert_eq!(tries("drained+ drained+ drained+ mixed mixed"), ["n2 n3", "n4 n5", "n2 n3"]);
    }
}
