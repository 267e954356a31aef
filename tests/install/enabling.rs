//! `make install` on a node whose Slurm has a prefix of its own.

use std::process::Output;

use crate::host::{Host, Slurm, success};

const PLUGSTACK: &str = "opt/25.05/etc/plugstack.conf";
const INCLUDE: &str = "include /etc/slurm/plugstack.conf.d/fabric-check*.conf";
const ENTRY: &str = "plugstack.conf.d/fabric-check.conf";

/// A host on which `make` has run, as `sudo make install` sees it: with no srun on the PATH.
fn host_after_make() -> Host {
    let host = Host::new();
    host.add_slurm(Slurm::OwnPrefix, "25.05").with_headers();
    host.write("plugin", "");
    success(host.run("packaging/find-slurm >$ROOT/plugin.slurm"));
    host.remove_srun();
    host
}

fn install_line(settings: &str) -> String {
    let program = env!("CARGO_BIN_EXE_fabric-check");
    format!(
        "make install PROGRAM='{program}' PLUGIN=$ROOT/plugin PREFIX=$ROOT/fc UNITDIR=$ROOT/units {settings}"
    )
}

fn install(host: &Host, settings: &str) -> Output {
    host.run(&install_line(settings))
}

#[test]
fn the_prefixs_plugstack_gets_one_line_and_the_timer_finds_its_commands() {
    let host = host_after_make();
    // This includes a folder of the same name, but not ours.
    let theirs = "include plugstack.conf.d/*.conf";
    host.write(PLUGSTACK, theirs);
    for _ in 0..2 {
        success(install(&host, ""));
        assert_eq!(host.read(PLUGSTACK), format!("{theirs}\n{INCLUDE}\n"));
    }
    assert!(host.read(&format!("etc/slurm/{ENTRY}")).contains("/fc/lib/slurm/spank_fabric_check.so"));
    assert!(host.path("etc/slurm/fabric-check.toml").exists());
    assert!(!host.path("etc/slurm/plugstack.conf").exists());
    for file in ["units/fabric-check-recheck.service", "fc/share/fabric-check/health-check"] {
        assert!(
            host.read(file).contains(&format!("PATH={}:/usr/", host.path("opt/25.05/bin").display())),
            "{file}"
        );
    }
}

#[test]
fn an_earlier_installation_in_the_prefix_is_not_loaded_twice() {
    let host = host_after_make();
    success(install(&host, "SYSCONFDIR=$ROOT/opt/25.05/etc"));
    let line =
        format!("include {}/plugstack.conf.d/fabric-check*.conf", host.path("opt/25.05/etc").display());
    assert_eq!(host.read(PLUGSTACK).trim(), line);
    assert!(host.read(&format!("opt/25.05/etc/{ENTRY}")).contains("/opt/25.05/etc/fabric-check.toml"));

    success(install(&host, ""));
    assert_eq!(host.read(PLUGSTACK).trim(), line);
}

#[test]
fn a_prefix_that_is_mounted_read_only_is_left_to_the_administrator() {
    let host = host_after_make();
    let output = host.run(&format!("mount -t tmpfs -o ro none $ROOT/opt/25.05/etc && {}", install_line("")));
    let advice = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        advice.contains("so Slurm does not load the plugin yet") && advice.contains(INCLUDE),
        "{output:?}"
    );
    success(output);
}
