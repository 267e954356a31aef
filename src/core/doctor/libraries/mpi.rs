//! MPI: what it needs of the way in which srun starts its tasks.

use super::{nvshmem, pmi};
use crate::doctor::application::Application;
use crate::doctor::context::Context;
use crate::doctor::diagnosis::warning;
use crate::doctor::trace::stem;
use crate::model::finding::{Code, Finding};

pub const STEMS: [&str; 3] = ["libmpi", "libmpich", "libmpi_cray"];
/// Open MPI 5 supports only PMIx, and has `libopen-pal.so.80`.
const OPEN_MPI_5_SONAME: u32 = 80;

pub fn check(context: &mut Context<'_>) {
    if context.path_of(&STEMS).is_some() {
        context.report_all(wrong_pmi(context));
        context.report_all(gpus_bound_to_tasks(context.input.application));
    } else {
        // Only without MPI does NVSHMEM need a PMI of its own. An MPI program hands it a communicator.
        context.report_all(nvshmem::wrong_pmi(context));
    }
}

fn wrong_pmi(context: &Context<'_>) -> Option<Finding> {
    let pmi = pmi::of_step(context.input.application)?;
    // Slurm's own PMI-1 library works with no plugin.
    let has_pmi_library = context.loads("libpmi") || context.variable("I_MPI_PMI_LIBRARY").is_some();
    match open_mpi_soname(context) {
        Some(OPEN_MPI_5_SONAME..) if pmi != "pmix" => {
            Some(pmi::mismatch("Open MPI 5", "PMIx", pmi, "give srun --mpi=pmix"))
        }
        Some(_) if pmi == "none" => Some(pmi::mismatch("Open MPI", "a PMI", pmi, "give srun --mpi=pmix")),
        None if pmi == "none" && !has_pmi_library => {
            let remedy = "give srun --mpi=pmi2, or --mpi=pmix if MPI was built for that";
            Some(pmi::mismatch("MPI", "a PMI", pmi, remedy))
        }
        _ => None,
    }
}

/// Gives the `80` of `libopen-pal.so.80`, or `None` for another MPI.
fn open_mpi_soname(context: &Context<'_>) -> Option<u32> {
    let library = context.trace.loaded.iter().find(|library| stem(&library.name) == "libopen-pal")?;
    let (_, version) = library.name.rsplit_once(".so.")?;
    version.split('.').next()?.parse().ok()
}

fn gpus_bound_to_tasks(application: &Application) -> Option<Finding> {
    let tasks_share_nodes = application.tasks? > application.nodes?;
    let message =
        "tasks that share a node each see only their own GPU, which breaks MPI's copies between GPUs";
    (application.binds_gpus && tasks_share_nodes).then(|| warning(Code::GpuBinding, message))
}
