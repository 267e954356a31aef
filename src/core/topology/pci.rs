//! A PCI function's place in its node.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub address: String,
    /// `vendor << 16 | device`; 0 if unknown.
    pub model: u32,
    pub numa: Option<u32>,
    /// Its root bus, each bridge below that, and itself.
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

impl Function {
    /// Sorts by address, although a domain may have more than four digits.
    pub fn order(&self) -> (usize, &str) {
        (self.address.len(), &self.address)
    }

    /// The address without the function's number, and that number.
    pub fn slot(&self) -> (&str, &str) {
        self.address.split_once('.').unwrap_or((&self.address, ""))
    }

    /// Where the deepest hop that the two share is in each path. Hops are matched by name, since a
    /// topology file lists fewer of them than sysfs.
    pub fn junction(&self, other: &Self) -> Option<(usize, usize)> {
        self.path.iter().enumerate().rev().find_map(|(here, hop)| {
            Some((here, other.path.iter().position(|theirs| theirs.name == hop.name)?))
        })
    }

    /// The lanes that both ends of its own link have. A link that has degraded does not change this.
    pub fn wired_width(&self) -> Option<u8> {
        self.path.iter().rev().take(2).filter_map(|hop| hop.link.max_width).min()
    }
}

/// The number that starts `16.0 GT/s PCIe` or `400 Gb/sec (4X NDR)`. Zero means unknown.
pub fn leading_quantity(text: &str) -> Option<f32> {
    let digits = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    digits.parse().ok().filter(|number: &f32| number.is_normal())
}

/// Virtual functions report no lanes, and a device that has left the bus reports 63 or 255.
pub fn lanes(text: &str) -> Option<u8> {
    text.parse().ok().filter(|lanes| (1..=32).contains(lanes))
}
