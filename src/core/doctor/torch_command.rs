//! What a Python's own words say about how PyTorch's processes will find each other.

use std::collections::BTreeMap;

use super::trace::file_name;
use crate::model::environment::Environment;

const LAUNCHERS: [&str; 3] = ["torchrun", "torch.distributed.run", "torch.distributed.launch"];
/// Every other option of torchrun's takes a value.
const SWITCHES: [&str; 7] =
    ["standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank"];
/// These always open a group of Gloo's beside those of NCCL.
const GLOO_USERS: [&str; 3] = ["megatron", "sglang", "vllm"];

#[derive(Clone, Debug, PartialEq)]
pub struct TorchCommand {
    /// This is `None` if the command is not torchrun, which ignores `MASTER_ADDR` and gives its workers its own.
    pub torchrun: Option<Torchrun>,
    pub starts_gloo: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Torchrun {
    /// Each node works by itself.
    OneNode,
    Meets(Endpoint),
    /// A shell will supply some of the words, or the nodes meet at a server that is not theirs.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// The option that gives the host, or `None` if it is left to the default.
    pub option: Option<&'static str>,
    pub host: String,
    /// With the backend c10d, only a node that takes the host for its own name starts the server.
    pub must_be_own_name: bool,
}

impl TorchCommand {
    /// `words` start at Python's script, or at its `-m`. `text_of` reads a file that they name.
    pub fn read(words: &[String], job: &Environment, text_of: &dyn Fn(&str) -> Option<String>) -> Self {
        let words = &words[usize::from(words.first().is_some_and(|word| word.starts_with('-')))..];
        let (torchrun, application) = match words.split_first() {
            Some((first, rest)) if LAUNCHERS.contains(&file_name(first)) => {
                let (options, application) = Options::read(rest, job);
                (Some(if application.is_empty() { Torchrun::Unknown } else { options.plan() }), application)
            }
            _ => (None, words),
        };
        let starts_gloo = application.first().is_some_and(|program| {
            is_gloo_user(file_name(program))
                || application.iter().any(|word| word == "gloo" || word.ends_with("=gloo"))
                || text_of(program).is_some_and(|text| script_starts_gloo(&text))
        });
        Self { torchrun, starts_gloo }
    }
}

fn is_gloo_user(module: &str) -> bool {
    module.split(['.', ' ']).next().is_some_and(|package| GLOO_USERS.contains(&package))
}

/// Many scripts name Gloo only as the backend for a machine without GPUs.
fn script_starts_gloo(text: &str) -> bool {
    let has_nccl = text.contains("nccl");
    text.lines().filter_map(|line| line.split('#').next()).any(|code| {
        let imported = code.strip_prefix("import ").or(code.strip_prefix("from "));
        let names_gloo = code.contains("\"gloo\"") || code.contains("'gloo'");
        imported.is_some_and(is_gloo_user)
            || code.contains("cpu:gloo")
            || (names_gloo && (!has_nccl || code.contains("new_group")))
    })
}

/// torchrun's options, by their names with underscores. Each may also come from a variable, such as `PET_NNODES`.
struct Options<'a> {
    given: BTreeMap<String, &'a str>,
    job: &'a Environment,
}

impl<'a> Options<'a> {
    /// Also gives the words from the training script on.
    fn read(mut words: &'a [String], job: &'a Environment) -> (Self, &'a [String]) {
        let mut given = BTreeMap::new();
        while let Some((word, rest)) = words.split_first().filter(|(word, _)| word.starts_with('-')) {
            words = rest;
            let (name, attached) = word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
            let name = name.trim_start_matches('-').replace('-', "_");
            let is_long = word.starts_with("--");
            let takes_next_word = !SWITCHES.contains(&&*name)
                && (is_long || name.len() == 1)
                && words.first().is_some_and(|next| !next.starts_with('-'));
            let value = match attached {
                None if takes_next_word => words.split_off_first().map_or("", String::as_str),
                _ => attached.unwrap_or("1"),
            };
            if is_long && !name.is_empty() {
                given.insert(name, value);
            }
        }
        (Self { given, job }, words)
    }

    /// An option may be cut short, as in `--nnode`.
    fn get(&self, name: &str) -> Option<&'a str> {
        let given = self.given.iter().find(|(given, _)| name.starts_with(*given)).map(|(_, &value)| value);
        given.or_else(|| self.job.get(&format!("PET_{}", name.to_uppercase())))
    }

    fn plan(&self) -> Torchrun {
        let most_nodes = self.get("nnodes").and_then(|range| range.rsplit(':').next()).unwrap_or("1");
        if most_nodes == "1" || self.get("standalone").is_some_and(|value| value != "0") {
            return Torchrun::OneNode;
        }
        let backend = self.get("rdzv_backend").unwrap_or("static");
        let endpoint = self.get("rdzv_endpoint").map(str::trim).filter(|endpoint| !endpoint.is_empty());
        let (option, host) = match (backend, endpoint, self.get("master_addr")) {
            ("static" | "c10d", Some(endpoint), _) => (Some("--rdzv-endpoint"), without_port(endpoint)),
            ("static", None, Some(host)) => (Some("--master-addr"), host),
            ("static" | "c10d", None, _) => (None, "localhost"),
            _ => return Torchrun::Unknown,
        };
        let names_its_server = self.get("rdzv_conf").is_some_and(|list| list.contains("is_host"));
        let must_be_own_name = backend == "c10d" && !names_its_server;
        Torchrun::Meets(Endpoint { option, host: host.into(), must_be_own_name })
    }
}

fn without_port(endpoint: &str) -> &str {
    endpoint.rsplit_once(':').filter(|_| !endpoint.ends_with(']')).map_or(endpoint, |(host, _)| host)
}
