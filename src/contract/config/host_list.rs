//! Slurm host lists. The crates for them expand a list to search it; srun reads ours on every step.

use serde::Deserialize;

/// `gpu[001-064,100],rack[1-2]n[1-8],login`
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct HostList(Vec<Vec<Part>>);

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
        self.0.iter().any(|parts| spells(parts, name))
    }

    /// A name that comes twice counts twice.
    pub fn count(&self) -> u64 {
        let size = |range: &Range| (range.last - range.first).saturating_add(1);
        let choices = |part: &Part| match part {
            Part::Text(_) => 1,
            Part::Numbers(ranges) => ranges.iter().map(size).fold(0, u64::saturating_add),
        };
        let names = |parts: &Vec<Part>| parts.iter().map(choices).fold(1, u64::saturating_mul);
        self.0.iter().map(names).fold(0, u64::saturating_add)
    }
}

fn spells(parts: &[Part], name: &str) -> bool {
    match parts.split_first() {
        None => name.is_empty(),
        Some((Part::Text(text), rest)) => name.strip_prefix(text).is_some_and(|name| spells(rest, name)),
        Some((Part::Numbers(ranges), rest)) => (1..=name.bytes().take_while(u8::is_ascii_digit).count())
            .map(|length| name.split_at(length))
            .any(|(digits, name)| ranges.iter().any(|range| range.contains(digits)) && spells(rest, name)),
    }
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (number(low.trim())?, number(high.trim())?);
        (first <= last).then_some(Self { first, last, width: low.trim().len() })
    }

    fn contains(&self, digits: &str) -> bool {
        let padded = digits.len() == self.width || (digits.len() > self.width && !digits.starts_with('0'));
        padded && digits.parse().is_ok_and(|number| (self.first..=self.last).contains(&number))
    }
}

fn parse(mut text: &str) -> Option<Vec<Vec<Part>>> {
    let mut hosts = vec![Vec::new()];
    while !text.is_empty() {
        let length = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
        let (word, rest) = text.split_at(length.unwrap_or(text.len()));
        text = if !word.is_empty() {
            hosts.last_mut()?.push(Part::Text(word.into()));
            rest
        } else if let Some(rest) = rest.strip_prefix('[') {
            let (ranges, rest) = rest.split_once(']')?;
            hosts
                .last_mut()?
                .push(Part::Numbers(ranges.split(',').map(Range::parse).collect::<Option<_>>()?));
            rest
        } else {
            hosts.push(Vec::new());
            rest.strip_prefix(|c: char| c == ',' || c.is_whitespace())?
        };
    }
    hosts.retain(|parts| !parts.is_empty());
    (!hosts.is_empty()).then_some(hosts)
}

impl TryFrom<String> for HostList {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse(&text).map(Self).ok_or_else(|| {
            format!(
                "`{}` is not a host list; give one as Slurm does: \"gpu[001-064],x1\"",
                text.escape_debug()
            )
        })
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
}
