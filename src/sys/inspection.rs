//! A node's inspection and doctor, in a thread beside its traffic.

use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use fabric_check_contract::config::Config;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::doctor::{Diagnosis, DoctorInput, GID_VARIABLES, diagnose};
use fabric_check_core::model::environment::{Environment, GpuAllocation};
use fabric_check_core::model::layout::Layout;
use fabric_check_core::topology::hardware::Hardware;
use fabric_check_core::transport::addressing::{TrafficSettings, whole_number};

use super::node::readings::InspectData;
use super::os::clock::time_left;
use super::software::{SoftwareStack, surroundings};

/// For the doctor to end its last process.
const GRACE: Duration = Duration::from_secs(1);

/// The node's condition, as the job would meet it. `config` is this node's.
pub fn read(
    root: &Path,
    hardware: Hardware,
    layout: Layout,
    config: &Config,
    job: &Environment,
) -> InspectData {
    let tuning = TrafficSettings::of_site(&config.traffic).for_job(|name| job.get(name).map(String::from));
    let pinned = GID_VARIABLES.iter().filter_map(|name| whole_number(job.get(name)?));
    let pinned: Vec<_> = pinned.chain(config.traffic.gid_index.map(u32::from)).collect();
    InspectData::take(root, hardware, layout, config, tuning, &pinned)
}

pub fn examine(
    root: &Path,
    reading: &InspectData,
    application: &Application,
    job: &Environment,
    deadline: Instant,
) -> Diagnosis {
    let node = reading.as_input();
    let has_gpus = job.gpu_allocation(node.config.gpu.scheduled) != GpuAllocation::None;
    let (gpus, patience) =
        (node.layout.gpus.first().filter(|_| has_gpus).map(|gpu| gpu.vendor), node.config.doctor.patience);
    let patient = DoctorInput { application, job, node, surroundings: &surroundings(root), gpus };
    diagnose(&patient, &SoftwareStack::of(application, patience, deadline))
}

pub struct Pending {
    reading: Receiver<InspectData>,
    diagnosis: Receiver<Diagnosis>,
    patience: Duration,
    deadline: Instant,
}

impl Pending {
    pub fn start(
        (hardware, layout): (Hardware, Layout),
        config: Config,
        job: Environment,
        application: Application,
        deadline: Instant,
    ) -> Self {
        let ((to_reading, reading), (to_diagnosis, diagnosis)) = (channel(), channel());
        let patience = config.doctor.patience;
        // A thread that cannot start drops the senders.
        let _ = thread::Builder::new().spawn(move || {
            let root = Path::new("/");
            let reading = read(root, hardware, layout, &config, &job);
            let _ = to_reading.send(reading.clone());
            let _ = to_diagnosis.send(examine(root, &reading, &application, &job, deadline));
        });
        Self { reading, diagnosis, patience, deadline }
    }

    /// It waits for one library at most. The job's files may be on a file system that is stuck.
    pub fn finish(self) -> Option<(InspectData, Diagnosis)> {
        let by = self.deadline.min(Instant::now() + self.patience) + GRACE;
        let reading = self.reading.recv_timeout(time_left(by)).ok()?;
        Some((
            reading,
            self.diagnosis.recv_timeout(time_left(by)).unwrap_or_else(|_| Diagnosis::unfinished()),
        ))
    }
}
