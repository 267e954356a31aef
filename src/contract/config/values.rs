//! Reading one value, with an error that says what to give instead.
//!
//! A value is taken in any spelling that has only one meaning, such as a number in quotes. Each `some_` function reads
//! the same as its namesake, for a key that may be left out.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Value;

/// Gives a string, a number or a Boolean as text. Anything else reads as empty, and so gets the error of a wrong string.
pub fn text<'de, D: Deserializer<'de>>(input: D) -> String {
    match Value::deserialize(input) {
        Ok(Value::String(text)) => text.trim().into(),
        Ok(Value::Integer(number)) => number.to_string(),
        Ok(Value::Float(number)) => number.to_string(),
        Ok(Value::Boolean(value)) => value.to_string(),
        _ => String::new(),
    }
}

/// Gives a string as it is, and a list of strings with commas between them.
pub fn joined<'de, D: Deserializer<'de>>(input: D) -> Option<String> {
    match Value::deserialize(input).ok()? {
        Value::String(text) => Some(text),
        Value::Array(entries) => {
            Some(entries.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join(","))
        }
        _ => None,
    }
}

/// Reads a list, which may also be one string with commas or spaces, as for Slurm. `wanted` describes it in an error.
pub fn list<'de, D: Deserializer<'de>, T, E: Display>(
    input: D,
    wanted: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, D::Error> {
    let text = joined(input).ok_or_else(|| D::Error::custom(format!("give {wanted}")))?;
    entries(&text).map(|entry| parse(entry).map_err(D::Error::custom)).collect()
}

pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').flat_map(str::split_whitespace)
}

pub fn switch<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    match text(input).to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(D::Error::custom("give true or false")),
    }
}

pub fn some_switch<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    switch(input).map(Some)
}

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
    let text = text(input).to_lowercase();
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| i64::from_str_radix(digits, 16))
        .ok()
        .filter(|value| (MIN..=MAX).contains(value))
        .and_then(|value| T::try_from(value).ok())
        .ok_or_else(|| D::Error::custom(format!("give a whole number from {MIN} to {MAX}")))
}

pub fn some_number<'de, D, T, const MIN: i64, const MAX: i64>(input: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<i64>,
{
    number::<D, T, MIN, MAX>(input).map(Some)
}

/// Tools print a P_Key in hexadecimal, some without `0x`, so digits in quotes could mean either.
pub fn some_partition<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u16>, D::Error> {
    let value = Value::deserialize(input)?;
    if value
        .as_str()
        .map(str::trim)
        .is_some_and(|text| text.len() > 1 && !text.to_lowercase().starts_with("0x"))
    {
        return Err(D::Error::custom("give the P_Key with 0x in front, such as 0x8001"));
    }
    some_number::<_, _, 1, 0xffff>(value).map_err(|error| D::Error::custom(error.message()))
}

/// Reads a time, in which a number with no unit is in seconds. `MIN` and `MAX` are in milliseconds.
pub fn millis<'de, D: Deserializer<'de>, const MIN: u64, const MAX: u64>(
    input: D,
) -> Result<Duration, D::Error> {
    let text = text(input).to_lowercase();
    time_within(seconds(&text).or_else(|| duration(&text)), MIN, MAX)
}

/// Reads the length of a sample. That is usually given in milliseconds, so a number with no unit could mean either.
pub fn sample<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    time_within(duration(&text(input).to_lowercase()), 1, 5_000)
}

pub fn some_sample<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    sample(input).map(Some)
}

fn time_within<E: Error>(time: Option<Duration>, min_millis: u64, max_millis: u64) -> Result<Duration, E> {
    let [min, max] = [min_millis, max_millis].map(Duration::from_millis);
    time.filter(|time| (min..=max).contains(time)).ok_or_else(|| {
        let [min, max] = [min, max].map(humantime::format_duration);
        E::custom(format!("give a time with its unit, in quotes, from \"{min}\" to \"{max}\""))
    })
}

/// Reads `90`, and Slurm's `1:30` and `00:01:30`.
fn seconds(text: &str) -> Option<Duration> {
    let mut parts = text.splitn(3, ':').map(|part| Duration::try_from_secs_f64(part.parse().ok()?).ok());
    parts.try_fold(Duration::ZERO, |total, part| total.checked_mul(60)?.checked_add(part?))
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

pub fn latency<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    // Keyboards give the micro sign or the Greek letter.
    let text = text(input).to_lowercase().replace(['\u{b5}', '\u{3bc}'], "u").replace("sec", "s");
    let seconds = quantity(&text, &[("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0)])
        .filter(|seconds| (0.99e-7..=5.0).contains(seconds));
    let seconds = seconds.ok_or_else(|| {
        D::Error::custom("give a time with its unit, in quotes, from \"100ns\" to \"5s\", such as \"10us\"")
    })?;
    Ok(Some(Duration::from_secs_f64(seconds)))
}

/// Reads a rate, and gives it in Gb/s. A lone `B` is refused, since `GB/s` is eight times as much, and so is a number
/// with no unit, since benchmarks print either.
#[expect(clippy::cast_possible_truncation, reason = "the range is checked")]
pub fn bandwidth<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f32>, D::Error> {
    let text = text(input);
    // sysfs and ibstatus add the link's kind, as in `400 Gb/sec (4X NDR)`.
    let text = text.split_once(" (").filter(|_| text.ends_with(')')).map_or(&*text, |(rate, _)| rate);
    let lower_case = text.to_lowercase();
    let is_in_bits = !text.contains('B') || lower_case.contains("bit") || lower_case.ends_with("gbe");
    // That leaves the `400g` of `400 Gbit/s`, `400Gbps` and `400GbE`.
    let text = without_any(without_any(&lower_case, &["/sec", "/s", "ps"]), &["bits", "bit", "be", "b"]);
    let units = [("m", 1e-3), ("g", 1.0), ("t", 1e3)];
    let gbps = quantity(text, &units).filter(|gbps| is_in_bits && (1e-3..=1e5).contains(gbps)).ok_or_else(|| {
        D::Error::custom(
            "give a rate in bits, with its unit, in quotes, from \"1 Mb/s\" to \"100 Tb/s\", such as \"300 Gb/s\"",
        )
    })?;
    Ok(Some(gbps as f32))
}

fn without_any<'a>(text: &'a str, suffixes: &[&str]) -> &'a str {
    suffixes.iter().find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(text)
}

/// Reads a number with one of `units`, each of which comes with its factor.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    units
        .iter()
        .find_map(|(unit, scale)| Some(text.trim().strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale))
}

/// Reads `0.25` or `"25%"`.
fn proportion<'de, D: Deserializer<'de>>(input: D, min: f64, max: f64) -> Result<f64, D::Error> {
    let text = text(input);
    let value = quantity(&text, &[("%", 1.0)]).map(|percent| percent / 100.0).or_else(|| text.parse().ok());
    value.filter(|value| (min..=max).contains(value)).ok_or_else(|| {
        D::Error::custom(format!("give a number from {min} to {max}; a quarter is 0.25 or \"25%\""))
    })
}

pub fn share<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    proportion(input, 0.001, 1.0)
}

#[expect(clippy::cast_possible_truncation, reason = "the range is checked")]
pub fn fraction<'de, D: Deserializer<'de>>(input: D) -> Result<f32, D::Error> {
    Ok(proportion(input, 0.05, 0.95)? as f32)
}

pub fn some_fraction<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f32>, D::Error> {
    fraction(input).map(Some)
}

/// Reads the tables of `[[name]]`, or the one table of `[name]`.
pub fn tables<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct Tables<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Tables<T> {
        type Value = Vec<T>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("tables, each under this name in double brackets")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, tables: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(tables))
        }

        fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
            Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
        }
    }
    input.deserialize_any(Tables(PhantomData))
}
