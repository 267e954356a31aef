//! Rules about what the job's processes may lock, share and open.

use super::context::Context;
use super::diagnosis::warning;
use super::libraries::is_communication_library;
use super::resources::JobResources;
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
    if context.input.application.is_like_traffic_test() || files.is_empty() {
        return None;
    }
    let finding = warning(Code::DeviceUnusable, format!("the job may not open {}", files.join(", ")));
    Some(finding.with_remedy("give the job the right to open these files"))
}
