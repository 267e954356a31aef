//! Which nodes a recheck tests its node against.

use std::cmp::Reverse;
use std::collections::HashSet;

use fabric_check_contract::fault_label::FaultLabel;

use super::availability::SlurmState;
use super::recheck::{NotRepaired, Note, passed_rail};
use crate::model::location::Location;
use crate::model::slurm_topology::SlurmTopology;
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
    pub location: Location,
}

impl Candidate {
    /// Of drained nodes, only those that we have drained are ours to use.
    fn is_without_jobs(&self) -> bool {
        self.state.is_available() || (self.state == SlurmState::Drained && self.has_our_note)
    }

    fn can_serve(&self) -> bool {
        self.is_without_jobs() || self.state.is_busy()
    }

    fn is_free_and_sound(&self) -> bool {
        self.state.is_available() && !self.has_our_note
    }
}

/// A partition's nodes, as its blocks divide them for a recheck.
pub struct Division {
    /// The node itself, and those from which its witnesses are chosen. They keep their order, which tells the nearest.
    pub candidates: Vec<Candidate>,
    pub outsiders: Vec<Candidate>,
    /// A job that waits in the queue may take outsiders too.
    pub may_span: bool,
}

/// Slurm refuses a job that spans two of `blocks` and would fit in one, so all witnesses come from one block. That is
/// the node's own. Only if no other node of it can serve is it the block that has the most.
pub fn divide(node: &Candidate, partition: Vec<Candidate>, blocks: &SlurmTopology) -> Division {
    let groups = blocks.group(&partition, |other| &other.name);
    let is_own = |group: &[&Candidate]| group.iter().any(|other| other.name == node.name);
    // A node in service is allocated with its witnesses, and no small block has room for all of them.
    let may_span = node.state != SlurmState::Drained
        && groups.iter().any(|group| is_own(group) && group.len() <= WITNESS_COUNT);
    let chosen = groups.iter().min_by_key(|group| {
        let serving = group.iter().filter(|other| other.name != node.name && other.can_serve()).count();
        Reverse((serving > 0, is_own(group), serving))
    });
    let names: HashSet<_> = chosen.into_iter().flatten().chain([&node]).map(|other| &other.name).collect();
    let (candidates, outsiders) = partition.iter().cloned().partition(|other| names.contains(&other.name));
    Division { candidates, outsiders, may_span }
}

/// The nodes that a drained node could not reach, as far as they can serve now. It must reach one of them again.
///
/// Unless Slurm knows its leaf switch, the node may be a sound one behind a dead uplink. It would pass with its
/// neighbours, be resumed, and be drained again by the next job.
pub fn unreached<'a>(note: &Note, node: &Candidate, partition: &'a [Candidate]) -> Vec<&'a Candidate> {
    let may_be_an_uplink = note.is_drain
        && !node.location.has_switch()
        && [FaultLabel::Dead, FaultLabel::Corrupts].into_iter().any(|label| note.reason.has_label(label));
    let Some(names) = note.reason.witnesses().filter(|_| may_be_an_uplink) else { return Vec::new() };
    partition.iter().filter(|other| names.contains(&other.name) && other.can_serve()).collect()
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

/// Nodes without jobs come first. Among them, the order is: in the node's own leaf switch and block, without a note
/// of ours, not drained, not planned for a job, and nearest, which tends to mean the same rack. Nodes that run jobs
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
            other.location != node.location,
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
    use crate::fixtures::leaf;
    use crate::warden::drain_reason::DrainReason;

    /// Each word is a state, then `+` for a note of ours, then `@` and the leaf. The first is the node to test.
    fn chosen(states: &str, attempt: u32, may_use_busy: bool) -> String {
        chosen_for("link down rxe1: no link", states, attempt, may_use_busy)
    }

    fn partition(states: &str) -> Vec<Candidate> {
        let candidate = |(number, word): (u32, &str)| {
            let (state, location) =
                word.split_once('@').map_or((word, Location::default()), |(state, name)| (state, leaf(name)));
            let has_our_note = state.ends_with('+');
            Candidate {
                name: format!("n{number}"),
                state: state.trim_end_matches('+').into(),
                has_our_note,
                location,
            }
        };
        (1..).zip(states.split(' ')).map(candidate).collect()
    }

    fn chosen_for(fault: &str, states: &str, attempt: u32, may_use_busy: bool) -> String {
        let all = partition(states);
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

    #[test]
    fn all_witnesses_come_from_one_block_which_is_the_nodes_own_if_that_has_any() {
        let divided = |states, blocks: &[&str]| {
            let all = partition(states);
            let division = divide(&all[0], all.clone(), &SlurmTopology::of_blocks(blocks));
            assert_eq!(division.candidates.len() + division.outsiders.len(), all.len());
            (host_list(division.candidates.iter().map(|node| node.name.as_str())), division.may_span)
        };
        let blocks = ["n[1-3]", "n[4-5]", "n[6-7]"];
        assert_eq!(divided("idle down mixed idle idle idle idle", &blocks), ("n[1-3]".into(), false));
        assert_eq!(divided("drained+ down down idle down idle idle", &blocks), ("n[1,6-7]".into(), false));
        assert_eq!(divided("drained+ down idle idle", &[]), ("n[1-4]".into(), false));
        let all = partition("drained+ idle idle idle");
        let alone = divide(&all[0], all.clone(), &SlurmTopology::of_blocks(&["n1", "n[2-4]"]));
        assert_eq!(alone.candidates, all);
        let small = ["n[1-2]", "n[3-4]"];
        assert_eq!(
            ["idle+ idle idle idle", "drained+ idle idle idle"].map(|states| divided(states, &small).1),
            [true, false]
        );
    }
}
