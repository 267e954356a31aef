//! UCX's files and its list of devices.

use crate::node::{Node, PORTS};
use crate::real::UCX;
use crate::spellings::{Spellings, compare};

pub fn settings(spellings: &mut Spellings) -> Vec<(&'static str, String)> {
    vec![("UCX_NET_DEVICES", spellings.list_of_devices())]
}

#[test]
fn we_select_the_ports_that_ucx_selects_from_any_list() {
    for ucx in &*UCX {
        compare(ucx, |spellings, node| _ = node.set("UCX_NET_DEVICES", spellings.list_of_devices()));
    }
}

#[test]
fn we_select_the_ports_that_ucx_selects_with_any_files() {
    for (ucx, is_debians) in UCX.iter().zip([true, false]) {
        compare(ucx, |spellings, node| {
            if spellings.one_in(2) {
                node.set("UCX_CONFIG_DIR", node.path("own").display());
            }
            let mut files = vec!["home/ucx.conf", "own/ucx.conf", "work/ucx.conf", "etc/ucx/ucx.conf"];
            if !is_debians {
                ucx.install_on(node);
                files.extend(["ucx/etc/ucx/ucx.conf", "ucx/etc/ucx.conf"]);
            }
            spellings.scatter(node, &files, settings);
        });
    }
}

#[test]
fn only_a_new_ucx_takes_bare_names_ranges_and_exclusions() {
    for (list, old, new) in [
        ("mlx5_0:1,mlx5_1:1", "mlx5_0:1 mlx5_1:1", "mlx5_0:1 mlx5_1:1"),
        ("mlx5_0,mlx5_1", "", "mlx5_0:1 mlx5_1:1"),
        ("mlx5_[0-1]:1", "", "mlx5_0:1 mlx5_1:1"),
        ("^mlx5_[1-12]", "", "mlx5_0:1 smi0:1"),
        ("mlx5*", "", ""),
    ] {
        let mut node = Node::new(PORTS);
        node.set("UCX_NET_DEVICES", list);
        assert_eq!(UCX.each_ref().map(|ucx| ucx.assert_same_choice(&node).join(" ")), [old, new], "{list}");
    }
}
