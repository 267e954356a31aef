//! The encoding of one task's contribution to an all-gather.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Every message starts with this, since two versions could reach different verdicts even if they understood each
/// other. Raise the first byte with any change to the layout of a message between probes.
const VERSION: &[u8] = concat!("\x0c", env!("CARGO_PKG_VERSION"), "\0").as_bytes();
/// This limit is far above what the largest node sends.
const MAX_UNPACKED_BYTES: usize = 16 << 20;

/// Messages are compressed, because a node's ports are much alike and every node receives every message.
pub fn pack(content: &impl Serialize) -> Result<Vec<u8>, postcard::Error> {
    Ok([VERSION, &lz4_flex::block::compress_prepend_size(&postcard::to_stdvec(content)?)].concat())
}

/// One rank's all-gather message, still compressed.
pub struct GatherMessage {
    pub rank: usize,
    pub bytes: Vec<u8>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("task {rank} runs another version of fabric-check; install the same one on every node")]
pub struct OtherVersion {
    rank: usize,
}

impl GatherMessage {
    pub fn unpack<T: DeserializeOwned>(&self) -> Result<T, OtherVersion> {
        let content = self.decompress().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        content.ok_or(OtherVersion { rank: self.rank })
    }

    fn decompress(&self) -> Option<Vec<u8>> {
        let (size, body) = lz4_flex::block::uncompressed_size(self.bytes.strip_prefix(VERSION)?).ok()?;
        if size > MAX_UNPACKED_BYTES {
            return None;
        }
        lz4_flex::block::decompress(body, size).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_versions_messages_unpack() {
        let unpack = |bytes: &[u8]| GatherMessage { rank: 7, bytes: bytes.into() }.unpack::<String>();
        let valid = pack(&"rail".repeat(99)).unwrap();
        assert_eq!(unpack(&valid).unwrap(), "rail".repeat(99));
        let older = [b"\x050.0.9\0", &valid[VERSION.len()..]].concat();
        let huge = [VERSION, &[255, 255, 255, 255, 0]].concat();
        for bytes in [&older[..], &huge, &valid[..valid.len() - 3], &[]] {
            assert!(unpack(bytes).unwrap_err().to_string().starts_with("task 7 runs another version"));
        }
    }
}
