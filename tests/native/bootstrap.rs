//! The TCP connections by which a job's libraries start, tried between the probes.

use crate::support::*;

const APP: &str = "/tmp/layer/app";

/// `APP` links a library that has NCCL's name, and nothing in it.
fn nccl_cluster() -> Native {
    let cluster = three_nodes();
    cluster.everywhere(
        "cd /tmp/layer; echo 'int main(void) { return 0; }' >app.c; gcc -shared -o libnccl.so.2 -xc /dev/null
         gcc -o app app.c -L. -Wl,--no-as-needed,-rpath=/tmp/layer -l:libnccl.so.2",
    );
    cluster
}

/// Gives the findings about the bootstrap, with any note that an address was not tried.
fn bootstrap_findings(cluster: &Native) -> Vec<String> {
    let report = cluster.report();
    assert_fits_the_schema(&report);
    let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    let all = report["findings"].as_array().unwrap().iter();
    all.filter(|it| it["code"] == "bootstrap-address" || text(&it["message"]).contains("will offer"))
        .map(|it| format!("{}{}: {}", text(&it["node"]), text(&it["nodes"]), text(&it["message"])))
        .collect()
}

/// The step must start.
fn run(cluster: &Native, variables: &str, command: &str) -> Vec<String> {
    cluster.user(&format!("{variables} srun -N3 --fabric-check {REPORT} {command}")).exits(0);
    bootstrap_findings(cluster)
}

#[test]
fn a_healthy_step_reaches_its_addresses_and_an_absent_interface_refuses_it() {
    let cluster = nccl_cluster();
    assert_eq!(run(&cluster, "NCCL_SOCKET_IFNAME=rail1 MASTER_ADDR=n1", APP), [""; 0]);
    assert_eq!(cluster.report()["nodes"][1]["reached_addresses"], json(r#"["10.77.0.3", "10.78.1.2"]"#));
    cluster.assert_nothing_left();

    cluster.root("n2", "ip address flush rail1");
    cluster
        .user(&format!("NCCL_SOCKET_IFNAME=rail1 srun -N3 --fabric-check {APP}"))
        .exits(69)
        .says("n2: NCCL_SOCKET_IFNAME=rail1 selects no interface with an IP address")
        .says("set NCCL_SOCKET_IFNAME=mgmt");
    cluster.assert_nodes_untouched();
}

#[test]
fn an_address_that_every_node_has_is_named_but_only_to_a_job_that_will_offer_it() {
    let cluster = nccl_cluster();
    // NCCL's default order starts with the names that begin with `ib`.
    cluster.everywhere(
        "ip link add ibmc0 type veth peer name bmc; ip address add 169.254.3.1/24 dev ibmc0
         ip link set bmc up; ip link set ibmc0 up
         until ip link show ibmc0 | grep -q 'state UP'; do ((SECONDS < 60)); sleep 0.1; done",
    );
    assert_eq!(
        run(&cluster, "", APP),
        ["n[1-3]: other nodes cannot connect to the address that NCCL will offer on ibmc0: \
          other nodes have the same address"]
    );
    assert!(cluster.report().to_string().contains("set NCCL_SOCKET_IFNAME=mgmt, which other nodes reach"));
    assert_eq!(run(&cluster, "NCCL_SOCKET_IFNAME=mgmt", APP), [""; 0]);
    assert_eq!(run(&cluster, "", "true"), [""; 0]);

    // The check of the whole job cannot know the step's program, and does not serve a step whose address it missed.
    let step = format!("srun {REPORT} {APP}");
    cluster.batch("--fabric-check", &step).exits(0).says("NCCL will offer on ibmc0");
    cluster.batch("--fabric-check", &format!("NCCL_SOCKET_IFNAME=mgmt {step}")).exits(0);
    assert_eq!(cluster.report()["reused"]["whole_job"], true);
    assert_eq!(bootstrap_findings(&cluster), [""; 0]);
    cluster.assert_nodes_untouched();
}

#[test]
fn a_node_that_drops_tcp_is_named_and_is_not_drained() {
    let cluster = nccl_cluster();
    let on_rail = "NCCL_SOCKET_IFNAME=rail0";
    cluster.root("n2", "ip rule add from 10.78.0.2 iif lo ipproto 6 blackhole");
    assert_eq!(
        run(&cluster, on_rail, APP),
        ["n2: other nodes cannot connect to the address that NCCL will offer on rail0: there is no answer"]
    );
    assert_eq!(run(&cluster, on_rail, "true"), [""; 0]);
    assert_eq!(run(&cluster, "NCCL_SOCKET_IFNAME=rail1", APP), [""; 0]);
    // A firewall may well let MASTER_PORT through.
    let [note] = &run(&cluster, "NCCL_SOCKET_IFNAME=rail1 MASTER_ADDR=10.78.0.2", APP)[..] else { panic!() };
    assert!(note.contains("rendezvous will offer on rail0 was not tried"), "{note}");
    let standalone = cluster.user(&format!("{on_rail} srun -N3 --mpi=pmi2 fabric-check run --json"));
    standalone.exits(0).prints("other nodes cannot connect to the address that NCCL will offer on rail0");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_node_whose_name_leads_to_the_loopback_is_named() {
    let cluster = nccl_cluster();
    let torch = "MASTER_ADDR=n1 GLOO_DEVICE_TRANSPORT=TCP";
    assert_eq!(run(&cluster, torch, APP), [""; 0]);
    cluster.root("n3", "hostname gpu3; echo '127.0.1.1 gpu3' >>/etc/hosts");
    assert_eq!(
        run(&cluster, torch, APP),
        ["n3: by the node's own name, Gloo will offer other nodes the loopback address 127.0.1.1"]
    );
    assert_eq!(run(&cluster, &format!("{torch} GLOO_SOCKET_IFNAME=mgmt"), APP), [""; 0]);
    assert_eq!(run(&cluster, "MASTER_ADDR=n1", APP), [""; 0]);
}

#[test]
fn a_link_local_address_works_only_where_the_interface_has_the_same_index() {
    let cluster = nccl_cluster();
    let add_address = |node: &str, index: u32| {
        cluster.root(
            node,
            &format!(
                "ip link delete link6 || true; ip link add link6 index {index} link mgmt type macvlan
                 ip link set link6 addrgenmode none up; ip address add fe80::{}/64 dev link6 nodad
                 until ip link show link6 | grep -q 'state UP'; do ((SECONDS < 60)); sleep 0.1; done",
                &node[1..]
            ),
        );
    };
    ["n1", "n2", "n3"].into_iter().for_each(|node| add_address(node, 100));
    assert_eq!(run(&cluster, "NCCL_SOCKET_IFNAME=link6", APP), [""; 0]);
    add_address("n2", 101);
    assert_eq!(
        run(&cluster, "NCCL_SOCKET_IFNAME=link6", APP),
        ["n2: other nodes cannot connect to the address that NCCL will offer on link6: \
          there is no route to it, or a firewall rejects it"]
    );
}
