//! The state of a worker process: one port, and its connections in host memory or in one GPU's.
//!
//! A round calls [`Worker::open`], [`Worker::connect`], [`Worker::transfer`] once for each wave,
//! [`Worker::verify`] and [`Worker::close`]. The path sweep calls [`Worker::sweep`] between and after those.

use std::sync::{Arc, Mutex};
use std::{io, thread};

use fabric_check_core::check::round::flows::{FlowAnswer, FlowCommand};
use fabric_check_core::check::round::messages::{ConnectionInfo, Offer, Opened, Verification};
use fabric_check_core::check::round::worker_command::{GpuTarget, WaveRole};
use fabric_check_core::model::fabric::LinkState;
use fabric_check_core::model::gpu::GpuAccess;
use fabric_check_core::model::outcome::{TestError, TestOutcome};
use fabric_check_core::model::port::Port;
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::model::port_ref::PathChoice;
use fabric_check_core::model::transport::Transport;
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::TrafficSettings;

use super::gpudirect::OpenGpu;
use super::libfabric::{Domain, LibfabricPort};
use super::link_tester::{LinkTester, create_host_testers};
use super::port_counters::PortCounters;
use super::traits::{OpenPort, PathSweep};
use super::verbs::port::VerbsPort;
use crate::sys::node::counters::{CounterKind, PortCounter};
use crate::sys::node::sysfs::Sysfs;

/// The fields are dropped in this order, so each object is closed before the one that it was opened on.
#[derive(Default)]
pub struct Worker {
    testers: Vec<LinkTester>,
    /// The flows stay until the next round, since partners may still be sending.
    flows: Option<Box<dyn PathSweep>>,
    port: Option<Box<dyn OpenPort>>,
    domain: Option<Arc<Mutex<Domain>>>,
    /// The GPU stays open from round to round, since its runtime is slow to start.
    gpu: Option<OpenGpu>,
    /// Only the port's worker in host memory reads these, so that they are counted once.
    port_counters: Option<PortCounters>,
    /// A metered round counts every byte that crosses the port, which reveals other traffic.
    byte_counter: Option<PortCounter>,
    /// The fabric goes on retrying a transfer until its endpoint is closed.
    has_lasting_retries: bool,
}

impl Worker {
    /// Closes the last round's connections, and creates `count` new ones. Their buffers are in host memory
    /// unless a GPU is given.
    pub fn open(
        &mut self,
        mut port: Port,
        gpu: Option<(GpuTarget, PathChoice)>,
        settings: &TrafficSettings,
        count: usize,
        metered: bool,
    ) -> Offer {
        self.byte_counter =
            metered.then(|| PortCounter::start(&Sysfs::system(), &port.id, CounterKind::Bytes));
        if gpu.is_none() && self.port_counters.is_none() {
            self.port_counters = Some(PortCounters::start(&port.id));
        }
        self.close();
        self.flows = None;
        self.has_lasting_retries = settings.fabric_retries_for.is_some();
        port.state = Sysfs::system().state(&port.id);
        let opened = match gpu {
            None => Opened::Port(self.open_in_host(port, settings, count)),
            Some((target, choice)) => {
                let (Ok(access) | Err(access)) = self.open_in_gpu(&port, &target, choice, settings, count);
                Opened::Gpu(access)
            }
        };
        let address = self.port.as_ref().map(|open_port| open_port.address());
        Offer { opened, address, connections: connection_infos(&self.testers) }
    }

    pub fn connect(
        &mut self,
        peers: Vec<Option<(PortAddress, ConnectionInfo)>>,
    ) -> io::Result<Vec<Result<(), TestError>>> {
        self.in_parallel(peers, |tester, peer| match peer {
            Some((peer_port, peer)) => tester.connect(&peer_port, peer),
            None => Err(TestError::Untested("the port at the other end could not be opened".into())),
        })
    }

    /// Runs one wave. Only a connection that sends has an outcome.
    pub fn transfer(&mut self, roles: Vec<WaveRole>) -> io::Result<Vec<Option<TestOutcome>>> {
        let metered = self.byte_counter.is_some();
        let outcomes = self.in_parallel(roles, |tester, role| match role {
            WaveRole::Idle => None,
            WaveRole::Transfer { sample, ping } => Some(tester.transfer(sample, ping, metered)),
            WaveRole::Echo => {
                tester.echo();
                None
            }
        })?;
        self.port_counters.iter_mut().for_each(|counters| counters.note_outcomes(outcomes.iter().flatten()));
        Ok(outcomes)
    }

    /// Reports what each connection has received, and whether the port stayed healthy through the round.
    pub fn verify(&mut self) -> Vec<Verification> {
        let Some(port) = &mut self.port else { return Vec::new() };
        // The state is read before the events, so that a link that drops between the two is not called steady.
        let port_active = port.is_active();
        let events = port.take_events();
        let port_bytes = self.byte_counter.as_ref().and_then(PortCounter::growth);
        let mut port_errors = self.port_counters.as_mut().map(|counters| counters.take_growth(&events));
        let flushed = port.flush(&connection_infos(&self.testers));

        let mut verifications = Vec::new();
        for (tester, is_flushed) in self.testers.iter_mut().zip(flushed) {
            // Without the flush, bytes that differ may only be late.
            let verified = tester.verify_payload().filter(|&is_intact| is_intact || is_flushed);
            let mut errors = tester.error_counters();
            // The first connection alone reports the port's counters.
            errors += port_errors.take().unwrap_or_default();
            verifications.push(Verification {
                port_active,
                steady: !events.any_change,
                responsive: tester.was_responsive(),
                payload_intact: verified,
                error_counters: errors.if_any_error().map(Box::new),
                port_bytes,
                operations: tester.verify_operations(is_flushed).map(Box::new),
            });
        }
        // The worker may be killed as soon as it has answered. Retries that outlive it can keep the step's CXI
        // service busy, and Slurm drains a node on which it cannot destroy that service.
        if self.has_lasting_retries {
            self.close();
        }
        verifications
    }

    /// Carries out one command of the path sweep.
    pub fn sweep(&mut self, command: FlowCommand) -> FlowAnswer {
        match (command, &mut self.flows) {
            (FlowCommand::Create(count), Some(flows)) => FlowAnswer::Created(flows.renew(count)),
            (FlowCommand::Create(count), flows) => {
                let port = self.port.as_ref().ok_or_else(|| "the port could not be opened".to_owned());
                let created = port.and_then(|port| port.create_flows(count));
                FlowAnswer::Created(created.map(|created| flows.insert(created).offer()))
            }
            (FlowCommand::Connect { peers, attempt }, Some(flows)) => {
                FlowAnswer::Outcomes(flows.connect(&peers, attempt))
            }
            (FlowCommand::Send { indices, attempt }, Some(flows)) => {
                let outcomes = flows.send(&indices, attempt);
                self.port_counters.iter_mut().for_each(|counters| counters.note_outcomes(outcomes.iter()));
                FlowAnswer::Outcomes(outcomes)
            }
            (FlowCommand::Attest, Some(flows)) => FlowAnswer::Attested(flows.attest()),
            (FlowCommand::Trace(index), Some(flows)) => FlowAnswer::Traced(flows.trace(index)),
            (_, None) => FlowAnswer::NoFlows,
        }
    }

    pub fn close(&mut self) {
        self.testers = Vec::new();
        self.port = None;
    }

    fn open_port(
        &mut self,
        port: &Port,
        settings: &TrafficSettings,
    ) -> Result<Box<dyn OpenPort>, PortProblem> {
        let sysfs = Sysfs::system();
        match &port.transport {
            Transport::Verbs if !sysfs.is_channel_adapter(&port.id) => {
                Err(PortProblem::Unsupported("the device is neither InfiniBand nor RoCE".into()))
            }
            Transport::Verbs => Ok(Box::new(VerbsPort::open(&port.id, settings)?)),
            Transport::Libfabric(provider) => {
                let domain = match &mut self.domain {
                    Some(domain) => domain,
                    unopened => unopened.insert(Arc::new(Mutex::new(Domain::open(port, provider, &sysfs)?))),
                };
                let gpu = self.gpu.as_ref().map(|open_gpu| open_gpu.gpu.clone());
                Ok(Box::new(LibfabricPort::open(domain, port, gpu, settings)?))
            }
        }
    }

    /// Returns the port with what opening it has shown.
    fn open_in_host(&mut self, mut port: Port, settings: &TrafficSettings, count: usize) -> Port {
        port.problem = match port.state {
            LinkState::Active => self.open_port_and_host_testers(&port, settings, count).err(),
            _ => None,
        };
        let sysfs = Sysfs::system();
        if port.problem.is_some() && sysfs.lacks_device_file(&port.id) {
            port.problem = Some(PortProblem::NoDeviceFile);
        }
        port.mtu = self.port.as_ref().and_then(|open_port| open_port.address().mtu_in_bytes());
        port.network = self.port.as_ref().map(|open_port| open_port.network());
        port.answers_arp_for_others = sysfs.answers_arp_for_others(&port.id);
        port
    }

    fn open_port_and_host_testers(
        &mut self,
        port: &Port,
        settings: &TrafficSettings,
        count: usize,
    ) -> Result<(), PortProblem> {
        let open_port = self.open_port(port, settings)?;
        self.testers = create_host_testers(self.port.insert(open_port).as_mut(), count, settings)?;
        Ok(())
    }

    fn open_in_gpu(
        &mut self,
        port: &Port,
        target: &GpuTarget,
        choice: PathChoice,
        settings: &TrafficSettings,
        count: usize,
    ) -> Result<GpuAccess, GpuAccess> {
        let port_not_open = || GpuAccess::Unfinished("its port could not be opened".into());
        if port.state != LinkState::Active {
            return Err(port_not_open());
        }
        // The GPU is opened before the port, since libfabric up to 2.6 tries out whichever GPU is current.
        if self.gpu.is_none() {
            self.gpu = Some(OpenGpu::open(target)?);
        }
        self.port = self.open_port(port, settings).ok();
        let (gpu, open_port) = self.gpu.as_mut().zip(self.port.as_deref_mut()).ok_or_else(port_not_open)?;
        let paths = port.gpu_paths(target.preferred);
        let (access, testers) = gpu.create_testers(open_port, &paths, choice, count, settings)?;
        self.testers = testers;
        Ok(access)
    }

    /// Gives each tester its input on a thread of its own. A dead peer takes about a second to time out, and
    /// that should be paid once and not for each connection.
    fn in_parallel<Input: Send, Output: Send>(
        &mut self,
        inputs: Vec<Input>,
        work: impl Fn(&mut LinkTester, Input) -> Output + Copy + Send,
    ) -> io::Result<Vec<Output>> {
        let span = &tracing::Span::current();
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (tester, input) in self.testers.iter_mut().zip(inputs) {
                let run = move || span.in_scope(|| work(tester, input));
                threads.push(thread::Builder::new().spawn_scoped(scope, run)?);
            }
            threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| io::Error::other("a connection's thread panicked")))
                .collect()
        })
    }
}

fn connection_infos(testers: &[LinkTester]) -> Vec<ConnectionInfo> {
    testers.iter().map(LinkTester::connection_info).collect()
}
