//! `fabric-check run`, with no plugin, and on nodes that lack a library.

use crate::support::*;

fn passes_under(cluster: &Native, launcher: &str) {
    let output = cluster.user(&format!("{launcher} fabric-check run --json"));
    assert_eq!(json(&output.exits(0).stdout)["verdict"], "pass");
    assert_eq!(output.stderr.matches(PASS).count(), 1, "{output:#?}");
}

#[test]
fn run_works_alone_and_under_mpirun() {
    let cluster = three_nodes();
    cluster.user("fabric-check run").exits(0).says("1 node x 2 rails ok by loopback");
    passes_under(&cluster, "salloc --quiet -N3 -n4 mpirun --bind-to none");
    cluster.user("srun -N2 --mpi=none fabric-check run").exits(75).says("give srun --mpi=pmix");
}

#[test]
fn over_pmix_run_works_under_srun() {
    let cluster = three_nodes();
    passes_under(&cluster, "srun -N3 -n5 --mpi=pmix");
    // By this name the tasks know that they need no last fence.
    cluster.user("srun --mpi=pmix printenv PMIX_NAMESPACE").prints("slurm.pmix.");
}

#[test]
fn run_blames_and_never_drains() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n3", 1);
    let report = json(&cluster.user(RUN).exits(69).stdout);
    assert_eq!(findings(&report, &["code", "owner", "node", "rail"]), ["rail-unreachable node n3 1"]);
    cluster.assert_nodes_untouched();
}

#[test]
fn the_program_starts_without_libpmix_and_says_what_to_do() {
    let cluster = three_nodes();
    let hide = "for library in /usr/lib/x86_64-linux-gnu/{,pmix2/lib/}libpmix.so.2; do mount --bind /dev/null $library; done";
    let script = "fabric-check run 2>&1; PMIX_NAMESPACE=x fabric-check run 2>&1 || echo $?";
    let output = cluster.root("n1", &format!("unshare --mount bash -ec '{hide}; {script}'"));
    assert!(
        output.contains("ok by loopback") && output.contains("install PMIx") && output.ends_with("75"),
        "{output}"
    );
}
