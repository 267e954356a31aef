//! Jobs that would silently lose RDMA.

use std::fs;
use std::os::unix::fs::symlink;

use crate::addresses::{add_interface, name_node};
use crate::bootstrap::{in_venv, with_python};
use crate::sandbox::{PASS, Sandbox};
use crate::tree::*;

const TCP: &str = "0 warn: tcp-fallback";
const NCCL: &str = "2.27.7+cuda12.9";
const ONE_NODE: &str = "SLURM_JOB_NUM_NODES=1";
const NO_GPUS: &str = "SLURM_JOB_ID=1";

/// <https://github.com/scottclowe/pytorch-experiment-template/issues/11>
#[test]
fn nccl_with_rdma_turned_off_warns_only_where_it_has_rails_and_other_nodes() {
    let sandbox = Sandbox::on(Tree::with_rails(&[ROCE; 4]));
    sandbox.nccl_job(NCCL);
    for setting in ["NCCL_IB_DISABLE=1", "NCCL_IB_DISABLE=0x2", "NCCL_NET=socket"] {
        sandbox.doctor(&format!("{setting} ./app")).assert_verdict(TCP).assert_contains(setting);
        sandbox.doctor(&format!("{setting} {ONE_NODE} ./app")).assert_verdict(PASS);
    }
    sandbox.doctor("NCCL_IB_DISABLE=1 ./app").assert_contains("set NCCL_IB_DISABLE=0");
    for setting in ["", "NCCL_IB_DISABLE=0", "NCCL_IB_DISABLE=true"] {
        sandbox.doctor(&format!("{setting} ./app")).assert_verdict(PASS);
    }
    sandbox.files.write("nccl.conf", "NCCL_NET=Socket");
    sandbox
        .doctor("NCCL_CONF_FILE=nccl.conf ./app")
        .assert_verdict(TCP)
        .assert_contains("remove NCCL_NET from");
    Sandbox::on(Tree::new()).nccl_job(NCCL).doctor("NCCL_IB_DISABLE=1 ./app").assert_verdict(PASS);
}

#[test]
fn nccl_net_that_forbids_every_network_with_a_device_is_a_failure() {
    let sandbox = Sandbox::with_nccl_job(NCCL);
    sandbox.doctor("NCCL_NET=IB NCCL_IB_DISABLE=false ./app").assert_verdict(PASS);
    sandbox.doctor("NCCL_NET=IB NCCL_IB_DISABLE=1 ./app").assert_verdict("69 fail: device-selection");
    sandbox.library("lib/libframework.so", "", "-l:libnccl.so.2").application("libframework.so");
    sandbox.doctor("NCCL_NET=IB NCCL_IB_DISABLE=1 ./app").assert_verdict("0 warn: device-selection");
    let before_nccl_net = Sandbox::with_nccl_job("2.8.4");
    before_nccl_net.doctor("NCCL_NET=IB NCCL_IB_DISABLE=1 ./app").assert_verdict("0 warn: device-selection");
    Sandbox::with_efa()
        .nccl_job(NCCL)
        .doctor("NCCL_NET=IB ./app")
        .assert_verdict("69 fail: device-selection");
}

/// <https://github.com/NVIDIA/nccl-tests/issues/373>
#[test]
fn the_plugin_of_hpcx_keeps_rdma_on_and_its_devices_are_still_checked() {
    let sandbox = Sandbox::with_nccl_job(NCCL);
    let doctor = |settings| sandbox.doctor(&format!("NCCL_IB_DISABLE=1 {settings} ./app"));
    sandbox.nccl_plugin(8, "NCCL_IBEXT_DISABLE");
    doctor("").assert_verdict(PASS);
    doctor("NCCL_IB_HCA=absent").assert_verdict("0 warn: device-selection");
    doctor("NCCL_IBEXT_DISABLE=1").assert_verdict(TCP);
    doctor("NCCL_NET_PLUGIN=none").assert_verdict(TCP);
    sandbox.nccl_plugin(8, "NCCL_IB_DISABLE");
    doctor("").assert_verdict(TCP);
}

/// <https://github.com/sgl-project/sglang/pull/1427>
#[test]
fn nccl_needs_a_libibverbs_that_loads() {
    let sandbox = Sandbox::with_nccl_job(NCCL);
    sandbox.doctor("./app").assert_verdict(PASS);
    // With this option the loader leaves out the system's folders, as if they were those of a bare image.
    let bare = "-Wl,-z,nodefaultlib";
    sandbox.library("lib/libnccl.so.2", "", bare).program("", &format!("-l:libnccl.so.2 {bare}"));
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap();
    symlink(libc, sandbox.path("lib/libc.so.6")).unwrap();
    sandbox
        .doctor("./app")
        .assert_verdict(TCP)
        .assert_contains("libibverbs.so.1 is not found, so NCCL will use TCP");
    sandbox.doctor("NCCL_NET=IB ./app").assert_verdict("69 fail: device-selection");
    sandbox.doctor(&format!("{ONE_NODE} ./app")).assert_verdict(PASS);

    sandbox
        .library("own/libverbs.so", "", "")
        .doctor("NCCL_IBVERBS_LIB=own/libverbs.so ./app")
        .assert_verdict(PASS);
    sandbox.library("lib/libnl-3.so.200", "", "").library(
        "lib/libibverbs.so.1",
        "",
        &format!("-l:libnl-3.so.200 {bare}"),
    );
    sandbox.doctor("./app").assert_verdict(PASS);
    sandbox.remove("lib/libnl-3.so.200");
    sandbox.doctor("./app").assert_verdict(TCP).assert_contains("needs libnl-3.so.200");
}

#[test]
fn libibverbs_needs_the_nics_provider() {
    let sandbox = Sandbox::on(Tree::with_rails(&[NDR]));
    sandbox.node.bind_driver("sys/bus/pci/devices/0000:14:00.0", "mlx5_core");
    sandbox.node.write("etc/libibverbs.d/rxe.driver", "driver rxe");
    sandbox
        .nccl_job(NCCL)
        .doctor("./app")
        .assert_verdict("0 warn: provider-missing")
        .assert_contains("will use TCP");
    sandbox.node.write("usr/lib/libibverbs/libmlx5-rdmav34.so", "");
    sandbox.doctor("./app").assert_verdict(PASS);
}

#[test]
fn a_job_needs_the_device_files_of_its_rails() {
    let sandbox = Sandbox::on(Tree::with_rails(&[NDR; 2]));
    sandbox.nccl_job(NCCL).node.write("dev/null", "");
    for rail in 0..2 {
        sandbox.node.write(&format!("sys/class/infiniband_verbs/uverbs{rail}/ibdev"), format!("mlx5_{rail}"));
    }
    sandbox.doctor("./app").assert_verdict(TCP).assert_contains("give the job's container /dev/infiniband");
    sandbox.doctor("true").assert_verdict(PASS);
    sandbox.node.write("dev/infiniband/uverbs0", "");
    sandbox.doctor("./app").assert_verdict("0 warn: device-unusable").assert_contains("no file for mlx5_1");
    sandbox.node.write("dev/infiniband/uverbs1", "");
    sandbox.doctor("./app").assert_verdict(PASS);
}

#[test]
fn efa_and_slingshot_need_the_plugin_however_the_job_loads_nccl() {
    for sandbox in [Sandbox::with_efa(), Sandbox::with_slingshot()] {
        let check = |command: &str| {
            sandbox.doctor(command).assert_contains("libnccl-net.so is not found; NCCL will use TCP");
            sandbox.nccl_plugin(8, "");
            assert!(
                !sandbox
                    .doctor(&format!("NCCL_IB_DISABLE=1 {command}"))
                    .json
                    .to_string()
                    .contains("will use TCP")
            );
            sandbox.remove("lib/libnccl-net.so");
        };
        sandbox.nccl_job(NCCL);
        check("./app");
        sandbox.library("lib/libframework.so", "", "-l:libnccl.so.2").application("libframework.so");
        check("./app");
        sandbox.program("const char *opened_later = \"libnccl.so.2\";", "");
        check("NCCL_DEBUG=WARN ./app");
        check("NCCL_DEBUG=WARN sh job.sh");
        sandbox.doctor("NCCL_DEBUG=WARN true").assert_verdict(PASS);
    }
}

#[test]
fn a_script_needs_the_plugin_if_it_starts_pytorch_and_cannot_bring_its_own() {
    let sandbox = Sandbox::with_slingshot();
    let warns = |variables: &str, text: &str| {
        let output =
            sandbox.script("job", &format!("#!/bin/sh\n{text}")).doctor(&format!("{variables} ./job"));
        output.json.to_string().contains("NCCL will use TCP")
    };
    assert!(warns("", "torchrun train.py") && warns("MASTER_ADDR=node01", "python train.py"));
    assert!(!warns("", "exec ./solver") && !warns(NO_GPUS, "torchrun train.py"));
    assert!(!warns("NCCL_DEBUG=WARN", "module load aws-ofi-nccl\ntorchrun train.py"));
    assert!(!warns("NCCL_DEBUG=WARN", "singularity exec image.sif torchrun train.py"));
}

#[test]
fn pytorch_on_a_node_without_gpus_needs_no_plugin() {
    for (sandbox, verdict) in
        [(Sandbox::with_efa(), PASS), (Sandbox::with_slingshot(), "0 warn: plugin-missing")]
    {
        sandbox.nccl_job(NCCL);
        in_venv(&with_python(sandbox, "cuda"), "python train.py").assert_verdict(verdict);
    }
}

#[test]
fn a_plugin_must_have_an_interface_that_this_release_of_nccl_takes() {
    for (release, fitting, others) in [("2.19.3", 5, [4, 8]), ("2.27.7", 10, [5, 11])] {
        let sandbox = Sandbox::with_efa();
        sandbox.nccl_job(release).nccl_plugin(fitting, "").doctor("./app").assert_verdict(PASS);
        for interface in others {
            let output = sandbox.nccl_plugin(interface, "").doctor("./app");
            output
                .assert_verdict("0 warn: plugin-broken")
                .assert_contains("plugin interface")
                .assert_contains("TCP");
        }
        sandbox.doctor("NCCL_NET=OFI ./app").assert_verdict("69 fail: plugin-broken");
    }
}

#[test]
fn debians_ucx_open_mpi_and_libfabric_can_each_be_kept_to_tcp() {
    let sandbox = Sandbox::with_infiniband();
    name_node(&sandbox.node);
    add_interface(&sandbox.node, "eno1", "up", "10.1.0.1");
    sandbox.library("lib/libnccl.so.2", "", "").library("lib/libmpich.so.12", "", "");
    for (library, broken, healthy) in [
        ("libucp.so.0", "UCX_TLS=tcp,self", "UCX_TLS=all"),
        ("libucp.so.0", "UCX_NET_DEVICES=eno1,lo", "UCX_NET_DEVICES=eno1,lo,mlx5_0:1"),
        ("libmpi.so.40", "UCX_TLS=tcp", "UCX_TLS=tcp OMPI_MCA_pml=cm"),
        ("libmpi.so.40", "OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self", "OMPI_MCA_pml=ucx OMPI_MCA_btl=tcp,self"),
        ("libmpi.so.40", "OMPI_MCA_pml=ob1 OMPI_MCA_btl=^openib", "OMPI_MCA_pml=ob1 OMPI_MCA_btl=uct,tcp"),
        ("libmpich.so.12", "I_MPI_OFI_PROVIDER=tcp", "I_MPI_OFI_PROVIDER=mlx"),
        ("libfabric.so.1", "FI_PROVIDER=tcp", "FI_PROVIDER=^psm2"),
    ] {
        let doctor = |settings: &str| sandbox.doctor(&format!("{NO_GPUS} {settings} ./app"));
        sandbox.application(library);
        doctor(broken).assert_verdict(TCP).assert_contains("unset ");
        doctor(healthy).assert_verdict(PASS);
        doctor(&format!("{broken} {ONE_NODE}")).assert_verdict(PASS);
        // Beside NCCL, these libraries only start the job.
        sandbox.application(&format!("{library} libnccl.so.2"));
        doctor(broken).assert_verdict(PASS);
    }
    let excluding =
        |name| sandbox.application("libucp.so.0").doctor(&format!("{NO_GPUS} UCX_TLS=^{name} ./app"));
    excluding("ib").assert_contains("UCX_TLS=^ib has no RDMA transport");
    excluding("sm").assert_verdict(PASS);
}

#[test]
fn ucx_needs_its_module_for_verbs() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libuct.so.0", "", "").library("lib/libucp.so.0", "", "-l:libuct.so.0");
    sandbox.library("lib/libopen-pal.so.80", "", "-l:libucp.so.0").application("libopen-pal.so.80");
    let doctor = |settings| sandbox.doctor(&format!("{NO_GPUS} {settings} ./app"));
    doctor("").assert_verdict(TCP).assert_contains("ucx/libuct_ib.so");
    doctor("OMPI_MCA_pml=cm").assert_verdict(PASS);
    sandbox.library("lib/ucx/libuct_ib.so.0", "", "-l:libibverbs.so.1");
    doctor("").assert_verdict(PASS);
}

#[test]
fn nvshmem_without_a_remote_transport_needs_ibgda_or_nvlink() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libnvshmem_host.so.3", "", "").application("libnvshmem_host.so.3");
    let doctor = |settings| sandbox.doctor(&format!("NVSHMEM_REMOTE_TRANSPORT=none {settings} ./app"));
    doctor("").assert_verdict(TCP).assert_contains("NVSHMEM cannot reach other nodes");
    doctor("NVSHMEM_IB_ENABLE_IBGDA=1").assert_verdict(PASS);
    doctor(ONE_NODE).assert_verdict(PASS);
    sandbox.node.write("dev/nvidia-caps-imex-channels/channel0", "");
    doctor("").assert_verdict(PASS);
}
