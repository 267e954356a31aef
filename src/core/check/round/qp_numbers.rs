//! The encoding of a list of queue pairs' numbers, which every node of the step receives.
//!
//! A NIC numbers its queue pairs nearly in sequence, so a difference takes one byte where a number takes three.

use std::mem;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<S: Serializer>(numbers: &[u32], output: S) -> Result<S::Ok, S::Error> {
    let mut last = 0;
    let difference = |&number: &u32| number.wrapping_sub(mem::replace(&mut last, number)).cast_signed();
    numbers.iter().map(difference).collect::<Vec<_>>().serialize(output)
}

pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u32>, D::Error> {
    let mut last = 0u32;
    let number = |difference| {
        last = last.wrapping_add_signed(difference);
        last
    };
    Ok(Vec::deserialize(input)?.into_iter().map(number).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_travel_unchanged_in_any_order() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Numbers(#[serde(with = "super")] Vec<u32>);

        let numbers = Numbers(vec![0xff_fffe, 0xff_ffff, 2, 0, u32::MAX]);
        assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&numbers).unwrap()), Ok(numbers));
    }
}
