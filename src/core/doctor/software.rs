//! The doctor's only way to a node's software. The program implements the trait with real files and processes.

use serde::{Deserialize, Serialize};

use super::trace::{Trace, stem};

/// The files of the node, or of the container that the doctor runs in. All paths are absolute.
pub trait Files {
    /// Gives `None` unless the file can be executed.
    fn program(&self, path: &str) -> Option<Program>;
    /// Gives the text of a small file, or the start of a large one.
    fn text(&self, path: &str) -> Option<String>;
    /// Gives the names in a folder, sorted.
    fn entries(&self, folder: &str) -> Vec<String>;
    /// Gives the path after symbolic links, or `None` if nothing is there.
    fn real_path(&self, path: &str) -> Option<String>;
}

pub trait Software: Files {
    /// Has the dynamic loader list the libraries of `host`, with those of `plugins` that exist preloaded, and bind
    /// every symbol. With no `host`, a program that links nothing of interest stands in. Returns `None` if the loader
    /// gives no answer.
    fn trace(&self, host: Option<&str>, plugins: &[String]) -> Option<Trace>;
    /// Does as [`Self::trace`], but binds only the symbols that the program's start does.
    fn trace_start(&self, program: &str) -> Option<Trace>;
    fn identity(&self, path: &str) -> FileIdentity;
    /// Whether the file holds any of these texts, or `None` if it cannot be read.
    fn mentions(&self, path: &str, texts: &[&str]) -> Option<bool>;
    /// Loads the library in a process of its own, with the search path that `program` would lend it.
    fn ask(&self, program: Option<&str>, library: &str, question: &Question) -> Result<Answer, AskError>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// The text says why, as in "needs the loader /lib/ld-musl-x86_64.so.1, which is not found".
    Unrunnable(String),
    Damaged(Damage),
    /// The text is the start of the file.
    Script(String),
    /// The loader cannot list what the program loads. The text says what it is, such as "linked statically".
    Opaque(&'static str),
    Linked(TracedProgram),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TracedProgram {
    /// The path after symbolic links.
    pub path: String,
    /// The libraries that the program names itself.
    pub needs: Vec<String>,
}

/// How much of an ELF file is lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// The file ends within what the loader needs.
    Fatal,
    /// Only the parts for linkers and debuggers are cut off.
    Harmless,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileIdentity {
    /// The path after symbolic links.
    pub path: String,
    /// The file's build id, or else its size.
    pub build: String,
    /// The release that NCCL, RCCL or NVSHMEM states inside its file.
    pub stated_release: Option<String>,
}

impl FileIdentity {
    pub fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    /// Gives the stated release, or else the `3.4.5` of `libnvshmem_host.so.3.4.5`. A lone number there is the
    /// ABI's version, and not a release.
    pub fn release(&self) -> Option<&str> {
        let in_name = || self.path.rsplit_once(".so.").map(|(_, version)| version);
        self.stated_release.as_deref().or_else(|| in_name().filter(|version| version.contains('.')))
    }
}

/// The text that comes just before the release in this library's constants, if it has such a text.
pub fn release_prefix(path: &str) -> Option<&'static str> {
    match stem(path) {
        "libnccl" => Some("NCCL version "),
        "librccl" => Some("RCCL version "),
        "libnvshmem_host" => Some("NVSHMEM v"),
        _ => None,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Libfabric { providers: Vec<String>, nvshmem_provider: Option<NvshmemProvider> },
    Ucx,
    Verbs,
}

/// A value of `NVSHMEM_LIBFABRIC_PROVIDER`. NVSHMEM chooses its hints to `fi_getinfo` by it, and names no provider there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum NvshmemProvider {
    Cxi,
    Efa,
    Verbs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Libfabric(Libfabric),
    Ucx(Ucx),
    /// The devices that libibverbs lists.
    Verbs(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Libfabric {
    pub version: (u32, u32),
    /// The providers that libfabric lists.
    pub built: Vec<String>,
    /// The providers of the question that offer something on this node.
    pub usable: Vec<String>,
    pub with_gpu_memory: Vec<String>,
    pub suits_nvshmem: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ucx {
    pub version: (u32, u32),
    /// The error, if UCX does not start.
    pub start_error: Option<String>,
    /// This has a bit for each `ucs_memory_type_t`, and is zero before UCX 1.10.
    pub memory_types: u64,
    /// The lines that UCX has logged.
    #[serde(default)]
    pub log: Vec<String>,
}

/// Why a library gave no answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AskError {
    Crashed(String),
    Hung,
    Unloadable(String),
    /// The doctor's own time or resources ran out.
    NotAsked,
}
