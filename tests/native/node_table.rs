//! How often the controller has to send its whole node table, as sdiag counts it.

use crate::support::*;

/// With `PrivateData=nodes`, every request for nodes that the controller counts is one of root's.
fn with_private_nodes() -> Native {
    start(4, "PrivateData=nodes", without_gpus())
}

/// The requests for the whole table, and those for one node, that `work` causes.
fn requests(cluster: &Native, work: impl FnOnce()) -> [u32; 2] {
    let counts = || {
        let shown = cluster.root("n1", "sdiag");
        ["REQUEST_NODE_INFO", "REQUEST_NODE_INFO_SINGLE"].map(|request| {
            let line = shown.lines().find(|line| line.split_whitespace().next() == Some(request));
            let count =
                line.and_then(|line| line.split_whitespace().find_map(|word| word.strip_prefix("count:")));
            count.map_or(0, |count| count.parse::<u32>().unwrap())
        })
    };
    let before = counts();
    work();
    let after = counts();
    [after[0] - before[0], after[1] - before[1]]
}

#[test]
fn only_a_warden_that_drains_fetches_the_node_table() {
    let cluster = with_private_nodes();
    let step =
        |status, text| requests(&cluster, || _ = cluster.user(&check("quick")).exits(status).says(text));
    assert_eq!(requests(&cluster, || _ = cluster.root("n1", "scontrol show node n2")), [1, 0]);

    cluster.fault("port-down", "n2", 1);
    assert_eq!(step(69, "n2 annotated"), [0, 1]);
    cluster.bring_up("n2", 1);
    assert_eq!(step(0, "2 rails ok"), [0, 1]);
    cluster.assert_nodes_untouched();
    assert_eq!(step(0, "2 rails ok"), [0, 0]);

    // A dead switch makes every warden write a comment at once.
    cluster.ports("rxe0").for_each(|port| port.take_down());
    assert_eq!(step(69, "n[1-4] annotated"), [0, 4]);
    cluster.ports("rxe0").for_each(|port| port.bring_up());
    assert_eq!(step(0, "2 rails ok"), [0, 4]);

    // The caps need every node's reason, before the drain and after it.
    cluster.fault("black-hole", "n2", 1);
    assert_eq!(step(69, "n2 drained"), [2, 1]);
}

#[test]
fn the_timers_of_nodes_that_have_booted_without_their_files_fetch_no_node_table() {
    let cluster = with_private_nodes();
    let [tables, single] = requests(&cluster, || _ = cluster.everywhere("fabric-check recheck --if-due"));
    assert_eq!((tables, single), (0, 12));
}

#[test]
fn a_reason_and_a_comment_are_respected_wherever_the_node_is() {
    let hidden = "PartitionName=hidden Nodes=n[2-3] Hidden=YES State=UP";
    let cluster = start(4, hidden, without_gpus());
    let recheck = |node: &str| cluster.as_root("n1", &format!("fabric-check recheck {node}"));
    let dead = "FC:rail1 dead rxe1: no answer (job 7)";
    let drain = |reason: &str| {
        cluster.root("n1", &format!("scontrol update NodeName=n2 State=DRAIN Reason=$'{reason}'"))
    };

    drain("none");
    recheck("n2").exits(69).prints("the reason is someone else's: none");
    drain(&format!("{dead}\\nkeep it out"));
    let output = recheck("n2");
    output.exits(69).prints("the reason is someone else's").prints("keep it out");

    // sinfo does not show a node that is in no partition.
    drain("fans");
    cluster
        .root("n1", "scontrol update PartitionName=lab Nodes=n[1,3-4]; scontrol delete PartitionName=hidden");
    recheck("n2").exits(69).prints("the reason is someone else's: fans");

    // selftest writes back the comment that it has read.
    let comment = "scontrol show node n3 | sed -n '/Comment=/,$p'";
    cluster.root("n1", "scontrol update NodeName=n3 Comment=$' rack|4\\n\\nticket 12 '");
    let before = cluster.root("n1", comment);
    cluster.as_root("n3", "fabric-check selftest").prints("root may drain n3");
    assert!(before.ends_with("ticket 12") && cluster.root("n1", comment) == before, "{before}");
}
