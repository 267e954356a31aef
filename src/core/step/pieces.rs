//! A large value as compressed JSON, cut into pieces that survive srun's standard output, which mixes the tasks' lines.

use std::io::{BufReader, BufWriter};

use base64::prelude::{BASE64_STANDARD, Engine};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Slurm keeps a line whole only up to 1024 bytes, and a line also holds a node's name. This is a multiple of three,
/// so that base64 pads only the last piece.
const PIECE_BYTES: usize = 510;

/// The JSON of a large step's report would take tens of megabytes, so it is compressed as it is written.
pub fn compress(value: &impl Serialize) -> Vec<u8> {
    let frame = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), Vec::new());
    let mut writer = BufWriter::new(frame);
    let written = serde_json::to_writer(&mut writer, value).ok();
    written.and_then(|()| writer.into_inner().ok()?.finish().ok()).unwrap_or_default()
}

pub fn expand<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_reader(BufReader::new(FrameDecoder::new(bytes))).ok()
}

pub fn split(value: &impl Serialize) -> Vec<String> {
    compress(value).chunks(PIECE_BYTES).map(|piece| BASE64_STANDARD.encode(piece)).collect()
}

pub fn read<T: DeserializeOwned>(joined: &str) -> Option<T> {
    expand(&BASE64_STANDARD.decode(joined).ok()?)
}
