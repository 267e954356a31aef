//! Finds the routers on the way of a RoCE v2 flow, as traceroute does, and with no privilege.
//!
//! Routers choose a path by a packet's addresses and ports, so a datagram that has a flow's goes the flow's way. Such a
//! datagram must not arrive, since the NIC would count it as a damaged RoCE packet. So for each TTL a pilot goes first,
//! to one of traceroute's own ports, and the flow follows only if the pilot has expired in a router.

use std::ffi::OsString;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use fabric_check_core::check::round::flows::{ROCE_UDP_PORT, Trace, udp_source_port};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, SockaddrStorage, bind, recvmsg,
    setsockopt, socket, sockopt,
};
use nix::{cmsg_space, setsockopt_impl, sockopt_impl};

use crate::sys::os::clock::time_left;

/// A tree of four levels has seven routers on its longest path.
const MAX_ROUTERS: u8 = 7;
/// A question or its answer can be lost, so each is asked this often. A Linux router answers one host only six times
/// in a burst, so nothing that has been answered is asked again.
const TRIES: u16 = 3;
const ANSWER_TIMEOUT: Duration = Duration::from_millis(150);
const FIRST_TRACEROUTE_PORT: u16 = 33434;
const ICMP_TIME_EXCEEDED: u8 = 11;
const ICMPV6_TIME_EXCEEDED: u8 = 3;

sockopt_impl!(SendFlowLabel, SetOnly, libc::IPPROTO_IPV6, libc::IPV6_FLOWINFO_SEND, bool);

/// Where a port's flows start.
pub(super) struct Source {
    pub address: IpAddr,
    /// The interface also selects the routing table, if it is in a VRF.
    pub interface: OsString,
    pub traffic_class: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    ExpiredAt(IpAddr),
    /// The destination has answered, or something has refused the datagram.
    End,
}

/// The trace is empty if the flow's source port is in use.
pub(super) fn trace(source: &Source, to: IpAddr, label: u16, deadline: Instant) -> Trace {
    // The pilot takes its source port last, so that it does not take the flow's.
    let opened = Prober::for_flow(source, to, label).and_then(|flow| Ok((flow, Prober::pilot(source, to)?)));
    let mut trace = Trace::new();
    let Ok((flow, pilot)) = opened.inspect_err(|error| tracing::debug!("cannot trace: {error}")) else {
        return trace;
    };
    for ttl in 1..=MAX_ROUTERS {
        let answer = match pilot.ask(ttl, deadline) {
            Some(Answer::End) => break,
            None => continue,
            // A NIC sends all flows to the same first router. That one is asked the most, and is spared.
            first_router if ttl == 1 => first_router,
            Some(Answer::ExpiredAt(_)) => flow.ask(ttl, deadline),
        };
        if let Some(Answer::ExpiredAt(router)) = answer {
            trace.resize(usize::from(ttl) - 1, None);
            trace.push(Some(router));
        }
    }
    trace
}

struct Prober {
    socket: UdpSocket,
    destination: SocketAddr,
    is_pilot: bool,
}

impl Prober {
    fn for_flow(source: &Source, to: IpAddr, label: u16) -> io::Result<Self> {
        let socket = open_socket(source, udp_source_port(label))?;
        let destination = match to {
            IpAddr::V4(_) => SocketAddr::new(to, ROCE_UDP_PORT),
            IpAddr::V6(to) => {
                // Routers may hash the label in the IPv6 header too. The kernel takes it in network byte order.
                setsockopt(&socket, SendFlowLabel, &true)?;
                SocketAddrV6::new(to, ROCE_UDP_PORT, u32::from(label).to_be(), 0).into()
            }
        };
        // Another job's flow can have the same source port, and each socket must get only its own answers.
        socket.connect(destination)?;
        Ok(Self { socket, destination, is_pilot: false })
    }

    fn pilot(source: &Source, to: IpAddr) -> io::Result<Self> {
        let destination = SocketAddr::new(to, FIRST_TRACEROUTE_PORT);
        Ok(Self { socket: open_socket(source, 0)?, destination, is_pilot: true })
    }

    /// Sends a datagram with this TTL, and waits for its answer.
    fn ask(&self, ttl: u8, deadline: Instant) -> Option<Answer> {
        for attempt in (0..TRIES).take_while(|_| Instant::now() < deadline) {
            self.send(ttl, attempt).ok()?;
            let attempt_ends = deadline.min(Instant::now() + ANSWER_TIMEOUT);
            let mut is_last_look = false;
            while !is_last_look {
                let left = time_left(attempt_ends);
                is_last_look = Instant::now() >= attempt_ends;
                let timeout =
                    PollTimeout::try_from(left.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::ZERO);
                // An error is reported whichever events are asked for.
                let _ = poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::empty())], timeout);
                if let Some(answer) = self.take_answer(ttl) {
                    return Some(answer);
                }
            }
        }
        None
    }

    /// Each attempt of a pilot goes to another port, so that it does not keep to a dead path.
    fn send(&self, ttl: u8, attempt: u16) -> io::Result<()> {
        match self.destination {
            SocketAddr::V4(_) => setsockopt(&self.socket, sockopt::Ipv4Ttl, &ttl.into())?,
            SocketAddr::V6(_) => setsockopt(&self.socket, sockopt::Ipv6Ttl, &ttl.into())?,
        }
        let mut destination = self.destination;
        if self.is_pilot {
            destination.set_port(FIRST_TRACEROUTE_PORT + attempt);
        }
        // An answer that has just come makes one call fail.
        let send = || self.socket.send_to(&[ttl], destination);
        send().or_else(|_| send()).map(drop)
    }

    /// Empties the socket's queue of errors. Most routers quote the datagram, which shows an answer that is late.
    fn take_answer(&self, ttl: u8) -> Option<Answer> {
        let mut answer = None;
        loop {
            let mut quoted = [ttl];
            let mut control = cmsg_space!(libc::sock_extended_err, libc::sockaddr_in6);
            let mut parts = [IoSliceMut::new(&mut quoted)];
            let received = recvmsg::<()>(
                self.socket.as_raw_fd(),
                &mut parts,
                Some(&mut control),
                MsgFlags::MSG_ERRQUEUE,
            );
            let Ok(message) = received else { return answer };
            let found = message.cmsgs().ok().and_then(|mut messages| messages.find_map(answer_in));
            answer = answer.or(found.filter(|_| quoted == [ttl]));
        }
    }
}

fn open_socket(source: &Source, port: u16) -> io::Result<UdpSocket> {
    let family = if source.address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let socket = socket(family, SockType::Datagram, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, None)?;
    // Any user may do this since Linux 5.7. Before that there is no trace, rather than one by another interface.
    setsockopt(&socket, sockopt::BindToDevice, &source.interface)?;
    setsockopt(&socket, sockopt::ReuseAddr, &(port != 0))?;
    if source.address.is_ipv4() {
        setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?;
        setsockopt(&socket, sockopt::Ipv4Tos, &source.traffic_class.into())?;
    } else {
        setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?;
        setsockopt(&socket, sockopt::Ipv6TClass, &source.traffic_class.into())?;
    }
    bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(source.address, port)))?;
    Ok(socket.into())
}

fn answer_in(message: ControlMessageOwned) -> Option<Answer> {
    let (error, sender): (_, Option<IpAddr>) = match message {
        ControlMessageOwned::Ipv4RecvErr(error, sender) => {
            (error, sender.map(|it| Ipv4Addr::from_bits(u32::from_be(it.sin_addr.s_addr)).into()))
        }
        ControlMessageOwned::Ipv6RecvErr(error, sender) => {
            (error, sender.map(|it| Ipv6Addr::from(it.sin6_addr.s6_addr).into()))
        }
        _ => return None,
    };
    Some(match (error.ee_origin, error.ee_type, sender) {
        (libc::SO_EE_ORIGIN_ICMP, ICMP_TIME_EXCEEDED, Some(router))
        | (libc::SO_EE_ORIGIN_ICMP6, ICMPV6_TIME_EXCEEDED, Some(router)) => Answer::ExpiredAt(router),
        _ => Answer::End,
    })
}

#[cfg(test)]
mod tests;
