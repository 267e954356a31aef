//! What MPI and NVSHMEM need of the way in which srun starts their tasks.

use super::trace::stem;
use super::{Visit, finding, nvshmem};
use crate::model::finding::{Code, Finding};

/// The number in `libopen-pal.so.80`, from Open MPI 5 on.
const FIRST_WITH_PMIX_ONLY: u32 = 80;

pub(super) fn examine(visit: &mut Visit<'_>) {
    let application = visit.patient.application;
    let has_mpi = visit
        .trace
        .loaded
        .iter()
        .any(|library| ["libmpi", "libmpich", "libmpi_cray"].contains(&stem(&library.0)));
    // Slurm's types may end in a version: pmix_v4.
    let pmi = application
        .pmi
        .as_deref()
        .filter(|_| application.tasks > Some(1))
        .and_then(|it| it.split("_v").next());
    let mismatch = pmi.and_then(|pmi| if has_mpi { of_mpi(visit, pmi) } else { of_nvshmem(visit, pmi) });
    let shares_nodes = application.tasks.zip(application.nodes).is_some_and(|(tasks, nodes)| tasks > nodes);
    let message =
        "tasks that share a node each see only their own GPU, which breaks MPI's copies between GPUs";
    let binding = (has_mpi && application.binds_gpus && shares_nodes)
        .then(|| finding(Code::GpuBinding, false, message));
    [mismatch, binding].into_iter().flatten().for_each(|finding| visit.report(finding));
}

/// Some people do start independent copies, so this never refuses.
fn mismatch(library: &str, needs: &str, pmi: &str, remedy: &str) -> Finding {
    let message =
        format!("{library} needs {needs}, and the step has --mpi={pmi}; each task will run alone or abort");
    finding(Code::PmiMismatch, false, message).with_remedy(remedy)
}

fn of_mpi(visit: &Visit<'_>, pmi: &str) -> Option<Finding> {
    let core = visit.trace.loaded.iter().find(|library| stem(&library.0) == "libopen-pal");
    match core.and_then(|it| it.0.rsplit_once(".so.")?.1.split('.').next()?.parse::<u32>().ok()) {
        Some(FIRST_WITH_PMIX_ONLY..) if pmi != "pmix" => {
            Some(mismatch("Open MPI 5", "PMIx", pmi, "give srun --mpi=pmix"))
        }
        Some(_) if pmi == "none" => Some(mismatch("Open MPI", "a PMI", pmi, "give srun --mpi=pmix")),
        // Slurm's own PMI-1 library works with no plugin.
        None if pmi == "none"
            && visit.trace.path_of("libpmi").is_none()
            && visit.variable("I_MPI_PMI_LIBRARY").is_none() =>
        {
            Some(mismatch(
                "MPI",
                "a PMI",
                pmi,
                "give srun --mpi=pmi2, or --mpi=pmix if MPI was built for that",
            ))
        }
        _ => None,
    }
}

/// A program with MPI hands NVSHMEM its communicator.
fn of_nvshmem(visit: &Visit<'_>, pmi: &str) -> Option<Finding> {
    let is_linked = visit.program.as_ref()?.1.iter().any(|name| nvshmem::STEMS.contains(&stem(name)));
    if !is_linked || visit.variable("NVSHMEM_BOOTSTRAP").is_some_and(|it| !it.eq_ignore_ascii_case("PMI")) {
        return None;
    }
    let needs = match visit.variable("NVSHMEM_BOOTSTRAP_PMI") {
        Some(kind) if kind.eq_ignore_ascii_case("PMIX") => "pmix",
        _ => "pmi2",
    };
    let remedy = match pmi {
        "pmix" => "set NVSHMEM_BOOTSTRAP_PMI=PMIX".into(),
        "pmi2" => "set NVSHMEM_BOOTSTRAP_PMI=PMI-2".into(),
        "none" => format!("give srun --mpi={needs}"),
        _ => return None,
    };
    (pmi != needs).then(|| mismatch("NVSHMEM's bootstrap", needs, pmi, &remedy))
}
