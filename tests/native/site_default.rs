//! A site that turns the check on for its users, a part at a time.

use crate::jobs::BatchJob;
use crate::support::*;

#[test]
fn the_default_covers_only_the_partitions_accounts_and_sizes_that_the_site_names() {
    let cluster = start(3, "PartitionName=other Nodes=ALL State=UP", Site::named("lab"));
    cluster.configure(
        "[steps]\ndefault = \"quick\"\npartitions = [\"lab\"]\naccounts = [\"Vision\"]\nmin_nodes = 3",
    );
    for (options, is_covered) in [
        ("-N3 -A vision", true),
        ("-N3 -A vision -p other", false),
        ("-N3 -A speech", false),
        ("-N3", false),
        ("-N2 -A vision", false),
        ("-N3 -A vision --fabric-check=off", false),
        ("-N3 -p other --fabric-check", true),
    ] {
        let outputs = [
            BatchJob::run(&cluster, options, "true").completed().output.clone(),
            cluster.user(&format!("srun {options} true")).exits(0).stderr.clone(),
            cluster.user(&format!("salloc --quiet {options} srun true")).exits(0).stderr.clone(),
        ];
        for output in outputs {
            assert!(
                if is_covered { output.contains(PASS) } else { output.is_empty() },
                "{options}: {output}"
            );
        }
    }
}

#[test]
fn the_default_leaves_a_batch_job_of_one_node_alone() {
    let cluster = three_nodes();
    cluster.configure("[steps]\ndefault = \"quick\"");
    assert_eq!(BatchJob::run(&cluster, "-N1", "srun true").completed().output, "");
}

#[test]
fn the_first_stage_of_the_roll_out_sees_a_dead_rail_and_refuses_nothing() {
    let manual = include_str!("../../docs/rolling-out.md");
    let first_stage = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let cluster = start(3, "PartitionName=gpu Nodes=ALL Default=YES State=UP", Site::named("lab"));
    cluster.configure(first_stage);
    cluster.fault("black-hole", "n2", 1);
    for flag in ["", REPORT] {
        BatchJob::run(&cluster, &format!("-N3 {flag}"), "srun true").completed().shows("n2 rail 1 (rxe1)");
        cluster.user(&format!("srun -N3 {flag} {APP}")).exits(0).says("n2 rail 1 (rxe1)");
        assert_eq!(cluster.started(), 3);
    }
    assert_eq!(cluster.report()["verdict"], "fail");
    assert_eq!(cluster.drained(), [""; 0]);
}
