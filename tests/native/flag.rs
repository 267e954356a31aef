//! Who gets checked: the flag, the site's default, and a broken installation.

use crate::support::*;

const PROGRAM: &str = "/usr/bin/fabric-check";

#[test]
fn a_misspelt_word_stops_each_command_with_a_suggestion() {
    let cluster = three_nodes();
    for command in [
        "srun --fabric-check=wran true",
        "sbatch --fabric-check=wran --wrap=true",
        "salloc --fabric-check=wran true",
    ] {
        let output = cluster.user(command);
        assert_ne!(output.says("fabric-check: unknown word `wran`; did you mean `warn`?").status, 0);
    }
}

#[test]
fn the_flag_on_salloc_reaches_its_steps_and_a_step_may_opt_out() {
    let cluster = three_nodes();
    let steps = "srun -N1 -w n2 hostname; srun --fabric-check=off hostname";
    let output = cluster.user(&format!("salloc --quiet -N3 --fabric-check bash -c '{steps}'"));
    assert_eq!(output.exits(0).sorted_lines(), ["n1", "n2", "n2", "n3"]);
    assert_eq!(output.says("reusing the check of the job").stderr.matches("fabric-check:").count(), 2);
}

#[test]
fn with_no_flag_no_process_is_started() {
    let cluster = three_nodes();
    cluster
        .everywhere(&format!("rm {PROGRAM}; printf '#!/bin/sh\\n{APP}\\n' >{PROGRAM}; chmod 755 {PROGRAM}"));
    assert_eq!(cluster.user("srun -N3 hostname").exits(0).says_nothing().sorted_lines(), NODES);
    assert_eq!(cluster.started(), 0);

    // With the flag the fake program does run, and its silence is not taken for a pass.
    cluster.user("srun -N3 --fabric-check true").exits(0).says("inconclusive").says("gave no verdict");
    assert_eq!(cluster.started(), 1);
}

#[test]
fn the_site_default_checks_multi_node_steps_and_may_forbid_off() {
    let cluster = three_nodes();
    cluster.configure("[steps]\ndefault = \"quick\"");
    cluster.user("srun -N3 true").exits(0).says(PASS);
    cluster.user("srun -N1 true && srun -N3 --fabric-check=off true").exits(0).says_nothing();

    cluster.configure("[steps]\ndefault = \"quick\"\nallow_off = false");
    cluster.user("srun -N3 --fabric-check=off true").exits(0).says("does not allow `off`").says(PASS);
}

#[test]
fn a_missing_program_stops_only_a_strict_job_and_drains_nothing() {
    let cluster = three_nodes();
    cluster.configure("[steps]\ndefault = \"quick\"");
    cluster.fault("black-hole", "n2", 1);

    cluster.root("n3", &format!("rm {PROGRAM}"));
    cluster.user(&format!("srun -N3 {APP}")).exits(0).says("inconclusive, starting the job anyway: n3");
    assert_eq!(cluster.started(), 3);

    cluster.root("n1", &format!("rm {PROGRAM}"));
    cluster.user(&format!("srun -N3 {APP}")).exits(0).says("/usr/bin/fabric-check: No such file");
    assert_eq!(cluster.started(), 3);
    cluster
        .user(&format!("srun -N3 --fabric-check=strict {APP}"))
        .exits(69)
        .says("inconclusive, job not started");
    assert_eq!(cluster.started(), 0);
    cluster.assert_nodes_untouched();
}

#[test]
fn a_broken_configuration_stops_no_job_and_drains_nothing() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n2", 1);
    cluster.configure("[steps]\ndefault = \"quick\"");
    cluster.root("n2", &format!("echo 'alow_off = true' >>{CONFIG}"));
    cluster
        .user(&format!("srun -N3 {APP}"))
        .exits(0)
        .says("n2: /etc/slurm/fabric-check.toml: line 6")
        .says("`allow_off`?");
    assert_eq!(cluster.started(), 3);

    cluster.configure("[drain\n");
    cluster.batch("", &format!("srun {APP}; echo status $?")).prints("status 0");
    assert_eq!(cluster.started(), 3);
    cluster.user(&format!("srun -N3 {APP}")).exits(0).says("line 4 ([drain)");
    assert_eq!(cluster.started(), 3);
    cluster.user("srun -N3 --fabric-check true").exits(0).says("inconclusive, starting the job anyway");
    cluster.assert_nodes_untouched();
}

#[test]
fn the_plugin_exports_only_what_slurm_looks_for_and_nothing_links_a_driver() {
    let cluster = three_nodes();
    let plugin = "/usr/lib/slurm/spank_fabric_check.so";
    let exports = cluster.root("n1", &format!("nm --dynamic --defined-only --format=just-symbols {plugin}"));
    assert!(
        exports.lines().all(|name| name.starts_with("plugin_") || name.starts_with("slurm_spank_")),
        "{exports}"
    );
    let needed =
        cluster.root("n1", &format!("objdump -p {plugin} {PROGRAM} | awk '/NEEDED/ {{ print $2 }}'"));
    let basic = ["libc.", "libm.", "libgcc_s.", "ld-linux"];
    assert!(
        !needed.is_empty() && needed.lines().all(|name| basic.iter().any(|prefix| name.starts_with(prefix))),
        "{needed}"
    );
}

#[test]
fn a_site_with_no_plugstack_is_given_one_once() {
    let cluster = three_nodes();
    cluster.everywhere("rm /etc/slurm/plugstack.conf");
    cluster.user("srun --fabric-check true").says("unrecognized option");
    cluster.everywhere("umask 077; enable-on-node /etc/slurm; enable-on-node /etc/slurm");
    assert_eq!(cluster.root("n1", "grep -c include /etc/slurm/plugstack.conf"), "1");
    cluster.learn_rails();
}

#[test]
fn a_word_without_its_equals_sign_gets_a_hint_unless_it_is_a_program() {
    let cluster = three_nodes();
    for words in ["warn", "full,warn"] {
        let output = cluster.user(&format!("srun -N1 --fabric-check {words} true"));
        assert_ne!(output.says(&format!("did you mean --fabric-check={words}?")).status, 0);
    }
    for command in ["sbatch", "salloc"] {
        cluster
            .user(&format!("{command} -N1 --fabric-check warn true"))
            .says("did you mean --fabric-check=warn?");
    }
    assert!(!cluster.user("srun -N1 warn true").stderr.contains("fabric-check:"));

    cluster.everywhere("printf '#!/bin/sh\\n' >/usr/bin/full; chmod 755 /usr/bin/full");
    let output = cluster.user("srun -N1 --fabric-check full");
    assert!(!output.exits(0).stderr.contains("did you mean"));
}
