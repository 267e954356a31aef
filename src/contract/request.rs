//! The words of `--fabric-check`.

use std::fmt;
use std::str::FromStr;

use strum::VariantNames;

use crate::suggest::UnknownName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Depth {
    #[default]
    Quick,
    Full,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum OnFailure {
    #[default]
    Abort,
    Warn,
    Degrade,
    Requeue,
}

const STRICT: &str = "strict";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub depth: Depth,
    pub on_failure: OnFailure,
    /// Whether an inconclusive check refuses too.
    pub strict: bool,
}

/// What a user has given to srun, sbatch or salloc.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub words: Option<Request>,
    /// Asking for a report asks for a check, with the site's words.
    pub wants_report: bool,
}

impl Flags {
    /// The words that hold if the site's cannot be read.
    pub fn request(self) -> Option<Request> {
        self.words.or(self.wants_report.then(Request::default)).filter(|request| request.depth != Depth::Off)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    UnknownWord(UnknownName),
    #[error("`{first}` and `{second}` exclude each other; give one of them")]
    Contradiction { first: String, second: String },
}

/// Every word that the flag takes.
pub fn flag_words() -> Vec<&'static str> {
    [Depth::VARIANTS, OnFailure::VARIANTS, &[STRICT]].concat()
}

/// A word may be repeated, but two different words of one kind are an error.
fn choose_once<T: Copy + PartialEq + fmt::Display>(
    chosen: &mut Option<T>,
    word: T,
) -> Result<(), RequestError> {
    match chosen.replace(word) {
        Some(earlier) if earlier != word => {
            Err(RequestError::Contradiction { first: earlier.to_string(), second: word.to_string() })
        }
        _ => Ok(()),
    }
}

impl FromStr for Request {
    type Err = RequestError;

    fn from_str(text: &str) -> Result<Self, RequestError> {
        // A bare flag on sbatch or salloc reaches the sruns inside with this value.
        let text = if text == "(null)" { "" } else { text };
        let mut depth = None;
        let mut on_failure = None;
        let mut strict = false;
        for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            if word.eq_ignore_ascii_case(STRICT) {
                strict = true;
            } else if let Ok(chosen) = word.parse::<Depth>() {
                choose_once(&mut depth, chosen)?;
            } else if let Ok(chosen) = word.parse::<OnFailure>() {
                choose_once(&mut on_failure, chosen)?;
            } else {
                return Err(RequestError::UnknownWord(UnknownName::new("word", word, &flag_words())));
            }
        }
        Ok(Self { depth: depth.unwrap_or_default(), on_failure: on_failure.unwrap_or_default(), strict })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{},{}", self.depth, self.on_failure)?;
        if self.strict { write!(out, ",{STRICT}") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Request {
        text.parse().unwrap()
    }

    #[test]
    fn a_bare_flag_is_quick_and_aborts() {
        for bare in ["", "(null)"] {
            assert_eq!(words(bare).to_string(), "quick,abort");
        }
    }

    #[test]
    fn words_come_in_any_order_and_case() {
        assert_eq!(words("Strict, warn,FULL,warn").to_string(), "full,warn,strict");
    }

    #[test]
    fn a_misspelt_word_is_named_with_its_nearest() {
        for (typed, meant) in [("wran", "warn"), ("ful", "full"), ("stirct", "strict"), ("of", "off")] {
            let error = format!("quick,{typed}").parse::<Request>().unwrap_err().to_string();
            assert!(
                error.starts_with(&format!("unknown word `{typed}`; did you mean `{meant}`?")),
                "{error}"
            );
        }
    }

    #[test]
    fn contradictions_are_rejected() {
        assert!("warn,abort".parse::<Request>().unwrap_err().to_string().contains("`warn` and `abort`"));
        assert!("off,quick".parse::<Request>().unwrap_err().to_string().contains("`off` and `quick`"));
    }
}
