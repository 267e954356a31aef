//! Each fault that an inspection finds, beside the healthy case that looks like it.

use std::fs;
use std::time::SystemTime;

use serde_json::json;

use crate::outcome::run;
use crate::tree::*;

const NIC: &str = "sys/bus/pci/devices/0000:14:00.0";
const GPU: &str = "sys/bus/pci/devices/0000:13:00.0";
const PORT: &str = "sys/class/infiniband/mlx5_0/ports/1";
/// The switch's ports towards the NIC and the GPU, and its own link to the CPU.
const ABOVE_NIC: &str = "sys/bus/pci/devices/0000:12:04.0";
const ABOVE_GPU: &str = "sys/bus/pci/devices/0000:12:03.0";
const ROOT_PORT: &str = "sys/bus/pci/devices/0000:10:01.0";
const PASS: &str = "0 pass";

impl Tree {
    fn set(&self, folder: &str, file: &str, content: impl std::fmt::Display) -> &Self {
        self.write(&format!("{folder}/{file}"), content);
        self
    }

    fn verdict(&self) -> String {
        self.inspect().verdict()
    }

    fn save_baseline(&self, hours_ago: u64) {
        assert_eq!(run(self.root(), "", &[], &["--save-baseline"]).status, 0);
        let path = self.prepare("var/lib/fabric-check/baseline.json");
        let mut saved: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        saved["at"] = json!(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - hours_ago * 3600);
        fs::write(path, saved.to_string()).unwrap();
    }
}

fn roce(rails: usize) -> Tree {
    let tree = Tree::with_rails(&vec![ROCE; rails]);
    for rail in 0..rails {
        tree.write(
            &format!("sys/class/infiniband/mlx5_{rail}/ports/1/gid_attrs/ndevs/0"),
            format!("eth{rail}"),
        );
        tree.write(&format!("sys/class/net/eth{rail}/mtu"), 9000);
    }
    tree
}

#[test]
fn a_slow_link_is_found_against_the_other_rails_or_the_configuration() {
    let half = ["4: ACTIVE", "InfiniBand", "200 Gb/sec (2X NDR)"];
    assert_eq!(Tree::with_rails(&[NDR, half, NDR]).verdict(), "0 warn: link-rate-low mlx5_1");
    let tree = Tree::with_rails(&[half]);
    let storage = tree.on_root_bus("0000:90:00.0", CONNECTX_6, 0);
    tree.rdma(&storage, "storage", &[ROCE]);
    assert_eq!(tree.verdict(), PASS);
    assert_eq!(
        tree.inspect_with("rails.min_rate = '400 Gb/s'", &[]).verdict(),
        "0 warn: link-rate-low mlx5_0"
    );
}

#[test]
fn one_small_mtu_warns_and_the_same_everywhere_does_not() {
    let tree = roce(3);
    tree.write("sys/class/net/eth0/mtu", 4200);
    assert_eq!(tree.verdict(), PASS);
    tree.write("sys/class/net/eth0/mtu", 1500);
    assert_eq!(
        (tree.verdict(), &tree.inspect().port("mlx5_0")["mtu"]),
        ("0 warn: mtu-mismatch mlx5_0".into(), &json!(1024))
    );
    (1..3).for_each(|rail| tree.write(&format!("sys/class/net/eth{rail}/mtu"), 1500));
    assert_eq!(tree.verdict(), PASS);
}

#[test]
fn full_membership_of_any_partition_is_enough() {
    let tree = Tree::with_rails(&[NDR]);
    tree.set(PORT, "pkeys/0", "0x7fff").set(PORT, "pkeys/1", "0x0000");
    assert_eq!(tree.verdict(), "0 warn: no-shared-partition mlx5_0");
    assert_eq!(tree.set(PORT, "pkeys/2", "0x8001").verdict(), PASS);
}

#[test]
fn a_bond_that_has_lost_a_member_warns_and_ipoib_that_is_down_does_not() {
    let tree = roce(1);
    tree.set("sys/class/net", "eth0/bonding/slaves", "a b").set("sys/class/net", "a/operstate", "up");
    assert_eq!(tree.verdict(), PASS);
    assert_eq!(tree.set("sys/class/net", "b/operstate", "down").verdict(), "0 warn: bond-degraded mlx5_0");
    assert_eq!(Tree::with_rails(&[NDR]).set(NIC, "net/ib0/operstate", "down").verdict(), PASS);
}

#[test]
fn only_growth_since_this_boots_baseline_counts() {
    let tree = Tree::with_rails(&[NDR]);
    let boot = |id| tree.write("proc/sys/kernel/random/boot_id", id);
    boot("a");
    tree.set(PORT, "counters/link_downed", 200).set(PORT, "counters/symbol_error", 60_000);
    tree.set(PORT, "counters/port_rcv_errors", "N/A (no PMA)").set(PORT, "hw_counters/rnr_nak_retry_err", 0);
    assert_eq!(tree.verdict(), PASS);
    tree.save_baseline(2);
    for (drops, symbols, expected) in [
        (200, 60_200, PASS),
        (200, 60_300, "0 warn: port-errors mlx5_0"),
        // A cable was put back, and the counters were reset.
        (202, 65_535, PASS),
        (0, 0, PASS),
        (203, 60_000, "0 warn: port-flapping mlx5_0"),
    ] {
        tree.set(PORT, "counters/link_downed", drops).set(PORT, "counters/symbol_error", symbols);
        assert_eq!(
            tree.set(PORT, "hw_counters/rnr_nak_retry_err", 9).verdict(),
            expected,
            "{drops} {symbols}"
        );
    }
    boot("b");
    assert_eq!((tree.verdict(), &tree.inspect().json["baseline_age"]), (PASS.into(), &json!(null)));
    tree.save_baseline(24 * 30);
    assert_eq!(tree.set(PORT, "counters/link_downed", 210).verdict(), PASS);
    tree.write("var/lib/fabric-check/baseline.json", "{");
    assert_eq!(tree.verdict(), PASS);
}

#[test]
fn new_uncorrectable_pcie_errors_warn_and_old_or_corrected_ones_do_not() {
    let tree = Tree::with_rails(&[NDR]);
    let errors = |file, count| tree.set(GPU, file, format!("RxErr 0\nTOTAL_ERR {count}")).verdict();
    assert_eq!(errors("aer_dev_fatal", 3), PASS);
    tree.save_baseline(0);
    assert_eq!(errors("aer_dev_correctable", 900), PASS);
    assert_eq!(errors("aer_dev_fatal", 4), "0 warn: pcie-errors mlx5_0");
}

#[test]
fn a_pcie_link_counts_against_what_both_ends_can_do_and_what_the_port_needs() {
    let verdict = |link, (card, slot): (&str, &str), slot_max: [&str; 2], trained: [&str; 2]| {
        let tree = Tree::with_rails(&[link]);
        tree.pcie(slot, &["max"], slot_max[0], slot_max[1]);
        tree.pcie(card, &["max"], "32.0 GT/s PCIe", "16");
        tree.pcie(card, &["current"], trained[0], trained[1]);
        tree.verdict()
    };
    let nic = (NIC, ABOVE_NIC);
    let gpu = (GPU, ABOVE_GPU);
    let best = ["32.0 GT/s", "16"];
    let degraded = "0 warn: pcie-degraded mlx5_0";
    assert_eq!(verdict(NDR, nic, best, ["32.0 GT/s", "8"]), degraded);
    assert_eq!(verdict(NDR, nic, best, ["16.0 GT/s", "16"]), degraded);
    assert_eq!(
        verdict(NDR, ("sys/bus/pci/devices/0000:11:00.0", ROOT_PORT), best, ["32.0 GT/s", "4"]),
        degraded
    );
    assert_eq!(verdict(NDR, gpu, best, ["32.0 GT/s", "8"]), degraded);
    // These are healthy: an older slot, PCIe lanes to spare, an idle GPU, and a link of unknown speed.
    assert_eq!(verdict(NDR, nic, ["16.0 GT/s", "16"], ["16.0 GT/s", "16"]), PASS);
    assert_eq!(verdict(ROCE, nic, best, ["32.0 GT/s", "8"]), PASS);
    assert_eq!(verdict(NDR, gpu, best, ["2.5 GT/s", "16"]), PASS);
    assert_eq!(verdict(NDR, nic, best, ["Unknown", "255"]), PASS);
}

/// <https://github.com/NVIDIA/nccl-tests/issues/252>
#[test]
fn acs_counts_only_between_a_gpu_and_its_nic_on_bare_metal() {
    let tree = Tree::with_rails(&[NDR]);
    assert_eq!(tree.inspect().json["unread_bridges"], json!(["0000:12:03.0", "0000:12:04.0"]));
    assert_eq!(tree.acs(ROOT_PORT, 0x1d).acs(ABOVE_NIC, 0x01).acs(ABOVE_GPU, 0).verdict(), PASS);
    let found = tree.acs(ABOVE_GPU, 0x1d).inspect();
    assert_eq!(
        (found.verdict(), &found.json["unread_bridges"]),
        ("0 warn: acs-redirect mlx5_0".into(), &json!([]))
    );
    assert!(found.json["findings"][0]["message"].as_str().unwrap().contains("0000:12:03.0"));

    assert_eq!(tree.set("proc", "cpuinfo", "flags : fpu hypervisor lahf_lm").verdict(), PASS);
    tree.set("proc", "cpuinfo", "flags : fpu").under_switch(0x10, (0x15, 0), (0x08_0100, 0x15b3, 0x2100), 0);
    assert_eq!(tree.verdict(), PASS);
}

#[test]
fn a_configuration_space_that_is_short_absent_or_circular_is_unread() {
    let circular = 0x1000_0001_u32.to_le_bytes().repeat(1024);
    for space in [vec![0; 64], vec![0xff; 4096], circular] {
        let tree = Tree::with_rails(&[NDR]);
        fs::write(tree.prepare(&format!("{ABOVE_GPU}/config")), space).unwrap();
        assert_eq!((tree.verdict(), tree.inspect().list("unread_bridges").len()), (PASS.into(), 2));
    }
}

#[test]
fn the_iommu_counts_by_its_group_and_only_on_bare_x86() {
    let tree = Tree::with_rails(&[NDR]);
    assert_eq!(tree.set("proc", "cmdline", "quiet").set(GPU, "iommu_group/type", "identity").verdict(), PASS);
    assert_eq!(tree.set(NIC, "iommu_group/type", "DMA-FQ").verdict(), "0 warn: iommu-translating mlx5_0");
    assert_eq!(tree.set("proc", "cpuinfo", "CPU implementer : 0x41").verdict(), PASS);
}

#[test]
fn firmware_is_held_to_the_table_and_an_unknown_version_is_not() {
    let verdict_with = |gpu: Option<PciIds>, vendor, version: &str, config| {
        let tree = Tree::new();
        if let Some(gpu) = gpu {
            tree.on_root_bus("0000:13:00.0", gpu, 0);
        }
        let folder =
            tree.rdma(&tree.on_root_bus("0000:14:00.0", (0x02_0000, vendor, 0x1760), 0), "nic", &[ROCE]);
        tree.set(&folder, "fw_ver", version).inspect_with(config, &[]).verdict()
    };
    let verdict = |vendor, version: &str, config| verdict_with(Some(MI300X), vendor, version, config);
    let broadcom = 0x14e4;
    let amd = 0x1dd8;
    let old = "0 warn: firmware-old nic";
    for (vendor, versions, expected) in [
        (broadcom, "231.0.162.0 232.0.155.5 235.2.9.0 237.1.99.0", old),
        (broadcom, "235.2.86.0 236.1.173.0 237.1.137.0 238.0.1.0 N/A 0.0.0.0 ", PASS),
        (amd, "1.117.1 1.117.1-a-63 1.117.5-a-9 1.110.0", old),
        (amd, "1.117.5-a-45 1.117.5-a-100 1.118.0 unknown", PASS),
        (0x15b3, "1.0.1", PASS),
    ] {
        versions
            .split(' ')
            .for_each(|version| assert_eq!(verdict(vendor, version, ""), expected, "{version}"));
    }
    assert_eq!(verdict(0x15b3, "28.9.1", "[[firmware]]\npci = '15b3:1760'\nat_least = '28.41'"), old);
    assert_eq!(
        verdict(broadcom, "231.1", "[[firmware]]\npci = '14e4'\nseries = '231'\nat_least = '231'"),
        PASS
    );
    assert_eq!(verdict(broadcom, "231.1", "findings.silence = ['firmware-old']"), PASS);

    // Only GPUs need the versions that are shipped, while a site's own hold everywhere.
    assert_eq!(verdict_with(None, broadcom, "231.1", ""), PASS);
    assert_eq!(verdict_with(None, broadcom, "231.1", "[[firmware]]\npci = '14e4'\nat_least = '232'"), old);
}

#[test]
fn firmware_is_logged_and_compared_within_a_model() {
    let tree = Tree::with_rails(&[NDR; 3]);
    tree.set(
        &tree.rdma(&tree.on_root_bus("0000:90:00.0", CONNECTX_6, 0), "storage", &[ROCE]),
        "fw_ver",
        "22.1",
    );
    (0..3).for_each(|rail| tree.write(&format!("sys/class/infiniband/mlx5_{rail}/fw_ver"), "28.41.1000"));
    tree.write(
        "proc/driver/nvidia/gpus/0000:13:00.0/information",
        "Video BIOS: \t 96.00.74.00.01\nBus Type: PCIe",
    );
    tree.write("proc/driver/nvidia/gpus/0000:23:00.0/information", "Video BIOS: \t ??.??.??.??.??");
    tree.set(GPU, "resource", "0x0000a000 0x0000afff 0x200\n0x2000000000 0x3fffffffff 0x14220c");
    let found = tree.inspect();
    let gpus = &found.json["gpus"];
    assert_eq!(
        json!([
            found.verdict(),
            found.port("mlx5_2")["firmware"],
            gpus[0]["firmware"],
            gpus[1]["firmware"],
            gpus[0]["bar_bytes"]
        ]),
        json!([PASS, "28.41.1000", "96.00.74.00.01", null, 128_u64 << 30])
    );
    assert_eq!(
        tree.set("sys/class/infiniband", "mlx5_1/fw_ver", "28.43.1").verdict(),
        "0 warn: firmware-differs mlx5_1"
    );
}

#[test]
fn a_module_is_built_in_loaded_or_absent_and_needs_no_version() {
    let tree = Tree::with_rails(&[NDR]);
    let states = || {
        let found = tree.inspect();
        (found.verdict(), json!([found.port("mlx5_0")["driver"]["state"], found.json["modules"][0]["state"]]))
    };
    tree.bind_driver(NIC, "mlx5_core");
    tree.write("sys/module/mlx5_core/initstate", "live");
    assert_eq!(states(), ("0 warn: driver-missing".into(), json!(["loaded", "absent"])));
    tree.set("proc/sys/kernel", "osrelease", "6.1").set(
        "lib/modules/6.1",
        "modules.builtin",
        "kernel/core/ib_uverbs.ko",
    );
    fs::remove_file(tree.prepare("sys/module/mlx5_core/initstate")).unwrap();
    // The node has no peer-memory module, and with dma-buf it needs none.
    assert_eq!(states(), (PASS.into(), json!(["built-in", "built-in"])));
}

#[test]
fn an_infiniband_card_with_no_device_warns_unless_a_guest_has_it() {
    let tree = Tree::with_rails(&[NDR]);
    tree.on_root_bus("0000:91:00.0", CONNECTX_6, 0);
    assert_eq!(tree.verdict(), PASS);
    let card = tree.on_root_bus("0000:90:00.0", CONNECTX_7, 0);
    assert_eq!(tree.verdict(), "0 warn: driver-missing");
    tree.bind_driver(&card, "vfio-pci");
    assert_eq!(tree.verdict(), PASS);
}

#[test]
fn a_provider_is_found_in_tree_or_out() {
    let verdict = |file: &str, variables| {
        let tree = Tree::with_rails(&[ROCE]);
        tree.bind_driver(NIC, "bnxt_en");
        tree.set("etc", "libibverbs.d/bnxt_re.driver", "driver /vendor/libbnxt_re").set(
            "etc",
            "ld.so.conf.d/a.conf",
            "/opt/a",
        );
        tree.set(file, "libbnxt_re-rdmav34.so", "").inspect_with("", variables).verdict()
    };
    for folder in ["usr/lib64/libibverbs", "usr/local/lib", "opt/a", "vendor"] {
        assert_eq!(verdict(folder, &[]), PASS, "{folder}");
    }
    assert_eq!(verdict("opt/b", &[]), "0 warn: provider-missing mlx5_0");
    assert_eq!(verdict("opt/b", &[("LD_LIBRARY_PATH", "/opt/b")]), PASS);
}

#[test]
fn only_a_device_file_that_jobs_need_is_reported_missing() {
    let tree = Tree::with_rails(&[NDR]);
    tree.set("sys/class/infiniband_verbs", "uverbs0/ibdev", "mlx5_0").set(
        "proc",
        "devices",
        "  1 mem\n508 gdrdrv",
    );
    assert_eq!(tree.verdict(), PASS);
    assert_eq!(
        tree.set("dev", "infiniband/rdma_cm", "").verdict(),
        "0 warn: device-unusable mlx5_0: gdrcopy-device"
    );
    // Jobs need neither issm nor umad.
    assert_eq!(tree.set("dev", "infiniband/uverbs0", "").set("dev", "gdrdrv", "").verdict(), PASS);
}

#[test]
fn congestion_control_warns_only_where_it_is_known_to_be_off() {
    let tree = roce(1);
    let ecn =
        |priority, value| tree.write(&format!("sys/class/net/eth0/ecn/roce_rp/enable/{priority}"), value);
    (0..8).for_each(|priority| ecn(priority, u8::from(priority == 3)));
    assert_eq!(tree.verdict(), PASS);
    ecn(3, 0);
    assert_eq!(tree.verdict(), "0 warn: congestion-control-off mlx5_0");
    let broadcom =
        |value| roce(1).set("sys/kernel/config/bnxt_re/mlx5_0", "ports/1/cc/ecn_enable", value).verdict();
    assert_eq!(["0x1", "0x0"].map(broadcom), [PASS, "0 warn: congestion-control-off mlx5_0"]);
}

#[test]
fn a_slingshot_node_needs_no_verbs_and_has_its_firmware_logged() {
    let tree = Tree::new();
    let card = tree.on_root_bus("0000:04:00.0", CASSINI, 0);
    tree.slingshot(&card, "cxi0");
    let found = tree
        .set(&card, "uc/qspi_blob_version", "1.5.41")
        .set("sys/module", "cxi_ss1/initstate", "live")
        .inspect();
    assert_eq!((found.verdict(), &found.port("cxi0")["firmware"]), (PASS.into(), &json!("1.5.41")));
}

#[test]
fn the_counters_of_a_port_that_jobs_do_not_use_are_left_alone() {
    let tree = Tree::with_rails(&[NDR; 2]);
    let found = tree.set(PORT, "counters/link_downed", 1).inspect_with("rails.management = ['mlx5_0']", &[]);
    assert_eq!(found.port("mlx5_0")["counters"], json!({}));
    assert_eq!(tree.inspect().port("mlx5_0")["counters"], json!({"link_downed": 1}));
}

#[test]
fn a_name_is_wrong_only_against_the_sites_list() {
    let config = "rails.names = { '14:00.0' = 'mlx5_0', '0000:24:00.0' = 'mlx5_7', '99:00.0' = 'mlx5_9' }";
    assert_eq!(
        Tree::with_rails(&[NDR; 2]).inspect_with(config, &[]).verdict(),
        "0 warn: device-misnamed mlx5_1"
    );
}

/// <https://github.com/NVIDIA/NVSentinel/issues/155>
#[test]
fn a_gpu_that_no_longer_answers_has_fallen_off_the_bus_unless_it_sleeps_or_belongs_to_a_guest() {
    for model in [H100, MI300X] {
        let tree = Tree::with_rails(&[NDR; 2]);
        tree.under_switch(0x10, (0x13, 0), model, 0);
        tree.answers_on_bus(GPU, true);
        assert_eq!(tree.inspect_with("", &[("CUDA_VISIBLE_DEVICES", "")]).verdict(), PASS);
        tree.answers_on_bus(GPU, false);
        let found = tree.inspect();
        let finding = &found.json["findings"][0];
        assert_eq!(found.verdict(), "0 warn: gpu-lost");
        assert_eq!([&finding["gpu"], &finding["owner"]], ["0000:13:00.0", "node"]);
        assert_eq!(tree.set(GPU, "power/runtime_status", "suspended").verdict(), PASS);
        assert_eq!(tree.set(GPU, "power/runtime_status", "error").verdict(), "0 warn: gpu-lost");
        tree.bind_driver(GPU, "vfio-pci");
        assert_eq!(tree.verdict(), PASS);
    }
}

/// <https://github.com/tonyd2wild/DeepSeek-v4-Flash-Vision-Exp-DSpark-1M-NVFP4-KV-2x-DGX-Spark/issues/38>
#[test]
fn a_rail_has_lost_its_address_if_another_has_one() {
    let tree = roce(2);
    tree.roce_addresses("mlx5_0", &["fe80::1"]);
    tree.roce_addresses("mlx5_1", &["fe80::2"]);
    assert_eq!(tree.verdict(), PASS);
    tree.roce_addresses("mlx5_0", &["fe80::1", "::ffff:10.0.0.1"]);
    assert_eq!(tree.verdict(), "0 warn: address-missing mlx5_1");
    tree.roce_addresses("mlx5_1", &["fe80::2", "::ffff:10.0.1.1"]);
    assert_eq!(tree.verdict(), PASS);
}
