//! The words of `--fabric-check`, and how they combine with the site's default.

use std::fmt;
use std::str::FromStr;

use crate::config::Steps;
use crate::suggest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    #[default]
    Quick,
    Full,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    #[default]
    Abort,
    Warn,
    Degrade,
    Requeue,
}

const DEPTHS: [(&str, Depth); 3] = [("quick", Depth::Quick), ("full", Depth::Full), ("off", Depth::Off)];
const RESPONSES: [(&str, OnFailure); 4] = [
    ("abort", OnFailure::Abort),
    ("warn", OnFailure::Warn),
    ("degrade", OnFailure::Degrade),
    ("requeue", OnFailure::Requeue),
];
const STRICT: &str = "strict";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub depth: Depth,
    pub on_failure: OnFailure,
    /// Refuse an inconclusive check too.
    pub strict: bool,
}

/// What a step gets, once the site has had its say.
#[derive(Debug, PartialEq, Eq)]
pub enum Resolution {
    Unchecked,
    Checked(Request),
    /// The user said `off`, which the site forbids.
    Enforced(Request),
}

pub fn resolve(flag: Option<Request>, site: &Steps, nodes: u32) -> Resolution {
    let site_checks = nodes > 1 && site.default.depth != Depth::Off;
    match flag {
        Some(request) if request.depth != Depth::Off => Resolution::Checked(request),
        Some(_) if site_checks && !site.allow_off => Resolution::Enforced(site.default),
        None if site_checks => Resolution::Checked(site.default),
        _ => Resolution::Unchecked,
    }
}

/// Takes `word` if `table` has it. Two different words of one table are an error.
fn choose<T: Copy>(
    table: &[(&'static str, T)],
    word: &str,
    chosen: &mut Option<(&'static str, T)>,
) -> Result<bool, String> {
    let Some(&entry) = table.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) else {
        return Ok(false);
    };
    match chosen.replace(entry) {
        Some((earlier, _)) if earlier != entry.0 => {
            Err(format!("`{earlier}` and `{}` exclude each other; give one of them", entry.0))
        }
        _ => Ok(true),
    }
}

impl FromStr for Request {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // This is how a bare flag on sbatch or salloc reaches the sruns inside.
        let text = if text == "(null)" { "" } else { text };
        let (mut depth, mut response, mut strict) = (None, None, false);
        for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            if word.eq_ignore_ascii_case(STRICT) {
                strict = true;
            } else if !choose(&DEPTHS, word, &mut depth)? && !choose(&RESPONSES, word, &mut response)? {
                let valid = [&DEPTHS.map(|entry| entry.0)[..], &RESPONSES.map(|entry| entry.0), &[STRICT]];
                return Err(suggest::unknown("word", word, &valid.concat()));
            }
        }
        Ok(Self {
            depth: depth.map(|entry| entry.1).unwrap_or_default(),
            on_failure: response.map(|entry| entry.1).unwrap_or_default(),
            strict,
        })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let depth = DEPTHS.iter().filter(|entry| entry.1 == self.depth).map(|entry| entry.0);
        let response = RESPONSES.iter().filter(|entry| entry.1 == self.on_failure).map(|entry| entry.0);
        let words: Vec<_> = depth.chain(response).chain(self.strict.then_some(STRICT)).collect();
        out.write_str(&words.join(","))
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
            let error = format!("quick,{typed}").parse::<Request>().unwrap_err();
            assert!(
                error.starts_with(&format!("unknown word `{typed}`; did you mean `{meant}`?")),
                "{error}"
            );
        }
    }

    #[test]
    fn contradictions_are_rejected() {
        assert!("warn,abort".parse::<Request>().unwrap_err().contains("`warn` and `abort`"));
        assert!("off,quick".parse::<Request>().unwrap_err().contains("`off` and `quick`"));
    }

    #[test]
    fn the_site_default_covers_multi_node_steps_only() {
        let site = Steps { default: words("warn"), ..Steps::default() };
        assert_eq!(resolve(None, &site, 2), Resolution::Checked(words("warn")));
        assert_eq!(resolve(None, &site, 1), Resolution::Unchecked);
        assert_eq!(resolve(Some(words("")), &site, 1), Resolution::Checked(words("abort")));
        assert_eq!(resolve(None, &Steps::default(), 2), Resolution::Unchecked);
    }

    #[test]
    fn off_holds_unless_the_site_forbids_it() {
        let off = Some(words("off"));
        let site = |allow_off| Steps { default: words("quick"), allow_off, ..Steps::default() };
        assert_eq!(resolve(off, &site(true), 2), Resolution::Unchecked);
        assert_eq!(resolve(off, &site(false), 2), Resolution::Enforced(words("quick")));
        assert_eq!(resolve(off, &site(false), 1), Resolution::Unchecked);
    }
}
