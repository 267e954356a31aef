//! Published descriptions of real machines, from the folder that FABRIC_CHECK_MACHINES names.
//! The expected answers are model-labelled. Where ports tie, they are those of PCI order.

mod convert;

use serde_json::json;

use self::convert::{gcm, hwloc, ibstat, lspci, nccl, path, tarball, ttar};
use crate::outcome::Outcome;

/// Asserts that every port is a rail, nothing is flagged, and the pairs are these.
#[track_caller]
fn all_rails(found: &Outcome, distances: &str, pairs: &str) {
    assert!(found.list("ports").all(|port| port["role"] == "rail"), "{}", found.roles());
    assert_eq!((found.pairs().as_str(), found.distances().as_str()), (pairs, distances));
    assert_eq!(found.verdict(), "0 pass");
}

fn virtual_machine(file: &str) -> Outcome {
    nccl(file, true).inspect_with("", &[("NCCL_TOPO_FILE", path(file).to_str().unwrap())])
}

/// Uses an NCCL file twice: as the description of a machine, and as the topology file of a flat virtual machine.
#[track_caller]
fn both_ways(file: &str, distances: &str, pairs: &str) {
    all_rails(&nccl(file, false).inspect(), distances, pairs);
    all_rails(&virtual_machine(file), distances, pairs);
}

/// EFA devices are named after their bus, in decimal.
fn efa(bus: u8) -> String {
    format!("rdmap{bus}s0")
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn aws_p4d_agrees_with_its_vendors_topology_file() {
    let pairs = |nic: fn(u8) -> String| {
        [0x10, 0x20, 0x90, 0xa0].map(|bus| format!("{bus:x}:1c.0>{0} {bus:x}:1d.0>{0}", nic(bus))).join(" ")
    };
    let tree = hwloc("nixl/p4d.24xl-topo.xml");
    let file = "aws-ofi-nccl/p4d-24xl-topo.xml";
    let expected = pairs(|bus| format!("rdmap{bus}s27"));
    all_rails(&tree.inspect(), "numa", &expected);
    all_rails(
        &tree.inspect_with("", &[("NCCL_TOPO_FILE", path(file).to_str().unwrap())]),
        "switch",
        &expected,
    );
    both_ways(file, "switch", &pairs(|bus| format!("nic{bus:x}")));
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn aws_p5_has_four_rails_for_each_gpu() {
    let gpus = [0x53, 0x64, 0x75, 0x86, 0x97, 0xa8, 0xb9, 0xca];
    let pairs = gpus.map(|gpu| format!("{gpu:x}>{}", [4, 3, 2, 1].map(|before| efa(gpu - before)).join(",")));
    all_rails(&hwloc("nixl/p5.48xl-topo.xml").inspect(), "switch", &pairs.join(" "));
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn aws_p6_leaves_out_its_nvlink_management() {
    let found = hwloc("nixl/p6-b200.48xl-topo.xml").inspect();
    let gpus = [0x51, 0x52, 0x62, 0x63, 0x75, 0x76, 0x86, 0x87];
    let nics = [0x4f, 0x50, 0x60, 0x61, 0x71, 0x72, 0x84, 0x85].map(efa);
    assert_eq!(found.roles(), format!("rail: {}; nvlink-management: ibp115s0f0 ibp116s0f0", nics.join(" ")));
    let pairs: Vec<_> = gpus.iter().zip(nics).map(|(gpu, nic)| format!("{gpu:x}>{nic}")).collect();
    assert_eq!((found.pairs(), found.verdict()), (pairs.join(" "), "0 pass".into()));
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn llnl_nodes() {
    let lassen = "0004:04>mlx5_0 0004:05>mlx5_1 0035:03>mlx5_2 0035:04>mlx5_3";
    all_rails(&hwloc("mpibind/coral-lassen.xml").inspect(), "numa", lassen);
    let tioga = "c1>cxi0 c6>cxi0 c9>cxi1 ce>cxi1 d1>cxi2 d6>cxi2 d9>cxi3 de>cxi3";
    all_rails(&hwloc("mpibind/eas-tioga.xml").inspect(), "numa", tioga);
    all_rails(&hwloc("mpibind/cts1-pascal.xml").inspect(), "switch", "04>mlx5_0 07>mlx5_0");
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn rccl_models() {
    let mi300x = "0c>mlx5_0 15>mlx5_1 1e>mlx5_2 69>mlx5_3 9f>mlx5_4 af>mlx5_5 bf>mlx5_6 df>mlx5_7";
    both_ways("rccl/topo_8p_940.xml", "switch", mi300x);
    both_ways("rccl/topo_4p_940.xml", "numa", "02>cxi2 42>cxi3 82>cxi0 c2>cxi1");
    let mi200 = "11>mlx5_2 14>mlx5_3 32>mlx5_0 35>mlx5_1 8e>mlx5_7 93>mlx5_8 ae>mlx5_5 b3>mlx5_6";
    both_ways("rccl/topo_8p1h_4.xml", "switch", mi200);
    let guest = "0011:00>mlx5_2 0021:00>mlx5_0 0031:00>mlx5_1 0041:00>mlx5_3 \
                 0051:00>mlx5_5 0061:00>mlx5_6 0071:00>mlx5_7 0081:00>mlx5_4";
    both_ways("rccl/topo_8p_940vm.xml", "numa", guest);
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn azure_sizes() {
    let ndv5 =
        [1, 2, 3, 8, 9, 10, 11, 12].iter().zip(1..).map(|(gpu, nic)| format!("{gpu:04x}:00>nic010{nic}"));
    both_ways("azhpc-images/ndv5-topo.xml", "switch", &ndv5.collect::<Vec<_>>().join(" "));
    let ndv2 = [1, 2, 3, 4, 5, 6, 7, 8].map(|gpu| format!("000{gpu}:00>nic0101"));
    both_ways("azhpc-images/ndv2-topo.xml", "numa remote", &ndv2.join(" "));
    let found = virtual_machine("azhpc-images/ndv2-topo.xml");
    let local: Vec<_> = found.list("gpus").map(|gpu| gpu["ports"][0]["distance"] == "numa").collect();
    assert_eq!(local, [[true; 4], [false; 4]].concat());
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn a_dell_host_gives_no_gpu_to_its_slower_cards() {
    let found = lspci("gpud/lspci-vvv").inspect();
    let gpus = [0x19, 0x3b, 0x4c, 0x5d, 0x9b, 0xbb, 0xcb, 0xdb];
    assert_eq!(found.pairs(), gpus.map(|gpu| format!("{gpu:x}>nic{:x}_0", gpu + 1)).join(" "));
    assert!(
        found.roles().ends_with("nicdc_0; storage: nic1b_0 nic1b_1 nic9d_0 nic9d_1"),
        "{}",
        found.roles()
    );
    assert_eq!(
        json!(found.list("gpus").map(|gpu| &gpu["numa"]).collect::<Vec<_>>()),
        json!([0, 0, 0, 0, 1, 1, 1, 1])
    );
    assert_eq!((found.distances(), found.verdict()), ("switch".into(), "0 pass".into()));
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn hosts_known_only_by_their_ports() {
    let summary = |found: Outcome| format!("{} = {}", found.roles(), found.verdict()).replace("mlx5_", "");
    let dump = tarball("gpud/sys-class-infiniband-h100.0.tar.gz", "sys/class/infiniband");
    assert_eq!(summary(dump.inspect()), "rail: 0 1 4 5 6 7 8 9; storage: bond_0 = 0 pass");
    for (file, expected) in [
        ("h100.some.down.0", "rail: 0 10 11 3 4 5 6 9; storage: 1; unused: 2 7 8 = 0 pass"),
        (
            "h100.some.down.with.polling.1",
            "rail: 0 10 11 3 4 5 6 9; storage: 1 2 7 8 = 0 warn: port-down 11: port-down 5",
        ),
        ("a100.all.active.0", "rail: 1 2 3 4 5 6 7 8; storage: 0 = 0 pass"),
    ] {
        assert_eq!(summary(ibstat(&format!("gpud/ibstat.47.0.{file}")).inspect()), expected);
    }
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn a_dgx_a100_and_its_faults() {
    for (file, rails, gbps, verdict) in [
        ("good", "0 1 2 3 6 7 8 9", 200.0, "0 pass"),
        ("stuck_ib_intf", "0 1 2 3 6 7 8 9", 200.0, "0 warn: port-inactive mlx5_6: port-inactive mlx5_8"),
        ("ib_intf_bad_rate", "0 1 2 3 6 7 8 9", 100.0, "0 pass"),
        ("ib_misbound_if", "1 0 12 3 6 7 8 9", 200.0, "0 pass"),
        ("ib_intf_operstate_down", "0 1 2 3 6 7 8 9", 200.0, "0 pass"),
    ] {
        let tree = gcm("gcm/DGX_A100.json", &format!("gcm/learn_{file}.json"));
        let found = tree.inspect();
        assert_eq!(found.roles().replace("mlx5_", ""), format!("rail: {rails}"));
        assert!(found.list("ports").all(|port| port["rate_gbps"] == gbps), "{file}");
        assert_eq!((found.list("gpus").len(), found.verdict().as_str()), (8, verdict));
        let names = "rails.names = { '0c:00.0' = 'mlx5_0', '12:00.0' = 'mlx5_1', '4b:00.0' = 'mlx5_2', '54:00.0' = 'mlx5_3' }";
        let misnamed = tree.inspect_with(names, &[]).verdict().matches("device-misnamed").count();
        assert_eq!(misnamed, if file == "ib_misbound_if" { 3 } else { 0 });
        // With all rails alike, only the site can say that they are slow.
        let held_to_200 = tree.inspect_with("rails.min_rate = '200 Gb/s'", &[]).verdict();
        assert_eq!(held_to_200.matches("link-rate-low").count(), if gbps < 200.0 { 8 } else { 0 });
    }
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn hwloc_dumps() {
    let found = tarball("hwloc/40intel64-2g2n4c+pcilocality.tar.bz2", "").inspect();
    all_rails(&found, "", "");
    let fields = ["pci", "numa", "rate_gbps", "capacity_gbps"].map(|key| &found.port("qib0")[key]);
    assert_eq!(json!(fields), json!(["0000:43:00.0", 2, 40.0, 28.0]));

    // The dump has no RDMA device, so one is put into its five-digit domain.
    let tree = tarball("hwloc/2pa-pcidomain32bits.tar.bz2", "");
    assert_eq!(tree.inspect().verdict(), "75 inconclusive: no-rdma-device");
    tree.rdma("sys/devices/pci10000:00/10000:00:04.0", "added", &[crate::tree::NDR]);
    assert_eq!(tree.inspect().port("added")["pci"], "10000:00:04.0");

    let found = hwloc("hwloc/nvidiaDGX2.xml").inspect();
    assert_eq!((found.list("gpus").len(), found.distances().as_str()), (16, ""));
    assert_eq!(found.verdict(), "75 inconclusive: no-rdma-device");
}

#[test]
#[ignore = "needs FABRIC_CHECK_MACHINES"]
fn the_procfs_fixture() {
    let found = ttar("procfs/infiniband-only.ttar").inspect();
    let ports = ["hfi1_0", "mlx4_0", "mlx4_0:2", "mlx5_0"].map(|name| &found.port(name)["rate_gbps"]);
    assert_eq!((json!(ports), found.verdict()), (json!([100.0, 40.0, 40.0, 25.0]), "0 pass".into()));
}
