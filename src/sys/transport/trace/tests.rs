//! Traces through a row of real Linux routers, each in a network namespace of the test's own.

use std::fs::File;
use std::process::{self, Command};
use std::{env, thread};

use nix::sched::{CloneFlags, setns, unshare};

use super::*;

const IN_NAMESPACE: &str = "TRACE_TEST_IN_NAMESPACE";
const TRAFFIC_CLASS: u8 = 0x08;

/// Only a process with one thread can enter a user namespace, so the test runs itself again.
fn in_both_families(test: fn(&Row)) {
    if env::var_os(IN_NAMESPACE).is_some() {
        return [false, true].into_iter().for_each(|is_ipv6| test(&Row::new(is_ipv6)));
    }
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--net"]).arg(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap()]).env(IN_NAMESPACE, "1");
    let output = again.env("PATH", env::var("PATH").unwrap() + ":/usr/sbin:/sbin").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:#?}");
}

/// The source is at position 0, three routers follow, and the destination is at 4. Link N joins N and N + 1.
struct Row {
    namespaces: Vec<File>,
    is_ipv6: bool,
}

impl Row {
    fn new(is_ipv6: bool) -> Self {
        let namespace =
            || unshare(CloneFlags::CLONE_NEWNET).map(|()| File::open("/proc/thread-self/ns/net").unwrap());
        let namespaces = (0..5).map(|_| thread::spawn(namespace).join().unwrap().unwrap()).collect();
        let row = Self { namespaces, is_ipv6 };
        let prefix = if is_ipv6 { 64 } else { 24 };
        for position in 0..5 {
            let settings =
                "net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0";
            row.run(position, &format!("sysctl -q {settings}; ip link set lo up"));
        }
        for link in 0..4 {
            let far = format!("/proc/{}/fd/{}", process::id(), row.namespaces[link + 1].as_raw_fd());
            row.run(link, &format!("ip link add ahead type veth peer name back netns {far}"));
            for (end, name, network) in [(0, "ahead", row.address(4)), (1, "back", row.source().address)] {
                let (own, other) = (row.on_link(link, end), row.on_link(link, 1 - end));
                let script = format!(
                    "ip link set {name} up address 02:00:00:00:00:0{end}; ip address add {own}/{prefix} dev {name}
                     ip neighbour add {other} dev {name} lladdr 02:00:00:00:00:0{}
                     [ {network} = {other} ] || ip route add {network} via {other}",
                    1 - end
                );
                row.run(link + end, &script);
            }
        }
        // The kernel lets a link send only a moment after its carrier has come.
        let all_up =
            "until [ $(ip link show type veth | grep -c 'state UP') = $(ip -o link show type veth | wc -l) ]";
        (0..5).for_each(|at| row.run(at, &format!("{all_up}; do ((SECONDS < 60)); sleep 0.02; done")));
        row
    }

    fn on_link(&self, link: usize, end: usize) -> IpAddr {
        let host = end + 1;
        if self.is_ipv6 { format!("fd00:{link}::{host}") } else { format!("10.0.{link}.{host}") }
            .parse()
            .unwrap()
    }

    /// The address that faces the source.
    fn address(&self, position: usize) -> IpAddr {
        self.on_link(position - 1, 1)
    }

    fn source(&self) -> Source {
        Source { address: self.on_link(0, 0), interface: "ahead".into(), traffic_class: TRAFFIC_CLASS }
    }

    fn at<T: Send>(&self, position: usize, work: impl FnOnce() -> T + Send) -> T {
        let enter = || setns(&self.namespaces[position], CloneFlags::CLONE_NEWNET).unwrap();
        thread::scope(|scope| scope.spawn(|| (enter(), work()).1).join().unwrap())
    }

    fn run(&self, position: usize, script: &str) {
        let output = self.at(position, || Command::new("bash").args(["-ec", script]).output().unwrap());
        assert!(output.status.success(), "{script}: {output:#?}");
    }

    /// The router at `position` silently drops what matches this selector of `ip rule`.
    fn drop_at(&self, position: usize, selector: &str) {
        self.run(
            position,
            &format!("ip -{} rule add {selector} blackhole", if self.is_ipv6 { 6 } else { 4 }),
        );
    }

    fn trace(&self, to: usize, label: u16) -> Trace {
        let deadline = Instant::now() + Duration::from_secs(60);
        self.at(0, || trace(&self.source(), self.address(to), label, deadline))
    }

    fn routers(&self, count: usize) -> Trace {
        (1..=count).map(|position| Some(self.address(position))).collect()
    }
}

#[test]
fn a_dead_flow_ends_before_a_working_one_and_nothing_reaches_the_nic() {
    in_both_families(|row| {
        let nic = row.at(4, || UdpSocket::bind((row.address(4), ROCE_UDP_PORT)).unwrap());
        row.drop_at(2, "ipproto udp sport 49153 dport 4791");
        row.drop_at(3, "ipproto udp sport 49154 dport 4791");
        assert_eq!([1, 2, 3].map(|label| row.trace(4, label)), [1, 2, 3].map(|count| row.routers(count)));

        // The first datagram that arrives is the one that is sent now.
        row.at(0, || UdpSocket::bind((row.source().address, 1024))?.send_to(b"last", nic.local_addr()?))
            .unwrap();
        nic.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        assert_eq!(nic.recv(&mut [0; 8]).unwrap(), 4);
    });
}

#[test]
fn a_trace_keeps_to_the_flows_traffic_class_and_to_the_ports_interface() {
    in_both_families(|row| {
        row.drop_at(3, &format!("dport 4791 tos {TRAFFIC_CLASS:#x}"));
        let (elsewhere, destination) = ("ip link add other up type veth peer name end", row.address(4));
        let ahead = row.address(1);
        row.run(
            0,
            &format!(
                "{elsewhere}; ip link set end up; ip route del {destination}
                 ip route add {destination} dev other metric 1; ip route add {destination} via {ahead} metric 2"
            ),
        );
        assert_eq!(row.trace(4, 1), row.routers(2));
    });
}

#[test]
fn a_router_that_does_not_answer_leaves_a_gap() {
    in_both_families(|row| {
        row.drop_at(1, &format!("from {}", row.address(2)));
        assert_eq!(row.trace(4, 1), [Some(row.address(1)), None, Some(row.address(3))]);
    });
}

#[test]
fn a_pilot_gets_round_a_dead_path_and_needs_no_answer_from_the_destination() {
    in_both_families(|row| {
        row.drop_at(2, "ipproto udp dport 33434");
        row.drop_at(3, &format!("from {}", row.address(4)));
        assert_eq!(row.trace(4, 1), row.routers(3));
    });
}

#[test]
fn a_source_port_in_use_and_a_partner_with_no_router_between_give_no_trace() {
    in_both_families(|row| {
        let _taken = row.at(0, || UdpSocket::bind((row.source().address, udp_source_port(1))).unwrap());
        assert_eq!([row.trace(4, 1), row.trace(4, 2)], [Vec::new(), row.routers(3)]);
        assert_eq!(row.trace(1, 2), Trace::new());
    });
}
