//! The sockets that test the job's bootstrap.
//!
//! A listener never accepts a connection, so nothing that is sent to it is ever read. The kernel completes the
//! handshake by itself, which also makes the result independent of how busy either probe is.

use std::mem;
use std::net::{IpAddr, SocketAddr, SocketAddrV6, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::tcp::{Listener, TcpOutcome, plan_listeners};
use fabric_check_core::doctor::network::NodeNetwork;
use fabric_check_core::model::environment::Environment;
use fabric_check_core::step::probe::TcpAction;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrStorage, connect, getsockopt, socket, sockopt,
};

use super::node::network;
use super::node::rooted::RootedPath;
use super::os::clock::time_left;

#[derive(Default)]
pub struct TcpSockets {
    opening: Option<(Receiver<Listening>, Instant)>,
    listening: Listening,
    connections: Vec<(IpAddr, Connection)>,
}

#[derive(Default)]
struct Listening {
    network: NodeNetwork,
    sockets: Vec<(Listener, TcpListener)>,
}

enum Connection {
    Pending(OwnedFd),
    Ended(TcpOutcome),
}

impl TcpSockets {
    /// The action's times count from `start`.
    pub fn perform(&mut self, action: TcpAction, job: &Environment, budget: Budget, start: Instant) {
        match action {
            TcpAction::Listen => {
                let (sender, receiver) = channel();
                let job = job.clone();
                let _ = thread::Builder::new().spawn(move || sender.send(listen(&job, budget)));
                let opening = Some((receiver, Instant::now() + budget.file_read_timeout()));
                *self = Self { opening, ..Self::default() };
            }
            TcpAction::ReadListeners(reply) => {
                if let Some((receiver, deadline)) = self.opening.take() {
                    self.listening = receiver.recv_timeout(time_left(deadline)).unwrap_or_default();
                }
                reply.send(self.listening.sockets.iter().map(|(listener, _)| listener.clone()).collect());
            }
            TcpAction::Connect(listeners) => {
                self.connections = listeners.iter().map(|it| (it.ip, Connection::start(it))).collect();
            }
            TcpAction::Collect { awaited, deadline, silent_at, reply } => {
                reply.send(self.collect(&awaited, start + deadline, start + silent_at));
            }
        }
    }

    /// Call this before each all-gather. No neighbour can end until this probe has joined that, so a refusal that has
    /// come by now was not caused by a listener that is gone.
    pub fn note_answers(&mut self) {
        for (_, connection) in &mut self.connections {
            if let Some(outcome) = connection.wait(Duration::ZERO) {
                *connection = Connection::Ended(outcome);
            }
        }
    }

    fn collect(
        &mut self,
        awaited: &[bool],
        deadline: Instant,
        silent_at: Instant,
    ) -> Vec<(TcpOutcome, bool)> {
        let result = |((ip, connection), &is_awaited): ((IpAddr, Connection), _)| {
            let wait =
                if is_awaited { deadline.saturating_duration_since(Instant::now()) } else { Duration::ZERO };
            let outcome = match (&connection, connection.wait(wait)) {
                (Connection::Pending(_), Some(TcpOutcome::Refused)) => TcpOutcome::Unknown,
                (_, Some(outcome)) => outcome,
                (_, None) if Instant::now() >= silent_at => TcpOutcome::NoAnswer,
                (_, None) => TcpOutcome::Unknown,
            };
            (outcome, self.listening.network.own_address(ip).is_some())
        };
        mem::take(&mut self.connections).into_iter().zip(awaited).map(result).collect()
    }
}

fn listen(job: &Environment, budget: Budget) -> Listening {
    let network = network::read(&RootedPath::at(Path::new("/")), budget.early_lookup_timeout());
    let open = |listener: Listener| {
        let socket = TcpListener::bind(address_of(&listener)).ok()?;
        Some((Listener { port: socket.local_addr().ok()?.port(), ..listener }, socket))
    };
    Listening { sockets: plan_listeners(&network, job).into_iter().filter_map(open).collect(), network }
}

fn address_of(&Listener { ip, scope, port, .. }: &Listener) -> SocketAddr {
    match ip {
        IpAddr::V4(_) => SocketAddr::new(ip, port),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, scope).into(),
    }
}

impl Connection {
    fn start(listener: &Listener) -> Self {
        let family = if listener.ip.is_ipv6() { AddressFamily::Inet6 } else { AddressFamily::Inet };
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let Ok(socket) = socket(family, SockType::Stream, flags, None) else {
            return Self::Ended(TcpOutcome::Unknown);
        };
        match connect(socket.as_raw_fd(), &SockaddrStorage::from(address_of(listener))) {
            Ok(()) | Err(Errno::EINPROGRESS) => Self::Pending(socket),
            Err(error) => Self::Ended(outcome_of(error)),
        }
    }

    /// Gives `None` if there is no answer yet.
    fn wait(&self, time: Duration) -> Option<TcpOutcome> {
        let socket = match self {
            Self::Pending(socket) => socket,
            Self::Ended(outcome) => return Some(*outcome),
        };
        // `poll` counts whole milliseconds, and must not end early.
        let timeout = PollTimeout::try_from(time.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::ZERO);
        let answer = poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], timeout);
        match answer.map(|ready| (ready > 0).then(|| getsockopt(socket, sockopt::SocketError))) {
            Ok(None) | Err(_) => None,
            Ok(Some(Ok(0))) => Some(TcpOutcome::Connected),
            Ok(Some(Ok(error))) => Some(outcome_of(Errno::from_raw(error))),
            Ok(Some(Err(_))) => Some(TcpOutcome::Unknown),
        }
    }
}

fn outcome_of(error: Errno) -> TcpOutcome {
    match error {
        // A listener that closes resets the connections that it had.
        Errno::ECONNRESET | Errno::EPIPE => TcpOutcome::Connected,
        Errno::ECONNREFUSED => TcpOutcome::Refused,
        // A route of the type `blackhole` gives EINVAL, and one of the type `prohibit` gives EACCES.
        Errno::ENETUNREACH | Errno::EHOSTUNREACH | Errno::EINVAL | Errno::EACCES | Errno::EPERM => {
            TcpOutcome::NoRoute
        }
        Errno::ETIMEDOUT => TcpOutcome::NoAnswer,
        _ => TcpOutcome::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    /// Connects on the loopback, and closes the listener before or after that.
    fn outcome(is_listening: bool, joins_all_gather: bool) -> TcpOutcome {
        let ip = Ipv4Addr::LOCALHOST.into();
        // A socket that is bound and does not listen refuses connections, and keeps its port from other tests.
        let server = socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
        nix::sys::socket::bind(server.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(ip, 0))).unwrap();
        if is_listening {
            nix::sys::socket::listen(&server, nix::sys::socket::Backlog::MAXCONN).unwrap();
        }
        let server = TcpListener::from(server);
        let port = server.local_addr().unwrap().port();
        let connection = Connection::start(&Listener {
            libraries: Vec::new(),
            interface: "lo".into(),
            ip,
            scope: 0,
            port,
        });
        if let Connection::Pending(socket) = &connection {
            poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], 60_000u16).unwrap();
        }
        let mut sockets = TcpSockets { connections: vec![(ip, connection)], ..TcpSockets::default() };
        if joins_all_gather {
            sockets.note_answers();
        }
        drop(server);
        sockets.collect(&[true], Instant::now(), Instant::now())[0].0
    }

    #[test]
    fn a_neighbour_that_never_accepts_or_has_ended_is_no_fault() {
        assert_eq!([outcome(true, true), outcome(true, false)], [TcpOutcome::Connected; 2]);
        assert_eq!([outcome(false, true), outcome(false, false)], [TcpOutcome::Refused, TcpOutcome::Unknown]);
    }
}
