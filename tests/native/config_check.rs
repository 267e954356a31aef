//! `config check` compares a file's names with Slurm's nodes, and with the ports of the node that it runs on.

use crate::support::*;

#[test]
fn names_that_match_nothing_in_the_cluster_get_a_warning() {
    let cluster = three_nodes();
    let check = |ports: &str, nodes: &str| {
        let text = format!("rails.expect = '{ports}'\n[[group]]\nnodes = '{nodes}'");
        cluster
            .user(&format!(r#"file=$(mktemp); echo "{text}" >$file; fabric-check config check $file 2>&1"#))
    };
    check("rxe0,rxe7", "n[1-2],n[01-03]")
        .exits(0)
        .prints("`rxe7` matches no port of n1, which has rxe0:1, rxe1:1")
        .prints("`n[01-03]` matches no node");
    let output = check("rxe0,rxe1", "n[1-9]");
    let text = &output.exits(0).prints("is valid").stdout;
    assert!(!text.contains("matches") && !text.contains("not checked"), "{text}");
}
