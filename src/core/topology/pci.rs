//! Where a PCI function sits in its node's PCI tree.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PciFunction {
    pub address: String,
    /// `vendor << 16 | device`; 0 if unknown.
    pub model: u32,
    pub numa: Option<u32>,
    /// The path starts at the root bus, passes each bridge, and ends at the function.
    pub path: Vec<Hop>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hop {
    pub name: String,
    pub link: PcieLink,
}

/// Speeds are in GT/s.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PcieLink {
    pub speed: Option<f32>,
    pub width: Option<u8>,
    pub max_speed: Option<f32>,
    pub max_width: Option<u8>,
}

impl PciFunction {
    /// The length comes first because a PCI domain may have more than four digits.
    pub fn sort_key(&self) -> (usize, &str) {
        (self.address.len(), &self.address)
    }

    /// Returns the `1` of `0000:18:00.1`.
    pub fn number(&self) -> &str {
        self.address.split_once('.').map_or("", |(_, number)| number)
    }

    /// Returns the hop's index in this path and in the other's. Hops are matched by name, since a
    /// topology file lists fewer of them than sysfs.
    pub fn deepest_shared_hop(&self, other: &Self) -> Option<(usize, usize)> {
        self.path.iter().enumerate().rev().find_map(|(depth, hop)| {
            Some((depth, other.path.iter().position(|theirs| theirs.name == hop.name)?))
        })
    }

    /// Counts the lanes that both ends of the function's own link have. A link that has degraded does not change this.
    pub fn wired_width(&self) -> Option<u8> {
        self.path.iter().rev().take(2).filter_map(|hop| hop.link.max_width).min()
    }
}

/// Reads the number that starts `16.0 GT/s PCIe` or `400 Gb/sec (4X NDR)`. Zero means unknown.
pub fn leading_number(text: &str) -> Option<f32> {
    let digits = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    digits.parse().ok().filter(|number: &f32| number.is_normal())
}

/// Reads a link's width. Virtual functions report no lanes, and a device that has left the bus reports 63 or 255.
pub fn parse_width(text: &str) -> Option<u8> {
    text.parse().ok().filter(|lanes| (1..=32).contains(lanes))
}
