//! `salloc --fabric-check`: the whole allocation is checked before salloc's command or shell starts.

use crate::support::*;

#[test]
fn the_command_runs_after_a_pass_with_its_own_arguments_input_and_status() {
    let cluster = three_nodes();
    for options in ["-N3 --fabric-check", "--fabric-check=strict -N 3 --", "-N3 --fabric-check -J :"] {
        let command = r#"bash -c 'cat; printf "<%s>" "$@"; srun -N1 true; exit 3' - '' 'a b' --no-shell"#;
        let output = cluster.user(&format!("echo input | salloc --quiet {options} {command}"));
        output.exits(3).says(PASS).says("reusing the check of the job");
        assert_eq!(output.stdout, "input\n<><a b><--no-shell>", "{options}");
    }
    cluster.user("salloc --quiet -N3 --fabric-check absent").exits(127).says("cannot run absent");
}

#[test]
fn a_dead_rail_ends_the_allocation_before_its_command() {
    for nodes in ["-N3", "-w n1 : -N2"] {
        let cluster = three_nodes();
        cluster.fault("black-hole", "n1", 1);
        let output = cluster.user(&format!("salloc --fabric-check {nodes} {APP}"));
        output.exits(69).says("FAILED, job not started").says("n1 rail 1 (rxe1)").says("n1 drained");
        assert_eq!(cluster.started(), 0);
        cluster.user("scontrol show job").prints("AdminComment=FC:refused n1 rail1 rail-unreachable");
    }
}

#[test]
fn the_shell_starts_only_after_a_pass_whether_it_is_local_or_on_the_first_node() {
    for slurm_line in ["", "LaunchParameters=use_interactive_step"] {
        let cluster = start(3, slurm_line, Site::named("lab"));
        let shell = || {
            let mut salloc = cluster.start_on_terminal("salloc --quiet -N3 --fabric-check");
            salloc.type_in(&format!("{APP}; srun true; exit\n"));
            salloc.finish_without_input()
        };
        shell().exits(0).prints(PASS).prints("reusing the check of the job");
        assert_eq!(cluster.started(), 1);
        cluster.fault("black-hole", "n3", 0);
        shell().exits(69).prints("FAILED, job not started").prints("n3 rail 0");
        assert_eq!(cluster.started(), 0);
    }
}

#[test]
fn degrade_reaches_the_command_and_its_steps() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n2", 0);
    let command = "bash -c 'printenv NCCL_IB_HCA; srun printenv NCCL_IB_HCA'";
    let output = cluster.user(&format!("salloc --quiet -N3 --fabric-check=degrade {command}"));
    assert_eq!(output.exits(0).says("without rail 0").sorted_lines(), ["=rxe1:1"; 4]);
}

#[test]
fn an_allocation_with_no_shell_says_that_it_is_not_checked() {
    three_nodes()
        .user("salloc -N3 --no-shell --fabric-check")
        .exits(0)
        .says("not checked, since salloc --no-shell");
}

#[test]
fn a_list_of_nodes_from_a_pipe_is_not_lost() {
    let output = three_nodes().user("salloc --fabric-check -F <(echo n2; echo n3) srun true");
    output.exits(0).says("only the steps are checked").says("2 nodes x 2 rails ok");
}

#[test]
fn strict_refuses_an_allocation_that_a_pipe_keeps_from_being_checked() {
    let cluster = three_nodes();
    let output = cluster.user(&format!("salloc --fabric-check=strict -F <(echo n2; echo n3) {APP}"));
    output.exits(69).says("inconclusive, job not started: an option of salloc names a pipe; name a file");
    assert_eq!(cluster.started(), 0);
    let from_a_file =
        format!("list=$(mktemp); echo n2,n3 >$list; salloc --fabric-check=strict -F $list {APP}");
    cluster.user(&from_a_file).exits(0).says("2 nodes x 2 rails ok");
    assert_eq!(cluster.started(), 1);
}
