//! The form of the catalogue's entries. Their texts are printed on terminals, so they hold no Markdown links.

use crate::code::{Code, Owner, Severity};

#[derive(Debug)]
pub struct FindingEntry {
    pub section: Section,
    /// One sentence, which stands alone in the list of all findings.
    pub summary: &'static str,
    /// Any further sentences, such as when the finding fails and when it only warns.
    pub detail: &'static str,
    /// The severities that the finding can have, the most severe first.
    pub severities: &'static [Severity],
    pub owners: &'static [Owner],
    pub remedy: &'static str,
}

impl FindingEntry {
    pub fn meaning(&self) -> String {
        [self.summary, self.detail].join(" ").trim_end().into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum Section {
    #[strum(serialize = "Ports and traffic")]
    Traffic,
    #[strum(serialize = "The node")]
    Node,
    #[strum(serialize = "The job's software")]
    Software,
    /// A finding of this section makes a check inconclusive.
    #[strum(serialize = "Not checked")]
    NotChecked,
}

#[derive(Debug)]
pub struct LabelEntry {
    pub meaning: &'static str,
    pub look_at: &'static str,
    pub can_drain: CanDrain,
    /// The findings that lead a warden to write this label.
    pub codes: &'static [Code],
}

/// Whether a label can appear in a drain reason. Any label can appear in a node's comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum CanDrain {
    #[strum(serialize = "yes")]
    Yes,
    #[strum(serialize = "only with `drain.slow`")]
    WithDrainSlow,
    #[strum(serialize = "no")]
    No,
}
