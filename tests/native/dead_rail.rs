//! At every site, a dead rail on one node drains that node alone, and the same rail dead everywhere drains none.

use crate::sites::{Shape, for_each_site};
use crate::support::*;

fn drains_only_a_faulty_node(shape: &Shape) {
    let mut site = Site::named(shape.name);
    if site.nodes_per_leaf.is_some() {
        site.nodes_per_leaf = Some(3);
    }
    let cluster = shape.start(3, site);
    cluster.configure("");
    // Slingshot's own retries outlast a check, so its stand-in is told to give up.
    cluster.everywhere(": >/tmp/layer/gives-up");
    let refuses = || _ = cluster.user("srun -N3 --fabric-check true").exits(69);

    cluster.ports(shape.rail).for_each(|port| port.black_hole());
    refuses();
    assert_eq!(cluster.drained(), [""; 0]);

    ["n1", "n3"].iter().for_each(|node| cluster.port(node, shape.rail).repair());
    refuses();
    cluster.assert_only_drained("n2|FC:rail");
    assert!(cluster.drained()[0].contains(&format!(" dead {}: ", shape.rail)), "{:?}", cluster.drained());
}

for_each_site!(drains_only_a_faulty_node);

/// Such a node looks like one with a dead port, except to the witnesses' subnet manager.
#[test]
fn a_node_whose_only_rail_is_on_another_infiniband_fabric_is_not_drained() {
    let cluster = Native::start(3, "", Site::named("cpu-cluster"));
    cluster.configure("");
    cluster.port("n2", "mlx5_0").move_to_another_fabric();
    cluster.user("srun -N3 --fabric-check true").exits(69).says("may be on a separate fabric");
    assert_eq!(cluster.drained(), [""; 0]);
}

#[test]
fn without_libibumad_a_node_with_one_infiniband_rail_is_only_annotated() {
    let cluster = Native::start(3, "", Site::named("cpu-cluster"));
    cluster.configure("");
    cluster.everywhere("rm /usr/lib/x86_64-linux-gnu/libibumad.so.3*");
    cluster.port("n2", "mlx5_0").black_hole();
    cluster.user("srun -N3 --fabric-check true").exits(69).says("may be on a separate fabric");
    assert_eq!(cluster.drained(), [""; 0]);
}
