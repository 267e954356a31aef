//! Steps of many nodes. All of them share this machine's cores, so the deadlines are long.

use crate::support::*;

fn large(nodes: usize, slurm_lines: &str, settings: &str) -> Native {
    let site = Site { nodes_per_leaf: Some(16), ..Site::named("cpu-cluster") };
    let cluster = start(nodes, &format!("AuthInfo=cred_expire=600\nMessageTimeout=100\n{slurm_lines}"), site);
    cluster.configure(&format!("timeout = \"270s\"\n{settings}"));
    cluster
}

fn passes_and_then_drains_the_one_faulty_node(cluster: &Native) {
    let nodes = cluster.nodes().len();
    let step = format!("srun -N{nodes} --fabric-check=strict {REPORT} {APP}");
    cluster.user(&step).exits(0).says(&format!("fabric-check: {nodes} nodes x 1 rail ok"));
    assert_eq!(rails(&cluster.report(), &["/host/status"]), vec!["pass"; nodes]);
    assert_eq!(cluster.started(), nodes);
    cluster.assert_nodes_untouched();

    cluster.port("n40", "mlx5_0").black_hole();
    cluster.user(&step).exits(69).says("done  n40 drained");
    assert_eq!((named(cluster), cluster.started()), (vec!["n40 0 rail-unreachable node".into()], 0));
    cluster.assert_only_drained("n40|FC:rail0 dead mlx5_0: ");
}

#[test]
#[ignore = "`make long-test` runs it"]
fn over_pmix_a_step_of_128_nodes_uses_the_tree_fence() {
    let cluster = large(128, "TreeWidth=16", "");
    let logged = "FABRIC_CHECK_LOG=debug srun -N128 --fabric-check=strict true 2>&1 | grep SLURM_PMIX_FENCE";
    cluster.user(logged).prints("SLURM_PMIX_FENCE=\"tree\"");
    passes_and_then_drains_the_one_faulty_node(&cluster);
}

#[test]
#[ignore = "`make long-test` runs it"]
fn over_pmi2_a_step_of_64_nodes() {
    passes_and_then_drains_the_one_faulty_node(&large(64, "", "exchange = \"pmi2\""));
}

#[test]
#[ignore = "`make long-test` runs it"]
fn a_dead_leaf_of_16_nodes_among_64_drains_nobody() {
    let cluster = large(64, "", "");
    cluster.ports("mlx5_0").skip(16).take(16).for_each(|port| port.black_hole());
    cluster.user(&format!("srun -N64 --fabric-check {REPORT} {APP}")).exits(69);
    assert_eq!(named_in_groups(&cluster), ["n[17-32] 0 rail-unreachable fabric"]);
    assert_eq!((cluster.drained().len(), cluster.started()), (0, 0));
}
