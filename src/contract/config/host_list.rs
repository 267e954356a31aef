//! Slurm host lists. The crates for them expand a list to search it, which a long range would make slow, and
//! srun reads the configuration's lists on every step.

use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values::joined;

/// Only padding makes a number longer than this.
const MAX_DIGITS: usize = u64::MAX.ilog10() as usize + 1;

/// A list such as `gpu[001-064,100],rack[1-2]n[1-8],login`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostList {
    patterns: Vec<Vec<Part>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{}` is not a host list; give one as Slurm does: \"gpu[001-064],x1\"", text.escape_debug())]
pub struct InvalidHostList {
    text: String,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Numbers(Vec<Range>),
}

#[derive(Clone, Debug, PartialEq)]
struct Range {
    first: u64,
    last: u64,
    /// Numbers are padded with zeros to the length of the first.
    width: usize,
}

impl HostList {
    pub fn contains(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| matches(pattern, name))
    }

    /// Gives `gpu[1-2]` and `x1` for `gpu[1-2],x1`.
    pub(super) fn entries(&self) -> impl Iterator<Item = Self> {
        self.patterns.iter().map(|pattern| Self { patterns: vec![pattern.clone()] })
    }

    /// A name that is listed twice counts twice.
    pub fn count(&self) -> u64 {
        let names_in = |pattern: &Vec<Part>| pattern.iter().map(Part::count).fold(1, u64::saturating_mul);
        self.patterns.iter().map(names_in).fold(0, u64::saturating_add)
    }
}

impl Part {
    /// The places in `name` at which this part can end, if it begins at `start`.
    fn ends(&self, name: &str, start: usize) -> Vec<usize> {
        let rest = &name[start..];
        match self {
            Self::Text(text) => rest.starts_with(text).then_some(start + text.len()).into_iter().collect(),
            Self::Numbers(ranges) => {
                let longest = ranges.iter().map(|range| range.width).fold(MAX_DIGITS, usize::max);
                let digit_count = rest.bytes().take(longest).take_while(u8::is_ascii_digit).count();
                let fits = |&length: &usize| ranges.iter().any(|range| range.contains(&rest[..length]));
                (1..=digit_count).filter(fits).map(|length| start + length).collect()
            }
        }
    }

    fn count(&self) -> u64 {
        match self {
            Self::Text(_) => 1,
            Self::Numbers(ranges) => ranges.iter().map(Range::count).fold(0, u64::saturating_add),
        }
    }
}

/// One number may follow another at once, as in `n[1-2][0-9]`, so a part can end at several places in the name. Each
/// place is kept once, however many ways lead to it.
fn matches(pattern: &[Part], name: &str) -> bool {
    let mut ends = vec![0];
    for part in pattern {
        ends = ends.iter().flat_map(|&start| part.ends(name, start)).collect();
        if ends.is_empty() {
            return false;
        }
        ends.sort_unstable();
        ends.dedup();
    }
    ends.contains(&name.len())
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let first = number(low.trim())?;
        let last = number(high.trim())?;
        (first <= last).then_some(Self { first, last, width: low.trim().len() })
    }

    fn count(&self) -> u64 {
        (self.last - self.first).saturating_add(1)
    }

    fn contains(&self, digits: &str) -> bool {
        let padded = digits.len() == self.width || (digits.len() > self.width && !digits.starts_with('0'));
        padded && digits.parse().is_ok_and(|number| (self.first..=self.last).contains(&number))
    }
}

fn parse(mut text: &str) -> Option<Vec<Vec<Part>>> {
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || "_-.".contains(character);
    let mut patterns = vec![Vec::new()];
    while !text.is_empty() {
        let (plain, rest) = text.split_at(text.len() - text.trim_start_matches(is_in_name).len());
        if !plain.is_empty() {
            patterns.last_mut()?.push(Part::Text(plain.into()));
            text = rest;
        } else if let Some(bracketed) = text.strip_prefix('[') {
            let (ranges, rest) = bracketed.split_once(']')?;
            let ranges = ranges.split(',').map(Range::parse).collect::<Option<_>>()?;
            patterns.last_mut()?.push(Part::Numbers(ranges));
            text = rest;
        } else {
            patterns.push(Vec::new());
            text = text.strip_prefix(|character: char| character == ',' || character.is_whitespace())?;
        }
    }
    patterns.retain(|pattern| !pattern.is_empty());
    (!patterns.is_empty()).then_some(patterns)
}

impl FromStr for HostList {
    type Err = InvalidHostList;

    fn from_str(text: &str) -> Result<Self, InvalidHostList> {
        let patterns = parse(text).ok_or_else(|| InvalidHostList { text: text.into() })?;
        Ok(Self { patterns })
    }
}

impl<'de> Deserialize<'de> for HostList {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = joined(input)
            .ok_or_else(|| D::Error::custom("give `nodes` a host list in quotes: \"gpu[001-064],x1\""))?;
        text.parse().map_err(D::Error::custom)
    }
}

impl fmt::Display for HostList {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |&Range { first, last, width }: &Range| {
            // A width in a format string has a limit, and the padding in a file has none.
            let padded = |number: u64| {
                "0".repeat(width.saturating_sub(number.to_string().len())) + &number.to_string()
            };
            if first == last { padded(first) } else { format!("{}-{}", padded(first), padded(last)) }
        };
        let part = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Numbers(ranges) => format!("[{}]", ranges.iter().map(range).collect::<Vec<_>>().join(",")),
        };
        let patterns: Vec<String> =
            self.patterns.iter().map(|pattern| pattern.iter().map(part).collect()).collect();
        out.write_str(&patterns.join(","))
    }
}

impl TryFrom<String> for HostList {
    type Error = InvalidHostList;

    fn try_from(text: String) -> Result<Self, InvalidHostList> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_in_slurm() {
        for (list, members, others) in [
            ("gpu[001-064,100], x1", "gpu001 gpu064 gpu100 x1", "gpu1 gpu0001 gpu065 gpu x10"),
            ("n[8-11]", "n8 n10", "n08 n010 n12 n8x"),
            ("r[1-2]n[1-3]-ib", "r2n3-ib", "r3n1-ib r1n1"),
            ("n[1-2][0-9]", "n10 n29", "n1 n30"),
            ("n[0-18446744073709551615]", "n18446744073709551615", "n18446744073709551616"),
        ] {
            let list = HostList::try_from(list.to_owned()).unwrap();
            assert!(members.split(' ').all(|name| list.contains(name)), "{members}");
            assert!(!others.split(' ').any(|name| list.contains(name)), "{others}");
        }
    }

    #[test]
    fn names_are_counted() {
        let count = |list: &str| HostList::try_from(list.to_owned()).unwrap().count();
        let lists = ["x1", "gpu[001-064,100],x1", "r[1-2]n[1-3]-ib", "n[0-18446744073709551615],x"];
        assert_eq!(lists.map(count), [1, 66, 6, u64::MAX]);
    }

    #[test]
    fn a_malformed_list_is_refused() {
        for list in ["", ",", "n[", "n]", "n[]", "n[3-1]", "n[a-b]", "n[[1]]", "n*", "né"] {
            assert_eq!(parse(list), None, "{list}");
        }
    }

    #[test]
    fn adjacent_ranges_are_matched_without_trying_every_split() {
        let list = HostList::try_from(format!("n{}", "[0-99999]".repeat(100))).unwrap();
        let name = format!("n{}", "1".repeat(300));
        assert!(list.contains(&name) && !list.contains(&format!("{name}x")));
    }
}
