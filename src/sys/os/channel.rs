//! Typed messages over a socket: a 32-bit little-endian length, then postcard.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::clock::time_left;

/// A warden reads these from the job's user, so no claimed length may size a buffer beyond this.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub struct Channel {
    socket: UnixStream,
}

/// Fills `buffer` by the deadline. With `read_exact`, a peer that trickles bytes would get a new timeout for each.
pub fn read_with_deadline(
    mut socket: &UnixStream,
    mut buffer: &mut [u8],
    deadline: Instant,
) -> io::Result<()> {
    while !buffer.is_empty() {
        socket.set_read_timeout(Some(time_left(deadline)))?;
        match socket.read(buffer) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => buffer = &mut buffer[length..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(io::ErrorKind::TimedOut.into());
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn write_with_deadline(mut socket: &UnixStream, bytes: &[u8], deadline: Instant) -> io::Result<()> {
    socket.set_write_timeout(Some(time_left(deadline)))?;
    // A blocking socket takes less than all only when its time runs out.
    if socket.write(bytes)? == bytes.len() { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) }
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket }
    }

    /// Workers and wardens get their channel as standard input, so a library that prints cannot corrupt it.
    pub fn from_stdin() -> io::Result<Self> {
        Ok(Self::new(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    pub fn send(&self, message: &impl Serialize, deadline: Instant) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        write_with_deadline(&self.socket, &[&length.to_le_bytes()[..], &body].concat(), deadline)
    }

    /// Whether a message has begun to arrive, or the other end has closed.
    pub fn is_readable_by(&self, deadline: Instant) -> bool {
        let timeout = PollTimeout::try_from(time_left(deadline)).unwrap_or(PollTimeout::MAX);
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], timeout) != Ok(0)
    }

    pub fn receive<T: DeserializeOwned>(&self, deadline: Instant) -> io::Result<T> {
        let body = self.receive_bytes(deadline)?;
        postcard::from_bytes(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    pub fn receive_bytes(&self, deadline: Instant) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        read_with_deadline(&self.socket, &mut length, deadline)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "oversized message"));
        }
        let mut body = vec![0; length];
        read_with_deadline(&self.socket, &mut body, deadline).map(|()| body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receive_after(bytes: &[u8]) -> io::Result<String> {
        let (mut near, far) = UnixStream::pair().unwrap();
        near.write_all(bytes).unwrap();
        Channel::new(far).receive(Instant::now())
    }

    #[test]
    fn a_whole_message_is_read_even_at_the_deadline() {
        assert_eq!(receive_after(b"\x03\0\0\0\x02hi").unwrap(), "hi");
    }

    #[test]
    fn a_partial_oversized_or_garbled_message_is_an_error() {
        assert_eq!(receive_after(b"\x03\0\0\0\x02h").unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(receive_after(b"\xff\xff\xff\xff").unwrap_err().kind(), io::ErrorKind::InvalidData);
        assert_eq!(receive_after(b"\x02\0\0\0\x7fh").unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
