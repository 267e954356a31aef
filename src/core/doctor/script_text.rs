//! What the job's script shows in its text. It is never run, so this can only suggest what it will do.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

const SIGNS_OF_PYTORCH: [&str; 4] = ["torchrun", "torch.distributed", "deepspeed", "accelerate launch"];
const WAYS_TO_OTHER_LIBRARIES: [&str; 6] =
    ["LD_LIBRARY_PATH", "NCCL_NET_PLUGIN", "module load", "\nml ", "source ", "\n. "];
/// The starts of the variables that choose an address for a bootstrap.
const ADDRESS_PREFIXES: [&str; 5] =
    ["NCCL_SOCKET_", "NVSHMEM_BOOTSTRAP_", "GLOO_", "MASTER_", "OMPI_MCA_btl"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScriptSigns {
    pub starts_pytorch: bool,
    /// A library that the doctor misses may then be there for the job.
    pub may_add_libraries: bool,
    /// The variables for a bootstrap's address that the script assigns to, as a shell or Python does.
    pub assigned: BTreeSet<String>,
}

impl ScriptSigns {
    /// `texts` are the command's words, which may be a line for a shell, and the script that they name.
    pub fn in_texts(texts: &[String], is_python: bool) -> Self {
        let mention = |signs: &[&str]| {
            !is_python && texts.iter().any(|text| signs.iter().any(|sign| text.contains(sign)))
        };
        let endings = if is_python { &["\"] =", "'] =", "\"]=", "']="][..] } else { &["="] };
        let starts = texts.iter().flat_map(|text| {
            ADDRESS_PREFIXES
                .iter()
                .flat_map(|prefix| text.match_indices(prefix).map(|(start, _)| &text[start..]))
        });
        let assigned = starts.filter_map(|text| {
            let (name, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
            endings.iter().any(|ending| rest.starts_with(ending)).then(|| name.into())
        });
        Self {
            starts_pytorch: mention(&SIGNS_OF_PYTORCH),
            may_add_libraries: mention(&WAYS_TO_OTHER_LIBRARIES),
            assigned: assigned.collect(),
        }
    }
}
