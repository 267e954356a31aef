//! `make deb` and `make rpm`. The lab installs the .deb.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::host::{Host, Slurm, failure, success};

struct Package {
    _folder: TempDir,
    path: String,
}

/// `record` is what `make` has learnt about its Slurm, if it has run.
fn make(folder: &Path, arguments: &[&str], record: Option<&str>) -> Output {
    // A debug build takes long to compress.
    let program = folder.join("program");
    success(
        Command::new("strip")
            .args([env!("CARGO_BIN_EXE_fabric-check"), "-o"])
            .arg(&program)
            .output()
            .unwrap(),
    );
    if let Some(record) = record {
        fs::write(folder.join("program.slurm"), record).unwrap();
    }
    let settings = [("PROGRAM", &*program), ("PLUGIN", &program), ("PACKAGES", folder)];
    let settings = settings.map(|(name, path)| format!("{name}={}", path.display()));
    let mut make = Command::new("make");
    make.args(["--silent", "CARGO=false"]).args(arguments).args(settings).env_remove("MAKEFLAGS");
    make.output().unwrap()
}

impl Package {
    fn build(arguments: &[&str], record: Option<&str>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let printed = success(make(folder.path(), arguments, record));
        Self { path: printed.lines().last().unwrap().into(), _folder: folder }
    }

    /// The script has the package as `$0`.
    fn ask(&self, script: &str) -> String {
        success(Command::new("sh").args(["-c", script, &self.path]).output().unwrap())
    }
}

fn record_of(slurm: Slurm) -> String {
    let host = Host::new();
    host.add_slurm(slurm, "23.11").with_headers();
    success(host.run("packaging/find-slurm"))
}

#[test]
fn the_rpm_holds_what_a_node_needs_and_depends_on_one_slurm_release() {
    let package = Package::build(&["rpm"], None);
    let query = |option| package.ask(&format!("rpm -qp {option} $0"));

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
    let release = package.path.split(".slurm").nth(1).unwrap();
    let year = &release[..2];
    let month: u8 = release[3..5].parse().unwrap();
    let bounds = format!("slurm >= {year}.{month:02}\nslurm < {year}.{:02}\n", month + 1);
    assert!(requires.contains(&bounds), "{requires}");
    assert!(query("--queryformat=%{PACKAGER}").starts_with("The fabric-check project <"));
    let scripts = query("--scripts");
    assert!(scripts.contains("link-entry add") && scripts.contains("link-entry remove"), "{scripts}");
}

#[test]
fn the_deb_for_a_packaged_slurm_depends_on_its_release() {
    let package = Package::build(&["deb"], Some(&record_of(Slurm::SchedMd)));
    let depends = package.ask("dpkg-deb --field $0 Depends");
    assert!(
        depends.contains("slurm-smd (>= 23.11~)") && depends.contains("slurm-smd (<< 23.12~)"),
        "{depends}"
    );
}

#[test]
fn the_deb_for_a_slurm_in_no_package_depends_on_none_and_uses_that_slurms_files() {
    let host = Host::new();
    let prefix = host.add_slurm(Slurm::OwnPrefix, "23.11").with_headers().prefix;
    let package = Package::build(&["deb"], Some(&success(host.run("packaging/find-slurm"))));
    assert!(package.path.contains(".slurm23.11_"), "{}", package.path);
    let depends = package.ask("dpkg-deb --field $0 Depends");
    assert!(
        depends.contains("libc6") && depends.contains("passwd") && !depends.contains("slurm"),
        "{depends}"
    );

    let file = |path| package.ask(&format!("dpkg-deb --fsys-tarfile $0 | tar -xO ./usr/{path}"));
    let link_entry = file("lib/fabric-check/link-entry");
    assert!(
        link_entry.contains(&format!("enable-on-node /etc/slurm {prefix}/etc/plugstack.conf\n")),
        "{link_entry}"
    );
    let service = file("lib/systemd/system/fabric-check-recheck.service");
    assert!(service.contains(&format!("PATH={prefix}/bin:/usr/local/sbin:")), "{service}");
}

#[test]
fn a_site_can_leave_out_the_dependency_on_a_packaged_slurm() {
    let package = Package::build(&["rpm", "DEPEND_ON_SLURM=no"], Some(&record_of(Slurm::Debian)));
    let requires = package.ask("rpm -qp --requires $0");
    assert!(requires.contains("useradd") && !requires.contains("slurm"), "{requires}");
}

#[test]
fn a_bad_setting_is_named() {
    for (setting, message) in [
        ("DEPEND_ON_SLURM=false", "DEPEND_ON_SLURM is 'false'; give yes or no"),
        ("PLUGSTACK=plugstack.conf", "PLUGSTACK is 'plugstack.conf'; give a plain path that starts with /"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        failure(make(folder.path(), &["deb", setting], None), &[message]);
    }
}
