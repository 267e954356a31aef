//! An interface's PFC and DSCP mapping, by the netlink request of `linux/dcbnl.h`. Any user may ask.

use fabric_check_core::inspect::facts::Qos;
use fabric_check_core::inspect::vendor_tools::priorities_in_bitmap;

use crate::sys::node::netlink::{self, attribute, attributes, find};

/// Every message starts with a `dcbmsg`.
const HEADER: [u8; 4] = [0, DCB_CMD_IEEE_GET, 0, 0];

const DCB_CMD_IEEE_GET: u8 = 21;
const DCB_ATTR_IFNAME: u16 = 1;
const DCB_ATTR_IEEE: u16 = 13;
const DCB_ATTR_IEEE_PFC: u16 = 2;
const DCB_ATTR_IEEE_APP_TABLE: u16 = 3;
const SELECTOR_DSCP: u8 = 5;

/// Returns `None` if the driver does not support the request.
pub fn query(interface: &str) -> Option<Qos> {
    let name = attribute(DCB_ATTR_IFNAME, format!("{interface}\0").as_bytes())?;
    parse(netlink::ask(libc::RTM_GETDCB, &message(&name)).first()?)
}

fn message(attributes: &[u8]) -> Vec<u8> {
    [&HEADER, attributes].concat()
}

/// The DSCP value and its priority in a `dcb_app` entry. Entries with other selectors give `None`.
fn dscp_priority(entry: &[u8]) -> Option<(u8, u8)> {
    let &[SELECTOR_DSCP, priority, first, second] = entry else { return None };
    let dscp = u8::try_from(u16::from_ne_bytes([first, second])).ok().filter(|&dscp| dscp < 64)?;
    Some((dscp, priority))
}

fn parse(reply: &[u8]) -> Option<Qos> {
    let ieee = find(reply.get(HEADER.len()..)?, DCB_ATTR_IEEE)?;
    let app_table = find(ieee, DCB_ATTR_IEEE_APP_TABLE).unwrap_or_default();
    Some(Qos {
        // The second byte of `ieee_pfc` has a bit for each priority.
        pfc: find(ieee, DCB_ATTR_IEEE_PFC)
            .and_then(|pfc| pfc.get(1))
            .map(|&enabled| priorities_in_bitmap(enabled)),
        dscp: attributes(app_table).filter_map(|(_, entry)| dscp_priority(entry)).collect(),
        ..Qos::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_gives_pfc_and_the_dscp_entries_only_and_no_part_of_one_panics() {
        let entry = |selector, priority, protocol: u16| {
            attribute(1, &[[selector, priority], protocol.to_ne_bytes()].concat()).unwrap()
        };
        let table = [entry(5, 3, 26), entry(5, 6, 48), entry(3, 5, 18), entry(5, 1, 4791)].concat();
        let ieee =
            [attribute(2, &[8, 0b1000, 0, 0]), attribute(3 | 0x8000, &table)].map(Option::unwrap).concat();
        let reply = message(&[attribute(1, b"eth10\0"), attribute(13, &ieee)].map(Option::unwrap).concat());
        let qos = parse(&reply).unwrap();
        assert_eq!((qos.pfc, qos.dscp), (Some(vec![3]), [(26, 3), (48, 6)].into()));
        assert!((0..reply.len()).all(|length| parse(&reply[..length]).is_none()));
    }

    #[test]
    fn the_kernels_refusal_is_no_answer() {
        assert_eq!(query("lo"), None);
    }
}
