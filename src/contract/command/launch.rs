//! What launchers do to the command that they start.

#[derive(Clone, Debug, PartialEq)]
pub enum VariableChange {
    Clear,
    Unset(String),
    Set(String, String),
}

/// What launchers do before they start the rest of their command line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    /// The changes in the order in which they are made.
    pub changes: Vec<VariableChange>,
    /// The new working folder, which may be relative to the old one.
    pub folder: Option<String>,
    /// Names a launcher that may change more than its words show.
    pub doubt: Option<String>,
    /// The command that remains.
    pub command: Vec<String>,
}

impl Launch {
    pub fn of_plain_command(words: &[String]) -> Self {
        Self { command: words.into(), ..Self::default() }
    }

    /// Adds the launch that this one's command makes in its turn.
    pub fn then(mut self, next: Self) -> Self {
        self.changes.extend(next.changes);
        let folder = match (self.folder, next.folder) {
            (Some(first), Some(second)) if !second.starts_with('/') => Some(format!("{first}/{second}")),
            (first, second) => second.or(first),
        };
        Self { changes: self.changes, folder, doubt: self.doubt.or(next.doubt), command: next.command }
    }

    /// Gives the variables that the remaining command gets.
    pub fn apply(&self, variables: impl IntoIterator<Item = (String, String)>) -> Vec<(String, String)> {
        let mut variables = Vec::from_iter(variables);
        for change in &self.changes {
            match change {
                VariableChange::Clear => variables.clear(),
                VariableChange::Unset(name) => variables.retain(|(other, _)| other != name),
                VariableChange::Set(name, value) => {
                    variables.retain(|(other, _)| other != name);
                    variables.push((name.clone(), value.clone()));
                }
            }
        }
        variables
    }

    /// Where the remaining command starts among the words that were read. It starts at none of them if it was inside
    /// one word, as with `sh -c`.
    pub fn start_in(&self, words: &[String]) -> Option<usize> {
        words.ends_with(&self.command).then(|| words.len() - self.command.len())
    }
}
