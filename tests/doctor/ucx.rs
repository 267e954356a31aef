//! Debian's UCX and Open MPI, and a stand-in for a UCX that is built for GPUs and can fail over.

use crate::sandbox::{PASS, Sandbox};

const NO_GPUS: &str = "SLURM_JOB_ID=1";
const CALLER: &str = "void ucp_init_version(void); void start(void) { ucp_init_version(); }";
const STAND_IN: &str = "
    void ucp_get_version(int *major, int *minor, int *release) { *major = 1, *minor = 22, *release = 0; }
    char ucp_init_version() { return 0; }
    char ucp_context_query(void *context, long *attributes) { attributes[3] = 3; return 0; }
    char *ucs_status_string() { return 0; }";

#[test]
fn debians_ucx_is_judged_with_the_jobs_transports_and_gpus() {
    let sandbox = Sandbox::with_infiniband();
    let doctor = |command_line| sandbox.doctor(&format!("{NO_GPUS} {command_line}"));
    sandbox.application("libucp.so.0");
    doctor("UCX_TLS=absent ./app").assert_verdict("0 warn: ucx-no-transport");
    sandbox.program(CALLER, "-l:libucp.so.0");
    doctor("./app").assert_verdict(PASS).assert_contains("no lane failover: this UCX is older than 1.22");
    doctor("UCX_TLS=absent ./app")
        .assert_verdict("69 fail: ucx-no-transport")
        .assert_contains("with UCX_TLS=absent");
    doctor("UCX_TLS=absent sh job.sh").assert_verdict("0 warn: not-inspected: ucx-no-transport");
    doctor("UCX_TLS=absent,self ./app")
        .assert_verdict("0 warn: ucx-no-transport")
        .assert_contains("'absent'")
        .assert_contains("choose UCX_TLS from");
    doctor("SLURM_GPUS_ON_NODE=1 ./app")
        .assert_verdict("0 warn: ucx-no-gpu-memory")
        .assert_contains("cannot handle CUDA memory");
    doctor("SLURM_GPUS_ON_NODE=1 UCX_TLS=self ./app")
        .assert_verdict("0 warn: ucx-no-gpu-memory")
        .assert_contains("set UCX_TLS=self,cuda_copy");
}

#[test]
fn each_prerequisite_of_failover_is_named_and_survival_is_never_promised() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libucp.so.0", STAND_IN, "").application("libucp.so.0");
    let doctor = |command_line| {
        sandbox.doctor(&format!(
            "UCX_RECOVERY_RETRIES=3 UCX_MAX_EAGER_RAILS=2 UCX_MAX_RMA_RAILS=2 {command_line} ./app"
        ))
    };
    doctor("")
        .assert_verdict(PASS)
        .assert_contains("host and CUDA memory")
        .assert_contains("the application must still ask for it");
    doctor("UCX_NET_DEVICES=mlx5_1:1")
        .assert_verdict("0 warn: ucx-failover")
        .assert_contains("fewer than two");
    doctor("UCX_MAX_RMA_RAILS=1")
        .assert_verdict("0 warn: ucx-failover")
        .assert_contains("UCX_MAX_RMA_RAILS is 1");
    doctor("UCX_FAILOVER_MODE=token UCX_IB_MLX5_DEVX=n")
        .assert_verdict("0 warn: ucx-failover")
        .assert_contains("DEVX");
}

#[test]
fn debians_open_mpi_needs_a_pmi_once_it_has_several_tasks() {
    let sandbox = Sandbox::with_infiniband();
    let doctor = |command_line| sandbox.doctor(&format!("{NO_GPUS} {command_line} ./app"));
    sandbox.application("libmpi.so.40");
    doctor("SLURM_STEP_NUM_TASKS=2").assert_verdict("0 warn: pmi-mismatch").assert_contains("--mpi=pmix");
    doctor("SLURM_STEP_NUM_TASKS=2 PMIX_RANK=0").assert_verdict(PASS);
    doctor("SLURM_STEP_NUM_TASKS=1").assert_verdict(PASS);
    doctor("SLURM_NTASKS=2").assert_verdict(PASS);
    doctor("SLURM_GPUS_ON_NODE=1").assert_verdict("0 warn: ucx-no-gpu-memory");
    doctor("SLURM_GPUS_ON_NODE=1 OMPI_MCA_pml=ob1").assert_verdict(PASS);
}

#[test]
fn a_library_is_asked_with_the_search_path_that_its_program_lends_it() {
    let sandbox = Sandbox::with_infiniband();
    let loads = STAND_IN.replacen(
        "return 0",
        "void *dlopen(const char *, int); return !dlopen(\"libpart.so\", 1)",
        1,
    );
    sandbox.library("lib/libucp.so.0", &loads, "").library("own/libpart.so", "", "");
    sandbox
        .program(CALLER, "-l:libucp.so.0 -Wl,--disable-new-dtags,-rpath,$ORIGIN/own")
        .doctor("./app")
        .assert_verdict(PASS);
}
