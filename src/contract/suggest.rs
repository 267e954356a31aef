//! Errors for misspelt names.

/// The entry of `valid` that is most like `typed`, whatever their case.
pub fn nearest<'a>(typed: &str, valid: &[&'a str]) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&typed, &candidate.to_lowercase());
    valid.iter().copied().max_by(|left, right| likeness(left).total_cmp(&likeness(right)))
}

/// A name that is not in a short list. The message gives the nearest valid one, and then all of them.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {kind} `{}`{} (valid: {})", typed.escape_debug(), self.suggestion(), valid.join(", "))]
pub struct UnknownName {
    /// What the name should have been, such as `key`.
    kind: &'static str,
    typed: String,
    pub(crate) valid: Vec<String>,
}

impl UnknownName {
    pub fn new(kind: &'static str, typed: &str, valid: &[&str]) -> Self {
        Self { kind, typed: typed.into(), valid: valid.iter().map(ToString::to_string).collect() }
    }

    fn suggestion(&self) -> String {
        let valid: Vec<_> = self.valid.iter().map(String::as_str).collect();
        nearest(&self.typed, &valid).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
    }
}
