//! At every site, a dead rail on one node drains that node alone, and the same rail dead everywhere drains none.

use crate::sites::{Shape, for_each_site};
use crate::support::*;

fn drains_only_a_faulty_node(shape: &Shape) {
    let mut site = Site::named(shape.name);
    // With one rail and InfiniBand's default subnet prefix, only Slurm can show that the nodes share a fabric.
    if site.nodes_per_leaf.is_some() || shape.name == "cpu-cluster" {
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
