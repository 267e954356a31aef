//! The record of each port's cable, and what a failure then says and does.

use crate::harness::site::Link;
use crate::support::*;

const CHECK: &str = "srun -N4 --fabric-check --fabric-check-report=/tmp/layer/report.json true";
const LLDPD: &str = include_str!("../lab/guest/lldpd");

/// Each character is a node's leaf. Rail 0 of leaf 7 is the switch `leaf7-0`, and node N is on its port 10 + N.
pub fn infiniband(leaves: &str) -> Native {
    let mut site = without_gpus();
    let nics = &mut site.nics[0];
    (nics.model, nics.devices, nics.link) =
        ("connectx-6".into(), vec!["mlx5_{nic}".into()], Link::InfiniBand);
    nics.interface = Some("ib{nic}".into());
    let cluster = start(leaves.len(), "", site);
    for (node, leaf) in (1..).zip(leaves.chars()) {
        (0..2).for_each(|rail| plug(&cluster, node, rail, leaf, rail));
    }
    cluster
}

pub fn plug(cluster: &Native, node: u8, nic: u8, leaf: char, rail: u8) {
    let switch = format!("{leaf}0{rail} {} MF0;leaf{leaf}-{rail}:MQM9700/U1", 10 + node);
    cluster.port(&format!("n{node}"), &format!("mlx5_{nic}")).set("cable/switch", switch);
}

/// Nothing waits for a warden's record, so it may take another step.
fn run_until_recorded(cluster: &Native) {
    let nodes = cluster.nodes().len();
    cluster
        .user(&format!(
            "until srun -N{nodes} --fabric-check {REPORT} true || exit; \
             jq -e '[.nodes[].rails[].cable] | all' /tmp/layer/report.json; do ((SECONDS < 120)) || exit; done"
        ))
        .exits(0);
}

pub fn inspect_everywhere(cluster: &Native) {
    cluster.everywhere("fabric-check inspect || true");
}

#[test]
fn a_lone_dead_link_is_drained_and_its_cable_is_named_everywhere() {
    let cluster = infiniband("7887");
    run_until_recorded(&cluster);
    let ports = rails(&cluster.report(), &["/cable/switch", "/cable/switch_port", "/identity/interface"]);
    assert_eq!(ports[..3], ["leaf7-0 11 ib0", "leaf7-1 11 ib1", "leaf8-0 12 ib0"]);

    let port = cluster.port("n4", "mlx5_1");
    port.take_down();
    port.set("lid", "0xffff");
    let (identity, cable) = ("ib1, GUID 0x0000000400000002, LID 129", "cable to leaf7-1 port 14");
    cluster
        .user(CHECK)
        .exits(69)
        .says(&format!("n4 rail 1 (mlx5_1, {identity}): the link is down; {cable}, last seen "))
        .says("done  n4 drained");
    let reason = &cluster.drained()[0];
    assert!(reason.contains(&format!("; {cable} (switch 0x0000000000000701), last seen ")), "{reason}");
    assert!(reason.contains(&format!(" ago; {identity} (job ")), "{reason}");
    let report = cluster.report();
    assert_fits_the_schema(&report);
    let finding = &report["findings"][0];
    assert!(finding["cable"]["switch_port"] == "14" && finding["identity"]["lid"] == 129, "{finding}");
    cluster.as_root("n4", "fabric-check history").prints(&format!("link: {identity}; {cable}, last seen "));
    let inspection = cluster.as_root("n4", "fabric-check inspect --prometheus /dev/stdout");
    inspection.prints(&format!("{identity}  {cable}, last seen "));
    inspection.prints(r#"{device="mlx5_1",switch="leaf7-1",switch_port="14",serial=""}"#);

    port.bring_up();
    cluster.as_root("n1", "fabric-check recheck n4").exits(0).prints("and is resumed");
}

#[test]
fn two_dead_ports_on_one_switch_name_it_once_and_drain_nobody_and_on_two_switches_both_drain() {
    let cluster = infiniband("778899");
    inspect_everywhere(&cluster);
    let check = CHECK.replace("-N4", "-N6");
    ["n1", "n2"].iter().for_each(|node| cluster.port(node, "mlx5_1").black_hole());
    let output = cluster.user(&check);
    output
        .exits(69)
        .says("next  several failed ports are cabled to switch leaf7-1: have that switch checked");
    assert_eq!(output.stderr.matches("leaf7-1").count(), 1);
    assert_eq!(named_in_groups(&cluster), ["n[1-2] 1 rail-unreachable fabric"]);
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 2));

    ["n1", "n2"].iter().for_each(|node| cluster.port(node, "mlx5_1").repair());
    ["n3", "n5"].iter().for_each(|node| cluster.port(node, "mlx5_1").black_hole());
    cluster.user(&check).exits(69).says("n3 drained").says("n5 drained");
}

#[test]
fn a_switch_that_is_off_drains_nobody_across_small_jobs() {
    let cluster = infiniband("7778");
    cluster.learn_rails();
    inspect_everywhere(&cluster);
    ["n1", "n2"].iter().for_each(|node| cluster.port(node, "mlx5_1").take_down());
    let check = |nodes: &str| cluster.user(&format!("srun -N2 -w {nodes} --fabric-check true"));
    check("n1,n4")
        .exits(69)
        .says("n1 annotated, not drained: this rail is up only under other leaf switches");
    check("n2,n3").exits(69).says("n2 annotated, not drained: another node's port fails on the same switch");
    let comment = &cluster.annotated()[1];
    assert!(comment.contains("the same on n1, so check their switch; cable to leaf7-1 port 12"), "{comment}");
    assert_eq!(cluster.drained(), [""; 0]);
}

#[test]
fn swapped_cables_are_miscabled_until_they_are_put_back() {
    let cluster = infiniband("7778");
    let cable_n2 = |rails: [u8; 2]| {
        for (nic, rail) in (0..).zip(rails) {
            cluster.port("n2", &format!("mlx5_{nic}")).take_down();
            plug(&cluster, 2, nic, '7', rail);
            cluster.port("n2", &format!("mlx5_{nic}")).bring_up();
        }
    };
    cable_n2([1, 0]);
    inspect_everywhere(&cluster);
    let output = cluster.user(CHECK);
    output
        .exits(0)
        .says("is miscabled: leaf7-1 is the switch for mlx5_1, and other nodes have this port on leaf7-0");
    assert_eq!(findings(&cluster.report(), &["node", "code"]), ["n2 rail-crossed"; 2]);

    // The record is now out of date, and the switches no longer answer.
    cable_n2([0, 1]);
    (0..2).for_each(|nic| _ = cluster.port("n2", &format!("mlx5_{nic}")).set("cable/switch", ""));
    cluster.user(CHECK).exits(0);
    assert_eq!(findings(&cluster.report(), &["node", "code"]), [""; 0]);
    cluster.as_root("n2", "fabric-check inspect").prints("LID 64  cable to leaf7-1 port 12");
    cable_n2([0, 1]);
    cluster.as_root("n2", "fabric-check inspect").prints("LID 64  cable to leaf7-0 port 12");
    cluster.assert_nodes_untouched();
}

#[test]
fn no_step_waits_for_a_switch_and_one_that_is_silent_is_asked_once() {
    let cluster = infiniband("7777");
    cluster.everywhere(": >/tmp/layer/switch-hangs");
    cluster.user(&format!("{CHECK} && jq -e '.verdict == \"pass\"' /tmp/layer/report.json")).exits(0);
    assert_eq!(cluster.root("n1", "sort /tmp/layer/switch-queries"), "mlx5_0 method 1\nmlx5_1 method 1");

    cluster.port("n1", "mlx5_0").set("cable/switch", "");
    cluster.port("n1", "mlx5_1").set("cable/switch", "7 1 a\x1b[2J<b> (job 1)");
    cluster.root("n1", &format!("rm /tmp/layer/switch-*; rm -f {STATE}/cables.json"));
    cluster.as_root("n1", "fabric-check recheck --if-due").exits(0).says_nothing();
    cluster.root("n1", &format!("grep a_2J_b_job_1 {STATE}/cables.json"));
    cluster
        .as_root("n1", "fabric-check inspect")
        .prints("LID 32  -\n")
        .prints("cable to a_2J_b_job_1 port 1,");
    cluster.user(CHECK).exits(0);
    assert_eq!(cluster.root("n1", "grep -c mlx5_0 /tmp/layer/switch-queries"), "1");
}

#[test]
fn a_real_lldpd_names_the_switch_port_of_a_dead_ethernet_port() {
    let cluster = start_with(3, "", without_gpus(), Extras { software: &["lldpd"], ..Extras::default() });
    cluster.everywhere(&format!(
        "install /dev/stdin /usr/local/sbin/lab-lldpd <<'END'\n{LLDPD}END\n\
         for rail in rail0 rail1; do ln -s /run/kernel/class/net/$rail/address /sys/class/net/$rail/; done"
    ));
    // Without a running lldpd, the cables are unknown.
    cluster.user(RUN).exits(0).says(PASS);
    let mac = cluster.root("n2", "cat /sys/class/net/rail1/address");
    cluster.as_root("n2", "fabric-check inspect").prints(&format!("rail1, MAC {mac}  -\n"));

    cluster.everywhere("lab-lldpd");
    for rail in 0..2 {
        let ports = [1, 2, 3].map(|node| format!("n{node}-rail{rail}=Ethernet1/{node}")).join(" ");
        cluster.root("n1", &format!("nsenter --net=/cluster/proc/1/ns/net lab-lldpd leaf{rail} {ports}"));
    }
    run_until_recorded(&cluster);
    cluster.fault("port-down", "n2", 1);
    let line = format!(
        "n2 rail 1 (rxe1, rail1, MAC {mac}): the link is down; cable to leaf1 port Ethernet1/2, last"
    );
    cluster.user("srun -N3 --fabric-check true").exits(69).says(&line);
    let drained = cluster.drained().concat();
    assert!(
        drained.contains("; cable to leaf1 port Ethernet1/2 (switch ") && drained.contains(&mac),
        "{drained}"
    );
}
