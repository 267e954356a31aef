//! Finding the entry that someone means, from what they have typed or pasted.

use strum::VariantArray;

use crate::code::Code;
use crate::fault_label::FaultLabel;
use crate::suggest;

/// Something that `fabric-check explain` can explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Finding(Code),
    Label(FaultLabel),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error(
        "unknown {kind} `{}`; did you mean `{nearest}`? (`fabric-check explain` lists them)",
        typed.escape_debug()
    )]
    Unknown { kind: &'static str, typed: String, nearest: &'static str },
    #[error("this drain reason is cut off before its cause; `sinfo -R --format='%N %E'` shows all of it")]
    CutOff,
}

/// Ignores case, and takes an underscore or a space for a hyphen.
pub fn find_code(typed: &str) -> Result<Code, LookupError> {
    let name = normalized(typed).replace(' ', "-");
    name.parse().map_err(|_| unknown("code", typed, code_names()))
}

impl Subject {
    /// Takes a finding's code, a label such as `link down`, or a line with all or the start of a drain reason.
    pub fn find(typed: &str) -> Result<Self, LookupError> {
        // Findings are printed with their code in brackets.
        let typed = typed.trim().trim_matches(['[', ']']);
        // The exact spelling comes first, since only that tells the code `path-mtu` from the label `path MTU`.
        if let Ok(code) = typed.parse() {
            return Ok(Self::Finding(code));
        }
        let text = normalized(typed);
        if let Some(label) = labels().find(|&label| normalized(label.into()) == text) {
            return Ok(Self::Label(label));
        }
        if let Some(cause) = cause_in_reason(&text) {
            return label_of_cause(cause).map(Self::Label);
        }
        let all_names = label_names().chain(code_names());
        find_code(typed).map(Self::Finding).map_err(|_| unknown("code or drain reason", typed, all_names))
    }
}

/// Lower case, with one space wherever the text has spaces, hyphens or underscores.
fn normalized(text: &str) -> String {
    text.to_lowercase().replace(['-', '_'], " ").split_whitespace().collect::<Vec<_>>().join(" ")
}

/// What follows `FC:rail1` or `FC:node` in a normalized line. People also copy a reason without its `FC:`.
fn cause_in_reason(line: &str) -> Option<&str> {
    let marked = line.split_once("fc:").map(|(_, reason)| reason.trim_start());
    let reason = marked.unwrap_or(line);
    let (place, cause) = reason.split_once(' ').unwrap_or((reason, ""));
    let is_rail = place.strip_prefix("rail").is_some_and(|number| number.parse::<u32>().is_ok());
    (marked.is_some() || is_rail).then_some(cause)
}

/// `cause` starts with a label. The port and the evidence may follow, or the label itself may be cut short.
fn label_of_cause(cause: &str) -> Result<FaultLabel, LookupError> {
    let before_evidence = cause.split(':').next().unwrap_or_default();
    let starts_the_cause = |&label: &FaultLabel| {
        let rest = before_evidence.strip_prefix(&normalized(label.into()));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    if let Some(label) = labels().find(starts_the_cause) {
        return Ok(label);
    }
    let completions: Vec<_> = labels().filter(|&label| normalized(label.into()).starts_with(cause)).collect();
    match completions[..] {
        [label] => Ok(label),
        [_, _, ..] => Err(LookupError::CutOff),
        [] => {
            // A label has one or two words and no digit, whereas a port's name has one.
            let words = before_evidence.split(' ').take_while(|word| !word.contains(char::is_numeric));
            Err(unknown("drain reason", &words.take(2).collect::<Vec<_>>().join(" "), label_names()))
        }
    }
}

fn labels() -> impl Iterator<Item = FaultLabel> {
    FaultLabel::VARIANTS.iter().copied()
}

fn label_names() -> impl Iterator<Item = &'static str> {
    labels().map(Into::into)
}

fn code_names() -> impl Iterator<Item = &'static str> {
    Code::VARIANTS.iter().map(Into::into)
}

fn unknown(kind: &'static str, typed: &str, valid: impl Iterator<Item = &'static str>) -> LookupError {
    let valid: Vec<_> = valid.collect();
    let text = normalized(typed);
    // Spelling distance favours a common start, and would miss that `gone` means `NIC gone`.
    let with_that_word =
        valid.iter().copied().find(|name| normalized(name).split(' ').any(|word| word == text));
    let nearest =
        with_that_word.or_else(|| suggest::nearest(&typed.replace('_', "-"), &valid)).unwrap_or_default();
    LookupError::Unknown { kind, typed: typed.into(), nearest }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_is_found_by_its_name() {
        for &code in Code::VARIANTS {
            assert_eq!(Subject::find(code.into()), Ok(Subject::Finding(code)));
            assert_eq!(Subject::find(&format!("[{code}]")), Ok(Subject::Finding(code)));
            assert_eq!(find_code(&code.to_string().to_uppercase().replace('-', "_")), Ok(code));
        }
        assert_eq!(Subject::find("driver missing"), Ok(Subject::Finding(Code::DriverMissing)));
    }

    #[test]
    fn every_label_is_found_alone_and_in_a_reason_as_sinfo_cuts_it() {
        for label in labels() {
            let reason = format!("FC:rail12 {label} mlx5_1: GPU 0000:19:00.0: the link is down (job 7)");
            for typed in [
                label.to_string(),
                label.to_string().to_uppercase(),
                format!("rail0 {label}"),
                format!("FC:node {label}: slow"),
                format!("n2 {reason}"),
                format!("{} root      2026-03-01T10:00:00 n2", &reason[..20]),
                reason,
            ] {
                assert_eq!(Subject::find(&typed), Ok(Subject::Label(label)), "{typed}");
            }
        }
    }

    #[test]
    fn a_label_that_is_cut_short_is_found_unless_several_start_so() {
        assert_eq!(Subject::find("FC:rail1 link d"), Ok(Subject::Label(FaultLabel::LinkDown)));
        for typed in ["FC:", "FC:rail1", "FC:rail1 no"] {
            assert_eq!(Subject::find(typed), Err(LookupError::CutOff), "{typed}");
        }
    }

    #[test]
    fn a_misspelling_gets_the_nearest_code_or_label() {
        for (typed, meant) in [
            ("daed", "dead"),
            ("gone", "NIC gone"),
            ("nic gon", "NIC gone"),
            ("firmware-olde", "firmware-old"),
            ("FC:rail1 no devce mlx5_1: its file is missing", "no device"),
        ] {
            let found = Subject::find(typed);
            assert!(
                matches!(found, Err(LookupError::Unknown { nearest, .. }) if nearest == meant),
                "{found:?}"
            );
        }
    }
}
