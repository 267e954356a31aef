//! `make install` and `make uninstall`, into a staging folder. The lab runs what they install.

use std::fs;
use std::path::Path;
use std::process::Command;

const ENTRY: &str = "opt/slurm/etc/plugstack.conf.d/fabric-check.conf";
const CONFIG: &str = "opt/slurm/etc/fabric-check.toml";
const UNITS: &str = "usr/local/lib/systemd/system";
const TIMER: &str = "fabric-check-recheck.timer";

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
    let (shared, others): (Vec<_>, Vec<_>) =
        make("install", stage.path()).into_iter().partition(|file| file.starts_with("opt/fc/share/"));
    for file in [
        "man/man1/fabric-check-recheck.1",
        "man/man5/fabric-check.toml.5",
        "bash-completion/completions/fabric-check",
    ] {
        assert!(shared.contains(&format!("opt/fc/share/{file} 644")), "{shared:?}");
    }
    assert!(!read("opt/fc/share/bash-completion/completions/fabric-check").contains("warden)"));
    assert_eq!(
        others,
        [
            "opt/fc/bin/fabric-check 755",
            "opt/fc/lib/slurm/spank_fabric_check.so 644",
            &format!("{CONFIG} 644"),
            &format!("{ENTRY} 644"),
            &format!("{UNITS}/fabric-check-recheck.service 644"),
            &format!("{UNITS}/{TIMER} 644"),
        ]
    );
    assert_eq!(
        read(ENTRY).lines().last().unwrap(),
        format!(
            "optional /opt/fc/lib/slurm/spank_fabric_check.so program=/opt/fc/bin/fabric-check config=/{CONFIG}"
        )
    );
    for example in ["opt/fc/share/fabric-check/health-check", "opt/fc/share/fabric-check/fabric_check.nhc"] {
        assert!(read(example).contains(&format!("'/opt/fc/bin/fabric-check inspect --config=/{CONFIG}'")));
    }

    fs::write(stage.path().join(CONFIG), "# ours").unwrap();
    make("install", stage.path());
    assert_eq!(make("uninstall", stage.path()), [format!("{CONFIG} 644")]);
    assert_eq!(read(CONFIG), "# ours");

    fs::remove_file(stage.path().join(CONFIG)).unwrap();
    std::os::unix::fs::symlink("/not/mounted", stage.path().join(CONFIG)).unwrap();
    make("install", stage.path());
    assert!(stage.path().join(CONFIG).is_symlink());
}

#[test]
fn the_timer_is_enabled_once_and_stays_as_the_site_leaves_it() {
    let stage = tempfile::tempdir().unwrap();
    let root = stage.path();
    let systemctl = |verb| {
        let output = Command::new("systemctl").arg("--root").arg(root).args([verb, TIMER]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let install = || {
        make("install", root);
        let enabled =
            Command::new("packaging/enable-timer").args(["add", &format!("/{UNITS}")]).arg(root).output();
        assert!(enabled.unwrap().status.success());
        systemctl("is-enabled")
    };
    let reinstall = || {
        make("uninstall", root);
        assert!(!root.join("etc/systemd/system/timers.target.wants").join(TIMER).is_symlink());
        install()
    };
    assert_eq!([install(), reinstall()], ["enabled"; 2]);
    systemctl("disable");
    assert_eq!([install(), reinstall()], ["disabled"; 2]);

    let service = fs::read_to_string(root.join(UNITS).join("fabric-check-recheck.service")).unwrap();
    assert!(service.contains("\nExecStart=/opt/fc/bin/fabric-check recheck --if-due\n"), "{service}");
    let mut verify = Command::new("systemd-analyze");
    verify.args(["verify", "--man=no", "--recursive-errors=no", "--root"]).arg(root);
    let verified = verify.args([TIMER, "fabric-check-recheck.service"]).output().unwrap();
    assert!(verified.status.success(), "{verified:?}");
}
