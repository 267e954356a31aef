//! Requests to the kernel's routing and generic netlink sockets.
//!
//! They are framed by hand, because a few fixed requests take less code than a netlink crate needs for DCB alone.

use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

/// The size of a `nlmsghdr`.
const HEADER_BYTES: usize = 16;
const NLA_TYPE_MASK: u16 = 0x3fff;
/// The kernel puts at most 32 KiB of a dump in one datagram.
const MAX_DATAGRAM_BYTES: usize = 64 << 10;

/// Returns the body of each message that answers the request. A refusal has none.
pub fn ask(kind: u16, body: &[u8]) -> Vec<Vec<u8>> {
    exchange(SockProtocol::NetlinkRoute, kind, libc::NLM_F_REQUEST, body).unwrap_or_default()
}

/// Asks for every object of a kind, such as every route.
pub fn dump(kind: u16, body: &[u8]) -> Vec<Vec<u8>> {
    exchange(SockProtocol::NetlinkRoute, kind, libc::NLM_F_REQUEST | libc::NLM_F_DUMP, body)
        .unwrap_or_default()
}

/// Gives the attributes of the answer to a command of a generic netlink family.
pub fn ask_family(family: u16, command: u8, attributes: &[u8]) -> Option<Vec<u8>> {
    let header = [command, 1, 0, 0];
    let answers =
        exchange(SockProtocol::NetlinkGeneric, family, libc::NLM_F_REQUEST, &[&header, attributes].concat())?;
    answers.first()?.get(header.len()..).map(Vec::from)
}

fn exchange(protocol: SockProtocol, kind: u16, flags: i32, body: &[u8]) -> Option<Vec<Vec<u8>>> {
    let length = u32::try_from(HEADER_BYTES + body.len()).ok()?.to_ne_bytes();
    let flags = u16::try_from(flags).ok()?.to_ne_bytes();
    let sequence_and_port = [0; 8];
    let request = [&length[..], &kind.to_ne_bytes(), &flags, &sequence_and_port, body].concat();
    let netlink = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol).ok()?;
    send(netlink.as_raw_fd(), &request, MsgFlags::empty()).ok()?;
    // The kernel queues the first datagram during `send`, and each further one during the `recv` before it.
    let mut bodies = Vec::new();
    let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
    while let Ok(length @ 1..) = recv(netlink.as_raw_fd(), &mut datagram, MsgFlags::MSG_DONTWAIT) {
        let answers =
            messages(&datagram[..length]).filter(|&(kind, _)| i32::from(kind) >= libc::NLMSG_MIN_TYPE);
        bodies.extend(answers.map(|(_, body)| body.to_vec()));
    }
    Some(bodies)
}

fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let length = u32::from_ne_bytes(*length) as usize;
        let kind = u16::from_ne_bytes(*rest.first_chunk()?);
        let body = bytes.get(HEADER_BYTES..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body))
    })
}

pub fn attribute(kind: u16, body: &[u8]) -> Option<Vec<u8>> {
    let length = u16::try_from(4 + body.len()).ok()?;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), body].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    Some(bytes)
}

pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let length = usize::from(u16::from_ne_bytes(*length));
        let kind = u16::from_ne_bytes(*rest.first_chunk()?) & NLA_TYPE_MASK;
        let body = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body))
    })
}

pub fn find(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(kind, body)| (kind == wanted).then_some(body))
}

pub fn find_number(bytes: &[u8], wanted: u16) -> Option<u32> {
    find(bytes, wanted)?.first_chunk().copied().map(u32::from_ne_bytes)
}

pub fn find_text(bytes: &[u8], wanted: u16) -> Option<&str> {
    Some(str::from_utf8(find(bytes, wanted)?).ok()?.trim_end_matches('\0'))
}
