//! The `[steps]` section: which steps are checked, and how that combines with a step's own flag.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values::{millis, number};
use crate::request::{Depth, Request};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [steps] section")]
pub struct Steps {
    #[serde(deserialize_with = "site_default")]
    pub default: Request,
    pub allow_off: bool,
    #[serde(deserialize_with = "millis::<_, 0, 86_400_000>")]
    pub reuse_for: Duration,
    #[serde(deserialize_with = "number::<_, _, 1, 64>")]
    pub min_rails: usize,
    #[serde(deserialize_with = "number::<_, _, 0, 100>")]
    pub max_requeues: u32,
}

impl Default for Steps {
    fn default() -> Self {
        Self {
            default: Request { depth: Depth::Off, ..Request::default() },
            allow_off: true,
            reuse_for: Duration::from_secs(300),
            min_rails: 1,
            max_requeues: 3,
        }
    }
}

/// Whether a step is checked, by its own flag and the site's default.
#[derive(Debug, PartialEq, Eq)]
pub enum Resolution {
    Unchecked,
    Checked(Request),
    /// The user gave `off`, which the site forbids.
    Enforced(Request),
}

impl Steps {
    pub fn resolve(&self, flag: Option<Request>, nodes: u32) -> Resolution {
        let site_checks = nodes > 1 && self.default.depth != Depth::Off;
        match flag {
            Some(request) if request.depth != Depth::Off => Resolution::Checked(request),
            Some(_) if site_checks && !self.allow_off => Resolution::Enforced(self.default),
            None if site_checks => Resolution::Checked(self.default),
            _ => Resolution::Unchecked,
        }
    }
}

fn site_default<'de, D: Deserializer<'de>>(input: D) -> Result<Request, D::Error> {
    let request: Request = String::deserialize(input)?.parse().map_err(D::Error::custom)?;
    if request.strict {
        return Err(D::Error::custom(
            "leave `strict` to users: as a default, it would stop every job whenever the check cannot run",
        ));
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Request {
        text.parse().unwrap()
    }

    #[test]
    fn the_site_default_covers_multi_node_steps_only() {
        let site = Steps { default: words("warn"), ..Steps::default() };
        assert_eq!(site.resolve(None, 2), Resolution::Checked(words("warn")));
        assert_eq!(site.resolve(None, 1), Resolution::Unchecked);
        assert_eq!(site.resolve(Some(words("")), 1), Resolution::Checked(words("abort")));
        assert_eq!(Steps::default().resolve(None, 2), Resolution::Unchecked);
    }

    #[test]
    fn off_holds_unless_the_site_forbids_it() {
        let off = Some(words("off"));
        let site = |allow_off| Steps { default: words("quick"), allow_off, ..Steps::default() };
        assert_eq!(site(true).resolve(off, 2), Resolution::Unchecked);
        assert_eq!(site(false).resolve(off, 2), Resolution::Enforced(words("quick")));
        assert_eq!(site(false).resolve(off, 1), Resolution::Unchecked);
    }
}
