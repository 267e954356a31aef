//! The process that drives one port, on the orders of a probe or a warden.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use crate::adapters::channel::Channel;
use crate::adapters::crew::Order;
use crate::adapters::sysfs::Sysfs;
use crate::adapters::verbs::{Endpoint, OpenPort};
use crate::pure::addressing::Tuning;
use crate::pure::port::{LinkState, Port, Trouble};
use crate::pure::round::{Attestation, Miss, Offer};

/// Longer than any check. A worker normally ends much sooner, with its parent.
const LIFETIME: Duration = Duration::from_secs(660);

#[derive(Default)]
struct Worker {
    ends: Vec<Endpoint>,
    port: Option<OpenPort>,
}

pub fn main() {
    // It was started as /proc/self/exe, which is what ps would show.
    let _ = nix::sys::prctl::set_name(c"fabric-check");
    if let Err(error) = serve() {
        tracing::debug!("worker ends: {error}");
    }
}

fn serve() -> io::Result<()> {
    let (channel, deadline) = (Channel::from_stdin()?, Instant::now() + LIFETIME);
    let mut worker = Worker::default();
    loop {
        match channel.receive(deadline)? {
            Order::Open { port, tuning, ends } => {
                channel.send(&worker.open(port, &tuning, ends), deadline)?
            }
            Order::Connect(peers) => {
                let ready = worker.side_by_side(peers, |end, peer| match peer {
                    Some((address, peer)) => end.connect(&address, peer),
                    None => Err(Miss::Untested("its partner's port could not be opened".into())),
                })?;
                channel.send(&ready, deadline)?;
            }
            Order::Send(senders) => {
                channel
                    .send(&worker.side_by_side(senders, |end, sends| sends.then(|| end.send()))?, deadline)?;
            }
            Order::Attest => channel.send(&worker.attest()?, deadline)?,
        }
    }
}

impl Worker {
    fn open(&mut self, mut port: Port, tuning: &Tuning, ends: usize) -> Offer {
        *self = Self::default();
        let sysfs = Sysfs::system();
        port.state = sysfs.state(&port.id);
        let mut open = || {
            if !sysfs.is_channel_adapter(&port.id) {
                return Err(Trouble::Unsupported("the device is neither InfiniBand nor RoCE".into()));
            }
            let opened = self.port.insert(OpenPort::open(&port.id, tuning)?);
            self.ends = opened.make_ends(ends, tuning)?;
            Ok(())
        };
        port.trouble = if port.state == LinkState::Active { open().err() } else { None };
        port.network = self.port.as_ref().map(|opened| opened.network);
        let address = self.port.as_ref().map(|opened| opened.address.clone());
        Offer { port, address, ends: self.ends.iter().map(Endpoint::handles).collect() }
    }

    /// A dead partner costs a second or so, which should be paid once and not for each end.
    fn side_by_side<I: Send, O: Send>(
        &mut self,
        inputs: Vec<I>,
        work: fn(&mut Endpoint, I) -> O,
    ) -> io::Result<Vec<O>> {
        thread::scope(|scope| {
            let start = |(end, input)| thread::Builder::new().spawn_scoped(scope, move || work(end, input));
            let threads = self.ends.iter_mut().zip(inputs).map(start).collect::<io::Result<Vec<_>>>()?;
            threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| io::Error::other("panicked")))
                .collect()
        })
    }

    fn attest(&self) -> io::Result<Vec<Attestation>> {
        let port_active = self.port.as_ref().is_some_and(OpenPort::is_active);
        let attest = |end: &Endpoint| {
            Ok(Attestation {
                port_active,
                listening: end.listening(),
                verified: end.verified().map_err(io::Error::other)?,
            })
        };
        self.ends.iter().map(attest).collect()
    }
}
