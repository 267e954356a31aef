//! Tests that need a real libibverbs on a real device, or the kernel's own events and retransmissions.

use fabric_check_contract::config::HostList;

use crate::cluster::libfabric::{blames_a_black_hole, passes_over_the_rails};
use crate::cluster::{Cluster, LAYER, REPORT, named_in_groups};
use crate::support::three_nodes;

#[test]
fn events_alone_show_a_link_that_goes_down() {
    let lab = three_nodes();
    let counters = "/sys/class/infiniband/rxe1/ports/1/hw_counters /sys/class/net/rail1/carrier_down_count";
    lab.afterwards(&format!("[ $HOSTNAME != n2 ] || umount {counters}"));
    lab.root("n2", &format!("set -- {counters}; mount -t tmpfs empty $1; mount --bind /dev/null $2"));
    let flap = "ip link set rail1 down; sleep 0.3; ip link set rail1 up; sleep 1";
    let flapper = lab.when_paused("n2", &format!("{flap}; rm /tmp/layer/pause"));
    let output = lab.user(&format!("{LAYER} srun -N3 --fabric-check true"));
    flapper.finish().exits(0);
    output.exits(0).says("n2 rail 1 (rxe1, rail1, MAC 52:54:00:00:02:02): the link went down during the check, came back and passed");
    lab.assert_nodes_untouched();
}

#[test]
fn a_lossy_rail_is_seen_in_the_counters_and_is_blamed_on_the_fabric() {
    let lab = three_nodes();
    // The sample sends hundreds of packets, so that some are lost. A second rail would take half the CPU.
    lab.configure(
        "rails.ignore = [\"rxe0\"]\ntraffic.sample = \"2s\"\n[speed]\nfraction = 0.05\nsample = \"1ms\"",
    );
    lab.fault("lossy", "n2", 1);
    lab.user(&format!("srun -N3 --fabric-check=warn {REPORT} true"))
        .exits(0)
        .says("packets are lost and sent again");
    // The port's partners count the gaps too, and are named with it if they have counted enough.
    let found = named_in_groups(&lab);
    let mut lossy = found.iter().filter_map(|line| line.strip_suffix(" 0 rail-lossy fabric"));
    assert!(lossy.any(|nodes| nodes.parse::<HostList>().unwrap().contains("n2")), "{found:?}");
    assert!(lab.drained().is_empty() && lab.annotated().iter().any(|line| line.contains("|FC:rail0 lossy")));
}

#[test]
fn without_libibverbs_or_its_provider_the_check_is_inconclusive() {
    let lab = three_nodes();
    for (library, remedy) in
        [("libibverbs.so.1", "install libibverbs"), ("libibverbs/librxe-*", "install its provider")]
    {
        let hide = format!("mount --bind /dev/null /usr/lib/x86_64-linux-gnu/{library}");
        let output =
            lab.root("n1", &format!("unshare --mount bash -ec '{hide}; fabric-check run 2>&1 || echo $?'"));
        assert!(output.contains(remedy) && output.ends_with("75"), "{output}");
    }
}

#[test]
fn the_doctor_sees_a_small_dev_shm_a_closed_device_and_a_hidden_provider() {
    let lab = three_nodes();
    // The lab keeps its MPI jobs to TCP.
    lab.user("fabric-check doctor -- lab-allreduce").exits(0).prints("[tcp-fallback]");
    let with_rdma = "fabric-check doctor -- env -u OMPI_MCA_btl lab-allreduce";
    lab.user(with_rdma).exits(0).prints("n1: env: pass\n");
    let break_setup = "mount -t tmpfs -o size=64m shm /dev/shm; mount -t tmpfs none /etc/libibverbs.d; \
                 mount --bind /etc/shadow /dev/infiniband/uverbs1";
    let doctor = "setpriv --reuid=user --regid=user --clear-groups fabric-check doctor -- lab-allreduce";
    let output = lab.root("n1", &format!("cd /; unshare --mount sh -ec '{break_setup}; {doctor}'"));
    for expected in
        ["/dev/shm has only 64 MiB", "may not open /dev/infiniband/uverbs1", "does not list rxe0, rxe1"]
    {
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn libfabrics_verbs_provider_passes_and_then_blames_a_black_hole() {
    let lab = three_nodes();
    // Once a port has been down, Soft-RoCE leaves in error the queue pair by which this provider connects.
    lab.everywhere(
        "for rail in 0 1; do if rdma resource show qp link rxe$rail/1 | grep -q 'GSI state ERR'; then \
         rdma link delete rxe$rail; rdma link add rxe$rail type rxe netdev rail$rail; fi; done; chmod 666 /dev/infiniband/*"
    );
    passes_over_the_rails(&lab, "libfabric:verbs");

    // In libfabric 1.17 this provider stops polling while it waits for ARP, and its silence then proves nothing.
    lab.afterwards("ip neigh flush to 10.78.0.0/16 nud all");
    lab.everywhere(
        "ip neigh show to 10.78.0.0/16 | grep lladdr | while read -r to _ rail _ card _; do \
             ip neigh change $to dev $rail lladdr $card nud permanent; done",
    );
    blames_a_black_hole(&lab, "done  n2 drained");
    lab.assert_only_drained("n2|FC:rail1 dead rxe1: ");
}
