//! `degrade` and `requeue`.

use serde_json::json;

use crate::support::*;

#[test]
fn degrade_withdraws_the_rail_on_every_node_within_the_users_selection() {
    let cluster = three_nodes();
    swap_names(&cluster, "n3");
    cluster.configure("[rails]\nexpect = [\"rxe0\", \"rxe1\"]");
    cluster.fault("port-down", "n2", 1);
    let job = cluster.allocate();
    let degrade = format!("srun --jobid={job} -N3 --fabric-check=degrade");
    let show = "bash -c 'echo $HOSTNAME $NCCL_IB_HCA $UCX_NET_DEVICES $NVSHMEM_HCA_LIST'";
    let output = cluster
        .user(&format!("NCCL_IB_HCA=rxe UCX_NET_DEVICES=mgmt,rxe0:1,rxe1:1 {degrade} {REPORT} {show}"));
    output.exits(0).says("FAILED, starting the step without rail 1").says("n2 drained");
    let expected =
        ["n1 =rxe0:1 rxe0:1,mgmt rxe0:1", "n2 =rxe0:1 rxe0:1,mgmt rxe0:1", "n3 =rxe1:1 rxe1:1,mgmt rxe1:1"];
    assert_eq!(output.sorted_lines(), expected);
    let report = cluster.report();
    assert_eq!([&report["decision"], &report["withdrawn_rails"]], [&json!("degrade"), &json!([1])]);
    cluster.assert_only_drained("n2|FC:rail1 link down");

    // This selection leaves only n3 without a rail, and only the tasks can see it.
    let output = cluster.user(&format!("{degrade} --export=ALL,NCCL_IB_HCA==rxe0 {APP}"));
    output
        .exits(69)
        .says("cannot degrade, step not started: n3 would keep 0 of the rails within NCCL_IB_HCA");
    cluster.configure("[rails]\nexpect = [\"rxe0\", \"rxe1\"]\n[steps]\nmin_rails = 2");
    cluster
        .user(&format!("{degrade} {APP}"))
        .exits(69)
        .says("FAILED, step not started")
        .says("steps.min_rails is 2");
    assert_eq!(cluster.started(), 0);
}

#[test]
fn a_requeued_job_runs_elsewhere_a_bounded_number_of_times() {
    let cluster = three_nodes();
    cluster.configure("[rails]\nexpect = [\"rxe1\"]\n[steps]\nmax_requeues = 1");
    ["n2", "n3"].iter().for_each(|node| cluster.fault("port-down", node, 1));
    // Slurm holds a requeued job back until its old credentials have expired. It may start sooner, but not in the
    // second in which they were revoked: slurmd would take the new one for revoked too.
    let wait = "while state=$(squeue --noheader --jobs=$job --format=%r); [ \"$state\" ]; do \
                [ \"$state\" != BeginTime ] || { sleep 1; scontrol update JobId=$job StartTime=now; }; \
                sleep 0.5; done";
    let script = "echo run on $SLURM_JOB_NODELIST; srun --fabric-check=requeue true; echo status $?";
    let submit =
        format!("sbatch --parsable -N2 --requeue --open-mode=append -o /tmp/layer/out --wrap='{script}'");
    let output = cluster.user(&format!("job=$({submit}); {wait}; cat /tmp/layer/out"));
    let runs: Vec<_> = output.stdout.split("run on ").skip(1).collect();
    let [first, second] = runs[..] else { panic!("{output:#?}") };
    assert!(first.starts_with("n[1-2]") && first.contains("FAILED, requeueing the job"), "{first}");
    assert!(!first.contains("srun: error") && !first.contains("credential"), "{first}");
    assert!(
        second.starts_with("n[1,3]") && second.contains("not requeued: it has been restarted 1 time"),
        "{second}"
    );
    assert!(second.contains("status 69") && cluster.drained().len() == 2, "{second}");
}
