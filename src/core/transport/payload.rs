//! The bytes that prove a transfer.

/// Returns SplitMix64's stream, which differs with every seed, so stale or misplaced data never matches.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let words = (1u64..).map(|position| {
        let mut word = seed.wrapping_add(position.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ (word >> 31)
    });
    words.flat_map(u64::to_le_bytes).take(length).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_word_repeats_within_or_between_patterns() {
        let both = [pattern(0, 32768), pattern(1, 32768)].concat();
        assert_eq!(both.chunks(8).collect::<HashSet<_>>().len(), 8192);
        assert_eq!(pattern(1, 13), both[32768..][..13]);
    }
}
