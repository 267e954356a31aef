//! Finds the GPU framework of a Python environment, and the libraries that come with it.

use super::packages::Packages;
use super::paths::{Surroundings, absolute, matching, parent};
use crate::doctor::software::TracedProgram;
use crate::doctor::torch_command::TorchCommand;
use crate::doctor::trace::{file_name, stem};

/// PyTorch links NCCL or RCCL from one of these.
const PYTORCH_FOR_GPUS: [&str; 2] = ["torch/lib/libtorch_cuda.so", "torch/lib/libtorch_hip.so"];
const PYTORCH_FOR_CPUS: &str = "torch/lib/libtorch_cpu.so";
/// These frameworks open NCCL by its name, from this library.
const OPEN_NCCL: [(&str, &str); 2] =
    [("JAX", "jax_plugins/xla_cuda*/xla_cuda_plugin.so"), ("TensorFlow", "tensorflow/libtensorflow_cc.so.2")];
pub const NCCL: &str = "libnccl.so.2";
const NCCL_WHEEL: &str = "nvidia/nccl/lib/libnccl.so.2";
const NVSHMEM_WHEEL: &str = "nvidia/nvshmem/lib/libnvshmem_host.so.*";
/// PyTorch loads NVSHMEM for every job, and few use it. These packages exist to.
const NVSHMEM_USERS: [&str; 3] = ["deep_ep", "nvshmem", "pplx_kernels"];
const CUBLAS_WHEEL: &str = "nvidia/*/lib/libcublas.so.*";

/// What a Python will load if the job imports its framework.
#[derive(Clone, Debug, PartialEq)]
pub struct PythonJob {
    pub interpreter: TracedProgram,
    /// The name by which messages call the framework.
    pub framework: &'static str,
    /// The libraries that the job's packages load by their paths. The loader finds the rest.
    pub libraries: Vec<String>,
    /// A library of the framework that opens NCCL by name, and so gets the copy that the loader finds for it.
    pub opens_nccl: Option<String>,
    /// The libraries, such as `libnccl`, of which the framework opens the wheel's copy before the loader can choose.
    pub opened_from_wheels: Vec<String>,
    /// NCCL and NVSHMEM as the environment has them, whether or not the job gets these copies.
    pub wheel_libraries: Vec<String>,
    pub package_folders: Vec<String>,
    pub requirements: Vec<Requirement>,
    pub has_nvshmem_user: bool,
    pub uses_mpi: bool,
    pub command: TorchCommand,
}

/// The oldest release of a wheel that the framework accepts.
#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    pub wheel: String,
    pub release: String,
}

pub(super) fn is_interpreter(path: &str) -> bool {
    let version = file_name(path).strip_prefix("python");
    version.is_some_and(|version| {
        version.trim_end_matches(['t', 'm']).chars().all(|c| c.is_ascii_digit() || c == '.')
    })
}

impl PythonJob {
    /// Gives `None` if the environment has nothing that communicates. `found` is the path before links are resolved.
    pub(super) fn find(
        found: &str,
        interpreter: TracedProgram,
        arguments: &[String],
        job: &Surroundings<'_>,
    ) -> Option<Self> {
        let (flags, arguments) = split_flags(arguments);
        let packages = Packages::of(found, &interpreter.path, &flags, job);
        let first = |pattern: &str| packages.find(pattern).into_iter().next();
        let of_conda = |file: &str| {
            job.files.real_path(&format!("{}/conda-meta", packages.installation))?;
            matching(&packages.installation, &format!("lib/{file}"), job.files).into_iter().next()
        };
        let nccl = first(NCCL_WHEEL).or_else(|| of_conda(NCCL));
        let nvshmem = first(NVSHMEM_WHEEL).or_else(|| of_conda("libnvshmem_host.so.*"));
        // Python takes a package whole from the first folder that has it.
        let torch_folder = first("torch/__init__.py")
            .or_else(|| first("torch/lib"))
            .map(|path| parent(parent(&path)).to_owned());
        let of_torch = |file: &str| matching(torch_folder.as_deref()?, file, job.files).pop();
        let torch_for_gpus = PYTORCH_FOR_GPUS.into_iter().find_map(of_torch);
        let opener = OPEN_NCCL.into_iter().find_map(|(name, pattern)| Some((name, first(pattern)?)));

        let (framework, mut libraries, opens_nccl) = match (torch_for_gpus, opener, &nccl) {
            (Some(torch), ..) => ("PyTorch", vec![torch], None),
            (None, Some((name, opener)), _) => (name, Vec::new(), Some(opener)),
            (None, None, Some(nccl)) => ("Python", vec![nccl.clone()], None),
            (None, None, None) => match of_torch(PYTORCH_FOR_CPUS) {
                Some(torch) => ("PyTorch", vec![torch], None),
                None => ("Python", Vec::new(), None),
            },
        };
        let start_up_file = match &opens_nccl {
            Some(opener) => Some(format!("{}/__init__.py", parent(opener))),
            None => of_torch("torch/__init__.py"),
        };
        let start_up_code = start_up_file.and_then(|path| job.files.text(&path)).unwrap_or_default();
        let has_framework = !libraries.is_empty() || opens_nccl.is_some();
        let has_nvshmem_user =
            !has_framework || NVSHMEM_USERS.into_iter().any(|package| first(package).is_some());
        let mpi = match &packages.find("mpi4py/MPI.*.so")[..] {
            [only] if names_mpi4py(arguments, job) => Some(only.clone()),
            _ => None,
        };
        libraries.extend(mpi.clone());
        let metadata = torch_folder
            .as_deref()
            .and_then(|folder| matching(folder, "torch-*.dist-info/METADATA", job.files).pop());
        (has_framework || mpi.is_some() || nvshmem.is_some()).then(|| Self {
            interpreter,
            framework,
            libraries,
            opens_nccl,
            opened_from_wheels: opened_from_wheels(&start_up_code, &packages),
            wheel_libraries: nccl.into_iter().chain(nvshmem).collect(),
            requirements: metadata
                .and_then(|path| job.files.text(&path))
                .map_or(Vec::new(), |text| requirements(&text)),
            package_folders: packages.folders,
            has_nvshmem_user,
            uses_mpi: mpi.is_some(),
            command: TorchCommand::read(arguments, &job.variables, &|word| {
                job.files.text(&absolute(job.folder, word))
            }),
        })
    }
}

/// Releases differ in which libraries they open by path, and the package's `__init__.py` is the one place that says.
fn opened_from_wheels(code: &str, packages: &Packages<'_>) -> Vec<String> {
    let opens_all = code.lines().any(|line| match line.trim() {
        "_preload_cuda_deps(required=False)" | "_load_nvidia_libraries()" => true,
        // This stops at the first wheel that is absent, as all are for conda's PyTorch.
        "_preload_cuda_deps()" => !packages.find(CUBLAS_WHEEL).is_empty(),
        _ => false,
    });
    let file_names = code.split('"').filter(|text| text.starts_with("lib") && text.contains(".so."));
    // An older PyTorch opens the others only if the loader finds none.
    file_names.map(stem).filter(|&stem| opens_all || stem == "libnvJitLink").map(String::from).collect()
}

/// Gives the letters of Python's own options, and the words from the script, the module or the code on.
fn split_flags(mut arguments: &[String]) -> (String, &[String]) {
    let mut flags = String::new();
    while let Some(letters) = arguments.first().and_then(|word| word.strip_prefix('-')) {
        let end = if letters.starts_with('-') {
            0
        } else {
            letters.find(['c', 'm', 'W', 'X']).unwrap_or(letters.len())
        };
        flags += &letters[..end];
        if letters[end..].starts_with(['c', 'm']) {
            break;
        }
        let word_count = if matches!(&letters[end..], "W" | "X") { 2 } else { 1 };
        arguments = arguments.get(word_count..).unwrap_or_default();
    }
    (flags, arguments)
}

/// Many environments have mpi4py, and only a job that imports it needs a PMI.
fn names_mpi4py(arguments: &[String], job: &Surroundings<'_>) -> bool {
    let script = arguments.first().and_then(|word| job.files.text(&absolute(job.folder, word)));
    let is_import = |line: &str| line.starts_with("import mpi4py") || line.starts_with("from mpi4py");
    arguments.iter().take(2).any(|word| word.contains("mpi4py"))
        || script.is_some_and(|text| text.lines().any(is_import))
}

/// Reads lines such as `Requires-Dist: nvidia-nccl-cu12==2.27.3; platform_system == "Linux"`.
fn requirements(metadata: &str) -> Vec<Requirement> {
    let read = |line: &str| {
        let requirement = line.strip_prefix("Requires-Dist: ")?.split(';').next()?;
        let (wheel, versions) = requirement.split_at(requirement.find([' ', '(', '=', '<', '>', '~'])?);
        let lowest =
            ["==", ">=", "~="].into_iter().find_map(|operator| versions.split_once(operator))?.1.trim_start();
        let release = lowest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
        let is_relevant = wheel.starts_with("nvidia-nccl") || wheel.starts_with("nvidia-nvshmem");
        is_relevant.then(|| Requirement { wheel: wheel.into(), release: release.into() })
    };
    metadata.lines().filter_map(read).collect()
}
