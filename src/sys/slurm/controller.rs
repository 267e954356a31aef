//! Reading and changing a node's state in Slurm's controller. None of the answers holds text from a job's user.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use fabric_check_core::model::slurm_topology::SlurmTopology;
use fabric_check_core::step::record::{NODE, Record, records};
use fabric_check_core::warden::cluster_notes::ListedNode;
use fabric_check_core::warden::drain_policy::SlurmNodeNotes;
use fabric_check_core::warden::drainer::Controller;

use super::command::{self, CommandError, CommandOutput};
use super::scontrol::Scontrol;
use super::topology;

/// These options include the nodes of hidden partitions, and leave out a federation's other clusters.
pub(super) const ALL_LOCAL_NODES: [&str; 2] = ["--all", "--local"];
/// The limit keeps a wrong range in squeue's output from filling memory.
const MAX_JOB_PARTS: usize = 4096;
/// sinfo quotes nothing, and a reason or a comment may have line breaks.
const END_OF_FIELD: char = '\x1f';
const END_OF_NODE: char = '\x1e';
/// The state that sinfo gives a partition which lacks the node.
const NO_NODE: &str = "n/a";

pub struct SlurmController {
    pub scontrol: Scontrol,
    /// Each call has its own timeout, so that a controller that is down leaves time to say so.
    pub call_timeout: Duration,
    /// This is called just before a node is drained.
    pub before_drain: fn(),
}

/// `state` reads as `IDLE+DRAIN`, in either case.
fn has_flag(state: &str, wanted: &str) -> bool {
    state.split('+').any(|flag| flag.eq_ignore_ascii_case(wanted))
}

/// A reason's further lines, which scontrol indents, may be someone's addition to ours.
fn in_one_line(reason: &str) -> String {
    reason.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}

fn notes(node: Record<'_>) -> SlurmNodeNotes {
    // The line is `State=IDLE+DRAIN ThreadsPerCore=...`, and comes after free text such as `OS=`.
    let state = node.body().find_map(|line| line.strip_prefix("State=")?.split(' ').next());
    SlurmNodeNotes::new(
        state.is_some_and(|state| has_flag(state, "DRAIN")),
        node.text("Reason").as_deref().map(in_one_line),
        node.text("Comment"),
    )
}

/// Gives `None` unless sinfo has shown the node beyond doubt. It may repeat the node for each partition.
fn notes_in_sinfo(shown: &str) -> Option<SlurmNodeNotes> {
    let (first, _) = shown.split_once(END_OF_NODE)?;
    let is_repeated = shown.split_terminator(END_OF_NODE).all(|row| row.trim_start_matches('\n') == first);
    let [state, reason, comment] = first.split(END_OF_FIELD).collect::<Vec<_>>()[..] else { return None };
    // sinfo prints `none` for no reason, and an administrator may also have drained the node with that very word.
    let is_out = ["DRAIN", "DOWN", "FAIL"].into_iter().any(|flag| has_flag(state, flag));
    let is_set = |text: &&str| !["", "(null)"].contains(&text.trim());
    let reason = Some(reason).filter(|reason| *reason != "none" && is_set(reason));
    let comment = Some(comment).filter(is_set).map(String::from);
    (is_repeated && state != NO_NODE && (reason.is_some() || !is_out))
        .then(|| SlurmNodeNotes::new(has_flag(state, "DRAIN"), reason.map(in_one_line), comment))
}

fn listed_node(node: Record<'_>) -> ListedNode {
    let partitions = node.body().find_map(|line| line.strip_prefix("Partitions=")).unwrap_or_default();
    ListedNode {
        name: node.value("NodeName").unwrap_or_default().into(),
        partitions: partitions.trim().split_terminator(',').map(String::from).collect(),
        notes: notes(node),
    }
}

impl SlurmController {
    pub(super) fn run(&self, program: &Path, arguments: &[&str]) -> Result<CommandOutput, CommandError> {
        let deadline = (Instant::now() + self.call_timeout).min(self.scontrol.deadline);
        command::ask(program, arguments, deadline)
    }

    fn run_scontrol(&self, arguments: &[&str]) -> Result<CommandOutput, CommandError> {
        self.run(&self.scontrol.path, arguments)
    }

    /// Of Slurm's commands, only `sinfo --nodes` with one name spares the controller from sending every node. It does
    /// not show a node that is in no partition, and a site's own scontrol may have no sinfo beside it.
    pub(super) fn notes_by_sinfo(&self, node: &str) -> Result<Option<SlurmNodeNotes>, CommandError> {
        let format =
            format!("--Format=StateComplete:{END_OF_FIELD},Reason:{END_OF_FIELD},Comment:{END_OF_NODE}");
        let nodes = format!("--nodes={node}");
        let arguments = [&["--noheader", &nodes, "--Node", &format][..], &ALL_LOCAL_NODES].concat();
        match self.run(&self.scontrol.path.with_file_name("sinfo"), &arguments) {
            Ok(shown) => Ok(notes_in_sinfo(&shown.output.join("\n"))),
            Err(error @ CommandError::TimedOut { .. }) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// The blocks of `topology` that bind a job in this partition.
    pub fn blocks_of_partition(&self, topology: &SlurmTopology, partition: &str) -> Result<SlurmTopology> {
        topology::blocks_of_partition(&|arguments| self.run_scontrol(arguments), topology, partition)
    }

    /// Unlike `undrain`, this also ends the state DOWN that a repair may have left.
    pub fn resume(&self, node: &str) -> Result<()> {
        self.update(node, &["State=RESUME"])
    }

    fn update(&self, node: &str, changes: &[&str]) -> Result<()> {
        self.run_scontrol(&[&["update", &format!("NodeName={node}")], changes].concat())?;
        Ok(())
    }
}

impl Controller for SlurmController {
    fn topology(&self) -> Result<SlurmTopology> {
        topology::read(&|arguments| self.run_scontrol(arguments))
    }

    /// This asks squeue, since scontrol would also print the job's name and comment, which its user chooses.
    fn job_components(&self, job: u32) -> Result<Vec<u32>> {
        let arguments = ["--noheader", "--all", &format!("--jobs={job}"), "--Format=HetJobIDSet:4096"];
        let lines = self.run(&self.scontrol.path.with_file_name("squeue"), &arguments)?.output;
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
        };
        let ranges = lines.iter().flat_map(|line| line.trim().split(',')).filter_map(range);
        Ok(ranges.flatten().take(MAX_JOB_PARTS).chain([job]).collect())
    }

    fn list_nodes(&self) -> Result<Vec<ListedNode>> {
        let lines = self.run_scontrol(&[&["show", "nodes"][..], &ALL_LOCAL_NODES].concat())?.output;
        Ok(records(&lines, NODE).map(listed_node).collect())
    }

    fn notes(&self, node: &str) -> Result<SlurmNodeNotes> {
        if let Some(notes) = self.notes_by_sinfo(node)? {
            return Ok(notes);
        }
        let lines = self.run_scontrol(&[&["show", "node", node][..], &ALL_LOCAL_NODES].concat())?.output;
        // No record must not read as "no reason", which would let a warden replace one.
        records(&lines, NODE)
            .next()
            .map(notes)
            .ok_or_else(|| anyhow!("`scontrol show node` did not show {node}"))
    }

    fn drain(&self, node: &str, reason: &str) -> Result<()> {
        (self.before_drain)();
        self.update(node, &["State=DRAIN", &format!("Reason={reason}")])
    }

    fn undrain(&self, node: &str) -> Result<()> {
        self.update(node, &["State=UNDRAIN"])
    }

    fn set_comment(&self, node: &str, comment: &str) -> Result<()> {
        self.update(node, &[&format!("Comment={comment}")])
    }
}

#[cfg(test)]
mod tests {
    use fabric_check_core::warden::drain_reason::DrainReason;

    use super::*;
    use crate::sys::slurm::scontrol::tests::with_script;

    fn ask<T>(script: &str, question: impl FnOnce(SlurmController) -> T) -> T {
        with_script(script, |scontrol| {
            question(SlurmController { scontrol, call_timeout: Duration::from_secs(60), before_drain: || {} })
        })
    }

    fn node(state: &str, rest: &str) -> String {
        format!(
            "printf 'NodeName=n1 CoresPerSocket=1 \n   OS=Linux State=DRAIN \n   State={state} Weight=1\n   \n{rest}\n\n'\n"
        )
    }

    fn notes_of(state: &str, rest: &str) -> SlurmNodeNotes {
        ask(&node(state, rest), |controller| controller.notes("n1")).unwrap()
    }

    #[test]
    fn a_reason_of_ours_counts_while_the_node_has_the_drain_flag() {
        let reason = "   Reason=FC:rail0 dead rxe0: silent (job 7) [root@2026-01-01T00:00:00]";
        for (state, counts) in
            [("IDLE+DRAIN", true), ("DOWN+CLOUD+DRAIN+NOT_RESPONDING", true), ("IDLE", false)]
        {
            let listed = ask(&node(state, reason).repeat(2), |controller| controller.list_nodes()).unwrap();
            assert_eq!(
                listed.iter().map(ListedNode::is_drained_by_us).collect::<Vec<_>>(),
                [counts; 2],
                "{state}"
            );
        }
    }

    #[test]
    fn a_listed_node_has_its_name_and_partitions() {
        let listed = |rest| ask(&node("IDLE", rest), |controller| controller.list_nodes()).unwrap().remove(0);
        let in_two = listed("   Partitions=gpu,debug ");
        assert_eq!((in_two.name.as_str(), in_two.partitions), ("n1", vec!["gpu".into(), "debug".into()]));
        assert_eq!(listed("").partitions, [""; 0]);
    }

    #[test]
    fn a_second_line_makes_a_reason_someone_elses() {
        let ours = "   Reason=FC:rail0 dead rxe0: silent (job 7) [root@2026-01-01T00:00:00]";
        let is_only_ours =
            |rest: &str| DrainReason::parse(notes_of("IDLE+DRAIN", rest).our_reason().unwrap()).is_some();
        assert!(is_only_ours(ours) && is_only_ours(&format!("{ours}\n   Comment=rack 4")));
        let added = format!("{ours}\n          Comment=keep it out");
        assert!(!is_only_ours(&added) && notes_of("IDLE+DRAIN", &added).comment().is_empty());
    }

    #[test]
    fn a_comment_is_read_whole_and_as_it_is() {
        for comment in ["rack 4", " padded ", "\nticket 12\n\nReason=fan\nNodeName=n2\n", "\"quoted\""] {
            for after in ["", "\n   Extra=x"] {
                let notes = notes_of("IDLE", &format!("   Comment={comment}{after}"));
                assert_eq!((notes.comment(), &notes.reason), (comment, &None));
            }
        }
        assert_eq!(notes_of("IDLE", "   Comment=(null)"), SlurmNodeNotes::default());
        assert!(ask("true", |controller| controller.notes("n1")).is_err());
    }

    #[test]
    fn sinfo_gives_a_nodes_notes_whole_or_leaves_them_to_scontrol() {
        let row = |state, reason, comment| format!("{state}\x1f{reason}\x1f{comment}\x1e");
        let in_two_partitions = row("idle+drain", "fan\n bad", "\nrack|4\n");
        assert_eq!(
            notes_in_sinfo(&format!("{in_two_partitions}\n{in_two_partitions}")),
            Some(SlurmNodeNotes::new(true, Some("fan bad".into()), Some("\nrack|4\n".into())))
        );
        for reason in ["none", "FC:rail0 dead rxe0: silent (job 7)"] {
            assert_eq!(notes_in_sinfo(&row("mixed", reason, "(null)")), Some(SlurmNodeNotes::default()));
        }
        let doubtful =
            [row("idle+drain", "none", ""), row("idle", "a\x1fb", ""), row("idle", "none", "a\x1eb")];
        for shown in doubtful.into_iter().chain([String::new(), row("n/a", "none", "(null)")]) {
            assert_eq!(notes_in_sinfo(&shown), None, "{shown:?}");
        }
    }

    #[test]
    fn a_jobs_parts_are_read_from_ranges() {
        assert_eq!(
            ask("echo '5-7,9   '", |controller| controller.job_components(6)).unwrap(),
            vec![5, 6, 7, 9, 6]
        );
        assert_eq!(ask("echo 'N/A   '", |controller| controller.job_components(6)).unwrap(), vec![6]);
    }
}
