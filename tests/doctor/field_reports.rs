//! Jobs that failed at start-up, from public reports. Each is modelled on a made-up node, beside its healthy twin. The
//! expected answers are model-labelled.

use std::os::unix::fs::symlink;

use crate::sandbox::{PASS, Sandbox};
use crate::tree::*;

const WRONG_SETTING: &str = "0 warn: library-setting";
const WRONG_DRIVER: &str = "0 warn: gpu-driver-mismatch";

impl Sandbox {
    /// Loads NVIDIA's kernel module, and installs its libraries.
    fn nvidia_driver(&self, release: &str) -> &Self {
        self.node.write("sys/module/nvidia/version", release);
        self.node.write("sys/module/ib_uverbs/initstate", "live");
        self.driver_library("lib/libcuda", release).driver_library("lib/libnvidia-ml", release)
    }

    fn driver_library(&self, stem: &str, release: &str) -> &Self {
        let [link, file] = ["1", release].map(|version| format!("{stem}.so.{version}"));
        self.library(&link, "", "");
        std::fs::rename(self.path(&link), self.path(&file)).unwrap();
        symlink(self.path(&file), self.path(&link)).unwrap();
        self
    }
}

/// <https://github.com/pytorch/pytorch/pull/163063>
#[test]
fn an_algorithm_that_cannot_broadcast() {
    let sandbox = Sandbox::with_nccl_job("2.26.2");
    sandbox.doctor("NCCL_ALGO=NVLS ./app").assert_verdict(PASS);
    sandbox.library("lib/libframework.so", "", "-l:libnccl.so.2").application("libframework.so");
    let doctor = |list| sandbox.doctor(&format!("NCCL_ALGO={list} ./app"));
    doctor("NVLS").assert_verdict(WRONG_SETTING).assert_contains("set NCCL_ALGO=allreduce:NVLS");
    doctor("^ring").assert_verdict(WRONG_SETTING);
    for list in ["allreduce:NVLS", "nvls,ring", "^NVLS", "tree;broadcast:ring"] {
        doctor(list).assert_verdict(PASS);
    }
    sandbox.nccl_job("2.21.5").application("libframework.so");
    doctor("NVLS").assert_verdict(PASS);
}

/// <https://github.com/NVIDIA/nccl/issues/653>, with its setting kept for a later NCCL, which has dropped that name.
#[test]
fn an_algorithm_that_nccl_does_not_have() {
    let sandbox = Sandbox::with_nccl_job("2.27.7");
    for setting in ["NCCL_ALGO=CollNet", "NCCL_PROTO=LL64", "NCCL_ALGO=alltoall:ring", "NCCL_PROTO=LL;Simple"]
    {
        sandbox.doctor(&format!("{setting} ./app")).assert_verdict("69 fail: library-setting");
    }
    sandbox
        .doctor("NCCL_ALGO=CollNetDirect,Ring NCCL_PROTO=^ll128;AllReduce:LL128 ./app")
        .assert_verdict(PASS);
    sandbox.nccl_job("2.40.1").doctor("NCCL_ALGO=Ring,Mesh ./app").assert_verdict(WRONG_SETTING);
}

/// <https://github.com/NVIDIA/nccl/issues/1008>
#[test]
fn the_machines_graph_file_in_a_job_with_some_of_its_gpus() {
    let sandbox = Sandbox::with_nccl_job("2.18.3");
    sandbox.node.write("etc/nccl.conf", "NCCL_GRAPH_FILE=graph.xml");
    let doctor = |gpus| sandbox.doctor(&format!("SLURM_GPUS_ON_NODE={gpus} ./app"));
    doctor(4).assert_verdict(WRONG_SETTING).assert_contains("cannot be read");
    let gpus: String = (0..4).map(|gpu| format!("<gpu dev=\"{gpu}\"/>")).collect();
    sandbox.files.write("graph.xml", format!("<graphs><graph><channel>{gpus}</channel></graph></graphs>"));
    doctor(4).assert_verdict(PASS);
    doctor(2)
        .assert_verdict(WRONG_SETTING)
        .assert_contains("etc/nccl.conf) is for more GPUs than the job's 2");
}

/// <https://github.com/horovod/horovod/issues/3929>
#[test]
fn more_ranks_than_gpus() {
    let sandbox = Sandbox::with_nccl_job("2.12.12");
    let doctor = |step| sandbox.doctor(&format!("SLURM_JOB_NUM_NODES=2 SLURM_GPUS_ON_NODE=2 {step} ./app"));
    doctor("SLURM_NTASKS=8").assert_verdict("0 warn: gpu-binding").assert_contains("--ntasks=4");
    doctor("SLURM_NTASKS=4").assert_verdict(PASS);
    doctor("SLURM_NTASKS=6 SLURM_GPUS=h100:6").assert_verdict(PASS);
}

/// <https://github.com/horovod/horovod/issues/3831>
#[test]
fn the_toolkits_stub_in_place_of_the_driver() {
    let sandbox = Sandbox::with_nccl_job("2.14.3+cuda11.7");
    sandbox
        .nvidia_driver("525.60.13")
        .library("cuda/stubs/libcuda.so", "", "")
        .doctor("./app")
        .assert_verdict(PASS);
    let with_stubs = || sandbox.doctor("LD_LIBRARY_PATH=cuda/stubs:lib ./app");
    with_stubs().assert_verdict(WRONG_DRIVER).assert_contains("cuda/stubs out of LD_LIBRARY_PATH");
    sandbox.nccl_job("2.27.7+cuda12.9");
    with_stubs().assert_verdict(PASS);
    symlink("libcuda.so", sandbox.path("cuda/stubs/libcuda.so.1")).unwrap();
    with_stubs().assert_verdict(WRONG_DRIVER).assert_contains("stub");
}

/// <https://github.com/InternLM/lmdeploy/issues/1108>
#[test]
fn nccl_for_a_later_cuda_than_the_driver_runs() {
    let sandbox = Sandbox::with_nccl_job("2.18.1+cuda12.1");
    sandbox
        .nvidia_driver("515.86.01")
        .doctor("./app")
        .assert_verdict(WRONG_DRIVER)
        .assert_contains("needs driver 525");
    sandbox.driver_library("compat/libcuda", "530.30.02");
    sandbox.doctor("LD_LIBRARY_PATH=compat:lib ./app").assert_verdict(PASS);
    sandbox.nccl_job("2.18.1+cuda11.0").doctor("./app").assert_verdict(PASS);
    sandbox.library("lib/libcudart.so.12", "", "").application("libnccl.so.2 libcudart.so.12");
    sandbox.doctor("./app").assert_verdict(WRONG_DRIVER).assert_contains("libcudart.so.12 is for CUDA 12");
}

/// The other ways in which the driver's libraries do not fit its kernel module.
#[test]
fn libraries_of_another_driver() {
    let sandbox = Sandbox::with_nccl_job("2.27.7+cuda12.9");
    sandbox.nvidia_driver("570.124.06").doctor("./app").assert_verdict(PASS);
    for (stem, release) in [("libcuda", "550.54.15"), ("libnvidia-ml", "570.195.03")] {
        let output = sandbox
            .driver_library(&format!("{stem}/{stem}"), release)
            .doctor(&format!("LD_LIBRARY_PATH={stem}:lib ./app"));
        output.assert_verdict(WRONG_DRIVER).assert_contains(&format!("{release} is from another driver"));
    }
}

/// <https://github.com/ROCm/rocm-systems/issues/2209>
#[test]
fn legacy_ipc_with_the_kernels_own_amdgpu() {
    let node = Tree::with_rails(&[ROCE]);
    node.under_switch(0x10, (0x13, 0), MI300X, 0);
    node.write("sys/module/amdgpu/initstate", "live");
    node.write("sys/module/ib_uverbs/initstate", "live");
    let sandbox = Sandbox::on(node);
    sandbox.library("lib/librccl.so.1", "", "").application("librccl.so.1");
    let doctor = |mode| sandbox.doctor(&format!("HSA_ENABLE_IPC_MODE_LEGACY={mode} ./app"));
    doctor(1).assert_verdict(WRONG_DRIVER).assert_contains("set HSA_ENABLE_IPC_MODE_LEGACY=0");
    doctor(0).assert_verdict(PASS);
    sandbox.node.write("sys/module/amdgpu/version", "6.14.14");
    doctor(1).assert_verdict(PASS);
}

/// <https://github.com/openucx/ucx/issues/9908>
#[test]
fn ucx_kept_to_tcp_beside_working_rails() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.application("libmpi.so.40");
    let doctor = |settings| sandbox.doctor(&format!("SLURM_JOB_ID=1 OMPI_MCA_pml=ucx {settings} ./app"));
    doctor("UCX_TLS=tcp").assert_verdict("0 warn: tcp-fallback").assert_contains("unset UCX_TLS");
    doctor("UCX_NET_DEVICES=all").assert_verdict(PASS);
}

/// <https://github.com/openucx/ucx/issues/8229>
#[test]
fn the_default_limit_on_locked_memory() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.application("libucp.so.0");
    for (limit, verdict) in [("65536", "0 warn: memlock-limit"), ("unlimited", PASS)] {
        sandbox.node.write("proc/self/limits", format!("Max locked memory  {limit}  {limit}  bytes"));
        sandbox.doctor("SLURM_JOB_ID=1 ./app").assert_verdict(verdict);
    }
}

/// <https://github.com/deepseek-ai/DeepEP/issues/55>
#[test]
fn ibgda_with_a_driver_that_was_not_set_up_for_it() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libnvshmem_host.so.3", "const char version[] = \"NVSHMEM v3.2.5\";", "");
    sandbox.application("libnvshmem_host.so.3");
    for (option, verdict) in [("", "0 warn: ibgda-unready"), ("PeerMappingOverride=1;", PASS)] {
        sandbox.node.write("proc/driver/nvidia/params", format!("RegistryDwords: \"{option}\""));
        sandbox.doctor("NVSHMEM_IB_ENABLE_IBGDA=1 ./app").assert_verdict(verdict);
    }
}
