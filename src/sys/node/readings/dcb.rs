//! An interface's PFC and DSCP mapping, by the netlink request of `linux/dcbnl.h`. Any user may ask.

use std::os::fd::AsRawFd;

use fabric_check_core::inspect::facts::Qos;
use fabric_check_core::inspect::vendor_tools::priorities;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

const NLM_F_REQUEST: u16 = 1;
const NLA_TYPE_MASK: u16 = 0x3fff;
/// `nlmsghdr` and `dcbmsg`.
const HEADERS: usize = 16 + 4;
const DCB_CMD_IEEE_GET: u8 = 21;
const DCB_ATTR_IFNAME: u16 = 1;
const DCB_ATTR_IEEE: u16 = 13;
const DCB_ATTR_IEEE_PFC: u16 = 2;
const DCB_ATTR_IEEE_APP_TABLE: u16 = 3;
const SELECTOR_DSCP: u8 = 5;

/// `None` if the driver does not answer this.
pub fn ask(interface: &str) -> Option<Qos> {
    let link =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)
            .ok()?;
    send(link.as_raw_fd(), &request(interface)?, MsgFlags::empty()).ok()?;
    // The kernel has answered by the time that `send` returns.
    let mut reply = vec![0; 16 << 10];
    let length = recv(link.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT).ok()?;
    parse(&reply[..length])
}

fn attribute(kind: u16, body: &[u8]) -> Option<Vec<u8>> {
    let length = u16::try_from(4 + body.len()).ok()?;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), body].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    Some(bytes)
}

fn message(attributes: &[u8]) -> Option<Vec<u8>> {
    let length = u32::try_from(HEADERS + attributes.len()).ok()?.to_ne_bytes();
    let (kind, flags) = (libc::RTM_GETDCB.to_ne_bytes(), NLM_F_REQUEST.to_ne_bytes());
    Some([&length[..], &kind, &flags, &[0; 8], &[0, DCB_CMD_IEEE_GET, 0, 0], attributes].concat())
}

fn request(interface: &str) -> Option<Vec<u8>> {
    message(&attribute(DCB_ATTR_IFNAME, format!("{interface}\0").as_bytes())?)
}

fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let &[a, b, c, d] = bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let body = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & NLA_TYPE_MASK, body))
    })
}

fn find(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    attributes(bytes).find(|attribute| attribute.0 == kind).map(|attribute| attribute.1)
}

fn parse(reply: &[u8]) -> Option<Qos> {
    let is_answer = reply.get(4..6)? == libc::RTM_GETDCB.to_ne_bytes();
    let ieee = find(reply.get(HEADERS..).filter(|_| is_answer)?, DCB_ATTR_IEEE)?;
    let mapping = |(_, application): (u16, &[u8])| match *application {
        [SELECTOR_DSCP, priority, a, b] => {
            Some((u8::try_from(u16::from_ne_bytes([a, b])).ok().filter(|&dscp| dscp < 64)?, priority))
        }
        _ => None,
    };
    Some(Qos {
        pfc: find(ieee, DCB_ATTR_IEEE_PFC).and_then(|pfc| pfc.get(1)).map(|&enabled| priorities(enabled)),
        dscp: find(ieee, DCB_ATTR_IEEE_APP_TABLE)
            .into_iter()
            .flat_map(attributes)
            .filter_map(mapping)
            .collect(),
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
        assert_eq!(ask("lo"), None);
    }
}
