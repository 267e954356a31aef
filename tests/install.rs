//! `make install` and `make uninstall`, into a staging folder. The lab runs what they install.
#![cfg(test)]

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

#[test]
fn the_rpm_holds_what_a_node_needs_and_depends_on_one_slurm_release() {
    let folder = tempfile::tempdir().unwrap();
    let built = env!("CARGO_BIN_EXE_fabric-check");
    // A debug build takes long to compress.
    let program = folder.path().join("program");
    assert!(Command::new("strip").args([built, "-o"]).arg(&program).status().unwrap().success());
    let output_of = |command: &mut Command| {
        let output = command.env_remove("MAKEFLAGS").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let settings = [("PROGRAM", &program), ("PLUGIN", &program), ("PACKAGES", &folder.path().into())];
    let settings = settings.map(|(name, path)| format!("{name}={}", path.display()));
    let package = output_of(Command::new("make").args(["--silent", "rpm", "CARGO=false"]).args(settings));
    let query = |option| output_of(Command::new("rpm").args(["-qp", option, package.trim()]));

    let files = query("--list");
    for file in [
        "/usr/bin/fabric-check",
        "/usr/lib/slurm/spank_fabric_check.so",
        "/usr/lib/systemd/system/fabric-check-recheck.service",
        "/usr/lib/systemd/system/fabric-check-recheck.timer",
        "/usr/lib/fabric-check/enable-timer",
        "/usr/share/fabric-check/plugstack.conf",
        "/usr/share/fabric-check/fabric-check.toml",
        "/usr/share/man/man1/fabric-check.1.gz",
        "/usr/share/man/man5/fabric-check.toml.5.gz",
        "/usr/share/zsh/site-functions/_fabric-check",
        "/usr/share/doc/fabric-check/LICENSE-MIT",
        "/var/lib/fabric-check",
    ] {
        assert!(files.lines().any(|line| line == file), "no {file} in {files}");
    }
    assert!(!files.contains("/etc/slurm/fabric-check.toml"), "{files}");
    let requires = query("--requires");
    let release = package.split(".slurm").nth(1).unwrap();
    let year = &release[..2];
    let month: u8 = release[3..5].parse().unwrap();
    let bounds = format!("slurm >= {year}.{month:02}\nslurm < {year}.{:02}\n", month + 1);
    assert!(requires.contains(&bounds), "{requires}");
    assert!(query("--queryformat=%{PACKAGER}").starts_with("The fabric-check project <"));
    let scripts = query("--scripts");
    assert!(scripts.contains("link-entry add") && scripts.contains("link-entry remove"), "{scripts}");
}
