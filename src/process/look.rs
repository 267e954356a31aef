//! The tasks of a step that only looks at its nodes. They run as the job's user, and send no traffic.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use fabric_check_contract::config::Config;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::report::Verdict;
use fabric_check_core::report::inspection::NodeInspection;
use fabric_check_core::step::job_reuse::NodeNeeds;
use fabric_check_core::step::messages::ProbeMessage;
use nix::sys::resource::{Resource, getrlimit};

use crate::sys::inspection::BackgroundInspection;
use crate::sys::node::identity::node_name;
use crate::sys::{look, node};

/// The arguments of a task that runs the doctor.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    #[arg(long)]
    pub config: Option<PathBuf>,
    #[arg(long, value_parser = |text: &str| serde_json::from_str::<Application>(text))]
    pub application: Option<Application>,
}

pub fn main() {
    let node = node_name();
    // A pass can be reused without room for a new check.
    let _ = look::require_room(&node);
    look::tell_links(&node, &Config::default());
}

/// Looks at the node for a step that would reuse its job's check. A node that cannot say what it needs is left out of
/// the answers, and the step then has a check of its own.
pub fn examine(arguments: &Arguments) -> Verdict {
    let deadline = Instant::now() + arguments.timeout;
    let name = node_name();
    let Ok(config) = fabric_check_contract::load(arguments.config.as_deref()) else {
        return Verdict::Inconclusive;
    };
    let config = config.for_node(&name);
    look::tell_links(&name, &config);
    if look::watch_room(&name).is_err() {
        return Verdict::Inconclusive;
    }
    let application = arguments.application.clone().unwrap_or_default();
    let job = node::job_environment(&application);
    let (mut facts, findings) = node::read_facts(&config, &job);
    let described = facts.describe_for_check(&config, &job, job.gpu_allocation(config.gpu.scheduled));
    let needs = NodeNeeds::of(&described, getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft));
    let Some(hardware) = facts.hardware.take() else { return Verdict::Inconclusive };
    let inspection = BackgroundInspection::start(
        (hardware, facts.layout),
        (config, arguments.config.clone()),
        job,
        application,
        deadline,
    );
    let Some((_, mut diagnosis)) = inspection.finish() else { return Verdict::Inconclusive };
    diagnosis.findings.extend(findings);
    let inspection = NodeInspection::of_software(diagnosis);
    look::tell(&name, &ProbeMessage::of_inspection(&inspection));
    look::tell(&name, &ProbeMessage::of_needs(&needs));
    inspection.verdict_of_doctor()
}
