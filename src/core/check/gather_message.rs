//! A task's contribution to an all-gather, as it travels.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Starts every contribution. Two versions could decide differently, even if they understood each other.
/// The first byte changes with the layout of any message between probes.
const VERSION: &[u8] = concat!("\x06", env!("CARGO_PKG_VERSION"), "\0").as_bytes();
/// Far more than the largest node has to say.
const MAX_SIZE: usize = 16 << 20;

/// Compressed, since a node says much the same of each of its ports, and every node receives it.
pub fn pack(content: &impl Serialize) -> Result<Vec<u8>, postcard::Error> {
    Ok([VERSION, &lz4_flex::block::compress_prepend_size(&postcard::to_stdvec(content)?)].concat())
}

/// As it has arrived. It is many times smaller than its content.
pub struct GatherMessage {
    pub rank: usize,
    pub bytes: Vec<u8>,
}

impl GatherMessage {
    pub fn unpack<T: DeserializeOwned>(&self) -> Result<T, String> {
        let content = || {
            let (size, body) = lz4_flex::block::uncompressed_size(self.bytes.strip_prefix(VERSION)?).ok()?;
            postcard::from_bytes(
                &lz4_flex::block::decompress(body, Some(size).filter(|&it| it <= MAX_SIZE)?).ok()?,
            )
            .ok()
        };
        content().ok_or_else(|| {
            format!("task {} runs another version of fabric-check; install one everywhere", self.rank)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_versions_parcels_open() {
        let open = |bytes: &[u8]| GatherMessage { rank: 7, bytes: bytes.into() }.unpack::<String>();
        let sound = pack(&"rail".repeat(99)).unwrap();
        assert_eq!(open(&sound).unwrap(), "rail".repeat(99));
        let older = [b"\x050.0.9\0", &sound[VERSION.len()..]].concat();
        let huge = [VERSION, &[255, 255, 255, 255, 0]].concat();
        for bytes in [&older[..], &huge, &sound[..sound.len() - 3], &[]] {
            assert!(open(bytes).unwrap_err().starts_with("task 7 runs another version"));
        }
    }
}
