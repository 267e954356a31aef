//! The administrator's tasks, from installing the package to removing it.

use crate::cluster::{CONFIG, Cluster, PASS, REPORT, STATE, assert_fits_the_schema};
use crate::support::three_nodes;

#[test]
fn from_the_package_to_a_resumed_node_and_to_removal() {
    let lab = three_nodes();
    lab.uninstall();
    lab.root("n3", &format!("echo '# first' >{CONFIG}"));
    let begins = lab.everywhere(&format!("dpkg --install /tmp/layer/1.deb >&2; head -c 7 {CONFIG}"));
    let shipped = &include_str!("../../slurm/fabric-check.toml")[..7];
    assert_eq!(begins, [shipped, shipped, "# first"]);
    lab.configure("");
    lab.as_root("n2", "fabric-check selftest").exits(0).prints("n2 is set up");
    lab.user(&format!("srun -N3 --gres=gpu:2 --fabric-check {REPORT} true")).exits(0).says(PASS);
    assert_fits_the_schema(&lab.report());

    lab.fault("mute", "n2", 1);
    lab.user(&format!("srun -N3 --fabric-check {REPORT} true")).exits(69);
    lab.assert_only_drained("n2|FC:rail1 dead rxe1: ");
    assert_fits_the_schema(&lab.report());
    let history = lab.as_root("n2", "fabric-check history");
    history.exits(0).prints(" drained: FC:rail1 dead rxe1: ").prints("by uid 1000").prints("rxe1:1  active");
    lab.as_root("n1", "fabric-check recheck n2").exits(69).prints("n2 is not resumed: rxe1: ");

    lab.root("n2", "tc qdisc del dev rail1 root");
    // Slurm leaves a node in this state when it is turned off for its repair.
    lab.root(
        "n1",
        "scontrol update NodeName=n2 State=DOWN Reason=\"$(sinfo -hR --format=%E) : Not responding\"",
    );
    lab.as_root("n1", "fabric-check recheck n[2-3]")
        .exits(0)
        .prints("n2 passes with n[1,3], and is resumed\nn3 is not drained");
    lab.assert_nodes_untouched();
    lab.as_root("n2", "fabric-check history").prints(" resumed: it has passed a recheck with n[1,3]");

    lab.configure("steps.default = \"quick\"\nsteps.reuse_for = \"0s\"\n# ours");
    let job = lab.allocate();
    let steps = lab.start(&format!(
        "until [ $removed ]; do [ ! -e /tmp/layer/removed ] || removed=yes; \
         srun --jobid={job} -N3 true || exit; echo started; done"
    ));
    lab.everywhere("dpkg --install /tmp/layer/2.deb; dpkg --remove fabric-check");
    lab.root("n1", "touch /tmp/layer/removed");
    assert!(steps.finish().exits(0).says("fabric-check: ").stdout.lines().count() > 1);
    lab.assert_nodes_untouched();
    lab.user(&format!("srun --jobid={job} -N3 true")).exits(0).says_nothing();
    let kept = lab.root(
        "n2",
        &format!(
            "tail -n 1 {CONFIG}; ls {STATE}/*.json; [ ! -L /etc/slurm/plugstack.conf.d/fabric-check.conf ]"
        ),
    );
    assert!(kept.starts_with("# ours") && kept.ends_with("journal.json"), "{kept}");
}

#[test]
fn recheck_proves_the_gpu_and_leaves_other_peoples_drains() {
    let lab = three_nodes();
    lab.fault("gpu-dead", "n2", 0);
    lab.user("srun -N3 --gres=gpu:2 --fabric-check true").exits(69).says("done  n2 drained");
    lab.root("n1", "scontrol update NodeName=n3 State=DRAIN Reason=fans");
    let output = lab.as_root("n1", "fabric-check recheck n[2-3]");
    output.exits(69).prints("n2 is not resumed: rxe0: host memory passes, GPU memory fails");
    output.prints("n3 is not resumed: the reason is someone else's: fans");
    lab.user("fabric-check recheck n2").exits(77).says("only root");

    lab.as_root("n1", "fabric-check recheck n2 --with n3").exits(75).prints("n3 is not idle");

    lab.root("n2", "rm /tmp/layer/gpu-dead.0");
    lab.as_root("n1", "fabric-check recheck n2").exits(0).prints("n2 passes with n1, and is resumed");
    lab.assert_only_drained("n3|fans");
}

#[test]
fn the_demo_shows_a_start_a_refusal_and_the_drain() {
    let lab = three_nodes();
    let demo = lab.demo();
    demo.exits(0).prints(PASS).prints("FAILED, job not started").prints("n2 FC:rail1 dead rxe1");
    demo.prints("n2 rail 1 (rxe1, rail1, MAC 52:54:00:00:02:02): ");
    demo.prints("confirmed with n[1,3]; cable to leaf1 port swp2 (switch ");
}
