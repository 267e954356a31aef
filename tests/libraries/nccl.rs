//! NCCL's files, numbers, and lists of devices and interfaces.

use fabric_check_contract::settings::{self, nccl};

use crate::node::{INTERFACES, Node, PORTS};
use crate::real::{NCCL, NCCL_SOCKETS};
use crate::spellings::{Spellings, compare};

pub fn settings(spellings: &mut Spellings) -> Vec<(&'static str, String)> {
    vec![("NCCL_IB_HCA", spellings.list_of_devices())]
}

#[test]
fn we_select_the_ports_that_nccl_selects_from_any_list() {
    for nccl in &*NCCL {
        compare(nccl, |spellings, node| _ = node.set("NCCL_IB_HCA", spellings.list_of_devices()));
    }
}

#[test]
fn we_select_the_ports_that_nccl_selects_with_any_files() {
    for nccl in &*NCCL {
        compare(nccl, |spellings, node| {
            if spellings.one_in(3) {
                node.set("NCCL_CONF_FILE", spellings.mostly("own.conf", &["", "absent", "/dev/null", "."]));
            }
            let files = ["work/own.conf", "home/.nccl.conf", "account/.nccl.conf", "etc/nccl.conf"];
            spellings.scatter(node, &files, settings);
        });
    }
}

#[test]
fn the_slips_that_people_make_select_what_the_doctor_says() {
    for (file, expected) in [
        (&b"NCCL_IB_HCA=mlx5_1"[..], "mlx5_1:1 mlx5_12:1"),
        (b"NCCL_IB_HCA=mlx5_0:1 # comment", "mlx5_0:1"),
        (b"# caf\xe9\nNCCL_IB_HCA=mlx5_0", "mlx5_0:1"),
        (b"NCCL_IB_HCA=mlx5_0, mlx5_2", "mlx5_0:1"),
        (b"NCCL_IB_HCA= mlx5_0", ""),
        (b"NCCL_IB_HCA=mlx5_0 ", ""),
        (b"NCCL_IB_HCA=\"mlx5_0,mlx5_3,mlx5_2\"", "mlx5_3:2"),
        (b"NCCL_IB_HCA=mlx5_*", ""),
    ] {
        let mut node = Node::new(PORTS);
        node.write("etc/nccl.conf", file);
        for nccl in &*NCCL {
            assert_eq!(nccl.assert_same_choice(&node).join(" "), expected, "{node:#?}");
        }
    }
}

#[test]
fn nccl_takes_at_most_32_ports_and_32_entries() {
    let names: Vec<_> = (10..50).map(|number| format!("mlx5_{number}")).collect();
    let mut node = Node::new(&(names.join("=I ") + "=I"));
    for (list, expected) in [(String::new(), 32), (format!("^{}", names.join(",")), 8)] {
        node.set("NCCL_IB_HCA", list);
        NCCL.iter().for_each(|nccl| assert_eq!(nccl.assert_same_choice(&node).len(), expected));
    }
}

#[test]
fn we_read_a_switch_as_nccl_does() {
    let values = "0|1|false|true|| 1|1 # off|\"1\"|00|08|010|0x0|0x1|0xg|-1|+0|0.5|99999999999999999999";
    for value in values.split('|') {
        let mut node = Node::new(PORTS);
        node.set("NCCL_IB_DISABLE", value);
        let is_off =
            settings::number("NCCL_IB_DISABLE", &|_| Some(value.into())).is_some_and(|number| number != 0);
        NCCL.iter().for_each(|nccl| assert_eq!(nccl.choice(&node).is_empty(), is_off, "{value:?}"));
    }
}

#[test]
fn we_select_the_interfaces_that_nccl_selects() {
    let mut spellings = Spellings::seeded();
    for _ in 0..100 {
        let list = spellings.list_of(&["lo", "eno1", "eno", "eth0", "eth2", "e", "docker", "eth*"]);
        let mut node = Node::new(PORTS);
        node.set("NCCL_SOCKET_IFNAME", &list);
        // NCCL ignores a setting of one character.
        let lists = if list.len() > 1 { vec![list.as_str()] } else { nccl::DEFAULT_INTERFACES.into() };
        let mut choices = lists.iter().map(|list| nccl::interfaces_matching(list, &INTERFACES));
        let ours = choices.find(|chosen| !chosen.is_empty()).unwrap_or_default();
        for nccl in &*NCCL_SOCKETS {
            let real = nccl.choice(&node);
            let real: Vec<_> = real.iter().map(|interface| interface.split(':').next().unwrap()).collect();
            assert_eq!(ours, real, "{list:?} in {}", nccl.release);
        }
        // RDMA too needs an interface.
        assert_eq!(NCCL[1].choice(&node).is_empty(), ours.is_empty(), "{list:?}");
    }
}
