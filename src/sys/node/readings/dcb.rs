//! An interface's PFC and DSCP mapping, by the netlink request of `linux/dcbnl.h`. Any user may ask.
//!
//! It is framed by hand, because one fixed request takes less code than a netlink crate needs for a new family.

use std::os::fd::AsRawFd;

use fabric_check_core::inspect::facts::Qos;
use fabric_check_core::inspect::vendor_tools::priorities_in_bitmap;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

const NLM_F_REQUEST: u16 = 1;
const NLA_TYPE_MASK: u16 = 0x3fff;
/// Every message starts with a `nlmsghdr` and a `dcbmsg`.
const HEADER_BYTES: usize = 16 + 4;
const DCB_CMD_IEEE_GET: u8 = 21;
const DCB_ATTR_IFNAME: u16 = 1;
const DCB_ATTR_IEEE: u16 = 13;
const DCB_ATTR_IEEE_PFC: u16 = 2;
const DCB_ATTR_IEEE_APP_TABLE: u16 = 3;
const SELECTOR_DSCP: u8 = 5;

/// Returns `None` if the driver does not support the request.
pub fn query(interface: &str) -> Option<Qos> {
    let netlink =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)
            .ok()?;
    send(netlink.as_raw_fd(), &request(interface)?, MsgFlags::empty()).ok()?;
    // The kernel has answered by the time that `send` returns.
    let mut reply = vec![0; 16 << 10];
    let length = recv(netlink.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT).ok()?;
    parse(&reply[..length])
}

fn attribute(kind: u16, body: &[u8]) -> Option<Vec<u8>> {
    let length = u16::try_from(4 + body.len()).ok()?;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), body].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    Some(bytes)
}

fn message(attributes: &[u8]) -> Option<Vec<u8>> {
    let length = u32::try_from(HEADER_BYTES + attributes.len()).ok()?.to_ne_bytes();
    let kind = libc::RTM_GETDCB.to_ne_bytes();
    let flags = NLM_F_REQUEST.to_ne_bytes();
    let sequence_and_port = [0; 8];
    let dcbmsg = [0, DCB_CMD_IEEE_GET, 0, 0];
    Some([&length[..], &kind, &flags, &sequence_and_port, &dcbmsg, attributes].concat())
}

fn request(interface: &str) -> Option<Vec<u8>> {
    message(&attribute(DCB_ATTR_IFNAME, format!("{interface}\0").as_bytes())?)
}

fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let length = usize::from(u16::from_ne_bytes(*length));
        let kind = u16::from_ne_bytes(*rest.first_chunk()?) & NLA_TYPE_MASK;
        let body = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body))
    })
}

fn find(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(kind, body)| (kind == wanted).then_some(body))
}

/// The DSCP value and its priority in a `dcb_app` entry. Entries with other selectors give `None`.
fn dscp_priority(entry: &[u8]) -> Option<(u8, u8)> {
    let &[SELECTOR_DSCP, priority, first, second] = entry else { return None };
    let dscp = u8::try_from(u16::from_ne_bytes([first, second])).ok().filter(|&dscp| dscp < 64)?;
    Some((dscp, priority))
}

fn parse(reply: &[u8]) -> Option<Qos> {
    // The kernel refuses with a message of another type.
    if reply.get(4..6)? != libc::RTM_GETDCB.to_ne_bytes() {
        return None;
    }
    let ieee = find(reply.get(HEADER_BYTES..)?, DCB_ATTR_IEEE)?;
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
        let reply =
            message(&[attribute(1, b"eth10\0"), attribute(13, &ieee)].map(Option::unwrap).concat()).unwrap();
        let qos = parse(&reply).unwrap();
        assert_eq!((qos.pfc, qos.dscp), (Some(vec![3]), [(26, 3), (48, 6)].into()));
        assert!((0..reply.len()).all(|length| parse(&reply[..length]).is_none()));
    }

    #[test]
    fn the_kernels_refusal_is_no_answer() {
        assert_eq!(query("lo"), None);
    }
}
