//! Python environments, with small libraries laid out as the wheels of PyTorch, JAX and NVIDIA lay theirs out.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::sandbox::{DoctorOutput, NOT_INSPECTED, PASS, Sandbox};

const SITE: &str = "venv/lib/python3.12/site-packages";
const TORCH: &str = "void ncclCommInitRank(void); void start(void) { ncclCommInitRank(); }";
const AS_PYTORCH_LINKS: &str =
    "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib:$ORIGIN/../../nvidia/nvshmem/lib";

impl Sandbox {
    fn nccl(&self, folder: &str, release: &str) -> &Self {
        let source = format!(
            "const char *text = \"NCCL version {release}+cuda12.9\"; void ncclCommInitRank(void) {{}}"
        );
        self.library(&format!("{folder}/libnccl.so.2"), &source, "")
    }

    /// Installs PyTorch, which asks for NCCL 2.27.3, and this release of NCCL.
    fn pytorch(&self, site: &str, nccl_release: &str, options: &str) -> &Self {
        self.files.write(&format!("{site}/torch/__init__.py"), "");
        let metadata = "Name: torch\nRequires-Dist: nvidia-nccl-cu12==2.27.3; platform_system == \"Linux\"\n";
        self.files.write(&format!("{site}/torch-2.8.0.dist-info/METADATA"), metadata);
        self.nccl(&format!("{site}/nvidia/nccl/lib"), nccl_release);
        let options = format!("-L{site}/nvidia/nccl/lib -l:libnccl.so.2 {options}");
        self.library(&format!("{site}/torch/lib/libtorch_cuda.so"), TORCH, &options)
    }

    /// The interpreter is the sandbox's program, so a test fails if it is ever started.
    fn python(&self, prefix: &str) -> &Self {
        fs::rename(self.program("", "").path("app"), self.path(&format!("{prefix}/bin/python3.12"))).unwrap();
        symlink("python3.12", self.path(&format!("{prefix}/bin/python"))).unwrap();
        self
    }

    fn with_virtual_environment(self) -> Self {
        self.python("base");
        symlink(self.path("base/bin/python"), self.path("venv/bin/python")).unwrap();
        self.files.write("venv/pyvenv.cfg", "include-system-site-packages = false\nversion = 3.12.3\n");
        self.script(
            "venv/bin/torchrun",
            &format!("#!{}\nimport torch\n", self.path("venv/bin/python").display()),
        );
        self
    }
}

impl DoctorOutput {
    #[track_caller]
    fn assert_loads(&self, release: &str, folder: &str) -> &Self {
        let libraries = self.json["libraries"].as_array().unwrap();
        let nccl = libraries
            .iter()
            .find(|library| library["name"] == "libnccl.so.2")
            .unwrap_or_else(|| panic!("{:#}", self.json));
        assert_eq!(nccl["release"], release);
        assert!(nccl["path"].as_str().unwrap().ends_with(&format!("/{folder}/libnccl.so.2")), "{nccl}");
        self.assert_contains(&format!("the job will load NCCL {release} from"))
    }
}

fn with_pytorch() -> Sandbox {
    let sandbox = Sandbox::with_infiniband().with_virtual_environment();
    sandbox.pytorch(SITE, "2.27.3", AS_PYTORCH_LINKS);
    sandbox
}

#[test]
fn every_way_to_a_virtual_environments_python_names_its_nccl() {
    let sandbox = with_pytorch();
    let python = sandbox.path("venv/bin/python");
    sandbox.script("by-env", "#!/usr/bin/env python\n");
    sandbox
        .script("long-path", &format!("#!/bin/sh\n'''exec' \"{}\" \"$0\" \"$@\"\n' '''\n", python.display()));
    sandbox.script(
        "venv/bin/movable",
        "#!/bin/sh\n'''exec' \"$(dirname -- \"$(realpath -- \"$0\")\")\"/'python' \"$0\" \"$@\"\n' '''\n",
    );
    for command in [
        "torchrun --nnodes 2 --master-addr 10.1.0.1 train.py",
        "python -u -X dev -m train",
        "./by-env",
        "./long-path",
        "movable",
        "nice torchrun",
    ] {
        let output = sandbox.doctor(&format!("PATH=venv/bin:/usr/bin {command}"));
        output.assert_verdict(PASS).assert_loads("2.27.3", &format!("{SITE}/nvidia/nccl/lib"));
    }
    // The same interpreter, by a path that is not in the environment.
    sandbox
        .doctor("base/bin/python train.py")
        .assert_verdict(NOT_INSPECTED)
        .assert_contains("no GPU framework");
}

#[test]
fn an_environment_may_have_a_space_in_its_path() {
    let sandbox = with_pytorch();
    fs::rename(sandbox.path("venv"), sandbox.path("my venv")).unwrap();
    sandbox
        .doctor_of_words(&["my venv/bin/python"])
        .assert_verdict(PASS)
        .assert_loads("2.27.3", "nvidia/nccl/lib");
}

#[test]
fn an_nccl_that_is_too_old_for_pytorch_is_reported_with_the_way_to_the_right_one() {
    let sandbox = with_pytorch();
    sandbox.nccl("lib", "2.19.3").nccl("newer", "2.28.9").nccl("same", "2.27.1");
    let too_old = "0 warn: library-too-old";
    sandbox.doctor("venv/bin/torchrun").assert_verdict(PASS).assert_loads("2.27.3", "nvidia/nccl/lib");
    sandbox
        .doctor("LD_PRELOAD=newer/libnccl.so.2 venv/bin/torchrun")
        .assert_verdict(PASS)
        .assert_loads("2.28.9", "newer");
    sandbox.doctor("LD_PRELOAD=same/libnccl.so.2 venv/bin/torchrun").assert_verdict(PASS);
    let output = sandbox.doctor("LD_PRELOAD=libnccl.so.2 venv/bin/torchrun");
    output
        .assert_verdict(too_old)
        .assert_contains("PyTorch asks for NCCL 2.27.3")
        .assert_contains("unset LD_PRELOAD");

    sandbox.pytorch(SITE, "2.21.5", AS_PYTORCH_LINKS);
    sandbox
        .doctor("venv/bin/torchrun")
        .assert_verdict(too_old)
        .assert_contains("pip install nvidia-nccl-cu12==2.27.3");
    sandbox.pytorch(SITE, "2.21.5", "");
    sandbox
        .doctor(&format!("LD_LIBRARY_PATH={SITE}/nvidia/nccl/lib venv/bin/torchrun"))
        .assert_contains("pip install");
    sandbox.pytorch(SITE, "2.27.3", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib");
    sandbox.doctor("venv/bin/torchrun").assert_verdict(too_old).assert_contains("unset LD_LIBRARY_PATH");
}

#[test]
fn what_stops_the_import_only_warns_since_the_job_may_never_import_it() {
    let sandbox = with_pytorch();
    let nccl = format!("{SITE}/nvidia/nccl/lib/libnccl.so.2");
    sandbox.library(&nccl, "", "");
    sandbox
        .doctor("venv/bin/torchrun")
        .assert_verdict("0 warn: symbol-missing")
        .assert_contains("ncclCommInitRank");
    fs::write(sandbox.path(&nccl), "").unwrap();
    sandbox.doctor("venv/bin/torchrun").assert_verdict("0 warn: file-damaged");
    sandbox.remove(&nccl);
    sandbox.doctor("venv/bin/torchrun").assert_verdict("0 warn: library-missing");
    // PyTorch then looks for the wheel in Python's other folders.
    sandbox.nccl("extra/nvidia/nccl/lib", "2.27.5");
    sandbox
        .doctor("PYTHONPATH=extra venv/bin/torchrun")
        .assert_verdict(PASS)
        .assert_loads("2.27.5", "extra/nvidia/nccl/lib");
}

#[test]
fn a_wheel_counts_without_pytorch_and_jax_gets_the_copy_that_the_loader_finds_for_it() {
    let sandbox = Sandbox::with_infiniband().with_virtual_environment();
    sandbox.nccl(&format!("{SITE}/nvidia/nccl/lib"), "2.27.3").nccl("lib", "2.19.3");
    sandbox.doctor("venv/bin/python").assert_verdict(PASS).assert_loads("2.27.3", "nvidia/nccl/lib");
    let plugin = format!("{SITE}/jax_plugins/xla_cuda12/xla_cuda_plugin.so");
    sandbox.library(&plugin, "", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib");
    sandbox.doctor("venv/bin/python").assert_loads("2.19.3", "lib");
    sandbox.doctor("LD_LIBRARY_PATH= venv/bin/python").assert_loads("2.27.3", "nvidia/nccl/lib");

    // A newer JAX opens the wheel's copy first.
    let start_up = "NCCL = \"libnccl.so.2\"\ndef initialize():\n  _load_nvidia_libraries()\n";
    sandbox.files.write(&format!("{SITE}/jax_plugins/xla_cuda12/__init__.py"), start_up);
    sandbox.doctor("venv/bin/python").assert_verdict(PASS).assert_loads("2.27.3", "nvidia/nccl/lib");
    sandbox
        .doctor("LD_PRELOAD=libnccl.so.2 venv/bin/python")
        .assert_verdict(PASS)
        .assert_loads("2.19.3", "lib");
    sandbox.remove(&format!("{SITE}/nvidia/nccl/lib/libnccl.so.2"));
    sandbox.doctor("venv/bin/python").assert_verdict(PASS).assert_loads("2.19.3", "lib");

    sandbox.doctor("LD_LIBRARY_PATH= venv/bin/python").assert_verdict("0 warn: library-missing");
    sandbox.doctor("LD_LIBRARY_PATH= SLURM_JOB_NUM_NODES=1 venv/bin/python").assert_verdict(PASS);
    fs::write(sandbox.path(&plugin), "").unwrap();
    sandbox.doctor("venv/bin/python").assert_verdict("0 warn: file-damaged");
}

/// The case of <https://github.com/pytorch/pytorch/issues/138460>, where a module of an older CUDA is loaded.
#[test]
fn a_wheel_that_pytorch_opens_by_its_path_outranks_the_loaders_choice() {
    let sandbox = with_pytorch();
    let cuda = format!("{SITE}/nvidia/cu12/lib");
    sandbox.library("lib/libnvJitLink.so.12", "", "");
    sandbox.library(&format!("{cuda}/libnvJitLink.so.12"), "void newer(void) {}", "");
    let calls = "void newer(void); void start(void) { newer(); }";
    sandbox.library(&format!("{cuda}/libcusparse.so.12"), calls, "-l:libnvJitLink.so.12");
    sandbox.pytorch(SITE, "2.27.3", &format!("{AS_PYTORCH_LINKS} -L{cuda} -l:libcusparse.so.12"));
    sandbox.nccl("extra/nvidia/nccl/lib", "2.28.9");
    let with_start_up = |code: &str| {
        sandbox.files.write(&format!("{SITE}/torch/__init__.py"), code);
        sandbox.doctor("PYTHONPATH=extra venv/bin/torchrun")
    };

    with_start_up("").assert_verdict("0 warn: symbol-missing");
    let names = "names = [\"libnvJitLink.so.*\", \"libnccl.so.*\"]\n";
    with_start_up(names).assert_verdict(PASS).assert_loads("2.27.3", "nvidia/nccl/lib");
    let with_call = |arguments| with_start_up(&format!("{names}_preload_cuda_deps({arguments})\n"));
    with_call("required=False").assert_verdict(PASS).assert_loads("2.28.9", "extra/nvidia/nccl/lib");
    with_call("").assert_verdict(PASS).assert_loads("2.27.3", "nvidia/nccl/lib");
    sandbox.files.write(&format!("{cuda}/libcublas.so.12"), "");
    with_call("").assert_verdict(PASS).assert_loads("2.28.9", "extra/nvidia/nccl/lib");
    // The wheel that the loader does not find needs another.
    sandbox.remove("lib/libnvJitLink.so.12");
    with_start_up("").assert_verdict(PASS);
}

#[test]
fn a_conda_environment_has_its_nccl_in_its_own_lib() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.python("conda").nccl("conda/lib", "2.26.2").files.write("conda/conda-meta/history", "");
    sandbox.doctor("conda/bin/python").assert_verdict(PASS).assert_loads("2.26.2", "conda/lib");
    let options = "-Lconda/lib -l:libnccl.so.2 -Wl,--disable-new-dtags,-rpath,$ORIGIN/../../../..";
    sandbox.library("conda/lib/python3.12/site-packages/torch/lib/libtorch_cuda.so", TORCH, options);
    sandbox
        .doctor("conda/bin/python")
        .assert_verdict(PASS)
        .assert_loads("2.26.2", "conda/lib")
        .assert_contains("libtorch_cuda.so");
    // `conda run` is a script of this environment that starts another.
    sandbox.script("conda/bin/conda", &format!("#!{}\n", sandbox.path("conda/bin/python").display()));
    sandbox.doctor("conda/bin/conda run -n other python").assert_verdict(NOT_INSPECTED);
}

#[test]
fn libraries_that_pytorch_loads_for_every_job_count_only_for_a_job_that_uses_them() {
    let sandbox = Sandbox::with_infiniband().with_virtual_environment();
    sandbox.library(
        &format!("{SITE}/nvidia/nvshmem/lib/libnvshmem_host.so.3"),
        "const char *text = \"NVSHMEM v3.8.0\";",
        "",
    );
    sandbox.library("lib/libmpi.so.12", "", "").library(
        &format!("{SITE}/mpi4py/MPI.cpython-312.so"),
        "",
        "-l:libmpi.so.12",
    );
    let options =
        format!("{AS_PYTORCH_LINKS} -L{SITE}/nvidia/nvshmem/lib -l:libnvshmem_host.so.3 -l:libmpi.so.12");
    sandbox.pytorch(SITE, "2.27.3", &options);
    sandbox.files.write("train.py", "import torch\n");
    sandbox.files.write("solve.py", "from mpi4py import MPI\n");
    let doctor = |rest: &str| sandbox.doctor(&format!("SLURM_STEP_NUM_TASKS=2 NVSHMEM_VERSION=3 {rest}"));
    let names_nvshmem = |output: &DoctorOutput| output.json.to_string().contains("will load NVSHMEM 3.8.0");

    assert!(!names_nvshmem(doctor("venv/bin/python train.py").assert_verdict(PASS)));
    doctor("venv/bin/python solve.py").assert_verdict("0 warn: pmi-mismatch");
    doctor("PMI_FD=3 venv/bin/python solve.py").assert_verdict(PASS);
    assert!(names_nvshmem(&doctor("NVSHMEM_DEBUG=INFO venv/bin/python train.py")));
    sandbox.files.write(&format!("{SITE}/deep_ep/__init__.py"), "");
    assert!(names_nvshmem(doctor("venv/bin/python train.py").assert_verdict(PASS)));
}

/// Each place has a PyTorch with an NCCL of its own, so the release shows which PyTorch a Python has imported.
#[test]
fn the_doctor_names_the_nccl_that_a_real_python_loads() {
    let sandbox = Sandbox::with_infiniband();
    let run = |command_line: &str, code: &str| {
        let mut command = Command::new("env");
        command.current_dir(sandbox.files.root()).env_clear().env("PATH", "/usr/bin:/bin");
        let output = command.args(command_line.split_whitespace()).args(["-c", code]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let name = run("python3", "import sys; print('python3.%d' % sys.version_info[1])");
    run(
        "python3",
        "import venv; venv.create('own', symlinks=True); venv.create('open', system_site_packages=True); venv.create('edit')",
    );
    let site = |prefix: &str| format!("{prefix}/lib/{name}/site-packages");
    for (index, folder) in
        [site("own"), site("home/.local"), "on-path".into(), "source".into()].iter().enumerate()
    {
        sandbox.pytorch(folder, &format!("2.28.{index}"), AS_PYTORCH_LINKS);
    }
    sandbox.files.write(
        &format!("{}/torch.pth", site("edit")),
        format!("# a comment\n{}\n", sandbox.path("source").display()),
    );
    sandbox.nccl("preloaded", "2.29.0").nccl("site", "2.30.0");

    let ask = "import ctypes, os, torch\n\
        ctypes.CDLL(os.path.dirname(torch.__file__) + '/lib/libtorch_cuda.so')\n\
        print(ctypes.c_char_p.in_dll(ctypes.CDLL('libnccl.so.2'), 'text').value.decode()[13:19])";
    let mut releases = Vec::new();
    for command in [
        "own/bin/python",
        "PYTHONPATH=absent:on-path own/bin/python",
        "PYTHONPATH=on-path own/bin/python -uE",
        "LD_LIBRARY_PATH=site own/bin/python",
        "LD_PRELOAD=preloaded/libnccl.so.2 own/bin/python",
        "open/bin/python",
        "python3",
        "edit/bin/python",
    ] {
        let command = format!("HOME={} {command}", sandbox.path("home").display());
        let release = run(&command, ask);
        sandbox
            .doctor(&command)
            .assert_verdict(PASS)
            .assert_contains(&format!("will load NCCL {release} from"));
        releases.push(release);
    }
    assert_eq!(releases, ["2.28.0", "2.28.2", "2.28.0", "2.28.0", "2.29.0", "2.28.1", "2.28.1", "2.28.3"]);
}
