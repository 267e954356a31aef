//! `make install` and `make uninstall`, into a staging folder. The lab runs what they install.
#![cfg(test)]

use std::fs;
use std::path::Path;
use std::process::Command;

const ENTRY: &str = "opt/slurm/etc/plugstack.conf.d/fabric-check.conf";
const CONFIG: &str = "opt/slurm/etc/fabric-check.toml";

/// Returns the files that the folder then holds.
fn make(target: &str, stage: &Path) -> Vec<String> {
    let built = env!("CARGO_BIN_EXE_fabric-check");
    let mut make = Command::new("make");
    make.args([target, "CARGO=false", "PREFIX=/opt/fc", "SYSCONFDIR=/opt/slurm/etc"]).env_remove("MAKEFLAGS");
    make.args([
        format!("DESTDIR={}", stage.display()),
        format!("PROGRAM={built}"),
        format!("PLUGIN={built}"),
    ]);
    let output = make.output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let listing =
        Command::new("find").arg(stage).args(["-type", "f", "-printf", "%P %m\n"]).output().unwrap();
    let mut files: Vec<_> = String::from_utf8(listing.stdout).unwrap().lines().map(String::from).collect();
    files.sort();
    files
}

#[test]
fn the_sites_configuration_outlives_a_reinstall_and_a_removal() {
    let stage = tempfile::tempdir().unwrap();
    let read = |path| fs::read_to_string(stage.path().join(path)).unwrap();
    assert_eq!(
        make("install", stage.path()),
        [
            "opt/fc/bin/fabric-check 755",
            "opt/fc/lib/slurm/spank_fabric_check.so 644",
            &format!("{CONFIG} 644"),
            &format!("{ENTRY} 644"),
        ]
    );
    assert_eq!(
        read(ENTRY).lines().last().unwrap(),
        format!(
            "optional /opt/fc/lib/slurm/spank_fabric_check.so program=/opt/fc/bin/fabric-check config=/{CONFIG}"
        )
    );

    fs::write(stage.path().join(CONFIG), "# ours").unwrap();
    make("install", stage.path());
    assert_eq!(make("uninstall", stage.path()), [format!("{CONFIG} 644")]);
    assert_eq!(read(CONFIG), "# ours");
}
