//! One small node for each shape of hardware.

use serde_json::json;

use crate::tree::*;

#[test]
fn one_node_has_all_five_roles() {
    let tree = Tree::with_rails(&[NDR]);
    let nvlink = tree.under_switch(0x10, (0x15, 0), CONNECTX_7, 0);
    tree.pcie(&nvlink, &["current", "max"], "16.0 GT/s PCIe", "2");
    tree.rdma(&nvlink, "switches", &[NDR]);
    for (bus, device, link) in [(50, "front", ROCE), (60, "disks", ROCE), (70, "spare", ROCE_DOWN)] {
        let card = tree.on_root_bus(&format!("0000:{bus}:00.0"), CONNECTX_6, 0);
        tree.interface(&card, &format!("eth{bus}"));
        tree.rdma(&card, device, &[link]);
    }
    tree.default_routes(&[("eth50", 0)]);
    let found = tree.inspect();
    assert_eq!(
        found.roles(),
        "rail: mlx5_0; storage: disks; management: front; nvlink-management: switches; unused: spare"
    );
    assert_eq!((found.pairs(), found.verdict()), ("13>mlx5_0".into(), "0 pass".into()));
}

#[test]
fn the_numa_node_decides_first_and_then_the_pci_tree() {
    let tree = Tree::new();
    // On node 0, only the root buses tell the two pairs apart.
    for (address, device, numa) in [("10:01", "a", 0), ("20:01", "b", 0), ("30:01", "c", 3)] {
        tree.rdma(&tree.on_root_bus(&format!("0000:{address}.0"), CONNECTX_7, numa), device, &[NDR]);
    }
    for (address, numa) in [("01:00", 3), ("10:02", 0), ("20:02", 0), ("40:00", 8)] {
        tree.on_root_bus(&format!("0000:{address}.0"), H100, numa);
    }
    for (distances, pairs) in [("12 32 10", "40>a"), ("32 12 10", "40>c")] {
        for (node, row) in [(0, "10 32 32"), (3, "32 10 32"), (8, distances)] {
            tree.write(&format!("sys/devices/system/node/node{node}/distance"), row);
        }
        let found = tree.inspect();
        assert_eq!(found.pairs(), format!("01>c 10:02.0>a 20:02.0>b {pairs}"));
        assert_eq!(found.distances(), "numa remote");
    }

    // Sub-NUMA clustering may separate functions that share a root bus.
    tree.on_root_bus("0000:10:02.0", H100, 3);
    assert!(tree.inspect().pairs().contains("10:02.0>c"));
}

#[test]
fn ties_are_handed_out_evenly() {
    for (rails, gpus, pairs) in
        [(2, 4, "20>n0 21>n1 22>n0 23>n1"), (4, 2, "20>n0,n2 21>n1,n3"), (3, 3, "20>n0 21>n1 22>n2")]
    {
        let tree = Tree::new();
        for rail in 0..rails {
            tree.rdma(&tree.under_switch(0x10, (0x13 + rail, 0), CONNECTX_7, 0), &format!("n{rail}"), &[NDR]);
        }
        for gpu in 0..gpus {
            tree.under_switch(0x10, (0x20 + gpu, 0), H100, 0);
        }
        assert_eq!(tree.inspect().pairs(), pairs);
    }
}

#[test]
fn each_cabled_port_of_a_card_is_a_rail() {
    let tree = Tree::with_rails(&[NDR]);
    tree.rdma(&tree.under_switch(0x10, (0x14, 1), CONNECTX_7, 0), "second", &[NDR]);
    tree.under_switch(0x10, (0x15, 0), H100, 0);
    assert_eq!(tree.inspect().pairs(), "13>mlx5_0 15>second");
}

#[test]
fn a_bond_beside_a_gpu_is_one_rail() {
    let tree = Tree::new();
    tree.under_switch(0x10, (0x13, 0), H100, 0);
    let members = [0, 1].map(|function| tree.under_switch(0x10, (0x14, function), CONNECTX_7, 0));
    tree.interface(&members[0], "eth0");
    tree.interface(&members[1], "eth1");
    tree.stacked("bond0", &["eth0", "eth1"]);
    tree.default_routes(&[("bond0", 0)]);
    let device = tree.rdma(&members[0], "mlx5_bond_0", &[ROCE]);
    tree.write(&format!("{device}/ports/1/gid_attrs/ndevs/0"), "bond0");
    let found = tree.inspect();
    assert_eq!((found.roles(), found.pairs()), ("rail: mlx5_bond_0".into(), "13>mlx5_bond_0".into()));
    assert_eq!(found.port("mlx5_bond_0")["bond"], json!(["0000:14:00.0", "0000:14:00.1"]));
}

#[test]
fn a_gpus_virtual_function_is_no_second_gpu() {
    let tree = Tree::with_rails(&[NDR]);
    let virtual_function = tree.under_switch(0x10, (0x13, 4), H100, 0);
    tree.link(&format!("{virtual_function}/physfn"), "sys/bus/pci/devices/0000:13:00.0");
    assert_eq!(tree.inspect().pairs(), "13>mlx5_0");
}

#[test]
fn a_rail_that_goes_down_keeps_its_role_and_its_gpu() {
    let found = Tree::with_rails(&[NDR, NDR_DOWN]).inspect();
    assert_eq!(found.roles(), "rail: mlx5_0 mlx5_1");
    assert_eq!((found.pairs(), found.distances()), ("13>mlx5_0 23>mlx5_1".into(), "switch".into()));
    assert_eq!(found.verdict(), "0 warn: port-down mlx5_1");
}

#[test]
fn an_unplugged_second_port_is_unused() {
    let tree = Tree::with_rails(&[NDR, NDR_DOWN]);
    for (switch, device) in [(0x10, "second_0"), (0x20, "second_1")] {
        tree.rdma(&tree.under_switch(switch, (switch + 4, 1), CONNECTX_7, 0), device, &[NDR_DOWN]);
    }
    assert_eq!(tree.inspect().roles(), "rail: mlx5_0 mlx5_1; unused: second_0 second_1");
}

#[test]
fn a_multi_plane_card_has_a_rail_for_each_live_plane() {
    let tree = Tree::new();
    tree.under_switch(0x10, (0x13, 0), H100, 0);
    let card = tree.under_switch(0x10, (0x14, 0), (0x02_0700, 0x15b3, 0x1023), 0);
    tree.rdma(&card, "mlx5_0", &[NDR_DOWN, NDR, NDR_DOWN, NDR]);
    tree.rdma(&card, "smi0", &[NDR]);
    tree.write("sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0");
    let found = tree.inspect();
    assert_eq!(found.roles(), "rail: mlx5_0:2 mlx5_0:4; unused: mlx5_0 smi0 mlx5_0:3");
    assert_eq!((found.pairs(), found.verdict()), ("13>mlx5_0:2,mlx5_0:4".into(), "0 pass".into()));
}

#[test]
fn a_bond_under_the_default_routes_vlan_is_for_management() {
    let tree = Tree::with_rails(&[NDR]);
    let members = [0, 1].map(|function| tree.under_switch(0x10, (0x15, function), CONNECTX_6, 0));
    tree.interface(&members[0], "eth0");
    tree.interface(&members[1], "eth1");
    tree.stacked("bond0", &["eth0", "eth1"]);
    tree.stacked("bond0.7", &["bond0"]);
    tree.rdma(&members[0], "mlx5_bond_0", &[ROCE]);
    tree.soft_roce("rxe0", "bond0", ROCE);
    assert_eq!(tree.inspect().roles(), "rail: mlx5_0; storage: mlx5_bond_0 rxe0");

    tree.default_routes(&[("ib0", 200), ("bond0.7", 100)]);
    let found = tree.inspect();
    assert_eq!(found.roles(), "rail: mlx5_0; management: mlx5_bond_0 rxe0");
    for device in ["mlx5_bond_0", "rxe0"] {
        assert_eq!(found.port(device)["bond"], json!(["0000:15:00.0", "0000:15:00.1"]));
        assert_eq!(found.port(device)["pci"], "0000:15:00.0");
    }

    tree.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN");
    let found = tree.inspect();
    assert_eq!(found.roles(), "rail: mlx5_0; management: mlx5_bond_0 rxe0");
    assert_eq!(found.verdict(), "0 warn: port-down mlx5_0");
}

#[test]
fn an_ipv6_default_route_counts_where_there_is_no_other() {
    let tree = Tree::with_rails(&[NDR]);
    let card = tree.on_root_bus("0000:50:00.0", CONNECTX_6, 0);
    tree.interface(&card, "eth0");
    tree.rdma(&card, "front", &[ROCE]);
    let row = |metric, interface| {
        format!("{0} 00 {0} 00 {0} {metric} 00000001 00000000 00000003 {interface}", "0".repeat(32))
    };
    tree.write("proc/net/ipv6_route", [row("00000400", "eth0"), row("ffffffff", "lo")].join("\n"));
    assert_eq!(tree.inspect().roles(), "rail: mlx5_0; management: front");
}

#[test]
fn a_card_of_the_rails_model_away_from_the_gpus_is_for_storage() {
    let tree = Tree::with_rails(&[NDR, NDR]);
    tree.rdma(&tree.on_root_bus("0000:50:00.0", CONNECTX_7, 0), "far", &[NDR]);
    tree.rdma(&tree.on_root_bus("0000:60:00.0", CONNECTX_7, 0), "spare", &[NDR_DOWN]);
    let found = tree.inspect();
    assert_eq!(found.roles(), "rail: mlx5_0 mlx5_1; storage: far; unused: spare");
    assert_eq!(found.pairs(), "13>mlx5_0 23>mlx5_1");
}

#[test]
fn only_idle_virtual_functions_are_unused() {
    let tree = Tree::with_rails(&[NDR]);
    for (function, device, link) in [(1, "busy", NDR), (2, "idle", NDR_DOWN)] {
        let folder = tree.under_switch(0x10, (0x14, function), (0x02_0700, 0x15b3, 0x101e), 0);
        tree.link(&format!("{folder}/physfn"), "sys/bus/pci/devices/0000:14:00.0");
        tree.pcie(&folder, &["current"], "Unknown", "0");
        tree.rdma(&folder, device, &[link]);
    }
    let found = tree.inspect();
    assert_eq!((found.roles(), found.verdict()), ("rail: mlx5_0 busy; unused: idle".into(), "0 pass".into()));
    assert_eq!(found.port("busy")["capacity_gbps"], 388.0);
}

#[test]
fn nvlink_management_is_known_by_its_vpd_or_by_its_pcie_width() {
    let tree = Tree::with_rails(&[NDR]);
    let chip = [0, 1].map(|function| tree.under_switch(0x10, (0x15, function), CONNECTX_7, 0));
    for (folder, device) in chip.iter().zip(["a", "b"]) {
        tree.rdma(folder, device, &[NDR]);
        tree.pcie(folder, &["current"], "16.0 GT/s PCIe", "2");
    }
    assert_eq!(tree.inspect().roles(), "rail: mlx5_0 a b");
    tree.write(&format!("{}/vpd", chip[1]), "\u{82}\0MLX:MN=MLNX:SMDL=SW_MNG:MODL=C7010Z");
    assert_eq!(tree.inspect().roles(), "rail: mlx5_0; nvlink-management: a b");

    tree.write(&format!("{}/vpd", chip[1]), "");
    chip.iter().for_each(|folder| tree.pcie(folder, &["max"], "16.0 GT/s PCIe", "2"));
    assert_eq!(tree.inspect().roles(), "rail: mlx5_0; nvlink-management: a b");
}

#[test]
fn an_auxiliary_parent_in_a_five_digit_domain_is_followed_to_its_function() {
    let tree = Tree::new();
    for (domain, device, numa) in [("10000", "ionic_0", 0), ("c000", "ionic_1", 1)] {
        tree.on_root_bus(&format!("{domain}:01:00.0"), MI300X, numa);
        let card = tree.on_root_bus(&format!("{domain}:02:00.0"), (0x02_0000, 0x1dd8, 0x1002), numa);
        tree.rdma(&format!("{card}/ionic.rdma.0"), device, &[ROCE]);
    }
    let found = tree.inspect();
    assert_eq!(found.pairs(), "c000:01>ionic_1 10000:01>ionic_0");
    assert_eq!(found.port("ionic_0")["pci"], "10000:02:00.0");
}

#[test]
fn a_partitioned_gpu_is_one_gpu_with_all_its_files() {
    let tree = Tree::with_rails(&[NDR]);
    tree.write("proc/driver/nvidia/gpus/0000:13:00.0/information", "Model: \t H100\nDevice Minor: \t 3");
    let amd = tree.on_root_bus("0001:c1:00.0", MI300X, 0);
    tree.write(&format!("{amd}/drm/renderD128/dev"), "226:128");
    tree.write(&format!("{amd}/drm/card0/dev"), "226:0");
    for (node, location, minor) in [(0, 0, 0), (1, 0xc100, 128), (2, 0xc101, 129), (3, 0xc107, 135)] {
        let properties =
            format!("simd_count 152\nlocation_id {location}\ndomain 1\ndrm_render_minor {minor}");
        tree.write(&format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"), properties);
    }
    tree.on_root_bus("0000:03:00.0", (0x03_0000, 0x1a03, 0x2000), 0);
    let found = tree.inspect();
    let gpus: Vec<_> = found.list("gpus").map(|gpu| [&gpu["vendor"], &gpu["device_nodes"]]).collect();
    assert_eq!(
        json!(gpus),
        json!([["nvidia", ["nvidia3"]], ["amd", ["renderD128", "renderD129", "renderD135"]]])
    );
}

#[test]
fn slingshot_and_efa_are_rails() {
    let tree = Tree::new();
    tree.on_root_bus("0000:02:00.0", MI300X, 0);
    let cassini = tree.on_root_bus("0000:01:00.0", CASSINI, 0);
    tree.slingshot(&cassini, "cxi0");
    tree.pcie(&cassini, &["current"], "8.0 GT/s PCIe", "16");
    tree.write(&format!("{cassini}/properties/current_esm_link_speed"), "25.0 GT/s");
    tree.interface(&cassini, "hsn0");
    tree.soft_roce("rxe0", "hsn0", ROCE);
    let found = tree.inspect();
    assert_eq!((found.roles(), found.pairs()), ("rail: cxi0; storage: rxe0".into(), "02>cxi0".into()));
    assert_eq!(found.port("cxi0")["capacity_gbps"], 194.0);

    let tree = Tree::new();
    tree.rdma(&tree.on_root_bus("0000:10:1b.0", (0x02_0000, 0x1d0f, 0xefa1), 0), "rdmap16s27", &[EFA]);
    let found = tree.inspect();
    let port = found.port("rdmap16s27");
    assert_eq!(json!([port["role"], port["link_layer"], port["gid_index"]]), json!(["rail", "efa", null]));
}

#[test]
fn later_slingshot_chips_keep_their_link_in_another_folder() {
    let tree = Tree::new();
    let card = tree.on_root_bus("0000:01:00.0", CASSINI, 0);
    tree.slingshot(&card, "cxi0");
    std::fs::remove_dir_all(tree.prepare(&format!("{card}/port"))).unwrap();
    tree.write(&format!("{card}/port/0/link/speed"), "ck400G");
    for (link, state) in [("up", "active"), ("down", "down")] {
        tree.write(&format!("{card}/port/0/link/state"), link);
        assert_eq!(tree.inspect().port("cxi0")["state"], state);
    }
    tree.write(&format!("{card}/port/0/link/state"), "up");
    assert_eq!(tree.inspect().port("cxi0")["rate_gbps"], 400.0);
}

#[test]
fn a_flat_virtual_machine_follows_the_topology_file() {
    let tree = Tree::new();
    for number in [1, 2] {
        tree.on_root_bus(&format!("000{number}:00:00.0"), H100, -1);
        let card = tree.on_root_bus(&format!("010{number}:00:00.0"), CONNECTX_7, -1);
        tree.rdma(&card, &format!("ib{number}"), &[NDR]);
    }
    let found = tree.inspect();
    assert_eq!((found.pairs(), found.distances()), ("0001:00>ib1 0002:00>ib2".into(), "numa".into()));

    let file = r#"<system version="1"><!-- crossed --><cpu numaid="0">
        <pci busid="ffff:ff:01.0"><pci busid="0001:00:00.0"/><pci busid="0102:00:00.0"/></pci>
        <pci busid="ffff:ff:02.0"><pci busid="0002:00:00.0"/><pci busid="0101:00:00.0"/></pci>
        </cpu></system>"#;
    tree.write("opt/topo.xml", file);
    let named = tree.inspect_with("", &[("NCCL_TOPO_FILE", "/opt/topo.xml")]);
    tree.write("var/run/nvidia-topologyd/virtualTopology.xml", file);
    for found in [named, tree.inspect()] {
        assert_eq!((found.pairs(), found.distances()), ("0001:00>ib2 0002:00>ib1".into(), "switch".into()));
    }
}

#[test]
fn soft_roce_in_qemu_has_rails_and_a_management_port() {
    const VIRTIO: PciIds = (0x02_0000, 0x1af4, 0x1041);
    for gpu in [None, Some(H100), Some(MI300X)] {
        let tree = Tree::new();
        let soft = |function: String, interface, device| {
            tree.interface(&format!("{function}/virtio0"), interface);
            tree.soft_roce(device, interface, ROCE);
        };
        soft(tree.on_root_bus("0000:00:02.0", VIRTIO, -1), "mgmt", "rxe9");
        tree.default_routes(&[("mgmt", 0)]);
        for (switch, interface, device) in [(0x10, "rail0", "rxe0"), (0x20, "rail1", "rxe1")] {
            let Some(gpu) = gpu else {
                soft(
                    tree.on_root_bus(&format!("0000:00:{:02x}.0", switch / 2), VIRTIO, -1),
                    interface,
                    device,
                );
                continue;
            };
            tree.under_switch(switch, (switch + 3, 0), gpu, -1);
            soft(tree.under_switch(switch, (switch + 4, 0), VIRTIO, -1), interface, device);
        }
        let found = tree.inspect();
        assert_eq!(found.roles(), "rail: rxe0 rxe1; management: rxe9");
        assert_eq!(found.pairs(), if gpu.is_some() { "13>rxe0 23>rxe1" } else { "" });
        assert_eq!(found.port("rxe0")["capacity_gbps"], json!(null));

        tree.soft_roce("rxe1", "rail1", ROCE_DOWN);
        let found = tree.inspect();
        assert_eq!(found.port("rxe9")["role"], "management");
        assert_eq!(found.port("rxe1")["gpu"], json!(gpu.map(|_| "0000:23:00.0")));
    }
}
