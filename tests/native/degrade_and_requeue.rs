//! `degrade` and `requeue`.

use serde_json::json;

use crate::harness::suite;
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
fn the_commands_own_list_chooses_the_ports_and_cannot_undo_degrade() {
    let cluster = three_nodes();
    cluster.configure(&format!("{KNOWN_RAILS}\n[drain]\naction = \"report\""));
    cluster.fault("port-down", "n2", 1);
    let degrade = "srun -N3 --fabric-check=degrade";
    let output = cluster.user(&format!("{degrade} env NCCL_IB_HCA=rxe printenv NCCL_IB_HCA"));
    // Slurm lets a plugin put a command in front of a task's from 23.11.
    if suite() == "bookworm" {
        output.exits(69).says("the command would give NCCL the failed rail back");
    } else {
        assert_eq!(output.exits(0).sorted_lines(), ["=rxe0:1"; 3]);
    }
    cluster
        .everywhere("printf '#!/bin/sh\\nexport NCCL_IB_HCA=rxe\\n' | install /dev/stdin /tmp/layer/run.sh");
    cluster
        .user(&format!("{degrade} --chdir=/tmp/layer ./run.sh"))
        .exits(69)
        .says("cannot degrade, step not started: ./run.sh would give NCCL the failed rail back");

    cluster.configure("[drain]\naction = \"report\"");
    let step = |list| cluster.user(&format!("NCCL_IB_HCA=rxe1 srun -N3 --fabric-check env {list} true"));
    step("NCCL_IB_HCA=rxe0").exits(0).says("not tested: 1 rail that the job does not select");
    step("A=b").exits(69);
}

#[test]
fn degrade_keeps_nvshmems_other_ranks_on_their_nics_and_outranks_its_file() {
    let cluster = start(3, "", Site::named("hgx-h100"));
    cluster.configure("[drain]\naction = \"report\"");
    cluster.user("srun -N3 --fabric-check true").exits(0);
    cluster.everywhere("echo NVSHMEM_HCA_LIST=^mlx5_1,mlx5_2,mlx5_7,mlx5_8 >/etc/nvshmem.conf");
    let assert_maps = |mapping: &str| {
        let show = "bash -c 'grep HCA_ $NVSHMEM_CONF_FILE'";
        let output = cluster.user(&format!("srun -N3 --gpus-per-node=8 --fabric-check=degrade {show}"));
        output.exits(0).says("NVSHMEM will take one NIC for each local rank");
        let mapping = format!("NVSHMEM_HCA_PE_MAPPING={mapping}");
        assert_eq!(output.sorted_lines(), [["NVSHMEM_HCA_LIST="; 3], [mapping.as_str(); 3]].concat());
    };
    cluster.port("n2", "mlx5_4").black_hole();
    assert_maps("mlx5_0:1:1,mlx5_3:1:1,mlx5_5:1:2,mlx5_6:1:1,mlx5_9:1:1,mlx5_10:1:1,mlx5_11:1:1");
    cluster.port("n3", "mlx5_11").take_down();
    assert_maps("mlx5_0:1:1,mlx5_3:1:1,mlx5_5:1:2,mlx5_6:1:1,mlx5_9:1:1,mlx5_10:1:2");
}

/// The image, `--cleanenv` and `--env` each try to give the rail back.
#[test]
#[ignore = "`make long-test` runs it"]
fn degrade_holds_inside_apptainer_since_24_11() {
    let cluster =
        start_with(3, "", Site::named("lab"), Extras { software: &["apptainer"], ..Extras::default() });
    cluster.configure(&format!("{KNOWN_RAILS}\n[drain]\naction = \"report\""));
    // Apptainer binds these files into each container, and the nodes lack them.
    cluster.everywhere("rm -f /etc/localtime; touch /dev/tty /etc/localtime");
    cluster.everywhere(
        "mkdir -p /tmp/image/{.singularity.d/env,dev,etc,proc,sys,tmp}; cd /tmp/image; touch etc/{passwd,group}
         for program in /bin/{sh,bash} /usr/bin/{env,printenv}; do
             cp --parents --dereference $program $(ldd $program | grep -o '/[^ ]*') .; done
         touch .singularity.d/env/99-base.sh
         echo export NCCL_IB_HCA=rxe >.singularity.d/env/90-environment.sh",
    );
    let step = |flag: &str, options: &str| {
        let command = format!("apptainer --quiet exec {options} /tmp/image printenv NCCL_IB_HCA");
        cluster.user(&format!("cd /tmp; NCCL_IB_HCA=rxe0,rxe1 srun -N3 {flag} {command}"))
    };
    assert_eq!(step("", "").exits(0).sorted_lines(), ["rxe"; 3]);
    cluster.fault("port-down", "n2", 1);
    let assert_holds =
        |output: Output| assert_eq!(output.exits(0).sorted_lines(), ["=rxe0:1"; 3], "{output:#?}");
    // Here the command does not show that it starts Apptainer.
    let hidden = "bash -c 'cd /; apptainer --quiet exec --cleanenv /tmp/image printenv NCCL_IB_HCA'";
    assert_holds(cluster.user(&format!("srun -N3 --fabric-check=degrade {hidden}")));
    cluster.everywhere("cd /tmp/image/.singularity.d/env; cp 90-environment.sh 99-last.sh");
    for options in ["", "--cleanenv", "--env NCCL_IB_HCA=rxe0,rxe1"] {
        assert_holds(step("--fabric-check=degrade", options));
    }
    cluster.everywhere("echo NVSHMEM_HCA_LIST=rxe0,rxe1 >/tmp/image/etc/nvshmem.conf");
    step("--fabric-check=degrade", "").exits(69).says("/etc/nvshmem.conf in the container outranks");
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
