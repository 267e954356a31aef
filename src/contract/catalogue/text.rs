//! The catalogue as `fabric-check explain` prints it.

use strum::VariantArray;

use super::entry::{CanDrain, Section};
use super::lookup::Subject;
use crate::code::Code;
use crate::fault_label::FaultLabel;

const LINE_WIDTH: usize = 80;
const HEADING_WIDTH: usize = 12;

/// A finding's entry, or a label's entry followed by those of the findings behind it.
pub fn explain(topic: Subject) -> String {
    match topic {
        Subject::Finding(code) => explain_finding(code),
        Subject::Label(label) => {
            let findings = label.entry().codes.iter().map(|&code| explain_finding(code));
            [explain_label(label)].into_iter().chain(findings).collect::<Vec<_>>().join("\n")
        }
    }
}

/// Every code and every label, each on one line so that the list can be searched.
pub fn list_topics() -> String {
    let mut text = String::new();
    for &section in Section::VARIANTS {
        text += &format!("{section}:\n");
        for code in codes_in(section) {
            text += &format!("{code:28}{}\n", code.entry().summary);
        }
        text.push('\n');
    }
    text += "Words of a drain reason or a node's comment:\n";
    for label in FaultLabel::VARIANTS {
        text += &format!("{label:28}{}\n", label.entry().meaning);
    }
    text
}

pub(super) fn codes_in(section: Section) -> impl Iterator<Item = Code> {
    Code::VARIANTS.iter().copied().filter(move |code| code.entry().section == section)
}

/// `node, fabric or unknown`
pub(super) fn alternatives(choices: &[impl ToString]) -> String {
    let names: Vec<_> = choices.iter().map(ToString::to_string).collect();
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}

fn explain_finding(code: Code) -> String {
    let entry = code.entry();
    let rows = [
        row("meaning", &entry.meaning()),
        row("severity", &alternatives(entry.severities)),
        row("owner", &alternatives(entry.owners)),
        row("remedy", entry.remedy),
    ];
    format!("{code}\n{}", rows.concat())
}

fn explain_label(label: FaultLabel) -> String {
    let entry = label.entry();
    let next = match entry.can_drain {
        CanDrain::Yes | CanDrain::WithDrainSlow => {
            "`fabric-check history` on the node shows the evidence. If the node is drained, repair it and run \
             `fabric-check recheck NODE` as root, which resumes it if it passes."
        }
        CanDrain::No => {
            "This never drains a node. It is only written in the node's comment, which a later check clears \
             once the fault is gone."
        }
    };
    let rows = [
        row("meaning", entry.meaning),
        row("look at", entry.look_at),
        row("next", next),
        row("finding", &alternatives(entry.codes)),
    ];
    format!("{label} (in a node's drain reason or comment)\n{}", rows.concat())
}

/// An indented heading, with its text wrapped in a column beside it.
fn row(heading: &str, text: &str) -> String {
    let mut finished = String::new();
    let mut line = format!("{:HEADING_WIDTH$}", format!("  {heading}"));
    for word in text.split(' ') {
        if line.len() + word.len() > LINE_WIDTH {
            finished += &format!("{}\n", line.trim_end());
            line = " ".repeat(HEADING_WIDTH);
        }
        line += &format!("{word} ");
    }
    format!("{finished}{}\n", line.trim_end())
}
