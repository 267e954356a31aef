//! Finds the serial number and the received optical power in a transceiver's memory, by SFF-8472, SFF-8636 or CMIS.

use crate::model::cable_records::Transceiver;

/// Some bytes of a transceiver's memory. They lie within one half of a page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field {
    pub i2c_address: u8,
    pub page: u8,
    pub offset: u8,
    pub length: u8,
}

const fn field(page: u8, offset: u8, length: u8) -> Field {
    Field { i2c_address: 0x50, page, offset, length }
}

const IDENTIFIER: Field = field(0, 0, 1);

struct MemoryMap {
    serial: Field,
    /// Each lane's power takes two bytes, in tenths of a microwatt.
    power: Field,
    /// The byte that says whether `power` means anything, and the test of it.
    optics: (Field, fn(u8) -> bool),
}

const SFF_8472: MemoryMap = MemoryMap {
    serial: field(0, 0x44, 16),
    power: Field { i2c_address: 0x51, ..field(0, 0x68, 2) },
    // The module has diagnostics, and calibrates them itself.
    optics: (field(0, 0x5c, 1), |monitoring| monitoring & 0x60 == 0x60),
};

const SFF_8636: MemoryMap = MemoryMap {
    serial: field(0, 0xc4, 16),
    power: field(0, 0x22, 8),
    // The technologies from 10 on are copper.
    optics: (field(0, 0x93, 1), |technology| technology >> 4 < 10),
};

const CMIS: MemoryMap = MemoryMap {
    serial: field(0, 0xa6, 16),
    power: field(0x11, 0xba, 16),
    // A passive cable has flat memory, and so no page of lanes.
    optics: (field(0, 2, 1), |status| status & 0x80 == 0),
};

/// Each read crosses a slow bus, so only the fields that matter are read.
pub fn read(read_field: impl Fn(Field) -> Option<Vec<u8>>) -> Transceiver {
    let byte = |field| read_field(field)?.first().copied();
    // SFF-8024 lists the identifiers.
    let map = match byte(IDENTIFIER) {
        Some(0x03) => SFF_8472,
        Some(0x0c | 0x0d | 0x11) => SFF_8636,
        Some(0x18 | 0x19 | 0x1b | 0x1e..=0x20) => CMIS,
        _ => return Transceiver::default(),
    };
    let (flags, has_optics) = map.optics;
    Transceiver {
        serial: read_field(map.serial).map(|bytes| String::from_utf8_lossy(&bytes).trim().into()),
        rx_power_dbm: byte(flags)
            .filter(|&flags| has_optics(flags))
            .and_then(|_| weakest(&read_field(map.power)?)),
    }
}

/// The link is up, so a lane without light is one that it does not use.
fn weakest(lanes: &[u8]) -> Option<f32> {
    let lanes = lanes.as_chunks().0.iter().map(|&lane| u16::from_be_bytes(lane));
    let least = lanes.filter(|power| (2..u16::MAX).contains(power)).min()?;
    Some((100.0 * (f32::from(least) / 10_000.0).log10()).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is an I2C address, a page, an offset and the bytes there. All other memory is zero.
    fn module(entries: &[(u8, u8, usize, &[u8])]) -> (Option<String>, Option<f32>) {
        let read = read(|Field { i2c_address, page, offset, length }| {
            let range = usize::from(offset)..usize::from(offset) + usize::from(length);
            // The kernel refuses any other read.
            assert!(range.start / 128 == (range.end - 1) / 128 && (page == 0 || offset >= 128));
            let mut memory = [0; 256];
            for &(_, _, at, bytes) in entries.iter().filter(|entry| (entry.0, entry.1) == (i2c_address, page))
            {
                memory[at..at + bytes.len()].copy_from_slice(bytes);
            }
            Some(memory[range].into())
        });
        (read.serial, read.rx_power_dbm)
    }

    const SERIAL: &[u8] = b"MT2231          ";
    /// 1 mW, 0.5 mW and a dark lane.
    const LANES: &[u8] = &[0x27, 0x10, 0x13, 0x88, 0, 1];

    #[test]
    fn each_kind_of_optics_gives_its_serial_and_its_weakest_lit_lane() {
        let expected = (Some("MT2231".into()), Some(-3.0));
        assert_eq!(module(&[(0x50, 0, 0, &[0x11]), (0x50, 0, 196, SERIAL), (0x50, 0, 34, LANES)]), expected);
        assert_eq!(
            module(&[(0x50, 0, 0, &[0x19]), (0x50, 0, 166, SERIAL), (0x50, 17, 186, LANES)]),
            expected
        );
        let sfp = [
            (0x50, 0, 0, &[3][..]),
            (0x50, 0, 68, SERIAL),
            (0x50, 0, 92, &[0x68]),
            (0x51, 0, 104, &LANES[2..]),
        ];
        assert_eq!(module(&sfp), expected);
    }

    #[test]
    fn copper_has_no_power_and_an_unknown_module_has_nothing() {
        let qsfp = [
            (0x50, 0, 0, &[0x11][..]),
            (0x50, 0, 196, SERIAL),
            (0x50, 0, 34, LANES),
            (0x50, 0, 147, &[0xa0]),
        ];
        let osfp = [(0x50, 0, 0, &[0x19, 0, 0x80][..]), (0x50, 0, 166, SERIAL), (0x50, 17, 186, LANES)];
        assert_eq!(
            [module(&qsfp), module(&osfp)],
            [(Some("MT2231".into()), None), (Some("MT2231".into()), None)]
        );
        assert_eq!(module(&[(0x50, 0, 0, &[0x7f]), (0x50, 0, 196, SERIAL)]), (None, None));
        assert_eq!(read(|_| None), Transceiver::default());
    }
}
