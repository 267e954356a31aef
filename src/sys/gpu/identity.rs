//! Which of a runtime's devices is the GPU at a PCI address. Ordinals cannot tell, since variables such
//! as `CUDA_VISIBLE_DEVICES` renumber them.
#![forbid(unsafe_code)]

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    /// Runtimes differ from sysfs in case and in the domain's width.
    fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            device: byte(device)?,
            function: byte(function)?,
        })
    }
}

/// The form is that of sysfs.
impl fmt::Display for PciAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

/// Returns the first device with the address `pci`, or else the first that is a partition of that GPU.
///
/// AMD's driver puts a partition's number where the function goes, which gives an address that
/// no PCI function has. MIG instances give their parent's address.
pub fn find<Ordinal: Copy>(
    pci: &str,
    visible: &[(Ordinal, String)],
    is_pci_function: impl Fn(&str) -> bool,
) -> Option<Ordinal> {
    let wanted = PciAddress::parse(pci)?;
    let is_partition = |address: PciAddress| {
        PciAddress { function: wanted.function, ..address } == wanted
            && !is_pci_function(&address.to_string())
    };
    first_match(visible, |address| address == wanted).or_else(|| first_match(visible, is_partition))
}

fn first_match<Ordinal: Copy>(
    visible: &[(Ordinal, String)],
    matches: impl Fn(PciAddress) -> bool,
) -> Option<Ordinal> {
    let (ordinal, _) =
        visible.iter().find(|(_, address)| PciAddress::parse(address).is_some_and(&matches))?;
    Some(*ordinal)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ordinal(pci: &str, visible: &[&str], sysfs: &[&str]) -> Option<usize> {
        let visible: Vec<_> = visible.iter().map(ToString::to_string).enumerate().collect();
        find(pci, &visible, |address| sysfs.contains(&address))
    }

    #[test]
    fn case_and_the_domains_width_do_not_matter() {
        assert_eq!(ordinal("0000:cb:00.0", &["0000:19:00.0", "0000:CB:00.0"], &[]), Some(1));
        assert_eq!(ordinal("0009:01:00.0", &["00000008:01:00.0", "00000009:01:00.0"], &[]), Some(1));
    }

    #[test]
    fn a_five_digit_domain_is_not_its_last_four() {
        assert_eq!(ordinal("10000:01:00.0", &["0000:01:00.0", "00010000:01:00.0"], &[]), Some(1));
        assert_eq!(ordinal("0000:01:00.0", &["10000:01:00.0"], &[]), None);
    }

    #[test]
    fn the_first_of_several_instances_is_taken() {
        assert_eq!(ordinal("0000:1b:00.0", &["0000:0c:00.0", "0000:1b:00.0", "0000:1b:00.0"], &[]), Some(1));
    }

    #[test]
    fn a_partition_stands_for_its_gpu_and_a_real_function_does_not() {
        let visible = ["0000:0c:00.3", "0000:1B:00.1", "0000:1B:00.2"];
        assert_eq!(ordinal("0000:1b:00.0", &visible, &[]), Some(1));
        assert_eq!(ordinal("0000:1b:00.0", &visible, &["0000:1b:00.1"]), Some(2));
        assert_eq!(ordinal("0000:1b:00.0", &visible, &["0000:1b:00.1", "0000:1b:00.2"]), None);
        assert_eq!(ordinal("0000:1b:00.2", &visible, &["0000:1b:00.2"]), Some(2));
    }

    #[test]
    fn a_malformed_address_matches_nothing() {
        assert_eq!(ordinal("0000:1b:00.0", &["", "N/A", "0000:1b:00", "0000:1b:00.0"], &[]), Some(3));
        assert_eq!(ordinal("", &[""], &[]), None);
    }
}
