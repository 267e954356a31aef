//! Settings that tell NCCL how to arrange its work, in a way that it cannot follow.

use fabric_check_contract::settings::{Library, Release};

use crate::doctor::context::{Context, LibraryUse};
use crate::doctor::diagnosis::{fail_if, warning};
use crate::doctor::fallback::unset;
use crate::model::finding::{Code, Finding};
use crate::wording::count;

/// Earlier releases skip a name that they do not know, and most fall back to the ring.
const FIRST_STRICT: Release = Release(2, 24, 0);
/// Later releases may have more names than those here.
const FIRST_UNKNOWN: Release = Release(2, 33, 0);
const COLLECTIVES: [&str; 5] = ["Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"];
const CHOICES: [(&str, &[&str]); 2] = [
    ("NCCL_ALGO", &["Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"]),
    ("NCCL_PROTO", &["LL", "LL128", "Simple"]),
];

pub fn findings(context: &Context<'_>, library_use: LibraryUse) -> Vec<Finding> {
    let choices = CHOICES.iter().filter_map(|&(name, valid)| wrong_choice(context, library_use, name, valid));
    choices.chain(wrong_graph_file(context)).chain(too_few_gpus(context, library_use)).collect()
}

/// One entry of `ring,tree;allreduce:^tree`.
struct Choice<'a> {
    /// Only the first entry may have none, and is then for all collectives.
    collective: Option<&'a str>,
    excludes: bool,
    names: Vec<&'a str>,
}

impl<'a> Choice<'a> {
    fn parse(entry: &'a str) -> Self {
        let mut parts = words(entry, ':');
        let (first, second) = (parts.next(), parts.next());
        let list = second.or(first).unwrap_or_default();
        let names = words(list.strip_prefix('^').unwrap_or(list), ',').collect();
        Self { collective: second.and(first), excludes: list.starts_with('^'), names }
    }
}

fn words(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).filter(|word| !word.is_empty())
}

fn has(names: &[&str], name: &str) -> bool {
    names.iter().any(|own| own.eq_ignore_ascii_case(name))
}

fn wrong_choice(
    context: &Context<'_>,
    library_use: LibraryUse,
    name: &str,
    valid: &[&str],
) -> Option<Finding> {
    let choices: Vec<_> = words(context.variable(name)?, ';').map(Choice::parse).collect();
    let release = context.release_of(Library::Nccl).filter(|&release| release >= FIRST_STRICT)?;
    let setting = context.setting_text(name);
    let mistake = choices.iter().enumerate().find_map(|(index, Choice { collective, names, .. })| {
        let unknown_name = names.iter().find(|name| !has(valid, name));
        match unknown_name.copied().or(collective.filter(|name| !has(&COLLECTIVES, name))) {
            Some(word) => Some(format!("has the unknown word {word:?}")),
            None => {
                (index > 0 && collective.is_none()).then(|| "names no collective after a semicolon".into())
            }
        }
    });
    if let Some(mistake) = mistake {
        // NCCL reads the setting only for a communicator of several ranks.
        let is_certain = library_use == LibraryUse::Certain
            && context.input.application.spans_nodes()
            && context.is_beyond_doubt(name)
            && release < FIRST_UNKNOWN
            && !context.loads("librccl");
        let finding =
            fail_if(is_certain, Code::LibrarySetting, format!("{setting} {mistake}, so NCCL will not start"));
        return Some(finding.with_remedy(&format!(
            "{}, or choose from {}",
            unset(context, name),
            valid.join(",")
        )));
    }
    let is_for_broadcast = |choice: &&Choice<'_>| choice.collective.is_none_or(|it| has(&["Broadcast"], it));
    let choice = choices.iter().rfind(is_for_broadcast).filter(|_| name == "NCCL_ALGO")?;
    let may_broadcast = || {
        library_use < LibraryUse::Certain
            || ["ncclBroadcast", "ncclBcast"].iter().any(|it| context.program_mentions(it))
    };
    (has(&choice.names, "Ring") == choice.excludes && may_broadcast()).then(|| {
        let message = format!("{setting} leaves out Ring, without which a broadcast fails");
        let list = format!("{}{}", if choice.excludes { "^" } else { "" }, choice.names.join(","));
        warning(Code::LibrarySetting, message).with_remedy(&format!("set NCCL_ALGO=allreduce:{list}"))
    })
}

/// Slurm gives this only to a step with GPUs.
fn gpus_on_node(context: &Context<'_>) -> Option<u32> {
    context.variable("SLURM_GPUS_ON_NODE")?.parse().ok().filter(|&count| count > 0)
}

/// A cloud's image sets this for the whole machine. It numbers the GPUs from zero, as a job sees them.
fn wrong_graph_file(context: &Context<'_>) -> Option<Finding> {
    let name = "NCCL_GRAPH_FILE";
    let path = context.variable(name)?;
    let problem = if context.software.mentions(path, &["<graphs"]).is_none() {
        "cannot be read".into()
    } else {
        let count = gpus_on_node(context)?;
        let beyond = [format!("<gpu dev=\"{count:x}\""), format!("<gpu dev=\"{count:#x}\"")];
        let is_too_large = beyond.iter().any(|text| context.file_mentions(path, text));
        is_too_large.then(|| format!("is for more GPUs than the job's {count} on this node"))?
    };
    let message = format!("{} {problem}, so NCCL will not start", context.setting_text(name));
    Some(warning(Code::LibrarySetting, message).with_remedy(&unset(context, name)))
}

/// A program may give NCCL only some of its tasks, so this never refuses a job.
fn too_few_gpus(context: &Context<'_>, library_use: LibraryUse) -> Option<Finding> {
    let application = context.input.application;
    let tasks = application.tasks.filter(|_| library_use == LibraryUse::Certain)?;
    // With `--gpus`, the nodes may have different numbers of them.
    let total = context.variable("SLURM_GPUS").and_then(|text| text.rsplit(':').next()?.parse().ok());
    let gpus = total.or_else(|| gpus_on_node(context)?.checked_mul(application.nodes?))?;
    let may_share = context.number("NCCL_MULTI_RANK_GPU_ENABLE").is_some_and(|value| value != 0);
    let message =
        format!("{tasks} tasks share {}, and NCCL refuses two ranks on one GPU", count(gpus as usize, "GPU"));
    (tasks > gpus && gpus > 0 && !may_share).then(|| {
        warning(Code::GpuBinding, message)
            .with_remedy(&format!("give srun --ntasks={gpus}, or ask for more GPUs"))
    })
}
