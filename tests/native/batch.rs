//! `sbatch --fabric-check`: the whole allocation is checked before the script starts.

use crate::jobs::BatchJob;
use crate::support::*;

const REUSED: &str = "reusing the check of the job";

#[test]
fn a_script_that_never_calls_srun_starts_after_a_pass_of_all_its_nodes() {
    let cluster = three_nodes();
    let script = "#SBATCH --fabric-check=strict\n#SBATCH --fabric-check-report=report.%j.%s.json\necho started; exit 3";
    let job = BatchJob::submit(&cluster, "-N3 --gres=gpu:2 --chdir=/tmp/layer", script);
    let path = format!("/tmp/layer/report.{}.batch.json", job.id);
    let ended = job.finish();
    let lines: Vec<_> = ended.output.lines().collect();
    assert!(matches!(lines[..], [verdict, "started"] if verdict.starts_with(PASS)), "{ended:#?}");
    assert_eq!((&*ended.state, &*ended.admin_comment), ("FAILED 3:0", ""));
    let report = json(&cluster.root("n1", &format!("cat {path}")));
    assert_fits_the_schema(&report);
    assert!(report["subject"] == "job" && report["step"].is_null(), "{report}");
    assert_eq!(rails(&report, &["/gpu/status"]), ["pass"; 6]);
    cluster.assert_nothing_left();
    cluster.assert_nodes_untouched();
}

#[test]
fn a_dead_rail_on_any_node_fails_the_job_before_its_script() {
    for node in NODES {
        let cluster = three_nodes();
        cluster.fault("black-hole", node, 1);
        let ended = BatchJob::run(&cluster, "-N3 --fabric-check", APP);
        ended.was_refused().shows(&format!("{node} rail 1 (rxe1)")).shows(&format!("{node} drained"));
        assert!(!ended.output.contains("srun:") && !ended.output.contains("slurmstepd"), "{ended:#?}");
        assert_eq!(ended.admin_comment, format!("FC:refused {node} rail1 rail-unreachable"));
        assert_eq!(cluster.started(), 0);
        cluster.assert_only_drained(&format!("{node}|FC:rail1 dead"));
    }
}

#[test]
fn a_refusal_holds_back_the_jobs_that_depend_on_it_and_replaces_nobodys_text() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n3", 0);
    let first = BatchJob::submit(&cluster, "-N3 --hold --comment='my run' --fabric-check", APP);
    let next = BatchJob::submit(&cluster, &format!("--dependency=afterok:{}", first.id), APP);
    let id = first.id.clone();
    cluster
        .root("n1", &format!("scontrol update JobId={id} AdminComment='ticket 12'; scontrol release {id}"));
    assert_eq!(first.finish().was_refused().admin_comment, "ticket 12 FC:refused n3 rail0 rail-unreachable");
    cluster.user(&format!("scontrol show job {id}")).prints("Comment=my run");
    next.until("[[ $(squeue --noheader --jobs=$job --format=%r) == DependencyNeverSatisfied ]]");
    assert_eq!(cluster.started(), 0);
}

#[test]
fn steps_on_any_of_the_nodes_reuse_the_pass() {
    let cluster = three_nodes();
    let script = "export NCCL_DEBUG=INFO; srun true; srun -N2 -w n2,n3 true; srun -N1 --gres=none true
                  for node in n1 n2 n3; do srun -N1 -n1 -w $node true & done; wait";
    let ended = BatchJob::run(&cluster, "-N3 --gres=gpu:2 --fabric-check=strict", script);
    ended.completed().shows_times(PASS, 7).shows_times(REUSED, 6).shows_times("loopback", 0);
}

#[test]
fn a_job_of_whole_nodes_is_checked_with_the_gpus_that_it_has_not_asked_for() {
    let cluster = three_nodes();
    let script = "srun --gpus-per-node=2 true; srun true";
    let ended = BatchJob::run(&cluster, "-N3 --exclusive --fabric-check=strict", script);
    ended.completed().shows_times("GPU memory", 3).shows_times(REUSED, 2);
}

#[test]
fn a_step_that_needs_more_than_the_job_had_tested_has_a_check_of_its_own() {
    let cluster = three_nodes();
    let script = "srun --fabric-check=full true; NCCL_IB_TC=4 srun true; NCCL_IB_TC=4 srun -N1 true
                  srun --network=no_vni true; unset NCCL_IB_HCA; srun true";
    let job =
        BatchJob::submit_after(&cluster, "export NCCL_IB_HCA=rxe0", "-N3 --fabric-check=strict", script);
    job.finish()
        .completed()
        .shows_times("with all rails busy", 5)
        .shows("one rail at a time")
        .shows_times("reusing", 0);
}

#[test]
fn a_step_with_too_little_locked_memory_is_refused_after_the_jobs_pass() {
    let cluster = three_nodes();
    let script = "srun true; echo first $?; ulimit -S -l hard; srun true; echo second $?";
    let ended = BatchJob::submit_after(&cluster, "ulimit -S -l 16", "-N3 --fabric-check", script).finish();
    ended.shows("[memlock-limit]").shows("first 69").shows("second 0");
}

#[test]
fn the_job_is_checked_with_the_ports_and_addresses_that_its_script_exports() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n2", 1);
    let script = "export NCCL_IB_HCA=rxe0\nexport NCCL_IB_TC=4\nsrun true";
    let ended = BatchJob::run(&cluster, "-N3 --fabric-check=strict", script);
    ended.completed().shows_times("3 nodes x 1 rail ok", 2).shows(REUSED);
}

#[test]
fn a_setting_that_the_script_may_still_correct_does_not_refuse_the_job() {
    let cluster = three_nodes();
    let script = "srun true; echo first $?; unset NCCL_IB_GID_INDEX; srun true";
    let ended = BatchJob::submit_after(&cluster, "export NCCL_IB_GID_INDEX=77", "-N3 --fabric-check", script)
        .finish();
    ended
        .shows("inconclusive, starting the job anyway")
        .shows("[address-setting]")
        .shows("first 69")
        .shows(PASS);
    assert_eq!(ended.state, "COMPLETED 0:0");
}

#[test]
fn a_job_that_the_script_submits_has_neither_its_words_nor_its_report() {
    let cluster = three_nodes();
    let script = "sbatch --quiet --wait -o /tmp/layer/child --wrap='srun echo child'; cat /tmp/layer/child";
    let ended = BatchJob::run(&cluster, &format!("-N3 --fabric-check=strict {REPORT}"), script);
    ended.completed().shows("child").shows_times("fabric-check:", 1);
    assert_eq!(cluster.report()["job"], 1);
}

#[test]
fn the_doctor_examines_each_new_program_on_every_node() {
    let cluster = three_nodes();
    cluster.everywhere("cp /usr/bin/jq /tmp/layer/; mkdir /tmp/layer/lib");
    cluster.root("n3", "touch /tmp/layer/lib/libjq.so.1");
    let script = "export LD_LIBRARY_PATH=/tmp/layer/lib; srun true; srun /tmp/layer/jq -n 1; echo status $?";
    let ended = BatchJob::run(&cluster, "-N3 --fabric-check", script);
    ended.shows(REUSED).shows("n3: /tmp/layer/lib/libjq.so.1 is damaged").shows("status 69");
    ended.shows("FAILED, step not started").shows_times("job not started", 0);
    assert!(ended.admin_comment.starts_with("FC:refused step"), "{ended:#?}");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_link_that_goes_down_after_the_jobs_pass_refuses_the_next_step() {
    let cluster = three_nodes();
    cluster.user("mkfifo /tmp/layer/go").exits(0);
    let job = BatchJob::submit(&cluster, "-N3 --fabric-check", &format!("read </tmp/layer/go; srun {APP}"));
    job.until("grep -qs ' ok' /tmp/layer/out.$job");
    cluster.fault("port-down", "n2", 1);
    cluster.user("echo >/tmp/layer/go").exits(0);
    job.finish().shows("FAILED, step not started").shows("n2 rail 1").shows_times(REUSED, 0);
    assert_eq!(cluster.started(), 0);
}

#[test]
fn warn_runs_the_script_and_its_steps_and_gives_the_cause_once() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n2", 1);
    let ended = BatchJob::run(&cluster, "-N3 --fabric-check=warn", &format!("srun {APP}; srun -N1 true"));
    ended.completed().shows("FAILED, starting the job").shows_times("n2 rail 1 (rxe1)", 1);
    assert_eq!(cluster.started(), 3);
}

#[test]
fn degrade_gives_the_script_and_each_of_its_tasks_the_list_of_its_own_node() {
    let cluster = three_nodes();
    swap_names(&cluster, "n3");
    cluster.configure(KNOWN_RAILS);
    cluster.fault("port-down", "n2", 1);
    let script = "echo script $NCCL_IB_HCA; srun bash -c 'echo task $SLURMD_NODENAME $NCCL_IB_HCA'";
    let ended =
        BatchJob::submit_after(&cluster, "export NCCL_IB_HCA=rxe", "-N3 --fabric-check=degrade", script)
            .finish();
    ended.completed().shows("FAILED, starting the job without rail 1");
    for line in ["script =rxe0:1\n", "task n1 =rxe0:1\n", "task n2 =rxe0:1\n", "task n3 =rxe1:1\n"] {
        assert!(format!("{}\n", ended.output).contains(line), "no {line:?} in {ended:#?}");
    }
}

#[test]
fn requeue_runs_the_script_once_and_on_sound_nodes() {
    let cluster = four_nodes();
    cluster.fault("black-hole", "n2", 1);
    let options = "-N3 --requeue --open-mode=append --fabric-check=requeue";
    let job = BatchJob::submit(&cluster, options, "echo ran on $SLURM_JOB_NODELIST");
    job.until("[[ $(squeue --noheader --jobs=$job --format='%T %r') == 'PENDING BeginTime' ]]");
    // slurmd would take a credential from the second of the requeue for revoked.
    cluster.user(&format!("sleep 1; scontrol update JobId={} StartTime=now", job.id)).exits(0);
    let ended = job.finish();
    ended.completed().shows("FAILED, requeueing the job").shows_times("ran on", 1).shows("ran on n[1,3-4]");
    cluster.assert_only_drained("n2|FC:rail1 dead");
}

/// Slurm drains a node on which a batch step fails to start.
#[test]
fn a_broken_installation_refuses_only_a_strict_job_and_drains_nothing() {
    for damage in [
        format!("echo 'timeout = soon' >{CONFIG}"),
        "rm /usr/bin/fabric-check".into(),
        "printf '#!/bin/sh\\nkill -SEGV $$' >/tmp/crash; install /tmp/crash /usr/bin/fabric-check".into(),
        "rm /usr/bin/srun".into(),
    ] {
        let cluster = three_nodes();
        cluster.root("n1", &damage);
        BatchJob::run(&cluster, "-N3 --fabric-check", "echo ran")
            .completed()
            .shows("inconclusive")
            .shows("ran");
        BatchJob::run(&cluster, "-N3 --fabric-check=strict", APP).was_refused().shows("inconclusive");
        assert_eq!(cluster.started(), 0, "{damage}");
        cluster.assert_nodes_untouched();
    }
}

#[test]
fn the_script_finds_its_process_as_it_would_without_the_check() {
    let cluster = three_nodes();
    // A shell blocks every signal while it forks, so its own mask is read from the child that inherits it.
    let script = "cat; ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -a; umask; pwd; \
                  env | cut -d= -f1 | grep -vE 'SPANK_OPTION_fabric_check|^SLURM_FABRIC_CHECK_TMPDIR' | sort";
    cluster.user("echo input >/tmp/layer/in").exits(0);
    let [plain, checked] = ["", "--fabric-check=strict"]
        .map(|flag| BatchJob::run(&cluster, &format!("-N3 --input=/tmp/layer/in {flag}"), script).output);
    let (verdict, rest) = checked.split_once('\n').unwrap();
    assert!(verdict.starts_with(PASS) && rest.starts_with("input\n"), "{checked}");
    assert_eq!(rest, plain);
}

#[test]
fn sbatchs_options_do_not_keep_the_check_from_any_node() {
    let cluster = three_nodes();
    for options in [
        "--export=NONE",
        "--export=NIL",
        "--export=HOME,PATH",
        "--ntasks-per-node=2 --cpus-per-task=2 --mem-per-cpu=256",
        "--ntasks=7 --mem=500",
        "--ntasks=3 --gpus-per-task=1",
        "--gpus=4",
        "--ntasks-per-gpu=1 --gpus=6",
        "--exclusive --mem=0 --hint=nomultithread",
        "--chdir=/absent",
    ] {
        BatchJob::run(&cluster, &format!("-N3 {options} --fabric-check=strict"), "true")
            .completed()
            .shows(PASS);
    }
}

#[test]
fn a_job_that_is_cancelled_during_its_check_never_starts() {
    let cluster = three_nodes();
    let paused = cluster.await_ports_in_use("n2");
    let job = BatchJob::submit_after(&cluster, &format!("export {LAYER}"), "-N3 --fabric-check=warn", APP);
    paused.finish().exits(0);
    cluster.user(&format!("scancel {}", job.id)).exits(0);
    let ended = job.finish();
    assert!(ended.state.starts_with("CANCELLED") && ended.admin_comment.is_empty(), "{ended:#?}");
    assert_eq!(cluster.started(), 0);
    cluster.assert_nothing_left();
    cluster.assert_nodes_untouched();
}

#[test]
fn a_heterogeneous_job_is_checked_as_a_whole() {
    let cluster = three_nodes();
    let script =
        "#SBATCH -w n1 --fabric-check=strict\n#SBATCH hetjob\n#SBATCH -N2 -w n[2-3]\nsrun --het-group=1 true";
    BatchJob::run(&cluster, "", script).completed().shows_times(PASS, 2).shows(REUSED);
    cluster.fault("black-hole", "n3", 1);
    let ended = BatchJob::run(&cluster, "", script);
    assert_eq!(ended.was_refused().shows("n3 rail 1").admin_comment, "FC:refused n3 rail1 rail-unreachable");
}

#[test]
fn only_the_refused_task_of_an_array_gets_the_note() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n2", 1);
    // The last task has the array's own id.
    let job = BatchJob::submit(&cluster, "-N3 --array=1-2 --hold --fabric-check", APP);
    cluster.user(&format!("scontrol release {}_2", job.id)).exits(0);
    job.until("[[ $(squeue --noheader --states=failed) ]]");
    let listing = "squeue --noheader --array --states=all --Format='ArrayTaskID: ,admin_comment:' | sort";
    assert_eq!(cluster.root("n1", listing), "1 (null)\n2 FC:refused n2 rail1 rail-unreachable");
}
