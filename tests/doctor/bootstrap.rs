//! The addresses that the job's libraries will offer their peers.

use std::fs;

use crate::addresses::*;
use crate::sandbox::*;

const FAIL: &str = "69 fail: bootstrap-address";
const WARN: &str = "0 warn: bootstrap-address";
const DEBIAN_HOSTS: &str = "127.0.0.1\tlocalhost\r\n127.0.1.1\tNode01.site NODE01 # caf\u{e9}\r\n";

/// Each of `interfaces` has a name, a state and addresses. They come before `eno1`, which has the default route.
fn node_with(interfaces: &[[&str; 3]]) -> Sandbox {
    let sandbox = Sandbox::with_infiniband();
    name_node(&sandbox.node);
    for [name, state, addresses] in interfaces.iter().chain(&[["eno1", "up", "10.1.0.1 fe80::1"]]) {
        add_interface(&sandbox.node, name, state, addresses);
    }
    add_default_route(&sandbox.node, "eno1");
    sandbox
}

fn linking(sandbox: Sandbox, library: &str, text: &str) -> Sandbox {
    sandbox
        .library(&format!("lib/{library}"), &format!("const char *text = \"{text}\";"), "")
        .application(library);
    sandbox
}

fn nccl_job(interfaces: &[[&str; 3]]) -> Sandbox {
    linking(node_with(interfaces), "libnccl.so.2", "NCCL version 2.32.7")
}

fn torch_job() -> Sandbox {
    linking(node_with(&[]), "libtorch_cpu.so", "")
}

fn on_nodes(sandbox: &Sandbox, nodes: u32, variables: &str) -> DoctorOutput {
    sandbox.doctor(&format!("SLURM_JOB_NUM_NODES={nodes} {variables} ./app"))
}

fn on_two(sandbox: &Sandbox, variables: &str) -> DoctorOutput {
    on_nodes(sandbox, 2, variables)
}

/// NCCL's issue 1837.
#[test]
fn nccl_cannot_start_without_the_interface_that_it_is_given() {
    let job = nccl_job(&[]);
    for nodes in [1, 2] {
        on_nodes(&job, nodes, "NCCL_SOCKET_IFNAME=eth2")
            .assert_verdict(FAIL)
            .assert_contains("NCCL_SOCKET_IFNAME=eth2 selects no interface")
            .assert_contains("set NCCL_SOCKET_IFNAME=eno1");
    }
    for list in ["=eno", "\"eno1\"", "eno*", "^lo,eno"] {
        on_two(&job, &format!("NCCL_SOCKET_IFNAME={list}")).assert_verdict(FAIL);
    }
    for list in ["eno1", "eno", "=eno1", "eth2,eno1", "^lo,docker", "x", ""] {
        on_two(&job, &format!("NCCL_SOCKET_IFNAME={list}")).assert_verdict(PASS);
    }
    job.node.write("etc/nccl.conf", "NCCL_SOCKET_IFNAME=eth2");
    on_two(&job, "").assert_verdict(FAIL).assert_contains("nccl.conf");
}

#[test]
fn a_job_that_may_not_start_nccl_is_only_warned_and_one_without_it_hears_nothing() {
    let job = nccl_job(&[]);
    job.library("lib/libsolver.so", "", "-l:libnccl.so.2").application("libsolver.so");
    on_two(&job, "NCCL_SOCKET_IFNAME=eth2").assert_verdict(WARN);
    job.application("");
    job.node.write("etc/hosts", DEBIAN_HOSTS);
    on_two(&job, "NCCL_SOCKET_IFNAME=eth2 GLOO_SOCKET_IFNAME=eth2 MASTER_ADDR=localhost")
        .assert_verdict(PASS);
}

#[test]
fn an_interface_counts_only_if_it_is_running_and_has_an_address_of_the_family() {
    let job = nccl_job(&[["ib0", "down", "10.2.0.1"], ["ib1", "up", ""], ["eth6", "up", "fd00::1"]]);
    on_two(&job, "NCCL_SOCKET_IFNAME=ib0").assert_verdict(FAIL).assert_contains("ib0, which is not running");
    on_two(&job, "NCCL_SOCKET_IFNAME=ib1").assert_verdict(FAIL);
    on_two(&job, "NCCL_SOCKET_IFNAME=eth6 NCCL_SOCKET_FAMILY=AF_INET")
        .assert_verdict(FAIL)
        .assert_contains("unset NCCL_SOCKET_FAMILY");
    for variables in ["", "NCCL_SOCKET_IFNAME=eth6", "NCCL_SOCKET_FAMILY=AF_INET6", "NCCL_SOCKET_FAMILY=4"] {
        on_two(&job, variables).assert_verdict(PASS);
    }
}

#[test]
fn an_older_nccl_offers_the_address_of_an_interface_that_is_down() {
    let job = linking(node_with(&[["ib0", "down", "10.2.0.1"]]), "libnccl.so.2", "NCCL version 2.27.7");
    on_two(&job, "").assert_verdict(WARN).assert_contains("the address of ib0, which is not running");
    on_nodes(&job, 1, "NCCL_SOCKET_IFNAME=ib0").assert_verdict(PASS);
    on_two(&job, "NCCL_SOCKET_IFNAME=eno1").assert_verdict(PASS);
}

#[test]
fn the_loopback_serves_only_one_node() {
    let job = nccl_job(&[["docker0", "up", "172.17.0.1"]]);
    // The kernel lists the loopback first, whatever the order of the list.
    for list in ["lo", "^docker0", "eno1,lo"] {
        let variable = format!("NCCL_SOCKET_IFNAME={list}");
        on_two(&job, &variable).assert_verdict(WARN).assert_contains("the loopback address 127.0.0.1");
        on_nodes(&job, 1, &variable).assert_verdict(PASS);
    }
    on_two(&job, "").assert_verdict(PASS);
    on_two(&job, "NCCL_SOCKET_IFNAME=docker0")
        .assert_verdict(WARN)
        .assert_contains("set NCCL_SOCKET_IFNAME=eno1");
}

#[test]
fn by_default_nccl_takes_infiniband_and_else_the_first_interface_even_if_that_leads_to_the_bmc() {
    let bmc = ["usb0", "up", "169.254.3.1"];
    on_two(&nccl_job(&[bmc]), "").assert_verdict(WARN).assert_contains("the address of usb0");
    on_two(&nccl_job(&[bmc, ["ibp24s0", "up", "10.2.0.1"]]), "").assert_verdict(PASS);
}

#[test]
fn the_remedy_is_exact_where_the_name_is_also_a_prefix() {
    let job = nccl_job(&[["eno12", "up", "10.3.0.1"]]);
    on_two(&job, "NCCL_SOCKET_IFNAME=eth2")
        .assert_verdict(FAIL)
        .assert_contains("set NCCL_SOCKET_IFNAME==eno1");
}

#[test]
fn nccl_takes_the_interface_in_the_subnet_of_its_root() {
    let job = nccl_job(&[]);
    let with_root = |root: &str| on_two(&job, &format!("NCCL_COMM_ID={root}"));
    for root in ["10.1.0.2:5000", "node02:5000", "node01:5000", "only-in-dns:5000"] {
        with_root(root).assert_verdict(PASS);
    }
    with_root("10.9.0.2:5000").assert_verdict(FAIL).assert_contains("the first node's address on eno1");
    with_root("[fd00::2:5000").assert_verdict(FAIL).assert_contains("is not a host and a port");
    job.node.write("etc/hosts", DEBIAN_HOSTS);
    with_root("node01:5000").assert_verdict(WARN).assert_contains("loopback");
    // NCCL itself never looks the node's name up.
    on_two(&job, "").assert_verdict(PASS);
}

#[test]
fn nvshmem_needs_an_address_only_to_start_from_a_unique_id() {
    let job = linking(node_with(&[["usb0", "up", "169.254.3.1"]]), "libnvshmem_host.so.3", "");
    let verdict = |variables: &str| {
        let output = on_two(&job, &format!("NVSHMEM_REMOTE_TRANSPORT=none {variables}"));
        let mut findings = output.json["findings"].as_array().unwrap().iter();
        let finding = findings.find(|finding| finding["code"] == "bootstrap-address");
        finding.map(|finding| format!("{} {}", finding["severity"], finding["remedy"]).replace('"', ""))
    };
    let remedy = "set NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=eno1";
    assert_eq!(verdict(""), None);
    assert_eq!(verdict("NVSHMEM_BOOTSTRAP=UID NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=eno1"), None);
    assert_eq!(verdict("NVSHMEM_BOOTSTRAP=UID NCCL_SOCKET_IFNAME=eno1"), Some(format!("warn {remedy}")));
    let absent = "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=eth2";
    assert_eq!(verdict(absent), Some(format!("warn {remedy}")));
    assert_eq!(verdict(&format!("NVSHMEM_BOOTSTRAP=UID {absent}")), Some(format!("fail {remedy}")));
}

#[test]
fn gloo_offers_the_address_of_the_nodes_own_name() {
    let job = torch_job();
    on_two(&job, "").assert_verdict(PASS);
    job.node.write("etc/hosts", DEBIAN_HOSTS);
    on_two(&job, "")
        .assert_verdict(WARN)
        .assert_contains("Gloo will offer other nodes the loopback address 127.0.1.1")
        .assert_contains("set GLOO_SOCKET_IFNAME=eno1");
    on_nodes(&job, 1, "").assert_verdict(PASS);
    on_two(&job, "GLOO_SOCKET_IFNAME=eno1 MASTER_ADDR=node01").assert_verdict(PASS);

    job.node.write("etc/hosts", "10.9.9.9 node01");
    on_two(&job, "").assert_verdict(WARN).assert_contains("resolves to none of its addresses");
    job.node.write("etc/hosts", "# 127.0.1.1 node01");
    on_two(&job, "").assert_verdict(PASS);
    job.node.write("etc/nsswitch.conf", "hosts: files");
    on_two(&job, "").assert_verdict(WARN);
}

/// Adds a virtual environment with this build of PyTorch.
pub fn with_python(job: Sandbox, build: &str) -> Sandbox {
    let torch = "venv/lib/python3.12/site-packages/torch";
    let nccl = if build == "cuda" { "-l:libnccl.so.2" } else { "" };
    job.library(&format!("{torch}/lib/libtorch_{build}.so"), "", nccl).application("");
    job.files.write(&format!("{torch}/__init__.py"), "");
    job.files.write("venv/pyvenv.cfg", "version = 3.12.3");
    fs::rename(job.path("app"), job.path("venv/bin/python")).unwrap();
    job.script("venv/bin/torchrun", "#!/usr/bin/env python\n");
    job
}

pub fn in_venv(job: &Sandbox, command_line: &str) -> DoctorOutput {
    job.doctor(&format!("SLURM_JOB_NUM_NODES=2 PATH=venv/bin {command_line}"))
}

#[test]
fn a_python_environment_with_pytorch_has_the_same_rules() {
    for (build, on_debian) in [("cpu", WARN), ("cuda", PASS)] {
        let job = with_python(nccl_job(&[]), build);
        in_venv(&job, "python train.py").assert_verdict(PASS);
        in_venv(&job, "NCCL_SOCKET_IFNAME=eth2 python train.py").assert_verdict(WARN);
        job.node.write("etc/hosts", DEBIAN_HOSTS);
        in_venv(&job, "MASTER_ADDR=node01 python train.py").assert_verdict(on_debian);
    }
}

#[test]
fn a_job_on_gpus_hears_of_gloo_only_if_it_starts_that() {
    let job = with_python(nccl_job(&[]), "cuda");
    job.node.write("etc/hosts", DEBIAN_HOSTS);
    for (script, verdict) in [
        ("init_process_group('nccl' if has_gpus else 'gloo')", PASS),
        ("init_process_group(backend) # or 'gloo'", PASS),
        ("init_process_group('gloo')", WARN),
        ("init_process_group('cpu:gloo,cuda:nccl')", WARN),
        ("init_process_group('nccl')\nnew_group(backend=\"gloo\")", WARN),
        ("from megatron.core import parallel_state", WARN),
    ] {
        job.files.write("train.py", script);
        in_venv(&job, "torchrun --nnodes 2 --master-addr node01 train.py").assert_verdict(verdict);
    }
    for command in ["python -m vllm.entrypoints.openai", "python other.py --backend=gloo"] {
        in_venv(&job, command).assert_verdict(WARN).assert_contains("set GLOO_SOCKET_IFNAME=eno1");
    }
}

#[test]
fn torchrun_meets_where_its_own_options_say_and_not_at_master_addr() {
    let job = with_python(nccl_job(&[["ib0", "up", "10.2.0.1"]]), "cuda");
    let torchrun =
        |options: &str| in_venv(&job, &format!("MASTER_ADDR=localhost torchrun {options} a.py --nnodes 2"));
    for options in [
        "--nnodes 2 --rdzv_backend c10d --rdzv_endpoint node01:29500",
        "--nnodes=1:2 --rdzv-backend=c10d --rdzv-endpoint=10.1.0.1 --master-addr=localhost",
        "--nnode 2 -r 3 -t3 --no-python --master_addr 10.2.0.1",
        "--nnodes 2 --rdzv-backend etcd --rdzv-endpoint localhost:2379",
        "--nproc-per-node 8",
        "--standalone --nnodes 2",
    ] {
        torchrun(options).assert_verdict(PASS);
    }
    for (options, text) in [
        ("--nnodes 2", "by torchrun's default endpoint"),
        ("--nnodes 2 --rdzv_backend c10d --master_addr node01", "--rdzv-endpoint=$(scontrol"),
        ("--nnodes=2 --rdzv_endpoint=[::1]:29500", "the loopback address ::1"),
        ("--nnodes=2 --rdzv_endpoint=:29500", "is not a host and a port"),
        ("--nnode 2 --master-addr 127.0.0.1", "by --master-addr=127.0.0.1"),
    ] {
        torchrun(options).assert_verdict(WARN).assert_contains(text);
    }
    in_venv(&job, "PET_NNODES=2 python -um torch.distributed.run a.py").assert_verdict(WARN);
    in_venv(&job, "PET_MASTER_ADDR=node01 torchrun --nnodes 2 a.py").assert_verdict(PASS);
    let line = "torchrun --nnodes 2 --master-addr=$HEAD a.py";
    job.doctor_of_words(&["PATH=venv/bin:/bin", "MASTER_ADDR=localhost", "sh", "-c", line])
        .assert_verdict(NOT_INSPECTED);
}

/// <https://github.com/pytorch/pytorch/issues/73656>
#[test]
fn the_first_node_must_know_torchruns_endpoint_by_its_own_name() {
    let job = with_python(nccl_job(&[["ib0", "up", "10.2.0.1"]]), "cuda");
    let at = |endpoint: &str| {
        in_venv(&job, &format!("torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint={endpoint} a.py"))
    };
    at("10.2.0.1:29500").assert_verdict(WARN).assert_contains("give torchrun --rdzv-endpoint=node01");
    for endpoint in ["node01.site", "10.1.0.1", "10.2.0.2", "10.2.0.1 --rdzv-conf is_host=1"] {
        at(endpoint).assert_verdict(PASS);
    }
    job.node.write("etc/hosts", DEBIAN_HOSTS);
    at("10.1.0.1").assert_verdict(WARN);
    at("node01").assert_verdict(PASS);
}

#[test]
fn nodes_on_which_torchrun_works_alone_need_no_network() {
    let job = with_python(nccl_job(&[]), "cuda");
    let torchrun =
        |options| in_venv(&job, &format!("NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 torchrun {options} a.py"));
    torchrun("--standalone").assert_verdict(PASS);
    torchrun("--nnodes 2 --master-addr node01").assert_verdict("0 warn: tcp-fallback: bootstrap-address");
}

#[test]
fn an_interface_that_the_script_sets_itself_is_not_judged() {
    let job = with_python(nccl_job(&[["usb0", "up", "169.254.3.1"]]), "cuda");
    let has_warning = |command| in_venv(&job, command).json.to_string().contains("bootstrap-address");
    job.script("job", "#!/bin/sh\necho $NCCL_SOCKET_IFNAME");
    job.files.write("train.py", "print(os.environ['NCCL_SOCKET_IFNAME'])");
    assert!(has_warning("NCCL_DEBUG=WARN ./job") && has_warning("python train.py"));
    job.script("job", "#!/bin/sh\nexport NCCL_SOCKET_IFNAME=eno1");
    job.files.write("train.py", "os.environ['NCCL_SOCKET_IFNAME'] = 'eno1'");
    assert!(!has_warning("NCCL_DEBUG=WARN ./job") && !has_warning("python train.py"));
    in_venv(&job, "python train.py")
        .assert_contains("the script sets NCCL_SOCKET_IFNAME, which was not checked");
}

#[test]
fn gloo_needs_every_interface_of_its_list_by_its_whole_name() {
    let job = torch_job();
    for list in ["eno", "eno1,eth2", "^lo", "lo"] {
        on_two(&job, &format!("GLOO_SOCKET_IFNAME={list}")).assert_verdict(WARN);
    }
    on_two(&job, "GLOO_SOCKET_IFNAME=eno1").assert_verdict(PASS);
    on_nodes(&job, 1, "GLOO_SOCKET_IFNAME=lo").assert_verdict(PASS);
}

#[test]
fn the_rendezvous_of_several_nodes_is_not_on_the_loopback() {
    let job = torch_job();
    for host in ["localhost", "127.0.1.1", "::1"] {
        let variable = format!("MASTER_ADDR={host}");
        on_two(&job, &variable).assert_verdict(WARN).assert_contains("set MASTER_ADDR=");
        on_nodes(&job, 1, &variable).assert_verdict(PASS);
    }
    for host in ["node01", "node02", "10.1.0.2", "only-in-dns"] {
        on_two(&job, &format!("MASTER_ADDR={host}")).assert_verdict(PASS);
    }
    job.node.write("etc/nsswitch.conf", "hosts: files");
    on_two(&job, "MASTER_ADDR=node[01-02]")
        .assert_verdict(WARN)
        .assert_contains("a host that has no address");
}

#[test]
fn open_mpis_list_matters_only_if_its_data_go_over_tcp() {
    let job = linking(node_with(&[]), "libopen-pal.so.80", "");
    let with_list =
        |layer: &str, list: &str| on_two(&job, &format!("{layer} OMPI_MCA_btl_tcp_if_include={list}"));
    for list in ["eth2", "eno", "eno1,eth2", "eth2,10.1.0.0/16", "lo"] {
        with_list("OMPI_MCA_pml=ob1", list)
            .assert_verdict(WARN)
            .assert_contains("set OMPI_MCA_btl_tcp_if_include=eno1");
    }
    for list in ["eno1", "10.9.0.0/16", "10.9.0.0/16,10.1.0.0/16", "lo,eno1"] {
        with_list("OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp", list).assert_verdict(PASS);
    }
    with_list("OMPI_MCA_btl=self,tcp", "eth2").assert_contains("so Open MPI cannot start");
    for layer in ["OMPI_MCA_pml=cm", "OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp"] {
        with_list(layer, "eth2").assert_verdict(PASS);
    }
    assert!(!with_list("", "eth2").json.to_string().contains("bootstrap-address"));
}

#[test]
fn a_copy_of_a_node_that_does_not_tell_gives_no_finding() {
    let job = nccl_job(&[["ib0", "up", ""]]);
    let variables = "NCCL_SOCKET_IFNAME=ib0 GLOO_DEVICE_TRANSPORT=TCP";
    on_two(&job, variables).assert_verdict(FAIL);
    job.node.write("etc/hosts", "10.9.9.9 node01");
    fs::remove_dir_all(job.node.prepare("proc/net")).unwrap();
    on_two(&job, variables).assert_verdict(PASS);

    // The interfaces' names still tell, and so does the hosts file unless a name server comes first.
    on_two(&job, "NCCL_SOCKET_IFNAME=eth2").assert_verdict(FAIL);
    job.node.write("etc/hosts", DEBIAN_HOSTS);
    on_two(&job, variables).assert_verdict(WARN);
    job.node.write("etc/nsswitch.conf", "hosts: dns files");
    on_two(&job, variables).assert_verdict(PASS);
    fs::remove_dir_all(job.node.prepare("sys/class/net")).unwrap();
    on_two(&job, "NCCL_SOCKET_IFNAME=eth2").assert_verdict(PASS);
}
