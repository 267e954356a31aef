//! Reading stored JSON, whose `schema` may be a later version's.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
struct Versioned {
    schema: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("it has schema {found}, and this version reads {ours}; upgrade fabric-check")]
pub struct OtherSchema {
    found: u32,
    ours: u32,
}

/// The outer error is for another version's file, and the inner one for a file that is damaged.
pub fn parse<T: DeserializeOwned>(json: &[u8], ours: u32) -> Result<serde_json::Result<T>, OtherSchema> {
    match serde_json::from_slice(json) {
        Ok(Versioned { schema }) if schema != ours => Err(OtherSchema { found: schema, ours }),
        _ => Ok(serde_json::from_slice(json)),
    }
}
