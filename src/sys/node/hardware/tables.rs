//! A port's GIDs and P_Keys. The tables have hundreds of slots, and are filled from the start.

use std::net::Ipv6Addr;

use fabric_check_core::transport::addressing::{FULL_MEMBER, Gid};

use crate::sys::node::rooted::Rooted;

/// Addresses that come and go leave holes. After this many in a row, the rest is taken to be empty.
const LONGEST_HOLE: u32 = 16;

/// The filled slots of a table, in order.
fn filled<T>(read: impl Fn(u32) -> Option<T>) -> Vec<(u32, T)> {
    let (mut slots, mut index) = (Vec::<(u32, T)>::new(), 0);
    while index <= slots.last().map_or(0, |last| last.0) + LONGEST_HOLE {
        slots.extend(read(index).map(|value| (index, value)));
        index += 1;
    }
    slots
}

/// The filled slots, with any of `pinned` that is filled.
pub fn gid_table(port: &Rooted, pinned: &[u32]) -> Vec<Gid> {
    let gid = |index: u32| {
        // An empty slot is all zeros, or on older kernels just the link-local prefix.
        let value: Ipv6Addr = port.join(format!("gids/{index}")).parsed()?;
        let roce_v2 =
            || port.join(format!("gid_attrs/types/{index}")).text().is_some_and(|it| it == "RoCE v2");
        (![0, 0xfe80 << 112].contains(&value.to_bits())).then(|| Gid { index, value, roce_v2: roce_v2() })
    };
    let mut table: Vec<_> =
        filled(gid).into_iter().map(|slot| slot.1).chain(pinned.iter().filter_map(|&it| gid(it))).collect();
    table.sort_by_key(|gid| gid.index);
    table.dedup();
    table
}

/// Up to the last key, with zero in each hole. It is empty only if the table cannot be read.
pub fn partition_table(port: &Rooted) -> Vec<u16> {
    let key = |index: u32| {
        u16::from_str_radix(port.join(format!("pkeys/{index}")).text()?.trim_start_matches("0x"), 16).ok()
    };
    let mut table = Vec::from_iter(key(0).map(|_| 0));
    for (index, key) in filled(|index| key(index).filter(|key| key & !FULL_MEMBER != 0)) {
        table.resize(index as usize, 0);
        table.push(key);
    }
    table
}
