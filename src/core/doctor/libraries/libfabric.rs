//! The job's libfabric: whether it has the provider, whether that works here, and whether it knows GPUs.

use super::examiner::{Answer, Libfabric, Persona, Question};
use super::{Use, Visit, finding};
use crate::model::finding::{Code, Finding};
use crate::model::layout::Vendor;

const SONAME: &str = "libfabric.so.1";
/// The first release that has `FI_HMEM`.
const FIRST_WITH_GPU_MEMORY: (u32, u32) = (1, 9);

/// Something that will call libfabric.
pub(super) struct Client {
    /// `None` for the copy that the program would get.
    pub path: Option<String>,
    pub as_nvshmem: Option<Persona>,
    /// The job cannot run unless this works.
    pub is_vital: bool,
}

/// `clients` are the job's plugins, the one that matters most first.
pub(super) fn examine(visit: &mut Visit<'_>, mut clients: impl Iterator<Item = Client>) {
    let (usage, filter) = (visit.usage(&["libfabric"], "FI_"), visit.variable("FI_PROVIDER"));
    // Without a filter, libfabric falls back to TCP.
    let own = Client {
        path: None,
        as_nvshmem: None,
        is_vital: usage == Use::Certain
            && filter.is_some_and(|it| !it.starts_with('^'))
            && visit.must_call("fi_getinfo"),
    };
    // Open MPI 4 loads it as a plugin, and a script on such a node may well.
    let may_load = visit.native_provider().is_some()
        && (visit.program.is_none() || visit.trace.path_of("libmpi").is_some());
    let Some(client) = clients.next().or((usage >= Use::Possible || may_load).then_some(own)) else { return };
    let (wanted, reason) = wanted(visit, &client);
    if wanted.is_empty() && usage != Use::Certain && !visit.surveys() {
        return;
    }
    let Some(path) = client.path.clone().or_else(|| visit.locate(&[SONAME])) else {
        let missing = format!("{SONAME} is not found, and {reason}");
        if client.as_nvshmem.is_some() || visit.surveys() && !wanted.is_empty() {
            visit.report(finding(Code::LibraryMissing, false, missing));
        }
        return;
    };
    let question = Question::Libfabric { providers: wanted.clone(), as_nvshmem: client.as_nvshmem };
    let Some(Answer::Libfabric(mut answer)) = visit.ask(&path, &question) else { return };

    let (major, minor) = answer.version;
    let name = format!("libfabric {major}.{minor} ({path})");
    visit.diagnosis.remarks.push(format!("{name} lists the providers {}", answer.built.join(", ")));
    answer.built.extend(wanted.iter().filter(|provider| is_dormant(visit, &path, provider)).cloned());
    let gpus = client
        .as_nvshmem
        .map(|_| Vendor::Nvidia)
        .or(visit.patient.gpus.filter(|_| visit.native_provider().is_some()));
    let lacks_runtime =
        gpus.filter(|&vendor| visit.examiner.mentions(&path, runtime(vendor).1) == Some(false));
    let case = Case { name, wanted, reason, filter, client, gpus, lacks_runtime, answer };
    case.findings().into_iter().for_each(|finding| visit.report(finding));
}

/// A provider that finds no device may leave itself off libfabric's list. The library that it needs gives it away,
/// or else its own file.
fn is_dormant(visit: &Visit<'_>, path: &str, provider: &str) -> bool {
    let needs = match provider {
        "verbs" => Some("librdmacm.so"),
        "efa" => Some("libefa.so"),
        "cxi" => Some("libcxi.so"),
        _ => None,
    };
    let own_file = format!("{}/libfabric/lib{provider}-fi.so", path.rsplit_once('/').map_or(".", |it| it.0));
    needs.is_some_and(|name| visit.examiner.mentions(path, &[name]) == Some(true))
        || !visit.examiner.identity(&own_file).build.is_empty()
}

/// The providers of which one must work, and why.
fn wanted(visit: &Visit<'_>, client: &Client) -> (Vec<String>, String) {
    let native = visit.native_provider();
    let for_nics = |nics| format!("this node's {nics} NICs need it");
    match (client.as_nvshmem, visit.variable("FI_PROVIDER").filter(|it| !it.starts_with('^')), native) {
        (Some(persona), ..) => {
            let name = format!("{persona:?}").to_lowercase();
            let reason = native
                .filter(|it| it.0 == name)
                .map(|it| format!("NVSHMEM needs it for this node's {} NICs", it.1));
            (
                vec![name],
                reason.unwrap_or(
                    "NVSHMEM_LIBFABRIC_PROVIDER asks for it, as it does for cxi by default".into(),
                ),
            )
        }
        (None, Some(list), _) => (cores(list).collect(), "FI_PROVIDER asks for it".into()),
        (None, None, Some((name, nics))) => (vec![name.into()], for_nics(nics)),
        (None, None, None) => (Vec::new(), String::new()),
    }
}

/// `verbs;ofi_rxm` needs `verbs`.
fn cores(list: &str) -> impl Iterator<Item = String> {
    list.split([',', ';'])
        .map(|name| name.trim().to_lowercase())
        .filter(|name| !name.is_empty() && !name.starts_with("ofi_"))
}

/// A build for these GPUs names their runtime, whether it links it or loads it later.
fn runtime(vendor: Vendor) -> (&'static str, &'static [&'static str]) {
    match vendor {
        Vendor::Nvidia => ("CUDA", &["libcuda.so", "libcudart.so"]),
        Vendor::Amd => ("ROCm", &["libhsa-runtime64.so"]),
    }
}

struct Case<'a> {
    name: String,
    wanted: Vec<String>,
    reason: String,
    filter: Option<&'a str>,
    client: Client,
    /// Whose memory it must handle.
    gpus: Option<Vendor>,
    lacks_runtime: Option<Vendor>,
    answer: Libfabric,
}

impl Case<'_> {
    fn findings(&self) -> Vec<Finding> {
        let Self { name, answer, client, .. } = self;
        let for_nvshmem = client.as_nvshmem.is_some();
        if for_nvshmem && answer.version < FIRST_WITH_GPU_MEMORY {
            let message =
                format!("{name} is older than 1.9, the first that has the GPU memory which NVSHMEM needs");
            return vec![finding(Code::LibfabricTooOld, client.is_vital, message)];
        }
        let of_provider = self.of_provider().filter(|_| !answer.suits_nvshmem);
        // Others can copy through host memory.
        let (is_certain, user) =
            (client.is_vital && for_nvshmem, if for_nvshmem { ", which NVSHMEM needs" } else { "" });
        let of_memory = match self.lacks_runtime.map(|vendor| runtime(vendor).0) {
            Some(runtime) => Some(
                finding(
                    Code::LibfabricNoGpuMemory,
                    is_certain,
                    format!("{name} was built without {runtime} support{user}"),
                )
                .with_remedy(&format!(
                    "use a libfabric that is configured --with-{}",
                    if runtime == "CUDA" { "cuda" } else { "rocr" }
                )),
            ),
            None if self.gpus.is_some()
                && !answer.suits_nvshmem
                && !answer.usable.is_empty()
                && answer.with_gpu_memory.is_empty() =>
            {
                let message = format!(
                    "{name} offers no GPU memory (FI_HMEM) through {}{user}",
                    answer.usable.join(" or ")
                );
                Some(finding(Code::LibfabricNoGpuMemory, is_certain, message).with_remedy(
                    "check that it finds the GPU's runtime; `FI_LOG_LEVEL=info fi_info -c FI_HMEM` in the job says why",
                ))
            }
            None => None,
        };
        let unsuited = (for_nvshmem && !answer.suits_nvshmem && of_provider.is_none() && of_memory.is_none())
            .then(|| {
                let message = format!(
                    "{name} has {}, which offers nothing that NVSHMEM asks for",
                    self.wanted.join(" or ")
                );
                finding(Code::LibfabricProviderUnusable, client.is_vital, message)
            });
        [of_provider, of_memory, unsuited].into_iter().flatten().collect()
    }

    fn of_provider(&self) -> Option<Finding> {
        let Self { name, wanted, reason, answer, client, .. } = self;
        if wanted.is_empty() || !answer.usable.is_empty() {
            return None;
        }
        let providers = wanted.join(" or ");
        let is_barred = |filter: &&str| {
            let (excludes, list) = filter.strip_prefix('^').map_or((false, *filter), |list| (true, list));
            wanted.iter().all(|provider| cores(list).any(|it| it == *provider) == excludes)
        };
        Some(match self.filter.filter(is_barred) {
            Some(filter) => {
                let message = format!("FI_PROVIDER={filter} rules out {providers}, and {reason}");
                finding(Code::LibfabricProviderUnusable, client.is_vital, message)
                    .with_remedy("unset FI_PROVIDER")
            }
            None if answer.built.iter().any(|built| wanted.contains(&built.to_lowercase())) => {
                let message =
                    format!("{name} has the {providers} provider, which finds no usable device on this node");
                finding(Code::LibfabricProviderUnusable, client.is_vital, message)
            }
            None => finding(
                Code::LibfabricProviderMissing,
                client.is_vital,
                format!("{name} was built without the {providers} provider; {reason}"),
            ),
        })
    }
}
