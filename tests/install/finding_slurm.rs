//! `packaging/find-slurm`, which chooses the headers for the plugin.

use std::time::{Duration, Instant};

use crate::host::{Host, Slurm, failure, success};

const FIND: &str = "packaging/find-slurm";
const NAME_A_SLURM: &str = "Put a working srun on the PATH, or set SLURM_INCLUDE_DIR";

fn found_in(prefix: &str) -> String {
    format!(
        "release=25.05\nheaders={prefix}/include\npackage=none\nplugstack={prefix}/etc/plugstack.conf\n\
         commands={prefix}/bin\n"
    )
}

#[test]
fn a_packaged_slurm_has_its_headers_and_settings_in_the_usual_places() {
    for (slurm, package) in [(Slurm::Debian, "slurm-wlm-basic-plugins"), (Slurm::SchedMd, "slurm-smd")] {
        let host = Host::new();
        host.add_slurm(slurm, "24.05").with_headers();
        let found = success(host.run(FIND));
        let expected = format!(
            "release=24.05\nheaders=/usr/include\npackage={package}\nplugstack=/etc/slurm/plugstack.conf\n"
        );
        assert!(found.starts_with(&expected), "{found}");
    }
}

#[test]
fn a_prefix_is_found_on_the_path_through_a_link_and_behind_a_wrapper() {
    let host = Host::new();
    host.add_slurm(Slurm::Debian, "22.05").with_headers();
    let prefix = host.add_slurm(Slurm::OwnPrefix, "25.05").with_headers().prefix;
    assert_eq!(success(host.run(FIND)), found_in(&prefix));

    host.remove_srun();
    assert_eq!(success(host.run(&format!("PATH={prefix}/bin:$PATH {FIND}"))), found_in(&prefix));

    for wrapper in [
        format!("exec {prefix}/bin/srun --mpi=pmix \"$@\""),
        format!(
            "echo 'Welcome to the cluster'; PATH={prefix}/bin; srun \"$@\"; status=$?; /bin/true; exit $status"
        ),
    ] {
        host.script("bin/srun", &wrapper);
        assert_eq!(success(host.run(FIND)), found_in(&prefix), "{wrapper}");
    }
}

#[test]
fn a_link_to_the_current_version_is_kept_for_the_timer() {
    let host = Host::new();
    host.add_slurm(Slurm::OwnPrefix, "25.05").with_headers();
    let found =
        host.run(&format!("ln -s 25.05 $ROOT/opt/current; PATH=$ROOT/opt/current/bin:$PATH {FIND} commands"));
    assert_eq!(success(found).trim(), host.path("opt/current/bin").to_str().unwrap());
}

#[test]
fn another_releases_headers_stop_the_build() {
    for (slurm, remedy) in [
        (Slurm::Debian, "Install libslurm-dev"),
        (Slurm::SchedMd, "Install slurm-smd-dev"),
        (Slurm::OwnPrefix, "Install the headers that were built with it"),
    ] {
        let host = Host::new();
        host.add_slurm(slurm, "25.05");
        host.add_headers("usr/include", "22.05");
        let cause = "srun is Slurm 25.05, but the headers in /usr/include are those of Slurm 22.05";
        failure(host.run("make"), &[cause, remedy, "SLURM_INCLUDE_DIR"]);
    }
}

#[test]
fn named_headers_win_over_srun_with_a_warning() {
    let host = Host::new();
    let prefix = host.add_slurm(Slurm::OwnPrefix, "25.05").with_headers().prefix;
    host.add_slurm(Slurm::Debian, "22.05").with_headers();
    let output = host.run(&format!("SLURM_INCLUDE_DIR={prefix}/include {FIND}"));
    let warning = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(warning.contains("which is 22.05, will not load this plugin"), "{output:?}");
    assert_eq!(success(output), found_in(&prefix));

    host.remove_srun();
    host.add_headers("copied", "26.05");
    assert_eq!(success(host.run(&format!("SLURM_INCLUDE_DIR=$ROOT/copied {FIND} release"))), "26.05\n");
    failure(
        host.run(&format!("SLURM_INCLUDE_DIR=$ROOT/copied/slurm {FIND}")),
        &["name the folder above slurm/"],
    );
}

#[test]
fn an_srun_that_tells_nothing_is_not_taken_for_no_slurm() {
    let host = Host::new();
    host.add_headers("usr/include", "22.05");
    for (body, cause) in [
        ("echo 'srun: no such cluster' >&2; exit 2", "fails with status 2 (srun: no such cluster)"),
        ("echo 'use sbatch here'", "prints no version of Slurm"),
    ] {
        host.script("bin/srun", body);
        failure(host.run(FIND), &[cause, NAME_A_SLURM]);
    }
}

#[test]
fn an_srun_that_hangs_is_given_up() {
    let host = Host::new();
    host.script("bin/srun", "trap '' TERM; sleep 600");
    let start = Instant::now();
    failure(host.run(FIND), &["gives no answer in 10 s", NAME_A_SLURM]);
    assert!(start.elapsed() < Duration::from_secs(120));
}

#[test]
fn an_srun_that_needs_the_sites_settings_gets_them() {
    let host = Host::new();
    let prefix = host.add_slurm(Slurm::OwnPrefix, "25.05").with_headers().prefix;
    host.write("opt/25.05/etc/slurm.conf", "PluginDir=/plugins\n");
    host.remove_srun();
    let wrapper = format!("version=$({prefix}/bin/srun) && grep -q PluginDir $SLURM_CONF && echo $version");
    host.script("bin/srun", &wrapper);
    assert_eq!(success(host.run(FIND)), found_in(&prefix));
}

#[test]
fn srun_is_never_left_to_look_for_a_controller() {
    let host = Host::new();
    let prefix = host.add_slurm(Slurm::OwnPrefix, "25.05").with_headers().prefix;
    host.remove_srun();
    host.script("bin/srun", &format!("{prefix}/bin/srun >/dev/null; exit 1"));
    failure(host.run(FIND), &["fails with status 1"]);
    assert!(!host.path("lookup").exists());

    failure(host.run("srun"), &["Could not establish a configuration source"]);
    assert!(host.path("lookup").exists());
}

#[test]
fn a_wrapper_has_no_network_whoever_builds() {
    let host = Host::new();
    let prefix = host.add_slurm(Slurm::OwnPrefix, "25.05").with_headers().prefix;
    host.remove_srun();
    host.script("bin/srun", &format!("readlink /proc/self/ns/net >$ROOT/network; exec {prefix}/bin/srun"));
    for account in ["", "unshare --map-user=1000 --map-group=1000"] {
        let ours = success(host.run(&format!("{account} {FIND} >&2 && readlink /proc/self/ns/net")));
        let its = host.read("network");
        assert!(its.starts_with("net:") && its != ours, "{its} {ours}");
    }
}

#[test]
fn without_namespaces_only_slurms_own_srun_is_run() {
    let host = Host::new();
    let prefix = host.add_slurm(Slurm::OwnPrefix, "25.05").with_headers().prefix;
    host.script("confined/unshare", "echo 'unshare: Operation not permitted' >&2; exit 1");
    let confined = |line: &str| host.run(&format!("PATH=$ROOT/confined:$PATH {line}"));
    assert_eq!(success(confined(FIND)), found_in(&prefix));

    host.remove_srun();
    host.script("bin/srun", &format!("exec env -i {prefix}/bin/srun"));
    failure(confined(FIND), &["it is a wrapper, and 'unshare --net' cannot keep it off", NAME_A_SLURM]);
    assert_eq!(success(confined(&format!("SLURM_INCLUDE_DIR={prefix}/include {FIND}"))), found_in(&prefix));
    assert!(!host.path("lookup").exists());
}

#[test]
fn the_plugstack_is_the_one_that_slurm_reads() {
    let host = Host::new();
    let prefix = host.add_slurm(Slurm::OwnPrefix, "25.05").with_headers().prefix;
    let plugstack = |variables| success(host.run(&format!("{variables} {FIND} plugstack"))).trim().to_owned();
    assert_eq!(plugstack("SLURM_CONF=/etc/moved/slurm.conf"), "/etc/moved/plugstack.conf");
    // Slurm overwrites the copies that it makes for a configless node.
    assert_eq!(plugstack("SLURM_CONF=/run/slurm/conf/slurm.conf"), format!("{prefix}/etc/plugstack.conf"));
    host.write(
        "opt/25.05/etc/slurm.conf",
        "#PlugStackConfig=/old.conf\nplugstackconfig = /etc/spank.conf # ours\n",
    );
    assert_eq!(plugstack(""), "/etc/spank.conf");
}
