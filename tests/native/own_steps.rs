//! The check's own steps have what the user's step has, whatever the site has set in Slurm.

use crate::harness::suite;
use crate::jobs::BatchJob;
use crate::support::*;

const STRICT: &str = "srun -N3 --fabric-check=strict";

/// Gives the variables with which the probe on n2 was started for `step`, and Slurm's record of the probes' step.
fn describe_probe(cluster: &Native, step: &str) -> String {
    // The launcher names its own file to the other nodes, so n1 keeps the real program.
    let logging = r#"#!/bin/sh\n[ $1 != probe ] || { env; scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID; } >/tmp/layer/variables
        exec /usr/bin/real "$@"\n"#;
    let replace = format!("mv fabric-check real; printf '{logging}' >fabric-check; chmod 755 fabric-check");
    cluster.root("n2", &format!("cd /usr/bin; [ -e real ] || {{ {replace}; }}"));
    cluster.user(step).exits(0).says(PASS);
    cluster.root("n2", "cat /tmp/layer/variables; rm /tmp/layer/variables") + "\n"
}

fn install_script(cluster: &Native, path: &str, script: &str) {
    cluster.everywhere(&format!("cat >{path} <<'END'\n{script}\nEND\nchmod 755 {path}"));
}

/// n3's `Prolog` takes longer than the whole `timeout`.
fn with_slow_prolog(seconds: u32, slurm_lines: &str) -> Native {
    let cluster = three_nodes();
    install_script(
        &cluster,
        "/etc/slurm/prolog",
        &format!("#!/bin/sh\n[ $SLURMD_NODENAME != n3 ] || /bin/sleep {seconds}"),
    );
    cluster.configure_slurm(&format!("Prolog=/etc/slurm/prolog\n{slurm_lines}"));
    cluster.configure("timeout = \"20s\"");
    cluster
}

#[test]
fn the_clock_of_a_step_starts_after_a_slow_prolog() {
    let cluster = with_slow_prolog(22, "");
    cluster.user(&format!("{STRICT} true")).exits(0).says(PASS);
}

#[test]
fn the_clock_of_a_batch_job_starts_after_a_slow_prolog() {
    let clusters =
        ["", "PrologFlags=Alloc", "PrologFlags=Alloc,NoHold"].map(|flags| with_slow_prolog(22, flags));
    for job in
        clusters.each_ref().map(|cluster| BatchJob::submit(cluster, "-N3 --fabric-check=strict", "true"))
    {
        job.finish().completed().shows(PASS);
    }
}

#[test]
fn a_prolog_that_outlasts_the_credential_is_named_and_the_step_still_runs() {
    let cluster = with_slow_prolog(24, "AuthInfo=cred_expire=40");
    let output = cluster.user(&format!("srun -N3 --fabric-check {APP}"));
    output.exits(0).says("no step had started on n3").says("Prolog may still be running");
    assert_eq!(cluster.started(), 3);
    cluster.assert_nodes_untouched();
}

#[test]
fn the_check_takes_none_of_the_ports_that_slurm_reserves_for_mpi() {
    let cluster = start(3, "MpiParams=ports=12000-12001", Site::named("lab"));
    let output = cluster.user(&format!("{STRICT} --resv-ports=2 printenv SLURM_STEP_RESV_PORTS"));
    assert_eq!(output.exits(0).says(PASS).sorted_lines(), ["12000-12001"; 3]);
}

#[test]
fn since_24_11_a_job_that_manages_its_own_steps_and_ports_is_checked() {
    let lines = "MpiParams=ports=12000-12999\nSlurmctldParameters=enable_stepmgr\nPrologFlags=Alloc,Contain";
    let cluster = start(3, lines, Site::named("lab"));
    cluster.user(&format!("{STRICT} true")).exits(0).says(PASS);
    BatchJob::run(&cluster, "-N3 --fabric-check=strict", "srun true").completed().shows_times(PASS, 2);
    cluster.fault("black-hole", "n2", 1);
    BatchJob::run(&cluster, "-N3 --fabric-check", "true").was_refused().shows("n2 drained");
}

#[test]
fn the_probes_hold_the_nics_that_the_step_holds_as_gres() {
    let cluster = three_nodes();
    cluster.everywhere("echo 'Name=nic File=/dev/infiniband/uverbs[0-1]' >>/etc/slurm/gres.conf");
    cluster.configure_slurm("GresTypes=gpu,nic\nNodeName=n[1-3] CPUs=4 RealMemory=1200 Gres=gpu:2,nic:2");
    for (step, nics) in [
        (format!("{STRICT} --gres=gpu:2,nic:2 true"), 2),
        (format!("{STRICT} --gres=nic:1 true"), 1),
        (format!("salloc --quiet -N3 --gres=gpu:2,nic:2 {STRICT} true"), 2),
        ("salloc --quiet -N3 --gres=gpu:2,nic:2 --fabric-check=strict true".into(), 2),
        ("salloc --quiet -N3 --exclusive --gres=gpu:1,nic:1 --fabric-check=strict true".into(), 2),
    ] {
        let probe = describe_probe(&cluster, &step);
        assert!(probe.contains(&format!("nic:{nics}\n")), "{step}: {probe}");
        assert_eq!(probe.contains("SLURM_STEP_GPUS=0,1\n"), step.contains("gpu:"), "{step}: {probe}");
    }
}

#[test]
fn a_job_of_whole_nodes_has_its_gpus_tested_if_it_has_any() {
    let without = start(3, "GresTypes=gpu", without_gpus());
    for (cluster, memory) in [(three_nodes(), "GPU memory"), (without, "host memory only")] {
        cluster.user(&format!("{STRICT} --exclusive true")).exits(0).says(PASS).says(memory);
        let output = cluster.user("salloc --quiet -N3 --exclusive --fabric-check=strict srun true");
        assert_eq!(output.exits(0).says("reusing").stderr.matches(memory).count(), 2, "{output:#?}");
    }
}

#[test]
fn gpus_that_only_some_of_a_jobs_whole_nodes_have_are_not_called_passed() {
    let cluster = three_nodes();
    cluster.root("n3", ": >/etc/slurm/gres.conf");
    cluster.everywhere("sed -i 's/^NodeName=n.1-3.\\(.*\\) Gres=gpu:2/NodeName=n[1-2]\\1 Gres=gpu:2\\nNodeName=n3\\1/' /etc/slurm/slurm.conf; lab-restart-slurm");
    cluster.wait_for_slurm();
    BatchJob::run(&cluster, "-N3 --exclusive --fabric-check=strict", "true")
        .was_refused()
        .shows("gave the check no GPU on n[1-");
}

#[test]
#[ignore = "later releases lack select/cons_res"]
fn only_22_05_without_cons_tres_the_probes_inherit_the_jobs_gpus() {
    let cluster = start(3, "SelectType=select/cons_res", Site::named("lab"));
    cluster.user(&format!("{STRICT} --gres=gpu:2 true")).exits(0).says("GPU memory");
    BatchJob::run(&cluster, "-N3 --gres=gpu:2 --fabric-check=strict", "true").completed().shows("GPU memory");
}

#[test]
fn the_probes_get_the_steps_network_and_no_container() {
    let cluster = three_nodes();
    let step =
        format!("PYXIS_CONTAINER_IMAGE=ubuntu salloc --quiet -N3 {STRICT} --network=no_vni,def_tles=0 true");
    let probe = describe_probe(&cluster, &step);
    assert!(probe.contains(" Network=no_vni,def_tles=0\n") && !probe.contains("PYXIS"), "{probe}");
}

/// `rule` is Lua that may return `slurm.ERROR` for srun's `options`.
fn with_cli_filter(cluster: &Native, rule: &str) {
    let filter = format!(
        "function slurm_cli_setup_defaults(options, early) return slurm.SUCCESS end
         function slurm_cli_post_submit(offset, job, step) return slurm.SUCCESS end
         function slurm_cli_pre_submit(options, offset) {rule} return slurm.SUCCESS end"
    );
    install_script(cluster, "/etc/slurm/cli_filter.lua", &filter);
    cluster.configure_slurm("CliFilterPlugins=lua,user_defaults");
}

#[test]
fn a_cli_filter_may_forbid_all_memory_and_a_user_may_have_a_default_output() {
    let cluster = three_nodes();
    let rule =
        "if tostring(options['mem']):find('^0') then slurm.log_error('no --mem=0'); return slurm.ERROR end";
    with_cli_filter(&cluster, rule);
    cluster.user("srun --mem=0 true").says("no --mem=0");
    cluster.as_root("n2", "fabric-check selftest").exits(0).prints("it allows the check's step");
    cluster
        .user("mkdir .slurm; printf 'srun:*:output=/tmp/layer/%%s.out\\nsrun:*:error=/dev/null\\n' >.slurm/defaults")
        .exits(0);
    cluster.user(&format!("{STRICT} hostname; cat /tmp/layer/0.out >&2")).says(PASS).says("n3");
    BatchJob::run(&cluster, "-N3 --fabric-check=strict", "srun true").completed().shows_times(PASS, 2);
}

#[test]
fn a_cli_filter_that_refuses_the_check_is_quoted_there_and_by_selftest() {
    let cluster = three_nodes();
    with_cli_filter(
        &cluster,
        "if options['overlap'] == 'set' then slurm.log_error('no overlap'); return slurm.ERROR end",
    );
    cluster.user(&format!("srun -N3 --fabric-check {APP}")).exits(0).says("inconclusive").says("no overlap");
    assert_eq!(cluster.started(), 3);
    cluster
        .as_root("n2", "fabric-check selftest")
        .exits(69)
        .prints("it refuses every check")
        .prints("no overlap");
}

#[test]
fn selftest_names_each_setting_that_makes_some_checks_inconclusive() {
    let cluster = three_nodes();
    cluster.as_root("n2", "fabric-check selftest").exits(0).prints("none is known to hinder a check");
    cluster.configure_slurm(
        "Prolog=/bin/true\nAuthInfo=cred_expire=20\nMaxStepCount=1\nSrunPortRange=60001-60008",
    );
    cluster.root("n2", "sed -i '1i optional /absent/spank_pyxis.so' /etc/slurm/plugstack.conf");
    let output = cluster.as_root("n2", "fabric-check selftest");
    for name in
        ["PrologFlags=Alloc", "cred_expire", "MaxStepCount=1", "SrunPortRange", "pyxis is loaded first"]
    {
        output.exits(0).prints(name);
    }
}

/// Slurm lets a plugin put a command in front of a task's from 23.11.
#[test]
fn a_task_prolog_cannot_give_a_withdrawn_rail_back_unnoticed() {
    let cluster = three_nodes();
    install_script(&cluster, "/etc/slurm/task-prolog", "#!/bin/sh\necho export NCCL_IB_HCA=rxe");
    cluster.configure_slurm("TaskProlog=/etc/slurm/task-prolog");
    cluster.configure("[drain]\naction = \"report\"");
    cluster.fault("black-hole", "n2", 1);
    let show = "--fabric-check=degrade printenv NCCL_IB_HCA";
    let in_container = cluster.user(&format!("PYXIS_CONTAINER_IMAGE=ubuntu srun -N3 {show}"));
    if suite() == "bookworm" {
        in_container.exits(69).says("the container's image could give the failed rail back");
    } else {
        assert_eq!(in_container.exits(0).sorted_lines(), ["=rxe0:1"; 3]);
    }
    let step = cluster.user(&format!("srun -N3 {show} 2>&1")).stdout;
    let script = BatchJob::run(&cluster, "-N3 --fabric-check=degrade", "printenv NCCL_IB_HCA").output;
    for output in [step, script] {
        let warns = output.contains("warning: a task prolog that sets NCCL_IB_HCA");
        let (has_rail, lacks_rail) = (output.contains("\nrxe"), output.contains("\n=rxe0:1"));
        let is_old = suite() == "bookworm";
        assert_eq!((warns, has_rail, lacks_rail), (is_old, is_old, !is_old), "{output}");
    }
}

/// `proctrack/linuxproc` spares a task that has not yet started its program, so the prolog holds n3's probe there
/// until n1's has been killed. n2 then dies only once both have come that far.
#[test]
fn a_probe_that_slurms_kill_has_missed_ends_before_the_application_starts() {
    let cluster = three_nodes();
    let prolog = "#!/bin/bash
        [[ $SLURM_STEP_ID == 1 ]] || exit 0
        case $HOSTNAME in
        n1) echo $SLURM_TASK_PID >/tmp/layer/task ;;
        n2) until [[ -e /tmp/layer/die ]]; do sleep 0.1; done; kill -KILL $SLURM_TASK_PID ;;
        n3) kill -STOP $SLURM_TASK_PID; echo $SLURM_TASK_PID >/tmp/layer/task ;;
        esac";
    install_script(&cluster, "/etc/slurm/task-prolog", prolog);
    // srun repeats its kill only after KillWait.
    cluster.configure_slurm("TaskProlog=/etc/slurm/task-prolog\nKillWait=600");
    let wait_until = |test: &str| format!("until {test}; do ((SECONDS < 120)); sleep 0.1; done");
    let task = "$(</tmp/layer/task)";
    let count_probes = "pgrep --count --full '^[^ ]*fabric-check probe '";

    let srun = cluster.start(&format!("srun -N3 --fabric-check bash -c \"{count_probes}; true\""));
    cluster.root("n1", &wait_until(count_probes));
    cluster.root("n3", &wait_until(&format!("pgrep --runstates Z --parent {task}")));
    cluster.turn_on("n2", "die");
    cluster.root("n1", &wait_until(&format!("[ ! -e /proc/{task} ]")));
    // The sleep gives the kill time to reach n3 too.
    cluster.root("n3", &format!("sleep 1; kill -CONT {task}"));

    let output = srun.finish();
    assert_eq!(output.says("n2: the check died on this node").sorted_lines(), ["0"; 3]);
    cluster.assert_nothing_left();
}

#[test]
fn a_probe_that_cannot_run_over_pmix_is_started_again_with_pmi2() {
    let cluster = three_nodes();
    // slurmstepd is root, and still loads it.
    cluster.root("n2", "chmod 600 /usr/lib/*/libpmix.so.2");
    let probe = describe_probe(&cluster, &format!("{STRICT} true"));
    assert!(probe.contains("\nPMI_RANK=1\n"), "{probe}");
}

#[test]
fn no_check_fetches_the_node_table() {
    let cluster = three_nodes();
    let fetches = || cluster.root("n1", "sdiag | grep -E 'REQUEST_NODE_INFO ' || true");
    let before = fetches();
    let steps =
        "srun -n6 --gpus-per-task=1 true; srun -n6 --gpus-per-task=1 true; srun --fabric-check=full true";
    let command =
        format!("salloc --quiet -N3 -n6 --gpus-per-task=1 --fabric-check=strict bash -ec '{steps}'");
    cluster.user(&command).exits(0).says("reusing");
    assert_eq!(fetches(), before);
}

/// Slurm's PMIx server outlives a step that is killed as its first fence begins, by half a minute or more.
#[test]
fn over_pmix_no_probe_connects_if_one_node_cannot_take_part() {
    let cluster = three_nodes();
    let connections = |log: &Output| log.stderr.matches("connecting to the exchange").count();
    let check = "FABRIC_CHECK_LOG=debug srun -N3 --fabric-check true";

    // Only the second step's probes connect, over PMI-2.
    cluster.root("n2", "chmod 600 /usr/lib/*/libpmix.so.2");
    let output = cluster.user(check);
    assert_eq!(connections(output.exits(0).says(PASS)), 3, "{output:#?}");

    cluster.root("n2", &format!("echo 'rails = [' >{CONFIG}"));
    let output = cluster.user(check);
    assert_eq!(connections(output.exits(0).says("inconclusive").says(CONFIG)), 0, "{output:#?}");
    cluster.assert_nothing_left();
}
