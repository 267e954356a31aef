//! Generates docs/findings.md, and tests that the page in the repository is up to date.

use std::{env, fs};

use strum::VariantArray;

use super::entry::Section;
use super::lookup::Subject;
use super::text::{alternatives, codes_in, explain};
use crate::code::Owner;
use crate::fault_label::FaultLabel;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/findings.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test -p fabric-check-contract";
const EXAMPLE: &str = "FC:rail1 link down";

const INTRODUCTION: &str = "\
A *finding* is one thing that a check found wrong, or could not check. `fabric-check explain` takes a finding's code, or
a drain reason as `sinfo -R` shows it. With no argument it lists them all. This page has the same text.

A *rail* is one RDMA port on each node, together with the network that joins those ports.

A finding's severity is `fail`, `warn` or `info`. The check fails if any finding fails. Otherwise it is inconclusive if
something was [not checked](#not-checked), and passes, perhaps with warnings, if everything was. The finding itself may
give a more exact remedy than the one listed here.
";

const OWNERS: &str = "\
A finding's owner says whose fault it is. A node is drained only after its fault has been confirmed from outside the
job. To *annotate* a node is to write the fault in its Slurm comment, and leave it in service.
[How it decides](how-it-decides.md) has the rules.
";

const LABELS: &str = "\
A drain reason or a comment starts with `FC:`, the rail and one of these words, as in `FC:rail1 link down`. It starts with
`FC:node` if the fault concerns no one rail. [Repairing a drained node](repairing.md) says what to do next.
";

const SILENCING: &str = "\
To hide a warning that is expected at your site, list its code under `findings.silence` in
[the configuration](configuring.md). That never hides a failure, or that something was not checked. The configuration is
therefore rejected if it lists a code whose only severity is `fail`, or one from [Not checked](#not-checked).
";

fn section_introduction(section: Section) -> &'static str {
    match section {
        Section::Traffic => {
            "These findings come from the ports' states, and from sending data between the nodes."
        }
        Section::Node => {
            "These findings come from reading a node's hardware and settings, as `fabric-check inspect` does. They \
             often explain\na failed transfer, and never drain a node by themselves. The owner is `site` if most \
             nodes of a step have the same one."
        }
        Section::Software => {
            "These findings come from examining the job's libraries and variables, as `fabric-check doctor` does. \
             They refuse a job\nonly if it is certain to fail, and never drain or annotate a node."
        }
        Section::NotChecked => {
            "These findings make a check inconclusive. The job then starts, unless the flag has the word `strict` \
             or the check was\ninterrupted."
        }
    }
}

fn owner_row(owner: Owner) -> [String; 3] {
    let [fault, effect] = match owner {
        Owner::Node => [
            "The fault follows one node: its link is down, or its port fails with two nodes that reach each other.",
            "A failure drains the node, within the site's limits. A warning only annotates it, \
             except that a link's third drop in a day drains it, and so does a slow port if the site sets `drain.slow`.",
        ],
        Owner::Job => [
            "The job's limits, variables or libraries are at fault. A failure that does not recur outside the job \
             also gets this owner.",
            "Nothing happens to the node.",
        ],
        Owner::Fabric => [
            "The fault points at a switch or the subnet manager, or several nodes have it at once.",
            "The node is not drained. It is annotated if a retest outside the job shows the fault too.",
        ],
        Owner::Site => [
            "The fault is in something that the nodes share, such as the configuration, slurmd's limits or the \
             installed drivers.",
            "The node is not drained. It is annotated if a retest outside the job shows the fault too.",
        ],
        Owner::Unknown => [
            "The check cannot tell, as when two nodes fail with each other and there is no third.",
            "The node is annotated if a retest outside the job shows the fault too. It is drained only once \
             other jobs or a recheck have shown that the fault follows it.",
        ],
    };
    [format!("`{owner}`"), fault.into(), effect.into()]
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", headings.join(" | "), "---|".repeat(N))
}

fn findings_table(section: Section) -> String {
    let rows = codes_in(section).map(|code| {
        let entry = code.entry();
        let severities = alternatives(entry.severities);
        [format!("`{code}`"), entry.meaning(), severities, alternatives(entry.owners), entry.remedy.into()]
    });
    table(["Code", "Meaning", "Severity", "Owner", "Remedy"], rows)
}

fn labels_table() -> String {
    let rows = FaultLabel::VARIANTS.iter().map(|label| {
        let entry = label.entry();
        let codes: Vec<_> = entry.codes.iter().map(|code| format!("`{code}`")).collect();
        let can_drain = entry.can_drain.to_string();
        [format!("`{label}`"), entry.meaning.into(), entry.look_at.into(), can_drain, codes.join(", ")]
    });
    table(["Word", "Meaning", "Look at", "Can drain", "Findings"], rows)
}

fn page() -> String {
    let output = explain(Subject::find(EXAMPLE).unwrap());
    let owners = Owner::VARIANTS.iter().copied().map(owner_row);
    let mut parts = vec![
        format!("<!-- Generated from src/contract/catalogue by `{REGENERATE}`. -->\n"),
        "# Findings and drain reasons\n".into(),
        format!("```console\n$ fabric-check explain {EXAMPLE}\n{output}```\n"),
        INTRODUCTION.into(),
        format!("## Owners\n\n{OWNERS}\n{}", table(["Owner", "Meaning", "Effect on the node"], owners)),
        format!("## Drain reasons\n\n{LABELS}\n{}", labels_table()),
    ];
    for &section in Section::VARIANTS {
        parts.push(format!(
            "## {section}\n\n{}\n\n{}",
            section_introduction(section),
            findings_table(section)
        ));
    }
    parts.push(format!("## Silencing a warning\n\n{SILENCING}"));
    parts.join("\n")
}

#[test]
fn the_page_of_findings_is_up_to_date() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PATH, page()).unwrap();
    }
    assert!(fs::read_to_string(PATH).unwrap() == page(), "docs/findings.md is stale; run `{REGENERATE}`");
}
