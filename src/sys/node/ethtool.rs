//! Reads a transceiver's memory by the request of `linux/ethtool_netlink.h`, which takes CAP_NET_ADMIN.

use fabric_check_core::inspect::transceiver::{self, Field};
use fabric_check_core::model::cable_records::Transceiver;

use super::netlink::{ask_family, attribute, find};

const GENL_ID_CTRL: u16 = 0x10;
const CTRL_CMD_GETFAMILY: u8 = 3;
const CTRL_ATTR_FAMILY_ID: u16 = 1;
const CTRL_ATTR_FAMILY_NAME: u16 = 2;
const NLA_F_NESTED: u16 = 0x8000;

const ETHTOOL_MSG_MODULE_EEPROM_GET: u8 = 31;
const ETHTOOL_A_HEADER_DEV_NAME: u16 = 2;
const ETHTOOL_A_MODULE_EEPROM_HEADER: u16 = 1;
const ETHTOOL_A_MODULE_EEPROM_OFFSET: u16 = 2;
const ETHTOOL_A_MODULE_EEPROM_LENGTH: u16 = 3;
const ETHTOOL_A_MODULE_EEPROM_PAGE: u16 = 4;
const ETHTOOL_A_MODULE_EEPROM_I2C_ADDRESS: u16 = 6;
const ETHTOOL_A_MODULE_EEPROM_DATA: u16 = 7;

/// Whatever the kernel or the driver does not give is unknown.
pub fn transceiver(interface: &str) -> Transceiver {
    let family = family();
    transceiver::read(|field| {
        let answer = ask_family(family?, ETHTOOL_MSG_MODULE_EEPROM_GET, &request(interface, field)?)?;
        find(&answer, ETHTOOL_A_MODULE_EEPROM_DATA).map(Vec::from)
    })
}

fn family() -> Option<u16> {
    let answer =
        ask_family(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, &attribute(CTRL_ATTR_FAMILY_NAME, b"ethtool\0")?)?;
    find(&answer, CTRL_ATTR_FAMILY_ID)?.first_chunk().copied().map(u16::from_ne_bytes)
}

fn request(interface: &str, field: Field) -> Option<Vec<u8>> {
    let name = attribute(ETHTOOL_A_HEADER_DEV_NAME, format!("{interface}\0").as_bytes())?;
    let attributes = [
        attribute(ETHTOOL_A_MODULE_EEPROM_HEADER | NLA_F_NESTED, &name)?,
        attribute(ETHTOOL_A_MODULE_EEPROM_OFFSET, &u32::from(field.offset).to_ne_bytes())?,
        attribute(ETHTOOL_A_MODULE_EEPROM_LENGTH, &u32::from(field.length).to_ne_bytes())?,
        attribute(ETHTOOL_A_MODULE_EEPROM_PAGE, &[field.page])?,
        attribute(ETHTOOL_A_MODULE_EEPROM_I2C_ADDRESS, &[field.i2c_address])?,
    ];
    Some(attributes.concat())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_constants_are_those_of_the_kernels_headers() {
        macro_rules! assertions {
            ($($name:ident)*) => { [$(format!("_Static_assert({} == {}, \"\");", stringify!($name), $name)),*] };
        }
        let assertions = assertions!(
            GENL_ID_CTRL CTRL_CMD_GETFAMILY CTRL_ATTR_FAMILY_ID CTRL_ATTR_FAMILY_NAME NLA_F_NESTED
            ETHTOOL_MSG_MODULE_EEPROM_GET ETHTOOL_A_HEADER_DEV_NAME ETHTOOL_A_MODULE_EEPROM_HEADER
            ETHTOOL_A_MODULE_EEPROM_OFFSET ETHTOOL_A_MODULE_EEPROM_LENGTH ETHTOOL_A_MODULE_EEPROM_PAGE
            ETHTOOL_A_MODULE_EEPROM_I2C_ADDRESS ETHTOOL_A_MODULE_EEPROM_DATA
        );
        let headers = "#include <linux/genetlink.h>\n#include <linux/ethtool_netlink.h>";
        let mut compiler =
            Command::new("cc").args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        writeln!(compiler.stdin.take().unwrap(), "{headers}\n{}", assertions.join("\n")).unwrap();
        assert!(compiler.wait().unwrap().success());
    }

    #[test]
    fn an_interface_without_a_transceiver_gives_nothing() {
        assert_eq!(transceiver("lo"), Transceiver::default());
    }
}
