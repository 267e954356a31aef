//! Configless Slurm: only the controller has slurm.conf and the plugstack.conf that counts.

use crate::support::*;

const CONTROLLER: &str = "n4";
const LOGIN: &str = "n5";
const CHECK: &str = "srun -N3 --fabric-check=strict hostname";

/// Every host has the package, whose last step writes a plugstack.conf that Slurm does not read there.
fn configless() -> Native {
    let extras = Extras { layout: Layout::Configless, ..Extras::default() };
    let cluster = start_with(3, "", Site::named("lab"), extras);
    for host in NODES.into_iter().chain([LOGIN]) {
        cluster.root(host, "enable-on-node /etc/slurm; [ ! -e /etc/slurm/slurm.conf ]");
    }
    cluster.root(LOGIN, &write_configuration(""));
    cluster
}

/// The login host has no slurmd to keep a copy of the files, so each command fetches them.
fn on_login(cluster: &Native, account: Account, script: &str) -> Output {
    cluster.start_as(account, LOGIN, &format!("export SLURM_CONF_SERVER={CONTROLLER}; {script}")).finish()
}

/// Gives the job's output, and its status.
fn batch_from_login(cluster: &Native) -> Output {
    let submit =
        format!("sbatch --wait -N3 --fabric-check=strict -o /tmp/layer/out --wrap='{APP}; srun hostname'");
    let status = on_login(cluster, Account::User, &submit).status;
    Output { status, ..cluster.user("cat /tmp/layer/out") }
}

fn set_controllers_plugstack(cluster: &Native, line: &str) {
    cluster.root(CONTROLLER, &format!("echo '{line}' >/etc/slurm/plugstack.conf; scontrol reconfigure"));
    cluster.everywhere(&format!(
        "until [[ $(cat /run/slurm/conf/plugstack.conf) == '{line}' ]]; do ((SECONDS < 120)); sleep 0.1; done"
    ));
    cluster.wait_for_slurm();
}

#[test]
fn a_step_from_the_login_host_passes_and_is_refused_for_a_dead_rail() {
    let cluster = configless();
    assert_eq!(on_login(&cluster, Account::User, CHECK).exits(0).says(PASS).sorted_lines(), NODES);
    let in_allocation = format!("salloc --quiet -N3 {CHECK}");
    assert_eq!(on_login(&cluster, Account::User, &in_allocation).exits(0).says(PASS).sorted_lines(), NODES);

    cluster.fault("black-hole", "n2", 1);
    on_login(&cluster, Account::User, &format!("srun -N3 --fabric-check {APP}"))
        .exits(69)
        .says("done  n2 drained");
    assert_eq!(cluster.started(), 0);
    cluster.assert_only_drained("n2|FC:rail1 dead");
}

#[test]
fn a_step_from_a_node_and_a_batch_job_pass() {
    let cluster = configless();
    assert_eq!(cluster.user(CHECK).exits(0).says(PASS).sorted_lines(), NODES);

    let job = batch_from_login(&cluster);
    assert!(job.exits(0).stdout.starts_with(PASS), "{job:#?}");
    job.prints("reusing the check of the job").prints("\nn1\n").prints("\nn2\n").prints("\nn3\n");
    assert_eq!(cluster.started(), 1);
    cluster.assert_nodes_untouched();
}

#[test]
fn a_dead_rail_drains_its_node_and_recheck_resumes_it_from_any_host() {
    let cluster = configless();
    let lose_rail = |node: &str| {
        cluster.fault("black-hole", node, 1);
        cluster
            .user(&format!("srun -N3 --fabric-check {APP}"))
            .exits(69)
            .says(&format!("done  {node} drained"));
        assert_eq!(cluster.started(), 0);
        cluster.assert_only_drained(&format!("{node}|FC:rail1 dead"));
        cluster.root("n1", "while [[ $(squeue --noheader) ]]; do ((SECONDS < 120)); sleep 0.1; done");
    };

    lose_rail("n2");
    cluster.as_root("n2", "fabric-check recheck n2").exits(69);
    cluster.assert_only_drained("n2|FC:rail1 dead");
    cluster.port("n2", "rxe1").plug_into("rail1");
    cluster.as_root("n2", "fabric-check recheck n2").exits(0).prints("n2 passes with n[1,3], and is resumed");
    cluster.assert_nodes_untouched();

    lose_rail("n3");
    cluster.port("n3", "rxe1").plug_into("rail1");
    on_login(&cluster, Account::Root, "fabric-check recheck n3").exits(0).prints("and is resumed");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_dead_rail_refuses_a_batch_job() {
    let cluster = configless();
    cluster.fault("black-hole", "n1", 0);
    batch_from_login(&cluster).exits(69).prints("FAILED, job not started").prints("done  n1 drained");
    assert_eq!(cluster.started(), 0);
    cluster.assert_only_drained("n1|FC:rail0 dead");
}

#[test]
fn selftest_goes_by_the_controllers_plugstack_conf() {
    let cluster = configless();
    let entry = "/etc/slurm/plugstack.conf.d/fabric-check.conf";
    cluster.as_root("n2", "fabric-check selftest").exits(0).prints(entry).prints("n2 is set up\n");
    on_login(&cluster, Account::Root, "fabric-check selftest")
        .exits(0)
        .prints(entry)
        .prints("n5 is set up to submit jobs");

    set_controllers_plugstack(&cluster, "# no plugins");
    cluster.user(CHECK).says("unrecognized option");
    cluster
        .as_root("n2", "fabric-check selftest")
        .exits(69)
        .prints("add the include line to the controller's");
    on_login(&cluster, Account::Root, "fabric-check selftest").exits(69).prints("srun does not load");
}
