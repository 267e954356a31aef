//! libfabric: whether the job's copy has the provider, whether that works on this node, and whether it handles GPUs.

use crate::doctor::context::{Context, LibfabricCaller, LibraryUse};
use crate::doctor::diagnosis::{fail_if, warning};
use crate::doctor::fallback;
use crate::doctor::software::{Answer, Libfabric, Question};
use crate::model::finding::{Code, Finding};
use crate::model::layout::Vendor;

const SONAME: &str = "libfabric.so.1";
/// This release brought `FI_HMEM`.
const FIRST_WITH_GPU_MEMORY: (u32, u32) = (1, 9);

struct GpuRuntime {
    name: &'static str,
    /// A libfabric that is built for the runtime names one of these files, whether it links it or loads it later.
    files: &'static [&'static str],
    configure_option: &'static str,
}

const CUDA: GpuRuntime =
    GpuRuntime { name: "CUDA", files: &["libcuda.so", "libcudart.so"], configure_option: "--with-cuda" };
const ROCM: GpuRuntime =
    GpuRuntime { name: "ROCm", files: &["libhsa-runtime64.so"], configure_option: "--with-rocr" };

/// One of these providers must work. The list is empty if any provider will do.
#[derive(Default)]
struct WantedProviders {
    names: Vec<String>,
    /// A clause for messages, such as "FI_PROVIDER asks for it".
    reason: String,
}

pub fn check(context: &mut Context<'_>) {
    let library_use = context.use_of(&["libfabric"], "FI_");
    let Some(caller) = context.libfabric_caller.take().or_else(|| program_as_caller(context, library_use))
    else {
        return;
    };
    let wanted = wanted_providers(context, &caller);
    if wanted.names.is_empty() && library_use != LibraryUse::Certain && !context.has_no_command() {
        return;
    }
    let Some(path) = caller.libfabric_path.clone().or_else(|| context.locate(&[SONAME])) else {
        if caller.nvshmem_provider.is_some() || (context.has_no_command() && !wanted.names.is_empty()) {
            context.report(warning(
                Code::LibraryMissing,
                format!("{SONAME} is not found, and {}", wanted.reason),
            ));
        }
        return;
    };
    let question =
        Question::Libfabric { providers: wanted.names.clone(), nvshmem_provider: caller.nvshmem_provider };
    let Some(Answer::Libfabric(info)) = context.ask(&path, &question) else { return };

    let (major, minor) = info.version;
    let name = format!("libfabric {major}.{minor} ({path})");
    context.diagnosis.remarks.push(format!("{name} lists the providers {}", info.built.join(", ")));
    let findings = JobLibfabric { context, path, name, info, caller, wanted }.findings();
    context.report_all(findings);
}

fn program_as_caller(context: &Context<'_>, library_use: LibraryUse) -> Option<LibfabricCaller> {
    // On Slingshot or EFA, Open MPI 4 loads libfabric as a plugin, and a script may well lead to it.
    let may_load =
        context.libfabric_network().is_some() && (context.program.is_none() || context.loads("libmpi"));
    if library_use < LibraryUse::Possible && !may_load {
        return None;
    }
    // Unless FI_PROVIDER names the providers, libfabric falls back to TCP.
    let is_required = library_use == LibraryUse::Certain
        && named_providers(context).is_some()
        && context.must_call("fi_getinfo");
    Some(LibfabricCaller { libfabric_path: None, nvshmem_provider: None, is_required })
}

/// Gives `FI_PROVIDER`, unless that only excludes providers.
fn named_providers<'a>(context: &Context<'a>) -> Option<&'a str> {
    context.variable("FI_PROVIDER").filter(|list| !list.starts_with('^'))
}

fn wanted_providers(context: &Context<'_>, caller: &LibfabricCaller) -> WantedProviders {
    let network = context.libfabric_network();
    if let Some(provider) = caller.nvshmem_provider {
        let name = provider.to_string();
        let reason = match network.filter(|network| network.provider == name) {
            Some(network) => format!("NVSHMEM needs it for this node's {} NICs", network.name),
            None => "NVSHMEM_LIBFABRIC_PROVIDER (cxi by default) asks for it".into(),
        };
        WantedProviders { names: vec![name], reason }
    } else if let Some(list) = named_providers(context) {
        WantedProviders { names: core_providers(list).collect(), reason: "FI_PROVIDER asks for it".into() }
    } else if let Some(network) = network {
        let reason = format!("this node's {} NICs need it", network.name);
        WantedProviders { names: vec![network.provider.into()], reason }
    } else {
        WantedProviders::default()
    }
}

/// Leaves out the utility providers, so that `verbs;ofi_rxm` gives `verbs`.
fn core_providers(list: &str) -> impl Iterator<Item = String> {
    list.split([',', ';'])
        .map(|name| name.trim().to_lowercase())
        .filter(|name| !name.is_empty() && !name.starts_with("ofi_"))
}

/// Whether `filter`, a value of `FI_PROVIDER`, lets libfabric use the provider.
fn filter_allows(filter: &str, provider: &str) -> bool {
    match filter.strip_prefix('^') {
        Some(excluded) => core_providers(excluded).all(|name| name != provider),
        None => core_providers(filter).any(|name| name == provider),
    }
}

/// The job's copy of libfabric, with what it offers and what its caller wants of it.
struct JobLibfabric<'a> {
    context: &'a Context<'a>,
    path: String,
    /// Messages call the library by this name, which has its version and its path.
    name: String,
    info: Libfabric,
    caller: LibfabricCaller,
    wanted: WantedProviders,
}

impl JobLibfabric<'_> {
    fn findings(&self) -> Vec<Finding> {
        let Self { name, info, caller, wanted, .. } = self;
        if self.is_for_nvshmem() && info.version < FIRST_WITH_GPU_MEMORY {
            let message =
                format!("{name} is older than 1.9, and so lacks the GPU memory support that NVSHMEM needs");
            return vec![fail_if(caller.is_required, Code::LibfabricTooOld, message)];
        }
        let mut findings: Vec<_> =
            self.no_usable_provider().into_iter().chain(self.no_gpu_memory()).collect();
        findings.extend(self.only_ip_providers());
        if findings.is_empty() && self.is_for_nvshmem() && !info.suits_nvshmem {
            let message = format!(
                "{name} has {}, which offers nothing that NVSHMEM asks for",
                wanted.names.join(" or ")
            );
            findings.push(fail_if(caller.is_required, Code::LibfabricProviderUnusable, message));
        }
        findings
    }

    fn is_for_nvshmem(&self) -> bool {
        self.caller.nvshmem_provider.is_some()
    }

    fn no_usable_provider(&self) -> Option<Finding> {
        let Self { name, info, caller, wanted: WantedProviders { names, reason }, .. } = self;
        if names.is_empty() || !info.usable.is_empty() || info.suits_nvshmem {
            return None;
        }
        let providers = names.join(" or ");
        let rules_out_all = |filter: &&str| !names.iter().any(|provider| filter_allows(filter, provider));
        Some(if let Some(filter) = self.context.variable("FI_PROVIDER").filter(rules_out_all) {
            let message = format!("FI_PROVIDER={filter} rules out {providers}, and {reason}");
            fail_if(caller.is_required, Code::LibfabricProviderUnusable, message)
                .with_remedy("unset FI_PROVIDER")
        } else if names.iter().any(|provider| self.is_built_with(provider)) {
            let message =
                format!("{name} has the {providers} provider, which finds no usable device on this node");
            fail_if(caller.is_required, Code::LibfabricProviderUnusable, message)
        } else {
            let message = format!("{name} was built without the {providers} provider; {reason}");
            fail_if(caller.is_required, Code::LibfabricProviderMissing, message)
        })
    }

    fn only_ip_providers(&self) -> Option<Finding> {
        let Self { context, info, caller, .. } = self;
        let is_local = |provider: &&String| ["shm", "sm2"].contains(&provider.as_str());
        let between_nodes: Vec<_> = info.usable.iter().filter(|provider| !is_local(provider)).collect();
        let is_off = !between_nodes.is_empty() && between_nodes.iter().all(|it| fallback::is_ip_provider(it));
        // On InfiniBand and RoCE, a plugin of NCCL's that finds no RDMA leaves the job to NCCL's own.
        let is_for_a_plugin = caller.libfabric_path.is_some() && context.libfabric_network().is_some();
        let matters =
            is_for_a_plugin || fallback::carries_the_data(context, context.use_of(&["libfabric"], "FI_"));
        let cause =
            format!("{} leaves no RDMA provider that works here", context.setting_text("FI_PROVIDER"));
        let remedy = match context.libfabric_network() {
            Some(network) => format!("set FI_PROVIDER={}, with a libfabric that has it", network.provider),
            None => "unset FI_PROVIDER".into(),
        };
        (is_off && matters).then(|| fallback::to_tcp(context, "libfabric", &cause, &remedy))?
    }

    /// A provider that finds no device may leave itself off libfabric's list. It then still shows by the library
    /// that it needs, or by a file of its own.
    fn is_built_with(&self, provider: &str) -> bool {
        let dependency = match provider {
            "verbs" => Some("librdmacm.so"),
            "efa" => Some("libefa.so"),
            "cxi" => Some("libcxi.so"),
            _ => None,
        };
        let folder = self.path.rsplit_once('/').map_or(".", |(folder, _)| folder);
        let own_file = format!("{folder}/libfabric/lib{provider}-fi.so");
        self.info.built.iter().any(|listed| listed.to_lowercase() == provider)
            || dependency.is_some_and(|file| self.context.file_mentions(&self.path, file))
            || !self.context.software.identity(&own_file).build.is_empty()
    }

    /// libfabric must handle GPU memory for NVSHMEM, and for any GPU job whose rails have no other way.
    fn needed_runtime(&self) -> Option<GpuRuntime> {
        if self.is_for_nvshmem() {
            return Some(CUDA);
        }
        let vendor = self.context.input.gpus.filter(|_| self.context.libfabric_network().is_some())?;
        Some(match vendor {
            Vendor::Nvidia => CUDA,
            Vendor::Amd => ROCM,
        })
    }

    fn no_gpu_memory(&self) -> Option<Finding> {
        let Self { name, info, .. } = self;
        let runtime = self.needed_runtime()?;
        // Callers other than NVSHMEM can copy through host memory.
        let is_certain = self.caller.is_required && self.is_for_nvshmem();
        let needed_by = if self.is_for_nvshmem() { ", which NVSHMEM needs" } else { "" };
        if self.context.software.mentions(&self.path, runtime.files) == Some(false) {
            let message = format!("{name} was built without {} support{needed_by}", runtime.name);
            let remedy = format!("use a libfabric that is configured {}", runtime.configure_option);
            return Some(fail_if(is_certain, Code::LibfabricNoGpuMemory, message).with_remedy(&remedy));
        }
        if info.suits_nvshmem || info.usable.is_empty() || !info.with_gpu_memory.is_empty() {
            return None;
        }
        let message =
            format!("{name} offers no GPU memory (FI_HMEM) through {}{needed_by}", info.usable.join(" or "));
        let remedy = "check that it finds the GPU's runtime; `FI_LOG_LEVEL=info fi_info -c FI_HMEM` in the job says why";
        Some(fail_if(is_certain, Code::LibfabricNoGpuMemory, message).with_remedy(remedy))
    }
}
