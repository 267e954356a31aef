//! Whether the GPU's driver fits the NCCL, RCCL or NVSHMEM that the job loads. They are often the first to notice, and
//! their errors do not name the cause.

use std::ops::Range;

use fabric_check_contract::settings::{Library, Release};

use super::context::Context;
use super::diagnosis::warning;
use super::libraries::{nccl, nvshmem};
use super::software::FileIdentity;
use super::trace::{is_system_library, stem};
use crate::inspect::drivers::gpu_driver;
use crate::inspect::facts::{Module, ModuleState};
use crate::inspect::version_order;
use crate::model::finding::{Code, Finding, Owner};
use crate::model::layout::Vendor;

/// Each major release of CUDA, with the oldest driver that runs it.
const OLDEST_DRIVERS: [(u32, &str); 3] = [(11, "450"), (12, "525"), (13, "580")];
const ASK_FOR_LIBCUDA_SO: Range<Release> = Release(2, 13, 0)..Release(2, 21, 0);

pub(super) fn check(context: &mut Context<'_>) {
    let library = context.path_of(&nccl::STEMS).or(context.path_of(&nvshmem::STEMS));
    let (Some(library), Some(vendor)) = (library, context.input.gpus) else { return };
    let modules = &context.input.node.readings.modules;
    let module = modules.iter().find(|module| module.name == gpu_driver(vendor));
    let finding = match vendor {
        Vendor::Nvidia => of_nvidia(context, library, module.and_then(|module| module.version.as_deref())),
        Vendor::Amd => module.and_then(|module| legacy_ipc(context, module)),
    };
    context.report_all(finding);
}

fn mismatch(message: String, remedy: &str) -> Finding {
    warning(Code::GpuDriverMismatch, message).with_remedy(remedy)
}

/// `kernel` is the version of the kernel's module.
fn of_nvidia(context: &Context<'_>, library: &str, kernel: Option<&str>) -> Option<Finding> {
    let names = ["libcuda.so.1", "libnvidia-ml.so.1"];
    let trace = context.software.trace(Some(library), &names.map(String::from))?;
    let [cuda, nvml] = names.map(|name| {
        let path = context.path_of(&[stem(name)]).or(trace.path_of(stem(name)));
        path.map(|path| context.software.identity(path))
    });
    let unversioned = unversioned_libcuda(context, library);
    if let Some(stub) =
        [&cuda, &nvml, &unversioned].into_iter().flatten().find(|file| file.folder().ends_with("/stubs"))
    {
        let message = format!("{} is the CUDA toolkit's stub, and not the driver", stub.path);
        let remedy = format!("take {} out of LD_LIBRARY_PATH, or out of the program's RPATH", stub.folder());
        return Some(mismatch(message, &remedy));
    }
    let kernel = kernel?;
    if cuda.is_none() && context.locate(&["libcuda.so.1"]).is_none() {
        let remedy =
            "give the job the driver's libraries: Apptainer needs --nv, and pyxis NVIDIA_VISIBLE_DEVICES=all";
        return Some(mismatch("libcuda.so.1 is not found, so the job will see no GPU".into(), remedy));
    }
    // A later libcuda is NVIDIA's package for forward compatibility, and then decides which CUDA runs.
    let of_cuda = cuda.as_ref().and_then(driver_release);
    let older_cuda = cuda.as_ref().filter(|_| of_cuda.is_some_and(|own| version_order(own, kernel).is_lt()));
    let other_nvml = nvml.as_ref().filter(|file| driver_release(file).is_some_and(|own| own != kernel));
    match older_cuda.or(other_nvml) {
        Some(file) => Some(of_another_driver(&file.path, kernel)),
        None => needs_newer_driver(context, library, of_cuda.unwrap_or(kernel)),
    }
}

/// Some older releases of NCCL also ask for `libcuda.so`, which is the name that the toolkit's stub comes with.
fn unversioned_libcuda(context: &Context<'_>, library: &str) -> Option<FileIdentity> {
    context.release_of(Library::Nccl).filter(|release| ASK_FOR_LIBCUDA_SO.contains(release))?;
    let trace = context.software.trace(Some(library), &["libcuda.so".into()])?;
    Some(context.software.identity(trace.path_of("libcuda")?))
}

/// Gives the `570.86.10` of `libcuda.so.570.86.10`. Jetson's `libcuda.so.1.1` is no driver's release.
fn driver_release(file: &FileIdentity) -> Option<&str> {
    file.release().filter(|release| !release.starts_with("1."))
}

fn of_another_driver(path: &str, kernel: &str) -> Finding {
    let message = format!("{path} is from another driver than the kernel's {kernel}");
    if is_system_library(path) {
        Finding {
            owner: Owner::Node,
            ..mismatch(message, "have the node restarted, as after any update of the driver")
        }
    } else {
        mismatch(message, "take that file's folder out of LD_LIBRARY_PATH")
    }
}

fn needs_newer_driver(context: &Context<'_>, library: &str, driver: &str) -> Option<Finding> {
    let (runs, too_new): (Vec<_>, Vec<_>) =
        OLDEST_DRIVERS.into_iter().partition(|(_, oldest)| version_order(driver, oldest).is_ge());
    let states = |releases: &[(u32, &str)]| {
        let texts: Vec<_> = releases.iter().map(|(cuda, _)| format!("+cuda{cuda}.")).collect();
        context.software.mentions(library, &texts.iter().map(String::as_str).collect::<Vec<_>>())
            == Some(true)
    };
    // NCCL states its CUDA near the start of a large file, so a search that succeeds is much the quicker.
    let may_be_too_new = !too_new.is_empty() && stem(library) == "libnccl" && !states(&runs);
    let (path, (cuda, oldest)) = too_new.iter().find_map(|&release| {
        let soname = format!("libcudart.so.{}", release.0);
        let runtime = context.trace.loaded.iter().find(|loaded| loaded.name.starts_with(&soname));
        let of_nccl = (may_be_too_new && states(&[release])).then_some(library);
        Some((of_nccl.or(runtime.map(|loaded| loaded.path.as_str()))?, release))
    })?;
    let message =
        format!("{path} is for CUDA {cuda}, which needs driver {oldest} or later, and the node has {driver}");
    Some(mismatch(
        message,
        "use a build for an earlier CUDA, or put NVIDIA's cuda-compat first in LD_LIBRARY_PATH",
    ))
}

/// Only AMD's own package of the driver has the older way to share memory. Unlike the kernel's copy, it has a version.
fn legacy_ipc(context: &Context<'_>, module: &Module) -> Option<Finding> {
    let is_of_the_kernel = module.state != ModuleState::Absent && module.version.is_none();
    let message =
        "HSA_ENABLE_IPC_MODE_LEGACY=1 needs amdgpu-dkms, so RCCL's ranks cannot share GPU memory here";
    (is_of_the_kernel && context.variable("HSA_ENABLE_IPC_MODE_LEGACY") == Some("1"))
        .then(|| mismatch(message.into(), "set HSA_ENABLE_IPC_MODE_LEGACY=0"))
}
