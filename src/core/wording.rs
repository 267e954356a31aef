//! Small pieces of wording.

use std::collections::{BTreeMap, BTreeSet};

pub use fabric_check_contract::handoff::printable;

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A table's cell for a value that may be unknown.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn bytes(size: u64) -> String {
    match size {
        0 => "0".into(),
        _ if size.is_multiple_of(1 << 30) => format!("{} GiB", size >> 30),
        _ if size.is_multiple_of(1 << 20) => format!("{} MiB", size >> 20),
        _ if size.is_multiple_of(1 << 10) => format!("{} KiB", size >> 10),
        _ => format!("{size} bytes"),
    }
}

/// Three figures or so, for a rate or a time.
pub fn figure(value: f32) -> String {
    let decimals = [100.0, 10.0, 0.01].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

/// The least and the greatest, or one figure if they read the same; `None` for no values.
pub fn span(values: impl Iterator<Item = f32> + Clone) -> Option<String> {
    let (low, high) = (figure(values.clone().reduce(f32::min)?), figure(values.reduce(f32::max)?));
    Some(if low == high { high } else { format!("{low}-{high}") })
}

/// Folds names as Slurm does: `n[1-3,7],login`.
pub fn host_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut stems: BTreeMap<&str, BTreeSet<(usize, &str)>> = BTreeMap::new();
    let mut plain = BTreeSet::new();
    for name in names {
        let (stem, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        if digits.is_empty() {
            plain.insert(name.to_owned());
        } else {
            stems.entry(stem).or_default().insert((digits.len(), digits));
        }
    }
    let folded = stems.iter().map(|(stem, numbers)| {
        let numbers: Vec<_> = numbers.iter().map(|entry| entry.1).collect();
        let ranges = numbers.chunk_by(|a, b| follows(a, b)).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            single => single.concat(),
        });
        let ranges = ranges.collect::<Vec<_>>().join(",");
        if numbers.len() == 1 { format!("{stem}{ranges}") } else { format!("{stem}[{ranges}]") }
    });
    folded.chain(plain).collect::<Vec<_>>().join(",")
}

fn follows(first: &str, second: &str) -> bool {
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
