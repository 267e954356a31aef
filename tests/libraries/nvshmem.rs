//! NVSHMEM's files, its switch, its filter and its two lists, as its transport `ibrc` reads them.

use crate::node::{Node, PORTS};
use crate::real::NVSHMEM;
use crate::spellings::{Spellings, compare};

pub fn settings(spellings: &mut Spellings) -> Vec<(&'static str, String)> {
    let switch = spellings.mostly("1", &["0", "", "no", "False", "off", "2", "1 # on"]);
    let candidates = [
        ("NVSHMEM_HCA_LIST", spellings.list_of_devices(), 3),
        ("NVSHMEM_HCA_PE_MAPPING", spellings.list_of_devices(), 2),
        ("NVSHMEM_ENABLE_NIC_PE_MAPPING", switch.into(), 4),
    ];
    let chosen = candidates.into_iter().filter(|&(_, _, odds)| !spellings.one_in(odds));
    let mut settings: Vec<_> = chosen.map(|(name, value, _)| (name, value)).collect();
    if spellings.one_in(5) {
        settings
            .push(("NVSHMEM_HCA_PREFIX", spellings.any(&["mlx5", "_1", "^mlx5_1", "^", "", "ibp"]).into()));
    }
    settings
}

#[test]
fn we_select_the_ports_that_nvshmem_selects_from_any_variables() {
    for nvshmem in &*NVSHMEM {
        compare(nvshmem, |spellings, node| {
            settings(spellings).iter().for_each(|(name, value)| _ = node.set(name, value))
        });
    }
}

#[test]
fn we_select_the_ports_that_nvshmem_selects_with_any_files() {
    for nvshmem in &*NVSHMEM {
        compare(nvshmem, |spellings, node| {
            if spellings.one_in(2) {
                node.set("NVSHMEM_CONF_FILE", spellings.mostly("own.conf", &["", "absent"]));
            }
            spellings.scatter(node, &["work/own.conf", "home/.nvshmem.conf", "etc/nvshmem.conf"], settings);
        });
    }
}

#[test]
fn from_3_8_a_list_needs_the_switch_and_without_one_the_commoner_link_layer_is_kept() {
    let choices = |node: &Node| NVSHMEM.each_ref().map(|nvshmem| nvshmem.assert_same_choice(node).join(" "));
    let mut node = Node::new(PORTS);
    node.set("NVSHMEM_HCA_LIST", "mlx5_1");
    assert_eq!(choices(&node), ["mlx5_1:1", "mlx5_0:1 mlx5_1:1 mlx5_2:1 mlx5_3:2"]);
    assert_eq!(choices(node.set("NVSHMEM_ENABLE_NIC_PE_MAPPING", 1)), ["mlx5_1:1"; 2]);
    assert_eq!(choices(&Node::new("a=I b=E c=E")), ["a:1 b:1 c:1", "b:1 c:1"]);
    assert_eq!(choices(&Node::new("a=E b=I")), ["a:1 b:1", "b:1"]);
}

#[test]
fn the_doctor_finds_the_plugins_of_the_real_wheels() {
    for nvshmem in &*NVSHMEM {
        let mut node = Node::new(PORTS);
        node.write("work/config.toml", "").write("sys/class/infiniband/.none", "");
        node.set("LD_LIBRARY_PATH", nvshmem.file.parent().unwrap().display());
        node.set("NVSHMEM_REMOTE_TRANSPORT", "ibrc");
        let words = [env!("CARGO_BIN_EXE_fabric-check"), "doctor", "--config=config.toml", "--root=.."];
        let output = node.run(&words.map(String::from));
        let plugin = nvshmem.file.file_name().unwrap().to_str().unwrap();
        assert!(output.contains(plugin) && !output.contains("plugin-"), "{output}");
    }
}
