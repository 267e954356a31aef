//! Inspects this node and runs the doctor, in a thread of their own while the traffic test runs.

use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::Config;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::doctor::{Diagnosis, DoctorInput, diagnose};
use fabric_check_core::inspect::InspectData;
use fabric_check_core::model::environment::{Environment, GpuAllocation};
use fabric_check_core::model::layout::Layout;
use fabric_check_core::topology::hardware::Hardware;
use fabric_check_core::transport::addressing::TrafficSettings;
use fabric_check_core::transport::variables::named_gid_indices;

use super::node::readings::take_readings;
use super::os::clock::time_left;
use super::software::{SoftwareStack, surroundings};

/// Reads the node with the job's traffic settings. `config` must already be narrowed to this node.
pub fn read_node(
    root: &Path,
    hardware: Hardware,
    layout: Layout,
    config: &Config,
    job: &Environment,
) -> InspectData {
    let variable = |name: &str| job.get(name).map(String::from);
    let traffic = TrafficSettings::from_config(&config.traffic).for_job(variable);
    let pinned_gids: Vec<_> =
        named_gid_indices(&variable).chain(config.traffic.gid_index.map(u32::from)).collect();
    take_readings(root, hardware, layout, config, traffic, &pinned_gids)
}

/// Runs the doctor on the application.
pub fn run_doctor(
    root: &Path,
    data: &InspectData,
    application: &Application,
    job: &Environment,
    deadline: Instant,
) -> Diagnosis {
    let node = data.as_input();
    let has_gpus = job.gpu_allocation(node.config.gpu.scheduled) != GpuAllocation::None;
    let gpus = node.layout.gpus.first().filter(|_| has_gpus).map(|gpu| gpu.vendor);
    let library_timeout = node.config.doctor.patience;
    let input = DoctorInput { application, job, node, resources: &surroundings(root), gpus };
    diagnose(&input, &SoftwareStack::of(application, library_timeout, deadline))
}

/// An inspection and a diagnosis that are under way.
pub struct BackgroundInspection {
    data: Receiver<InspectData>,
    diagnosis: Receiver<Diagnosis>,
    library_timeout: Duration,
    deadline: Instant,
}

impl BackgroundInspection {
    pub fn start(
        (hardware, layout): (Hardware, Layout),
        config: Config,
        job: Environment,
        application: Application,
        deadline: Instant,
    ) -> Self {
        let (data_sender, data) = channel();
        let (diagnosis_sender, diagnosis) = channel();
        let library_timeout = config.doctor.patience;
        // A thread that cannot start drops the senders, and `finish` then returns at once.
        let _ = thread::Builder::new().spawn(move || {
            let root = Path::new("/");
            let data = read_node(root, hardware, layout, &config, &job);
            let _ = data_sender.send(data.clone());
            let _ = diagnosis_sender.send(run_doctor(root, &data, &application, &job, deadline));
        });
        Self { data, diagnosis, library_timeout, deadline }
    }

    /// Waits at most as long as one library may take, since the job's files may be on a stuck file system.
    pub fn finish(self) -> Option<(InspectData, Diagnosis)> {
        let deadline = self.deadline.min(Instant::now() + self.library_timeout) + Budget::DOCTOR_EXIT_TIMEOUT;
        let data = self.data.recv_timeout(time_left(deadline)).ok()?;
        let diagnosis =
            self.diagnosis.recv_timeout(time_left(deadline)).unwrap_or_else(|_| Diagnosis::unfinished());
        Some((data, diagnosis))
    }
}
