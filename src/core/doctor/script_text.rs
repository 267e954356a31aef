//! What the job's script shows in its text. It is never run, so this can only suggest what it will do.

use fabric_check_contract::command::step_through;

use super::context::Context;

const SIGNS_OF_PYTORCH: [&str; 4] = ["torchrun", "torch.distributed", "deepspeed", "accelerate launch"];
const WAYS_TO_OTHER_LIBRARIES: [&str; 10] = [
    "LD_LIBRARY_PATH",
    "NCCL_NET_PLUGIN",
    "module load",
    "\nml ",
    "source ",
    "\n. ",
    "apptainer",
    "singularity",
    "shifter",
    "podman",
];

/// Searches the command's words, which may be a line for a shell, and the script that they name.
fn mentions(context: &Context<'_>, texts: &[&str]) -> bool {
    let words = step_through(&context.input.application.command).command;
    let named = words.iter().find(|word| [".sh", ".py"].iter().any(|end| word.ends_with(end)));
    let script = named.or(words.first().filter(|_| context.program.is_none()));
    context.may_load_more()
        && (words.iter().any(|word| texts.iter().any(|text| word.contains(text)))
            || script.is_some_and(|path| context.software.mentions(path, texts) == Some(true)))
}

/// Whether the script assigns to the variable, as a shell or Python does.
pub(super) fn sets(context: &Context<'_>, name: &str) -> bool {
    let in_python = ["\"] =", "'] =", "\"]=", "']="];
    let endings = if context.python().is_some() { &in_python[..] } else { &["="] };
    let assignments: Vec<_> = endings.iter().map(|ending| format!("{name}{ending}")).collect();
    mentions(context, &Vec::from_iter(assignments.iter().map(String::as_str)))
}

/// Whether a command that the doctor cannot see into seems to start PyTorch on several nodes.
pub(super) fn starts_pytorch(context: &Context<'_>) -> bool {
    context.program.is_none()
        && (context.variable("MASTER_ADDR").is_some() || mentions(context, &SIGNS_OF_PYTORCH))
}

/// A library that the doctor misses may then be there for the job.
pub(super) fn may_add_libraries(context: &Context<'_>) -> bool {
    context.program.is_none() && mentions(context, &WAYS_TO_OTHER_LIBRARIES)
}
