//! Gives a made-up node its name, its hosts file and its IP interfaces, in the files where Linux keeps them.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};

use crate::tree::Tree;

fn append(node: &Tree, file: &str, lines: &str) {
    node.write(file, fs::read_to_string(node.prepare(file)).unwrap_or_default() + lines);
}

/// The node `node01` has only the loopback, and its name leads to 10.1.0.1.
pub fn name_node(node: &Tree) {
    node.write("proc/sys/kernel/hostname", "node01");
    node.write("etc/hosts", "127.0.0.1 localhost\n10.1.0.1 node01.site node01\n10.1.0.2 node02.site node02");
    node.write(
        "proc/net/route",
        "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT",
    );
    node.write("proc/net/fib_trie", "Main:\n  +-- 0.0.0.0/0 3 0 5");
    add_interface(node, "lo", "unknown", "127.0.0.1 ::1");
}

/// Interfaces get their indices in the order in which they are added. Every IPv4 subnet is a /16.
pub fn add_interface(node: &Tree, name: &str, state: &str, addresses: &str) {
    node.write(&format!("sys/class/net/{name}/operstate"), state);
    let index = fs::read_dir(node.prepare("sys/class/net")).unwrap().count();
    node.write(&format!("sys/class/net/{name}/ifindex"), index.to_string());
    for address in addresses.split_whitespace() {
        if let Ok(ip) = address.parse::<Ipv6Addr>() {
            append(
                node,
                "proc/net/if_inet6",
                &format!("{:032x} {index:02x} 40 00 80 {name:>8}", ip.to_bits()),
            );
            continue;
        }
        let [first, second, ..] = address.parse::<Ipv4Addr>().unwrap().octets();
        let leaves = format!(
            "     |-- {first}.{second}.0.0\n        /16 link UNICAST\n     |-- {address}\n        /32 host LOCAL"
        );
        append(node, "proc/net/fib_trie", &leaves);
        if name != "lo" {
            let route =
                format!("{name}\t0000{second:02X}{first:02X}\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\t0\t0");
            append(node, "proc/net/route", &route);
        }
    }
}

pub fn add_default_route(node: &Tree, interface: &str) {
    append(
        node,
        "proc/net/route",
        &format!("{interface}\t00000000\tFEFF010A\t0003\t0\t0\t0\t00000000\t0\t0\t0"),
    );
}
