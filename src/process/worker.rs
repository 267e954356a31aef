//! The process that drives one port, in host memory or in one GPU's, on the orders of a probe or a warden.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use fabric_check_contract::config::MAX_TIMEOUT_MILLIS;
use fabric_check_core::check::round::messages::{Attestation, Offer, Opened};
use fabric_check_core::check::round::worker_command::{GpuTarget, WaveRole, WorkerCommand};
use fabric_check_core::model::error_counters::ErrorCounters;
use fabric_check_core::model::fabric::{LinkState, PortId};
use fabric_check_core::model::gpu::GpuAccess;
use fabric_check_core::model::outcome::TestError;
use fabric_check_core::model::port::Port;
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::model::port_ref::PathChoice;
use fabric_check_core::model::transport::Transport;
use fabric_check_core::transport::addressing::TrafficSettings;

use crate::sys::node::counters::{Count, Counter};
use crate::sys::node::sysfs::Sysfs;
use crate::sys::os::channel::Channel;
use crate::sys::transport::libfabric::{DatagramPort, Domain};
use crate::sys::transport::verbs::VerbsPort;
use crate::sys::transport::{Endpoint, OpenGpu, OpenPort, make_host_endpoints};
use crate::sys::workers::affinity::pin_thread;

/// Longer than any check. A worker normally ends much sooner, with its parent.
const LIFETIME: Duration = Duration::from_millis(MAX_TIMEOUT_MILLIS + 60_000);

#[derive(Default)]
struct Worker {
    ends: Vec<Endpoint>,
    port: Option<Box<dyn OpenPort>>,
    domain: Option<Arc<Mutex<Domain>>>,
    /// Kept from round to round, since a GPU runtime is slow to start.
    gpu: Option<OpenGpu>,
    /// In host memory only: the port's counters since the last attestation.
    strain: Option<[Counter; 4]>,
    /// Since the round began, if it is metered.
    traffic: Option<Counter>,
}

fn watch_strain(port: &PortId) -> [Counter; 4] {
    [Count::LinkDrops, Count::LinkErrors, Count::LostPackets, Count::PacketsReceived]
        .map(|count| Counter::start(&Sysfs::system(), port, count))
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
            WorkerCommand::Open { port, home, gpu, tuning, ends, metered } => {
                home.iter().for_each(pin_thread);
                worker.traffic = metered.then(|| Counter::start(&Sysfs::system(), &port.id, Count::Bytes));
                if gpu.is_none() && worker.strain.is_none() {
                    worker.strain = Some(watch_strain(&port.id));
                }
                channel.send(&worker.open(port, gpu, &tuning, ends), deadline)?;
            }
            WorkerCommand::Connect(peers) => {
                let ready = worker.side_by_side(peers, |end, peer| match peer {
                    Some((contact, peer)) => end.connect(&contact, peer),
                    None => Err(TestError::Untested("its partner could not open its end".into())),
                })?;
                channel.send(&ready, deadline)?;
            }
            WorkerCommand::Send(parts) => {
                let metered = worker.traffic.is_some();
                let sent = worker.side_by_side(parts, |end, part| match part {
                    WaveRole::Idle => None,
                    WaveRole::Send { sample, ping } => Some(end.send(sample, ping, metered)),
                    WaveRole::Echo => {
                        end.echo();
                        None
                    }
                })?;
                channel.send(&sent, deadline)?;
            }
            WorkerCommand::Attest => {
                channel.send(&worker.attest(), deadline)?;
                worker.close();
            }
        }
    }
}

impl Worker {
    fn close(&mut self) {
        (self.ends, self.port) = (Vec::new(), None);
    }

    fn open(
        &mut self,
        mut port: Port,
        gpu: Option<(GpuTarget, PathChoice)>,
        tuning: &TrafficSettings,
        ends: usize,
    ) -> Offer {
        self.close();
        port.state = Sysfs::system().state(&port.id);
        let found = match gpu {
            None => Opened::Port(self.open_host(port, tuning, ends)),
            Some((order, choice)) => {
                Opened::Gpu(self.open_gpu(&port, (&order, choice), tuning, ends).unwrap_or_else(|why| why))
            }
        };
        let address = self.port.as_ref().map(|opened| opened.address());
        Offer {
            opened: found,
            address,
            connections: self.ends.iter().map(Endpoint::connection_info).collect(),
        }
    }

    fn open_port(&mut self, port: &Port, tuning: &TrafficSettings) -> Result<Box<dyn OpenPort>, PortProblem> {
        let sysfs = Sysfs::system();
        match &port.transport {
            Transport::Verbs if !sysfs.is_channel_adapter(&port.id) => {
                Err(PortProblem::Unsupported("the device is neither InfiniBand nor RoCE".into()))
            }
            Transport::Verbs => Ok(Box::new(VerbsPort::open(&port.id, tuning)?)),
            Transport::Libfabric(provider) => {
                let domain = match &mut self.domain {
                    Some(domain) => domain,
                    none => none.insert(Arc::new(Domain::open(port, provider, &sysfs)?.into())),
                };
                let gpu = self.gpu.as_ref().map(|it| it.gpu.clone());
                Ok(Box::new(DatagramPort::open(domain, port, gpu, tuning)?))
            }
        }
    }

    fn open_host(&mut self, mut port: Port, tuning: &TrafficSettings, ends: usize) -> Port {
        let open = || {
            let opened = self.open_port(&port, tuning)?;
            self.ends = make_host_endpoints(self.port.insert(opened).as_mut(), ends, tuning)?;
            Ok(())
        };
        port.problem = (port.state == LinkState::Active).then(open).and_then(Result::err);
        let sysfs = Sysfs::system();
        if port.problem.is_some() && sysfs.lacks_device_file(&port.id) {
            port.problem = Some(PortProblem::NoDeviceFile);
        }
        port.mtu = self.port.as_ref().and_then(|opened| opened.address().mtu());
        port.network = self.port.as_ref().map(|opened| opened.network());
        Port { answers_arp_for_others: sysfs.answers_arp_for_others(&port.id), ..port }
    }

    /// The GPU comes first: libfabric, up to 2.6, tries out whichever one is current.
    fn open_gpu(
        &mut self,
        port: &Port,
        (order, choice): (&GpuTarget, PathChoice),
        tuning: &TrafficSettings,
        ends: usize,
    ) -> Result<GpuAccess, GpuAccess> {
        let unopened = || GpuAccess::Unfinished("its port could not be opened".into());
        if port.state != LinkState::Active {
            return Err(unopened());
        }
        if self.gpu.is_none() {
            self.gpu = Some(OpenGpu::open(order)?);
        }
        self.port = self.open_port(port, tuning).ok();
        let (gpu, opened) = self.gpu.as_mut().zip(self.port.as_deref_mut()).ok_or_else(unopened)?;
        let access;
        (access, self.ends) =
            gpu.make_endpoints(opened, (port.transport.gpu_paths(order.preferred), choice), ends, tuning)?;
        Ok(access)
    }

    /// A dead partner costs a second or so, which should be paid once and not for each end.
    fn side_by_side<I: Send, O: Send>(
        &mut self,
        inputs: Vec<I>,
        work: impl Fn(&mut Endpoint, I) -> O + Copy + Send,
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

    fn attest(&mut self) -> Vec<Attestation> {
        let Some(port) = &mut self.port else { return Vec::new() };
        // In this order, so that a port that is seen up and has dropped since is not steady.
        let (port_active, events) = (port.is_active(), port.take_events());
        let carried = self.traffic.as_ref().and_then(Counter::growth);
        let mut of_port = self.strain.as_mut().map(|counters| {
            let [drops, link_errors, lost_packets, packets] = counters.each_mut().map(Counter::take_growth);
            let link_drops = drops.max(events.link_drops);
            ErrorCounters { link_drops, link_errors, lost_packets, packets, ..ErrorCounters::default() }
        });
        let flushed = port.flush(&self.ends.iter().map(Endpoint::connection_info).collect::<Vec<_>>());
        let attest = |(end, flushed): (&Endpoint, bool)| {
            // Without the flush, bytes that differ may only be late.
            let verified = end.verified().filter(|&same| same || flushed);
            let mut strain = end.error_counters();
            strain += of_port.take().unwrap_or_default();
            let (steady, listening) = (!events.any_change, end.listening());
            Attestation {
                port_active,
                steady,
                listening,
                verified,
                error_counters: strain.if_any().map(Box::new),
                port_bytes: carried,
            }
        };
        self.ends.iter().zip(flushed).map(attest).collect()
    }
}
