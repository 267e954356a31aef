//! A link between two ports, and rings of links.

use serde::{Deserialize, Serialize};

use super::port_ref::{PortMemory, PortRef};

/// `from` writes to `to` and reads from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Link<T = PortRef> {
    pub from: T,
    pub to: T,
}

impl<T: Copy + PartialEq> Link<T> {
    pub fn partner_of(self, end: T) -> T {
        if self.from == end { self.to } else { self.from }
    }

    pub fn touches(self, end: T) -> bool {
        self.from == end || self.to == end
    }

    /// A loopback link has only one distinct end.
    pub fn distinct_ends(self) -> impl Iterator<Item = T> {
        [self.from, self.to].into_iter().take(1 + usize::from(self.from != self.to))
    }

    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

impl<T: Copy + Ord> Link<T> {
    /// The same value for both directions of a link.
    pub fn undirected(self) -> Self {
        self.min(self.reversed())
    }
}

impl Link {
    pub fn in_host_memory(self) -> Link<PortMemory> {
        Link { from: self.from.host(), to: self.to.host() }
    }
}

impl Link<PortMemory> {
    pub fn port_refs(self) -> Link {
        Link { from: self.from.port_ref, to: self.to.port_ref }
    }

    pub fn is_host(self) -> bool {
        self.from.is_host() && self.to.is_host()
    }
}

/// Links each member to the one `stride` positions after it, wrapping around at the end.
pub fn ring<T: Copy>(members: &[T], stride: usize) -> impl Iterator<Item = Link<T>> {
    let link = move |(index, &from)| Link { from, to: members[(index + stride) % members.len()] };
    members.iter().enumerate().map(link)
}
