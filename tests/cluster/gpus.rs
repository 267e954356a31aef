//! GPUs must pair with the same rails on real PCIe switches and on made-up ones.

use super::*;

/// The caller has given n1 a management NIC, and has swapped the names of n2's devices.
pub fn peer_memory_passes_on_each_rails_own_gpu(cluster: &impl Cluster) {
    cluster.everywhere(": >/tmp/layer/no-dmabuf");
    cluster.user(&check_with_gpus("strict")).exits(0).says(&format!("{PASS}, GPU memory via peer memory, "));
    let report = cluster.report();
    assert_eq!((findings(&report, &["code"]).len(), cluster.started()), (0, 3));
    assert_eq!(rails(&report, &["/gpu/status", "/gpu/path"]), ["pass peermem"; 6]);
    assert_eq!(rails(&report, &["/device"]), ["rxe0", "rxe1", "rxe1", "rxe0", "rxe0", "rxe1"]);
    let gpus = rails(&report, &["/gpu/pci"]);
    assert!(gpus[0] != gpus[1] && gpus[..2] == gpus[2..4], "{gpus:?}");
    assert_eq!(report["nodes"][0]["other_ports"][0]["role"], "management");
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}
