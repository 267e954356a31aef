//! Errors for misspelt words.

/// Names `word` as unknown, with the nearest of `valid` and then all of them.
pub fn unknown(kind: &str, word: &str, valid: &[&str]) -> String {
    let typed = word.to_lowercase();
    let likeness = |candidate: &&&str| strsim::jaro_winkler(&typed, candidate);
    let nearest = valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let hint = nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default();
    format!("unknown {kind} `{}`{hint} (valid: {})", word.escape_debug(), valid.join(", "))
}
