//! The process that drives one port, in host memory or in one GPU's, on the orders of a probe or a warden.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use crate::adapters::channel::Channel;
use crate::adapters::sysfs::Sysfs;
use crate::adapters::verbs::{Endpoint, OpenGpu, OpenPort};
use crate::adapters::worker_link::{GpuOrder, Order, Part};
use crate::pure::addressing::Tuning;
use crate::pure::gpu::Access;
use crate::pure::port::{Choice, LinkState, Port, Trouble};
use crate::pure::round::{Attestation, Found, Miss, Offer};

/// Longer than any check. A worker normally ends much sooner, with its parent.
const LIFETIME: Duration = Duration::from_secs(660);

#[derive(Default)]
struct Worker {
    ends: Vec<Endpoint>,
    port: Option<(OpenPort, Tuning)>,
    /// Kept from round to round, since a GPU runtime is slow to start.
    gpu: Option<OpenGpu>,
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
            Order::Open { port, gpu, tuning, ends } => {
                channel.send(&worker.open(port, gpu, tuning, ends), deadline)?;
            }
            Order::Connect(peers) => {
                let ready = worker.side_by_side(peers, |end, peer| match peer {
                    Some((address, peer)) => end.connect(&address, peer),
                    None => Err(Miss::Untested("its partner could not open its end".into())),
                })?;
                channel.send(&ready, deadline)?;
            }
            Order::Send(parts) => {
                let sent = worker.side_by_side(parts, |end, part| match part {
                    Part::Idle => None,
                    Part::Send { sample, ping } => Some(end.send(sample, ping)),
                    Part::Echo => {
                        end.echo();
                        None
                    }
                })?;
                channel.send(&sent, deadline)?;
            }
            Order::Attest => channel.send(&worker.attest(), deadline)?,
        }
    }
}

impl Worker {
    fn open(
        &mut self,
        mut port: Port,
        gpu: Option<(GpuOrder, Choice)>,
        tuning: Tuning,
        ends: usize,
    ) -> Offer {
        (self.ends, self.port) = (Vec::new(), None);
        let sysfs = Sysfs::system();
        port.state = sysfs.state(&port.id);
        let open = || {
            if !sysfs.is_channel_adapter(&port.id) {
                return Err(Trouble::Unsupported("the device is neither InfiniBand nor RoCE".into()));
            }
            let (opened, tuning) = self.port.insert((OpenPort::open(&port.id, &tuning)?, tuning));
            if gpu.is_none() {
                self.ends = opened.make_ends(ends, tuning)?;
            }
            Ok(())
        };
        port.trouble = (port.state == LinkState::Active).then(open).and_then(Result::err);
        port.network = self.port.as_ref().map(|(opened, _)| opened.network);
        let found = match gpu {
            None => Found::Port(port),
            Some((order, choice)) => {
                Found::Gpu(self.open_gpu(&order, choice, ends).unwrap_or_else(|why| why))
            }
        };
        let address = self.port.as_ref().map(|(opened, _)| opened.address.clone());
        Offer { found, address, ends: self.ends.iter().map(Endpoint::handles).collect() }
    }

    fn open_gpu(&mut self, order: &GpuOrder, choice: Choice, ends: usize) -> Result<Access, Access> {
        let (port, tuning) =
            self.port.as_ref().ok_or(Access::Unfinished("its port could not be opened".into()))?;
        let gpu = match &mut self.gpu {
            Some(gpu) => gpu,
            none => none.insert(OpenGpu::open(port, order, choice)?),
        };
        self.ends = gpu.make_ends(port, ends, tuning)?;
        Ok(gpu.access())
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

    fn attest(&self) -> Vec<Attestation> {
        let Some((port, tuning)) = &self.port else { return Vec::new() };
        let port_active = port.is_active();
        let flusher = self.gpu.as_ref().map(|_| port.flusher(tuning));
        let attest = |end: &Endpoint| {
            let flushed = flusher.as_ref().is_none_or(|it| it.as_ref().is_ok_and(|it| end.flush(it).is_ok()));
            // Without the flush, bytes that differ may only be late.
            let verified = end.verified().filter(|&same| same || flushed);
            Attestation { port_active, listening: end.listening(), verified }
        };
        self.ends.iter().map(attest).collect()
    }
}
