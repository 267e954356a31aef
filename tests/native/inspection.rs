//! A node's inspection within a step, and what its warden adds.

use crate::support::*;

#[test]
fn odd_firmware_warns_and_annotates_until_it_is_put_right() {
    let cluster = three_nodes();
    let file = |rail| format!("/sys/class/infiniband/rxe{rail}/fw_ver");
    for (node, rail, version) in [("n1", 0, 2), ("n2", 0, 2), ("n2", 1, 1), ("n3", 0, 3)] {
        cluster.root(node, &format!("echo {version}.0 >{}", file(rail)));
    }
    let output = cluster.user(&format!("srun -N3 {REPORT} true"));
    output
        .exits(0)
        .says(PASS)
        .says("n3 rail 0 (rxe0): the firmware is 3.0, and 2.0 on n[1-2]")
        .says("n2 annotated");
    let report = cluster.report();
    assert_eq!(
        findings(&report, &["code", "node", "rail"]),
        ["firmware-differs n2 1", "firmware-differs n3 0"]
    );
    assert_eq!(report["nodes"][0]["rails"][0]["firmware"], "2.0");
    assert!(
        matches!(&cluster.annotated()[..], [only] if only.starts_with("n2|FC:rail1 firmware rxe1: its firmware is 1.0"))
    );
    cluster.user("fabric-check inspect").exits(0).prints("counters: compared with those of");

    cluster.root("n2", &format!("echo 2.0 >{}", file(1)));
    cluster.configure("findings.silence = [\"firmware-differs\"]");
    assert_eq!(cluster.user("srun -N3 --fabric-check true").exits(0).stderr.lines().count(), 1);
    cluster.assert_nodes_untouched();
}

#[test]
fn a_comment_names_the_right_rail_even_if_the_job_does_not_select_it() {
    let cluster = three_nodes();
    for (rail, version) in [(0, 2), (1, 1)] {
        cluster.root("n2", &format!("echo {version}.0 >/sys/class/infiniband/rxe{rail}/fw_ver"));
    }
    cluster.user("NCCL_IB_HCA=rxe0 srun -N3 --fabric-check true").exits(0).says("n2 annotated");
    let annotated = cluster.annotated();
    assert!(
        matches!(&annotated[..], [only] if only.starts_with("n2|FC:rail1 firmware rxe1")),
        "{annotated:?}"
    );
}

#[test]
fn a_gpu_that_has_fallen_off_the_bus_is_named_and_its_node_annotated() {
    let cluster = start(3, "", site_with("cuda"));
    let step = || cluster.user(&format!("{ONE_GPU_A_TASK} --fabric-check {REPORT} true"));
    assert_eq!(step().exits(0).stderr.lines().count(), 1);
    let gpu = cluster.report()["nodes"][1]["rails"][0]["gpu"]["pci"].as_str().unwrap().to_owned();
    cluster.root("n2", &format!(r"head -c 64 /dev/zero | tr '\0' '\377' >/sys/bus/pci/devices/{gpu}/config"));
    step().exits(0).says("the GPU has fallen off the PCIe bus").says(&gpu).says("n2 annotated");
    assert_eq!(
        findings(&cluster.report(), &["code", "severity", "owner", "node"]),
        ["gpu-lost warn node n2"]
    );
    let annotated = cluster.annotated();
    assert!(
        matches!(&annotated[..], [only] if only.starts_with("n2|FC:") && only.contains(&gpu)),
        "{annotated:?}"
    );
}
