//! A step whose job would silently lose RDMA, although the rails pass.

use crate::support::*;

#[test]
fn a_step_is_warned_if_nccl_is_turned_off_or_its_libibverbs_lists_no_rail() {
    let cluster = start(3, "", site_with("cuda"));
    // The copy of the real libibverbs finds no device here, and only NCCL would ask for it by this name.
    cluster.everywhere(
        "cd /tmp/layer; printf '#!/bin/sh\\n' >job; chmod +x job; \
         cp $(ls /usr/lib/*/libibverbs.so.1.* | head -1) libibverbs-own.so",
    );
    let step = |settings: &str, command: &str| {
        cluster
            .user(&format!("{settings} {ONE_GPU_A_TASK} --fabric-check {REPORT} {command}"))
            .exits(0)
            .says(PASS);
        findings(&cluster.report(), &["code", "severity"])
            .into_iter()
            .filter(|it| it.ends_with("warn"))
            .collect::<Vec<_>>()
    };
    assert_eq!(step("NCCL_IB_DISABLE=0", "/tmp/layer/job"), [""; 0]);
    assert_eq!(step("NCCL_IB_DISABLE=1", "/tmp/layer/job"), ["tcp-fallback warn"]);
    assert_eq!(step("NCCL_IB_DISABLE=1", "hostname"), [""; 0]);
    assert_eq!(
        step("NCCL_IBVERBS_LIB=/tmp/layer/libibverbs-own.so", "/tmp/layer/job"),
        ["provider-missing warn"]
    );
    cluster.assert_nodes_untouched();
}
