//! All that the doctor can learn of a node's software.

use serde::{Deserialize, Serialize};

use super::trace::Trace;

pub trait Examiner {
    fn program(&self, command: &str) -> Program;
    /// The libraries of `host`, or of a program that has none of interest, once it has loaded those of
    /// `plugins` that exist. `None` if the loader gives no answer.
    fn trace(&self, host: Option<&str>, plugins: &[String]) -> Option<Trace>;
    fn identity(&self, path: &str) -> Identity;
    /// Whether the file holds any of these texts.
    fn mentions(&self, path: &str, texts: &[&str]) -> Option<bool>;
    /// Loads the library in a process of its own, with the search path that `program` would lend it.
    fn ask(&self, program: Option<&str>, library: &str, question: &Question) -> Result<Answer, Silence>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// With why.
    Absent(String),
    /// With what it is.
    Opaque(&'static str),
    Linked {
        path: String,
        /// The libraries that it names itself.
        needs: Vec<String>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Without links.
    pub path: String,
    /// Its build id, or else its size.
    pub build: String,
}

impl Identity {
    pub fn folder(&self) -> &str {
        self.path.rsplit_once('/').unwrap_or_default().0
    }

    /// `3.4.5` of `libnvshmem_host.so.3.4.5`. A lone number is only the interface's.
    pub fn release(&self) -> Option<&str> {
        self.path.rsplit_once(".so.").map(|it| it.1).filter(|version| version.contains('.'))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Libfabric { providers: Vec<String>, as_nvshmem: Option<Persona> },
    Ucx,
    Verbs,
}

/// `NVSHMEM_LIBFABRIC_PROVIDER`. It shapes the request, and does not name a provider in it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Persona {
    Cxi,
    Efa,
    Verbs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Libfabric(Libfabric),
    Ucx(Ucx),
    /// The devices that it lists.
    Verbs(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Libfabric {
    pub version: (u32, u32),
    pub built: Vec<String>,
    /// Of the providers that were asked about, those that offer something here.
    pub usable: Vec<String>,
    pub with_gpu_memory: Vec<String>,
    pub suits_nvshmem: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ucx {
    pub version: (u32, u32),
    /// Why it does not start.
    pub refusal: Option<String>,
    /// A bit for each `ucs_memory_type_t`. Zero before UCX 1.10.
    pub memory_types: u64,
    /// What it has logged.
    #[serde(default)]
    pub said: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Silence {
    Crashed(String),
    Hung,
    Unloadable(String),
    /// The doctor's own time or resources ran out.
    NotAsked,
}

/// What the job's processes are allowed on this node.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// `None` if unlimited or unknown.
    pub memlock: Option<u64>,
    pub shm_is_closed: bool,
    pub shm_free: Option<u64>,
    /// Device files that this user may not open.
    pub closed_files: Vec<String>,
    /// The devices that the kernel offers to libibverbs.
    pub verbs_devices: Vec<String>,
    pub interfaces: Vec<String>,
    /// Whether NVIDIA's driver lets a GPU map a NIC's doorbell.
    pub maps_peers: Option<bool>,
    /// NVLink reaches other nodes.
    pub has_nvlink_domain: bool,
}
