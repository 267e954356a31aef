//! Finds what in a job's software and settings would break it even on a perfect fabric.
//!
//! A finding refuses the job only if the job is certain to fail. Everything else is a warning. The rules run in this
//! order:
//!
//! 1. `loading`: can the dynamic loader start the program that `target` has found, or load Python's framework?
//! 2. `libraries`: the rules of each communication library, one file for each.
//! 3. `rdma_switches` and `verbs_access`: will the job fall back to TCP?
//! 4. `gpu_driver`: does the GPU's driver fit those libraries?
//! 5. `limits`: may the job lock memory, use `/dev/shm` and open the RDMA devices?
//! 6. `devices` and `gid_search`: do the job's variables choose ports, GIDs and partitions that work?
//! 7. `bootstrap`: has each library an address that it can offer to other nodes?
//! 8. `operations`: what will the libraries ask of the NICs?
//! 9. `node_faults`: has the node lost a GPU, an address or a driver?
//!
//! The rules share a `Context`, and reach the node's files only through the trait that [`diagnose`] is given.

pub mod application;
mod bootstrap;
mod context;
mod devices;
mod diagnosis;
mod fallback;
mod framework;
mod gid_search;
mod gpu_driver;
mod late_symbols;
mod libraries;
mod limits;
mod loader_errors;
mod loading;
pub mod needs;
pub mod network;
mod newer_copy;
mod node_faults;
mod node_span;
pub mod offers;
mod operations;
mod plugins;
mod rdma_switches;
pub mod resources;
pub mod script_text;
mod settings;
pub mod software;
pub mod target;
#[cfg(test)]
mod tests;
mod torch_command;
pub mod trace;
mod verbs_access;

use fabric_check_contract::config::{Config, DoctorAction};

use self::application::Application;
pub use self::bootstrap::possible_offers;
use self::context::Context;
pub use self::context::DoctorInput;
pub use self::diagnosis::{Diagnosis, LoadedRelease};
use self::libraries::LIBRARIES;
pub use self::libraries::is_fabric_or_gpu_library;
pub use self::limits::MIN_MEMLOCK_BYTES;
pub use self::loading::{is_system_program, not_inspected};
use self::software::Software;
use crate::model::finding::Severity;

/// The site's choice holds only in a step.
pub fn action(application: &Application, config: &Config) -> DoctorAction {
    if application.in_step { config.doctor.action } else { DoctorAction::Refuse }
}

pub fn diagnose(input: &DoctorInput<'_>, software: &dyn Software) -> Diagnosis {
    let config = input.node.config;
    let action = action(input.application, config);
    if action == DoctorAction::Off {
        return Diagnosis::default();
    }
    let mut context = Context::new(input, software);
    loading::check(&mut context);
    let loader_findings = context.diagnosis.findings.len();
    if !input.application.hides_files() {
        for library in LIBRARIES {
            (library.check)(&mut context);
        }
        rdma_switches::check(&mut context);
        verbs_access::check(&mut context);
        gpu_driver::check(&mut context);
        limits::check(&mut context);
    }
    devices::check(&mut context);
    gid_search::check(&mut context);
    bootstrap::check(&mut context);
    operations::check(&mut context);
    node_faults::check(&mut context);

    let may_refuse = match action {
        DoctorAction::Warn => 0,
        _ if libraries::has_a_choice(&context) => loader_findings,
        _ => usize::MAX,
    };
    let mut diagnosis = context.diagnosis;
    for finding in diagnosis.findings.iter_mut().skip(may_refuse) {
        finding.severity = finding.severity.min(Severity::Warn);
    }
    for need in diagnosis.needs.iter_mut().flat_map(|library| &mut library.needs) {
        need.certainty = need.certainty.only_if(may_refuse == usize::MAX);
    }
    diagnosis.findings.retain(|finding| !finding.is_silenced(&config.findings.silence));
    diagnosis
}
