//! The values that prove a write with immediate, a send and a fetch-and-add. Both ends derive them from their seeds.

use super::payload::pattern;

pub fn immediate(sender_seed: u64) -> u32 {
    (addend(sender_seed) >> 32) as u32
}

/// The addend fills all 64 bits, so that the sum has carries. It is never zero.
pub fn addend(sender_seed: u64) -> u64 {
    pattern(!sender_seed, 8).into_iter().fold(0, |word, byte| word << 8 | u64::from(byte)) | 1
}

/// Some NICs reply in the network's byte order, and the libraries that drive them swap the bytes.
pub fn is_old_value(counter: [u8; 8], reply: [u8; 8]) -> bool {
    [u64::from_le_bytes(reply), u64::from_be_bytes(reply)].contains(&u64::from_le_bytes(counter))
}

/// The responder's NIC may likewise keep its counter in either byte order.
pub fn is_sum(old: [u8; 8], addend: u64, new: [u8; 8]) -> bool {
    [u64::from_le_bytes, u64::from_be_bytes].iter().any(|read| read(old).wrapping_add(addend) == read(new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_may_have_either_byte_order_and_must_be_added_to_exactly_once() {
        let (old, addend) = (0xfedc_ba98_7654_3210_u64, addend(7));
        for bytes in [u64::to_le_bytes, u64::to_be_bytes] {
            let after = |times: u64| bytes(old.wrapping_add(addend.wrapping_mul(times)));
            assert_eq!([0, 1, 2].map(|times| is_sum(bytes(old), addend, after(times))), [false, true, false]);
            assert!(is_old_value(old.to_le_bytes(), after(0)) && !is_old_value(old.to_le_bytes(), after(1)));
        }
    }
}
