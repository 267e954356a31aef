//! Reading one value, with an error that says what to give instead.
//!
//! Each `some_` function reads the same as its namesake, for a key that may be left out.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};

/// Reads one of an enum's lower-case words, in any case.
pub fn word<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<T, D::Error> {
    let text = String::deserialize(input).map_err(|_| D::Error::custom("give a word, in quotes"))?;
    T::deserialize(text.trim().to_lowercase().into_deserializer())
}

pub fn some_word<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    word(input).map(Some)
}

pub fn number<'de, D, T, const MIN: i64, const MAX: i64>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<i64>,
{
    i64::deserialize(input)
        .ok()
        .filter(|value| (MIN..=MAX).contains(value))
        .and_then(|value| T::try_from(value).ok())
        .ok_or_else(|| D::Error::custom(format!("give a whole number from {MIN} to {MAX}, without quotes")))
}

pub fn some_number<'de, D, T, const MIN: i64, const MAX: i64>(input: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<i64>,
{
    number::<D, T, MIN, MAX>(input).map(Some)
}

/// Reads a time with its unit. `MIN` and `MAX` are in milliseconds.
pub fn millis<'de, D: Deserializer<'de>, const MIN: u64, const MAX: u64>(
    input: D,
) -> Result<Duration, D::Error> {
    let min = Duration::from_millis(MIN);
    let max = Duration::from_millis(MAX);
    String::deserialize(input)
        .ok()
        .and_then(|text| duration(&text.to_lowercase()))
        .filter(|duration| (min..=max).contains(duration))
        .ok_or_else(|| {
            let min = humantime::format_duration(min);
            let max = humantime::format_duration(max);
            D::Error::custom(format!("give a time with its unit, in quotes, from \"{min}\" to \"{max}\""))
        })
}

/// humantime panics if the parts of a time, as in `1m 30s`, add up to just over its largest value. So it gets one part
/// at a time.
fn duration(mut text: &str) -> Option<Duration> {
    let mut total = Duration::ZERO;
    loop {
        let unit = text.find(char::is_alphabetic).unwrap_or(text.len());
        let next_number = text[unit..].find(|character: char| character.is_ascii_digit());
        let (part, rest) = text.split_at(next_number.map_or(text.len(), |offset| unit + offset));
        total = total.checked_add(humantime::parse_duration(part).ok()?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

pub fn absolute_path<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    let path = PathBuf::deserialize(input)?;
    if path.is_absolute() { Ok(Some(path)) } else { Err(D::Error::custom("give a path that starts with /")) }
}

pub fn some_millis<'de, D: Deserializer<'de>, const MIN: u64, const MAX: u64>(
    input: D,
) -> Result<Option<Duration>, D::Error> {
    millis::<D, MIN, MAX>(input).map(Some)
}

pub fn latency<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    let units = [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
    let seconds = quantity(&text_or_empty(input).to_lowercase(), &units)
        .filter(|seconds| (0.99e-7..=5.0).contains(seconds));
    let seconds = seconds.ok_or_else(|| {
        D::Error::custom("give a time with its unit, in quotes, from \"100ns\" to \"5s\", such as \"10us\"")
    })?;
    Ok(Some(Duration::from_secs_f64(seconds)))
}

/// Reads a rate, and gives it in Gb/s. A lone `B` is refused, since `GB/s` is eight times as much.
#[expect(clippy::cast_possible_truncation, reason = "the range is checked")]
pub fn bandwidth<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f32>, D::Error> {
    let text = text_or_empty(input);
    let is_in_bits = !text.contains('B') || text.to_lowercase().contains("bit");
    let text = text.to_lowercase().replace("bit", "b").replace("/sec", "/s").replace("bps", "b/s");
    let units = [("mb/s", 1e-3), ("gb/s", 1.0), ("tb/s", 1e3)];
    let gbps = quantity(&text, &units).filter(|gbps| is_in_bits && (1e-3..=1e5).contains(gbps)).ok_or_else(|| {
        D::Error::custom(
            "give a rate in bits, with its unit, in quotes, from \"1 Mb/s\" to \"100 Tb/s\", such as \"300 Gb/s\"",
        )
    })?;
    Ok(Some(gbps as f32))
}

/// A value that is no string reads as empty, so that it gets the same error as a wrong string.
fn text_or_empty<'de, D: Deserializer<'de>>(input: D) -> String {
    String::deserialize(input).unwrap_or_default()
}

/// Reads a number with one of `units`, each of which comes with its factor.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    units
        .iter()
        .find_map(|(unit, scale)| Some(text.trim().strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale))
}

pub fn fraction<'de, D: Deserializer<'de>>(input: D) -> Result<f32, D::Error> {
    f32::deserialize(input)
        .ok()
        .filter(|value| (0.05..=0.95).contains(value))
        .ok_or_else(|| D::Error::custom("give a number from 0.05 to 0.95, without quotes"))
}

pub fn some_fraction<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f32>, D::Error> {
    fraction(input).map(Some)
}
