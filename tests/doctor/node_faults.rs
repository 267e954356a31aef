//! The node's own faults, which a user would otherwise look for in the job.

use crate::sandbox::{PASS, Sandbox};
use crate::tree::*;

/// The exit status, and the lines of the findings up to their remedies.
fn findings(sandbox: &Sandbox) -> (i32, Vec<String>) {
    let output = sandbox.doctor("./app");
    assert!(output.json["findings"].as_array().unwrap().iter().all(|finding| finding["owner"] == "node"));
    let (status, text) = sandbox.run("./app", &[]);
    (
        status,
        text.lines().filter_map(|line| Some(line.strip_prefix("  ")?.split_once(';')?.0.into())).collect(),
    )
}

/// <https://github.com/NVIDIA/NVSentinel/issues/155>
#[test]
fn a_gpu_that_has_fallen_off_the_bus_is_named() {
    let sandbox = Sandbox::with_nccl_job("2.27.7");
    let gpu = "sys/bus/pci/devices/0000:23:00.0";
    sandbox.node.answers_on_bus(gpu, true);
    sandbox.doctor("./app").assert_verdict(PASS);
    sandbox.node.answers_on_bus(gpu, false);
    assert_eq!(
        findings(&sandbox),
        (0, vec!["warn: GPU 0000:23:00.0: the GPU has fallen off the PCIe bus".into()])
    );
}

/// <https://github.com/tonyd2wild/DeepSeek-v4-Flash-Vision-Exp-DSpark-1M-NVFP4-KV-2x-DGX-Spark/issues/38>
#[test]
fn a_rail_that_has_lost_its_address_is_named() {
    let sandbox = Sandbox::on(Tree::with_rails(&[ROCE; 2]));
    sandbox.nccl_job("2.27.7").node.roce_addresses("mlx5_0", &["fe80::1", "::ffff:10.0.0.1"]);
    sandbox.node.roce_addresses("mlx5_1", &["fe80::2"]);
    let line = "warn: mlx5_1: the port has only a link-local address, unlike the node's other rails";
    assert_eq!(findings(&sandbox), (0, vec![line.into()]));
    sandbox.node.roce_addresses("mlx5_1", &["fe80::2", "::ffff:10.0.1.1"]);
    sandbox.doctor("./app").assert_verdict(PASS);
}
