//! A port's GIDs and P_Keys. The tables have hundreds of slots, and are filled from the start.

use std::net::Ipv6Addr;

use fabric_check_core::transport::addressing::PKEY_FULL_MEMBER;
use fabric_check_core::transport::gid::Gid;

use crate::sys::node::rooted::RootedPath;

/// Addresses that come and go leave holes. After this many in a row, the rest is taken to be empty.
const LONGEST_HOLE: u32 = 16;

/// The filled slots of a table, in order.
fn filled<T>(read: impl Fn(u32) -> Option<T>) -> Vec<(u32, T)> {
    let mut slots: Vec<(u32, T)> = Vec::new();
    let mut index = 0;
    while index <= slots.last().map_or(0, |&(last_filled, _)| last_filled) + LONGEST_HOLE {
        slots.extend(read(index).map(|value| (index, value)));
        index += 1;
    }
    slots
}

/// The filled slots. A slot in `pinned` is read even if it lies beyond a long hole.
pub fn gid_table(port: &RootedPath, pinned: &[u32]) -> Vec<Gid> {
    let gid = |index: u32| {
        // An empty slot is all zeros, or on older kernels just the link-local prefix.
        let value: Ipv6Addr = port.join(format!("gids/{index}")).parsed()?;
        if [0, 0xfe80 << 112].contains(&value.to_bits()) {
            return None;
        }
        let gid_type = port.join(format!("gid_attrs/types/{index}")).text();
        Some(Gid { index, value, roce_v2: gid_type.as_deref() == Some("RoCE v2") })
    };
    let mut table: Vec<_> = filled(gid).into_iter().map(|(_, gid)| gid).collect();
    table.extend(pinned.iter().copied().filter_map(gid));
    table.sort_by_key(|gid| gid.index);
    table.dedup();
    table
}

/// The P_Keys up to the last valid one, with zero in each hole. The result is empty only if the table is unreadable.
pub fn partition_table(port: &RootedPath) -> Vec<u16> {
    let key = |index: u32| {
        u16::from_str_radix(port.join(format!("pkeys/{index}")).text()?.trim_start_matches("0x"), 16).ok()
    };
    let mut table = if key(0).is_some() { vec![0] } else { Vec::new() };
    for (index, key) in filled(|index| key(index).filter(|key| key & !PKEY_FULL_MEMBER != 0)) {
        table.resize(index as usize, 0);
        table.push(key);
    }
    table
}
