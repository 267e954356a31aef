//! What the job's processes may lock, share and open.

use super::examiner::{Answer, Question};
use super::loading::is_system_library;
use super::{Visit, finding, is_of_the_stack};
use crate::model::finding::Code;
use crate::wording::bytes;

const ENOUGH_MEMLOCK: u64 = 1 << 30;
/// A container's default is 64 MiB.
const ENOUGH_SHM: u64 = 256 << 20;

pub(super) fn examine(visit: &mut Visit<'_>) {
    let (around, application) = (visit.patient.surroundings, visit.patient.application);
    let talks =
        |name: &str| is_of_the_stack(name) && !["libcuda", "libamdhip"].iter().any(|it| name.starts_with(it));
    if visit.program.is_some() && !visit.trace.loaded.iter().any(|library| talks(&library.0)) {
        return;
    }
    let has_ports = visit.patient.node.rails().next().is_some();
    if let Some(limit) = around.memlock.filter(|&limit| limit < ENOUGH_MEMLOCK && has_ports) {
        let message = format!(
            "the locked-memory limit (memlock) is {}, too little for a job's RDMA buffers",
            bytes(limit)
        );
        visit.report(finding(Code::MemlockLimit, false, message));
    }
    let shm = match around.shm_free {
        _ if around.shm_is_closed => Some("cannot be written".into()),
        Some(free @ ..ENOUGH_SHM) => Some(format!("has only {} MiB free", free >> 20)),
        _ => None,
    };
    shm.into_iter()
        .for_each(|what| visit.report(finding(Code::ShmUnusable, false, format!("/dev/shm {what}"))));
    // In a step, the traffic test has opened these with the environment's libibverbs.
    if !application.in_step && !around.closed_files.is_empty() {
        let message = format!("the job may not open {}", around.closed_files.join(", "));
        visit.report(
            finding(Code::DeviceUnusable, false, message)
                .with_remedy("give the job the right to open these files"),
        );
    }
    let verbs = if application.in_step {
        visit.trace.path_of("libibverbs").map(String::from).filter(|path| !is_system_library(path))
    } else {
        (!around.verbs_devices.is_empty()).then(|| visit.locate(&["libibverbs.so.1"])).flatten()
    };
    if let Some(path) = verbs
        && let Some(Answer::Verbs(listed)) = visit.ask(&path, &Question::Verbs)
    {
        let rails = visit.patient.node.rails().map(|rail| rail.nic.id.device.as_str());
        let omitted = rails.filter(|&name| {
            around.verbs_devices.iter().any(|it| it == name) && !listed.iter().any(|it| it == name)
        });
        let omitted = omitted.collect::<Vec<_>>().join(", ");
        let message =
            format!("{path} does not list {omitted}, for lack of a provider that fits the kernel's driver");
        (!omitted.is_empty()).then(|| visit.report(finding(Code::ProviderMissing, false, message)));
    }
}
