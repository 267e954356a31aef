//! How long `inspect` takes on a large node, beside reading the same tree with `find` and `cat`.

use std::process::{Command, Stdio};
use std::time::Instant;

use crate::tree::*;

const RUNS: usize = 21;

fn large_node() -> Tree {
    let tree = Tree::new();
    let add_pcie_files = |function: &str| {
        let (bridge, _) = function.rsplit_once('/').unwrap();
        for folder in [function, bridge] {
            tree.pcie(folder, &["current", "max"], "32.0 GT/s PCIe", "16");
        }
        for (file, content) in
            [("iommu_group/type", "identity"), ("aer_dev_fatal", "TOTAL 0"), ("aer_dev_nonfatal", "TOTAL 0")]
        {
            tree.write(&format!("{function}/{file}"), content);
        }
    };
    for gpu in 0..8 {
        let switch = 0x10 * (gpu + 1);
        let numa = i32::from(gpu / 4);
        add_pcie_files(&tree.under_switch(switch, (switch + 3, 0), H100, numa));
        for nic in 0..4 {
            let function = tree.under_switch(switch, (switch + 4 + nic, 0), CONNECTX_7, numa);
            let number = gpu * 4 + nic;
            add_pcie_files(&function);
            let device = tree.rdma(&function, &format!("mlx5_{number}"), &[ROCE]);
            let port = |file: &str, content: &str| tree.write(&format!("{device}/ports/1/{file}"), content);
            tree.write(&format!("{device}/fw_ver"), "28.41.1000");
            tree.write(&format!("sys/class/net/eth{number}/mtu"), 9000);
            port("gid_attrs/ndevs/0", &format!("eth{number}"));
            for slot in 0..255 {
                port(&format!("gids/{slot}"), if slot < 4 { "::ffff:10.0.0.1" } else { "::" });
            }
            (0..4).for_each(|slot| port(&format!("gid_attrs/types/{slot}"), "RoCE v2"));
            for counter in ["link_downed", "symbol_error", "port_rcv_errors"] {
                port(&format!("counters/{counter}"), "0");
            }
        }
    }
    tree
}

fn median_ms(command: &mut Command) -> f64 {
    let mut times = [(); RUNS].map(|()| {
        let start = Instant::now();
        assert!(command.stdout(Stdio::null()).status().unwrap().success());
        start.elapsed()
    });
    times.sort();
    times[RUNS / 2].as_secs_f64() * 1000.0
}

#[test]
#[ignore = "make bench-inspect"]
fn eight_gpus_and_thirty_two_nics() {
    let tree = large_node();
    let found = tree.inspect();
    assert_eq!(
        (found.list("gpus").len(), found.list("ports").len(), found.verdict().as_str()),
        (8, 32, "0 pass")
    );
    let inspect = median_ms(
        Command::new(env!("CARGO_BIN_EXE_fabric-check")).args(["inspect", "--root"]).arg(tree.root()),
    );
    let baseline =
        median_ms(Command::new("find").arg(tree.root()).args(["-type", "f", "-exec", "cat", "{}", "+"]));
    println!("medians of {RUNS}: inspect {inspect:.0} ms; find and cat {baseline:.0} ms");
}
