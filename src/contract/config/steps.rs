//! The `[steps]` section: which jobs and steps are checked, and how that combines with their own flags.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values::{joined, list, millis, number, switch};
use crate::handoff::Origin;
use crate::request::{Depth, Flags, Request};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [steps] section")]
pub struct Steps {
    #[serde(deserialize_with = "site_default")]
    pub default: Request,
    #[serde(deserialize_with = "names")]
    pub partitions: Vec<String>,
    #[serde(deserialize_with = "names")]
    pub accounts: Vec<String>,
    #[serde(deserialize_with = "number::<_, _, 1, 1_000_000>")]
    pub min_nodes: u32,
    #[serde(deserialize_with = "switch")]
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
            partitions: Vec::new(),
            accounts: Vec::new(),
            min_nodes: 2,
            allow_off: true,
            reuse_for: Duration::from_secs(300),
            min_rails: 1,
            max_requeues: 3,
        }
    }
}

/// What the site's default goes by. Whatever is not known yet counts as covered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocation<'a> {
    pub nodes: Option<u32>,
    pub partition: Option<&'a str>,
    pub account: Option<&'a str>,
}

impl Steps {
    /// The words with which a job or a step is checked, by its own flags and the site's default, or `None` if it is not.
    pub fn resolve(&self, flags: Flags, allocation: Allocation<'_>) -> Option<(Request, Origin)> {
        let is_covered = self.default.depth != Depth::Off && self.covers(allocation);
        match flags.words {
            Some(request) if request.depth != Depth::Off => Some((request, Origin::Flag)),
            Some(_) if is_covered && !self.allow_off => Some((self.default, Origin::Enforced)),
            None if flags.wants_report && self.default.depth == Depth::Off => {
                Some((Request { depth: Depth::Quick, ..self.default }, Origin::Flag))
            }
            None if flags.wants_report => Some((self.default, Origin::Flag)),
            None if is_covered => Some((self.default, Origin::Default)),
            _ => None,
        }
    }

    pub fn covers(&self, Allocation { nodes, partition, account }: Allocation<'_>) -> bool {
        // Slurm keeps accounts in lower case, however they were typed.
        let has_account = |account: &str| self.accounts.iter().any(|name| name.eq_ignore_ascii_case(account));
        let has_partition = |partition: &str| self.partitions.iter().any(|name| name == partition);
        nodes.is_none_or(|nodes| nodes >= self.min_nodes)
            && (self.partitions.is_empty() || partition.is_none_or(has_partition))
            && (self.accounts.is_empty() || account.is_none_or(has_account))
    }
}

fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    list(input, "a list of names, as in [\"gpu\", \"debug\"]", str::parse)
}

fn site_default<'de, D: Deserializer<'de>>(input: D) -> Result<Request, D::Error> {
    let words =
        joined(input).ok_or_else(|| D::Error::custom("give words in quotes, such as \"quick,warn\""))?;
    let request: Request = words.parse().map_err(D::Error::custom)?;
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

    fn site(toml: &str) -> Steps {
        toml::from_str(toml).unwrap()
    }

    fn flag(text: &str) -> Flags {
        Flags { words: Some(words(text)), wants_report: false }
    }

    fn on(nodes: u32) -> Allocation<'static> {
        Allocation { nodes: Some(nodes), ..Allocation::default() }
    }

    #[test]
    fn the_site_default_covers_several_nodes_only() {
        let warns = site("default = 'warn'");
        assert_eq!(warns.resolve(Flags::default(), on(2)), Some((words("warn"), Origin::Default)));
        assert_eq!(warns.resolve(Flags::default(), on(1)), None);
        assert_eq!(warns.resolve(flag(""), on(1)), Some((words("abort"), Origin::Flag)));
        assert_eq!(Steps::default().resolve(Flags::default(), on(2)), None);
    }

    #[test]
    fn off_holds_unless_the_site_forbids_it() {
        let forbids = site("default = 'quick'\nallow_off = false");
        assert_eq!(site("default = 'quick'").resolve(flag("off"), on(2)), None);
        assert_eq!(forbids.resolve(flag("off"), on(2)), Some((words("quick"), Origin::Enforced)));
        assert_eq!(forbids.resolve(flag("off"), on(1)), None);
    }

    #[test]
    fn the_default_needs_the_partition_the_account_and_the_size_and_a_flag_needs_none() {
        let limited = site("default = 'warn'\npartitions = ['a', 'b']\naccounts = ['Vision']\nmin_nodes = 4");
        let job = |nodes, partition, account| Allocation { partition, account, ..on(nodes) };
        assert!(limited.covers(job(4, Some("b"), Some("vision"))) && limited.covers(job(4, None, None)));
        for outside in [job(3, Some("b"), Some("vision")), job(4, Some("c"), None), job(4, None, Some(""))] {
            assert_eq!(limited.resolve(Flags::default(), outside), None, "{outside:?}");
            assert_eq!(limited.resolve(flag("full"), outside), Some((words("full"), Origin::Flag)));
        }
    }

    #[test]
    fn names_may_be_written_as_for_slurm() {
        for list in ["['a', 'b']", "'a,b'", "['a, b']", "' a,b,'", "'a b'"] {
            assert_eq!(site(&format!("partitions = {list}")).partitions, ["a", "b"], "{list}");
        }
        let error = toml::from_str::<Steps>("accounts = 7").unwrap_err();
        assert!(error.to_string().contains("give a list of names"), "{error}");
    }

    #[test]
    fn a_report_alone_keeps_the_sites_words() {
        let report = Flags { words: None, wants_report: true };
        for (default, expected) in [("full,warn", "full,warn"), ("off,warn", "quick,warn"), ("off", "quick")]
        {
            let resolution = site(&format!("default = '{default}'")).resolve(report, on(1));
            assert_eq!(resolution, Some((words(expected), Origin::Flag)));
        }
    }
}
