//! Rules about what the job's processes may lock, share and open.

use super::context::Context;
use super::diagnosis::warning;
use super::libraries::is_communication_library;
use super::resources::JobResources;
use super::software::{Answer, Question};
use super::trace::is_system_library;
use crate::model::finding::{Code, Finding};
use crate::wording::bytes;

pub const MIN_MEMLOCK_BYTES: u64 = 1 << 30;
/// A container's default is 64 MiB.
const MIN_SHM_BYTES: u64 = 256 << 20;

pub(super) fn check(context: &mut Context<'_>) {
    let may_communicate = context.program.is_none()
        || context.trace.loaded.iter().any(|library| is_communication_library(&library.name));
    if !may_communicate {
        return;
    }
    context.report_all(low_memlock(context));
    context.report_all(unusable_shm(context.input.resources));
    context.report_all(closed_device_files(context));
    check_libibverbs(context);
}

fn low_memlock(context: &Context<'_>) -> Option<Finding> {
    let has_rails = context.input.node.rails().next().is_some();
    let limit = context.input.resources.memlock.filter(|&limit| has_rails && limit < MIN_MEMLOCK_BYTES)?;
    let message =
        format!("the locked-memory limit (memlock) is {}, too little for a job's RDMA buffers", bytes(limit));
    Some(warning(Code::MemlockLimit, message))
}

fn unusable_shm(resources: &JobResources) -> Option<Finding> {
    if resources.shm_is_unwritable {
        return Some(warning(Code::ShmUnusable, "/dev/shm cannot be written"));
    }
    let free = resources.shm_free.filter(|&free| free < MIN_SHM_BYTES)?;
    Some(warning(Code::ShmUnusable, format!("/dev/shm has only {} MiB free", free >> 20)))
}

fn closed_device_files(context: &Context<'_>) -> Option<Finding> {
    let files = &context.input.resources.forbidden_device_files;
    // In a step, the traffic test opens these files and reports any that it cannot.
    if context.input.application.in_step || files.is_empty() {
        return None;
    }
    let finding = warning(Code::DeviceUnusable, format!("the job may not open {}", files.join(", ")));
    Some(finding.with_remedy("give the job the right to open these files"))
}

/// Warns of rails that the kernel offers and that the job's libibverbs does not list.
fn check_libibverbs(context: &mut Context<'_>) {
    let Some(path) = libibverbs_to_ask(context) else { return };
    let Some(Answer::Verbs(listed)) = context.ask(&path, &Question::Verbs) else { return };
    let offered = &context.input.resources.verbs_devices;
    let rails = context.input.node.rails().map(|rail| &rail.nic.id.device);
    let omitted: Vec<_> = rails
        .filter(|device| offered.contains(device) && !listed.contains(device))
        .map(String::as_str)
        .collect();
    if !omitted.is_empty() {
        let omitted = omitted.join(", ");
        let message =
            format!("{path} does not list {omitted}, for lack of a provider that fits the kernel's driver");
        context.report(warning(Code::ProviderMissing, message));
    }
}

fn libibverbs_to_ask(context: &Context<'_>) -> Option<String> {
    if context.input.application.in_step {
        // The traffic test proves the system's copy.
        context.trace.path_of("libibverbs").filter(|path| !is_system_library(path)).map(String::from)
    } else if context.input.resources.verbs_devices.is_empty() {
        None
    } else {
        context.locate(&["libibverbs.so.1"])
    }
}
