//! The time of a report.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// RFC 3339 ends with the year 9999.
const LAST_SECOND: u64 = 253_402_300_799;

/// A time to the second. It is stored as RFC 3339 in UTC, so that reports from different hosts compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Timestamp(u64);

impl Timestamp {
    pub fn from_unix_time(seconds: u64) -> Self {
        Self(seconds.min(LAST_SECOND))
    }

    /// The seconds since 1970.
    pub fn unix_time(self) -> u64 {
        self.0
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::from_unix_time(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs())
    }
}

impl From<Timestamp> for String {
    fn from(time: Timestamp) -> Self {
        humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(time.0)).to_string()
    }
}

impl TryFrom<String> for Timestamp {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&text)
            .map(Self::from)
            .map_err(|_| "`time` must read as 2026-03-01T10:00:00Z")
    }
}

/// Prints `2026-03-01 10:00:00 UTC`.
impl fmt::Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&String::from(*self).replace('T', " ").replace('Z', " UTC"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_stored_in_utc_whatever_the_clock_says() {
        for (seconds, stored) in [(1_772_359_200, "2026-03-01T10:00:00Z"), (u64::MAX, "9999-12-31T23:59:59Z")]
        {
            let time = Timestamp::from_unix_time(seconds);
            assert_eq!(
                (String::from(time), Timestamp::try_from(stored.to_owned())),
                (stored.into(), Ok(time))
            );
        }
        assert_eq!(Timestamp::from_unix_time(1_772_359_200).to_string(), "2026-03-01 10:00:00 UTC");
        assert!(Timestamp::try_from("yesterday".to_owned()).is_err());
    }
}
