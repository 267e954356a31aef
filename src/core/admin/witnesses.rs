//! Which nodes a recheck tests its node against.

use super::availability::SlurmState;

/// Two witnesses show which end of a failing link is at fault.
pub const WITNESS_COUNT: usize = 2;
/// Successive tries take turns among this many of the best candidates.
const POOL_SIZE: usize = 6;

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
    fn is_drained_by_us(&self) -> bool {
        self.state == SlurmState::Drained && self.has_our_note
    }

    fn is_free_and_sound(&self) -> bool {
        self.state.is_available() && !self.has_our_note
    }
}

/// Picks up to two witnesses for `node` from its partition, which is in sinfo's order. `attempt` counts the
/// earlier tries, each of which had other witnesses as far as the partition allows.
///
/// Nodes without jobs come first. Among them, the order is: under the node's own leaf switch, without a note of
/// ours, not drained, not planned for a job, and nearest, which tends to mean the same rack. Nodes that run jobs
/// serve only if `may_use_busy` is set, and the others cannot settle the matter.
pub fn choose<'a>(
    node: &Candidate,
    partition: &'a [Candidate],
    attempt: u32,
    may_use_busy: bool,
) -> Vec<&'a Candidate> {
    let sound = partition.iter().filter(|other| other.name != node.name && other.is_free_and_sound()).count();
    // One witness can show a pass, but it may be the faulty one.
    let needs_busy = may_use_busy && sound < if attempt == 0 { 1 } else { WITNESS_COUNT };
    let can_serve = |other: &Candidate| {
        other.state.is_available() || other.is_drained_by_us() || (needs_busy && other.state.is_busy())
    };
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

    /// Each word is a state, then `+` for a note of ours, then `@` and the leaf. The first is the node to test.
    fn chosen(states: &str, attempt: u32, may_use_busy: bool) -> String {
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
        let names: Vec<_> =
            choose(&all[0], &all, attempt, may_use_busy).iter().map(|node| &node.name[..]).collect();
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
    fn bad_witnesses_are_not_kept_for_ever() {
        let tries = |states| [0, 1, 2].map(|attempt| chosen(states, attempt, true));
        assert_eq!(tries("drained+ idle idle idle"), ["n2 n3", "n4 n2", "n3 n4"]);
        assert_eq!(tries("drained+ drained+ drained+ mixed mixed"), ["n2 n3", "n4 n5", "n2 n3"]);
    }
}
