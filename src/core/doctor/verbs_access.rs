//! Whether the job's libraries can reach the RDMA devices. That takes libibverbs, a provider and the device files, any
//! of which a container may lack.

use super::context::{Context, LibraryUse};
use super::diagnosis::warning;
use super::fallback::{self, active_rails};
use super::libraries::{is_communication_library, nccl, nvshmem, ucx};
use super::plugins::{self, NoAnswer, Plugin};
use super::software::{Answer, Question};
use super::trace::{file_name, is_system_library};
use crate::inspect::PortView;
use crate::model::finding::{Code, Finding};

const INSTALL: &str = "install libibverbs and its providers (rdma-core) where the job runs, as in its image";

/// A library that loads libibverbs only as it starts, and goes on without it.
struct Caller {
    kind: CallerKind,
    /// The file whose search path counts.
    path: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum CallerKind {
    Nccl(LibraryUse),
    Nvshmem,
    Ucx,
}

pub(super) fn check(context: &mut Context<'_>) {
    let caller = find_caller(context);
    let communicates = context.trace.loaded.iter().any(|library| is_communication_library(&library.name));
    // A step of a script may well be one that sends nothing.
    let may_communicate = communicates || (context.program.is_none() && !context.input.application.in_step);
    if caller.is_none() && !may_communicate {
        return;
    }
    let kind = caller.as_ref().map(|caller| caller.kind);
    if lacks_every_device_file(context) {
        let cause = "the rails' device files are missing from /dev/infiniband";
        let remedy = "give the job's container /dev/infiniband; outside a container, have udev checked";
        // In a step the node may be at fault, which is for the traffic test to decide.
        let is_certain = !context.input.application.is_like_traffic_test();
        return context.report_all(without_rdma(context, kind, is_certain, cause, remedy));
    }
    context.report_all(some_device_files_missing(context));
    let libibverbs = match &caller {
        Some(caller) => libibverbs_of(context, caller),
        None => libibverbs_of_program(context),
    };
    if let Some(path) = libibverbs {
        check_providers(context, &path, kind);
    }
}

/// The libraries of one job nearly always get the same libibverbs, so the first stands for all.
fn find_caller(context: &mut Context<'_>) -> Option<Caller> {
    if !fallback::has_verbs_rails(context) {
        return None;
    }
    let caller = |kind, path: Option<&str>| Some(Caller { kind, path: path.map(String::from) });
    let nccl_use = nccl::library_use(context);
    if nccl::is_likely_used(context, nccl_use) && nccl::uses_verbs(context) {
        caller(CallerKind::Nccl(nccl_use), context.path_of(&nccl::STEMS))
    } else if context.path_of(&nvshmem::STEMS).is_some() && nvshmem::uses_verbs(context) {
        caller(CallerKind::Nvshmem, context.path_of(&nvshmem::STEMS))
    } else if fallback::carries_the_data(context, ucx::library_use(context)) && ucx::uses_verbs(context) {
        caller(CallerKind::Ucx, Some(&verbs_module_of_ucx(context)?))
    } else {
        None
    }
}

/// UCX keeps its RDMA transports in a module, which some builds lack and some systems package apart.
fn verbs_module_of_ucx(context: &mut Context<'_>) -> Option<String> {
    let library = context.path_of(&["libuct"])?.to_owned();
    let folders = [library.rsplit_once('/')?.0.into(), context.folder_of(&library)];
    let folders = folders.map(|folder: String| format!("{folder}/ucx"));
    let folders = folders.iter().map(String::as_str).chain(context.variable("UCX_MODULE_DIR"));
    let mut files =
        folders.flat_map(|folder| ["0", "0.0.0"].map(|end| format!("{folder}/libuct_ib.so.{end}")));
    let module = files.find(|file| !context.software.identity(file).build.is_empty());
    if module.is_none() && !context.loads("libuct_ib") {
        let cause = format!("{library} has no module for InfiniBand and RoCE (ucx/libuct_ib.so)");
        let remedy = "install that module, or use a UCX that is configured --with-verbs";
        context.report_all(fallback::to_tcp(context, "UCX", &cause, remedy));
    }
    module
}

fn without_rdma(
    context: &Context<'_>,
    caller: Option<CallerKind>,
    is_certain: bool,
    cause: &str,
    remedy: &str,
) -> Option<Finding> {
    match caller {
        Some(CallerKind::Nccl(library_use)) => {
            fallback::of_nccl(context, is_certain && library_use == LibraryUse::Certain, cause, remedy)
        }
        Some(CallerKind::Nvshmem) => fallback::of_nvshmem(context, cause, remedy),
        Some(CallerKind::Ucx) => fallback::to_tcp(context, "UCX", cause, remedy),
        None => fallback::to_tcp(context, "the job", cause, remedy),
    }
}

fn lacks_every_device_file(context: &Context<'_>) -> bool {
    active_rails(context).next().is_some() && active_rails(context).all(|rail| rail.facts.lacks_device_file)
}

/// In a step, the traffic test reports these files.
fn some_device_files_missing(context: &Context<'_>) -> Option<Finding> {
    let rails = active_rails(context).filter(|rail| rail.facts.lacks_device_file);
    let devices: Vec<_> = rails.map(|rail| rail.nic.id.device.as_str()).collect();
    let message = format!("/dev/infiniband has no file for {}", devices.join(", "));
    (!devices.is_empty() && !context.input.application.is_like_traffic_test()).then(|| {
        warning(Code::DeviceUnusable, message).with_remedy("give the job's container all of /dev/infiniband")
    })
}

/// Reports why, if the caller can load no libibverbs.
fn libibverbs_of(context: &mut Context<'_>, caller: &Caller) -> Option<String> {
    if let Some(path) = context.path_of(&["libibverbs"]) {
        return Some(path.into());
    }
    let names_of_nccl = context.variable("NCCL_IBVERBS_LIB").into_iter().chain(["libibverbs.so"]);
    let names_of_nccl = names_of_nccl.filter(|_| matches!(caller.kind, CallerKind::Nccl(_)));
    let names: Vec<_> = names_of_nccl.chain(["libibverbs.so.1"]).map(String::from).collect();
    // The caller alone is traced much sooner than a whole framework, and on a healthy node that is enough.
    let trace = context.software.trace(caller.path.as_deref().or(context.program_path()), &names);
    let loaded = trace.iter().filter(|trace| trace.errors.is_empty()).flat_map(|trace| &trace.loaded);
    if let Some(library) = names.iter().find_map(|name| loaded.clone().find(|it| it.name == file_name(name)))
    {
        return Some(library.path.clone());
    }
    let cause = match plugins::find(context, caller.path.as_deref(), &names) {
        Err(NoAnswer) => return None,
        Ok(Some(Plugin { failure: None, path, .. })) => return Some(path),
        Ok(Some(Plugin { failure: Some(failure), .. })) => failure.message,
        Ok(None) => "libibverbs.so.1 is not found".into(),
    };
    context.report_all(without_rdma(context, Some(caller.kind), true, &cause, INSTALL));
    None
}

fn libibverbs_of_program(context: &Context<'_>) -> Option<String> {
    if context.input.application.is_like_traffic_test() {
        // The traffic test proves the system's copy.
        context.trace.path_of("libibverbs").filter(|path| !is_system_library(path)).map(String::from)
    } else if context.input.resources.verbs_devices.is_empty() {
        None
    } else {
        context.locate(&["libibverbs.so.1"])
    }
}

/// Warns of rails that the kernel offers and that the job's libibverbs does not list.
fn check_providers(context: &mut Context<'_>, libibverbs: &str, caller: Option<CallerKind>) {
    let offered = &context.input.resources.verbs_devices;
    // libibverbs cannot be asked about a copy of a node, whose files must then tell.
    let listed = if offered.is_empty() {
        None
    } else {
        let Some(Answer::Verbs(listed)) = context.ask(libibverbs, &Question::Verbs) else { return };
        Some(listed)
    };
    let is_omitted = |rail: &PortView<'_>| match &listed {
        Some(listed) => offered.contains(&rail.nic.id.device) && !listed.contains(&rail.nic.id.device),
        None => rail.facts.provider.as_ref().is_some_and(|provider| provider.path.is_none()),
    };
    let rails = || active_rails(context).filter(|rail| !rail.facts.lacks_device_file);
    let omitted: Vec<_> = rails().filter(is_omitted).map(|rail| rail.nic.id.device.as_str()).collect();
    if omitted.is_empty() {
        return;
    }
    let devices = omitted.join(", ");
    let cause =
        format!("{libibverbs} does not list {devices}, for lack of a provider that fits the kernel's driver");
    let loses_all = rails().all(|rail| is_omitted(&rail));
    let consequence = loses_all.then(|| without_rdma(context, caller, false, &cause, INSTALL)).flatten();
    let message = consequence.map_or(cause, |finding| finding.message);
    context.report(warning(Code::ProviderMissing, message));
}
