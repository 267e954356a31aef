//! Formatting of counts, sizes, rates and host lists for messages.

use std::collections::{BTreeMap, BTreeSet};

pub use fabric_check_contract::handoff::printable;

/// Formats `1 rail` or `2 rails`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats a table's cell, with a dash for an unknown value.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Formats a size in the largest unit that divides it.
pub fn bytes(size: u64) -> String {
    match size {
        0 => "0".into(),
        _ if size.is_multiple_of(1 << 30) => format!("{} GiB", size >> 30),
        _ if size.is_multiple_of(1 << 20) => format!("{} MiB", size >> 20),
        _ if size.is_multiple_of(1 << 10) => format!("{} KiB", size >> 10),
        _ => format!("{size} bytes"),
    }
}

/// Formats a rate or a time with about three significant digits.
pub fn figure(value: f32) -> String {
    let decimals = [100.0, 10.0, 0.01].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

/// Formats the range of the values as `90.0-100`, or as one figure if both ends print the same.
pub fn span(values: impl Iterator<Item = f32> + Clone) -> Option<String> {
    let low = figure(values.clone().reduce(f32::min)?);
    let high = figure(values.reduce(f32::max)?);
    Some(if low == high { high } else { format!("{low}-{high}") })
}

/// Cuts a text that has more than `max_chars` characters, and ends it with `...`.
pub fn shortened(text: &str, max_chars: usize) -> String {
    if text.chars().count() <= max_chars {
        return text.into();
    }
    text.chars().take(max_chars.saturating_sub(3)).chain("...".chars()).collect()
}

/// A key that sorts `mlx5_2` before `mlx5_10`.
pub fn natural_order(name: &str) -> impl Ord + '_ {
    let runs = name.as_bytes().chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run)).collect::<Vec<_>>()
}

/// Folds names into a host list as Slurm does: `n[1-3,7],login`.
pub fn host_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    // A number keeps its padding, and sorts by its length first, so that 9 comes before 10.
    let mut numbers_by_prefix: BTreeMap<&str, BTreeSet<(usize, &str)>> = BTreeMap::new();
    let mut unnumbered = BTreeSet::new();
    for name in names {
        let (prefix, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        if digits.is_empty() {
            unnumbered.insert(name);
        } else {
            numbers_by_prefix.entry(prefix).or_default().insert((digits.len(), digits));
        }
    }
    let mut parts = Vec::new();
    for (prefix, numbers) in numbers_by_prefix {
        let numbers: Vec<_> = numbers.into_iter().map(|(_, digits)| digits).collect();
        parts.push(match numbers[..] {
            [only] => format!("{prefix}{only}"),
            _ => format!("{prefix}[{}]", ranges(&numbers)),
        });
    }
    parts.extend(unnumbered.into_iter().map(String::from));
    parts.join(",")
}

/// Folds sorted numbers into `1-3,7`.
fn ranges(numbers: &[&str]) -> String {
    let ranges = numbers.chunk_by(|a, b| are_consecutive(a, b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        single => single.concat(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

fn are_consecutive(first: &str, second: &str) -> bool {
    let next = first.parse::<u64>().ok().and_then(|number| number.checked_add(1));
    next.is_some_and(|next| format!("{next:0width$}", width = first.len()) == second)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_lists_fold_and_keep_padding() {
        for (names, folded) in [
            ("n2", "n2"),
            ("n3 n1 n2 n7 n2", "n[1-3,7]"),
            ("n9 n10 n11", "n[9-11]"),
            ("gpu009 gpu010 gpu11 login", "gpu[11,009-010],login"),
        ] {
            assert_eq!(host_list(names.split(' ')), folded);
        }
    }

    #[test]
    fn nothing_that_moves_the_cursor_is_printable() {
        assert_eq!(printable("a\n\r\x1b\u{9b}\u{2028}\u{202e}é"), "a      é");
    }

    #[test]
    fn sizes_take_the_largest_exact_unit() {
        assert_eq!([0, 65536, 8 << 20, 1000].map(bytes), ["0", "64 KiB", "8 MiB", "1000 bytes"]);
    }
}
