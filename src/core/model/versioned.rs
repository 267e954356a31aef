//! Reading stored JSON, whose `schema` may be a later version's.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
struct Versioned {
    schema: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("it has schema {found}, and this version reads {supported}; upgrade fabric-check")]
pub struct OtherSchema {
    found: u32,
    supported: u32,
}

/// Returns `None` unless the bytes are a JSON object with a `schema` number.
pub fn schema_of(json: &[u8]) -> Option<u32> {
    serde_json::from_slice::<Versioned>(json).ok().map(|versioned| versioned.schema)
}

/// The outer error is for another version's file, and the inner one for a file that is damaged.
pub fn parse<T: DeserializeOwned>(json: &[u8], supported: u32) -> Result<serde_json::Result<T>, OtherSchema> {
    match schema_of(json) {
        Some(found) if found != supported => Err(OtherSchema { found, supported }),
        _ => Ok(serde_json::from_slice(json)),
    }
}
