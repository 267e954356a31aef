//! Inspects this node and runs the doctor, in a thread of their own while the traffic test runs.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fabric_check_contract::budget::Budget;
use fabric_check_contract::command::VariableChange;
use fabric_check_contract::config::{Config, DoctorAction};
use fabric_check_core::doctor::application::Application;
use fabric_check_core::doctor::target::container::Container;
use fabric_check_core::doctor::target::{Followed, Target};
use fabric_check_core::doctor::{Diagnosis, DoctorInput, action, diagnose};
use fabric_check_core::inspect::InspectData;
use fabric_check_core::model::environment::{Environment, GpuAllocation};
use fabric_check_core::model::finding::{Finding, Owner};
use fabric_check_core::model::layout::Layout;
use fabric_check_core::topology::hardware::Hardware;
use fabric_check_core::transport::addressing::TrafficSettings;
use fabric_check_core::transport::variables::named_gid_indices;

use super::node::identity::node_name;
use super::node::readings::take_readings;
use super::node::{self, hardware};
use super::os::clock::time_left;
use super::software::image::{self, Outside};
use super::software::{SoftwareStack, follow, surroundings};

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

/// Where the doctor runs, and for how long.
pub struct Doctor<'a> {
    pub root: &'a Path,
    pub node: &'a str,
    /// The file that was named in place of the default one. A doctor in a container needs it too.
    pub config_file: Option<&'a Path>,
    /// This is set only in a container, where the running file may be a loader.
    pub own_program: Option<&'a Path>,
    pub has_gpus: bool,
    pub deadline: Instant,
}

pub fn has_gpus(job: &Environment, config: &Config) -> bool {
    job.gpu_allocation(config.gpu.scheduled) != GpuAllocation::None
}

impl Doctor<'_> {
    /// For a doctor with no probe beside it. The error says why nothing could be checked.
    pub fn read_node_and_diagnose(
        &self,
        config: &Config,
        application: &Application,
        changes: Vec<VariableChange>,
    ) -> Result<Diagnosis, Box<Finding>> {
        let followed = follow(application, changes);
        let job = self.environment_of(&followed);
        let topo_file = job.get("NCCL_TOPO_FILE").map(Path::new);
        let (hardware, layout, mut findings) =
            hardware::describe(self.root, config, topo_file, config.timeout)?;
        // A container has its own view of that file.
        let is_of_job =
            !matches!(followed.target, Target::Container(_)) && !followed.application.hides_files();
        findings.retain(|finding| {
            is_of_job && finding.owner == Owner::Job && !finding.is_silenced(&config.findings.silence)
        });
        let mut diagnosis =
            self.diagnose(&read_node(self.root, hardware, layout, config, &job), followed, &job);
        diagnosis.findings.extend(findings);
        Ok(diagnosis)
    }

    fn environment_of(&self, Followed { launch, .. }: &Followed) -> Environment {
        node::environment_of(
            self.root,
            launch.folder.as_deref().map(Path::new),
            launch.apply(node::variables()),
        )
    }

    fn diagnose(&self, data: &InspectData, mut followed: Followed, job: &Environment) -> Diagnosis {
        let node = data.as_input();
        let library_timeout = node.config.doctor.patience;
        if let Target::Container(container) = &followed.target {
            match self.diagnose_in(container, &followed, job, library_timeout) {
                Ok(diagnosis) => return diagnosis,
                Err(reason) => followed = followed.in_unseen_container(Some(&format!("{reason:#}"))),
            }
        }
        let Followed { application, launch, target } = &followed;
        let gpus = node.layout.gpus.first().filter(|_| self.has_gpus).map(|gpu| gpu.vendor);
        let input = DoctorInput { application, target, job, node, resources: &surroundings(self.root), gpus };
        let own_program = self.own_program.map_or_else(|| env::current_exe().unwrap_or_default(), Into::into);
        let variables = launch.apply(node::variables()).into_iter().collect();
        diagnose(
            &input,
            &SoftwareStack { launch, variables, own_program, library_timeout, deadline: self.deadline },
        )
    }

    fn diagnose_in(
        &self,
        container: &Container,
        followed: &Followed,
        job: &Environment,
        patience: Duration,
    ) -> Result<Diagnosis> {
        let Followed { application, launch, .. } = followed;
        ensure!(!application.in_container, "it is inside another");
        // A step waits no longer than this for the doctor, and the container must have ended before the step's own starts.
        let deadline =
            if application.in_step { self.deadline.min(Instant::now() + patience) } else { self.deadline };
        let Self { root, node, config_file, has_gpus, .. } = *self;
        image::diagnose(
            container,
            &Outside { application, launch, job, node, root, config_file, has_gpus, deadline },
        )
    }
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
        (config, config_file): (Config, Option<PathBuf>),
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
            if action(&application, &config) == DoctorAction::Off {
                let _ = diagnosis_sender.send(Diagnosis::default());
                return;
            }
            let has_gpus = has_gpus(&job, &config);
            let config_file = config_file.as_deref();
            let doctor =
                Doctor { root, node: &node_name(), config_file, own_program: None, has_gpus, deadline };
            let followed = follow(&application, Vec::new());
            let job = doctor.environment_of(&followed);
            let _ = diagnosis_sender.send(doctor.diagnose(&data, followed, &job));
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
