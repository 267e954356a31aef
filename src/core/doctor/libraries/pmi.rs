//! The process management interface (PMI) through which a step's tasks find each other, as `srun --mpi` chooses it.

use crate::doctor::application::Application;
use crate::doctor::diagnosis::warning;
use crate::model::finding::{Code, Finding};

/// Gives the type without a version such as the `_v4` of `pmix_v4`. A single task needs no PMI, so it gets `None`.
pub fn of_step(application: &Application) -> Option<&str> {
    application.pmi.as_deref().filter(|_| application.tasks > Some(1))?.split("_v").next()
}

/// Some people do start independent copies of a program, so this never refuses a job.
pub fn mismatch(library: &str, needs: &str, pmi: &str, remedy: &str) -> Finding {
    let message =
        format!("{library} needs {needs}, and the step has --mpi={pmi}; each task will run alone or abort");
    warning(Code::PmiMismatch, message).with_remedy(remedy)
}
