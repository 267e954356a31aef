//! Errors for misspelt words.

/// The one of `valid` that is most like `word`.
pub fn nearest<'a>(word: &str, valid: &[&'a str]) -> Option<&'a str> {
    let typed = word.to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&typed, candidate);
    valid.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Names `word` as unknown, with the nearest of `valid` and then all of them.
pub fn unknown(kind: &str, word: &str, valid: &[&str]) -> String {
    let hint = nearest(word, valid).map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default();
    format!("unknown {kind} `{}`{hint} (valid: {})", word.escape_debug(), valid.join(", "))
}
