//! A made-up host, with only the Slurms that a test gives it.
//!
//! Commands run in namespaces of their own, where this machine's Slurm, packages, settings and network are out of sight.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

const ENTER: &str = r#"
set -e
for folder in /etc /run /usr/include /usr/local/include /var/lib; do
    mkdir -p "$ROOT$folder"
    [ ! -d $folder ] || mount --no-mtab --bind "$ROOT$folder" $folder
done
for program in srun scontrol slurmd slurmctld; do
    for folder in /usr/bin /usr/sbin; do
        [ ! -e $folder/$program ] || mount --no-mtab --bind /etc/passwd $folder/$program
    done
done
exec bash -c "$0"
"#;

/// Like Slurm's, this srun gets its version and its configuration's path from a library, and needs a configuration.
/// Where Slurm's would ask DNS for a controller, this one makes the file `lookup`.
const SRUN: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
extern const char version[], configuration[];
int main(void) {
    const char *named = getenv("SLURM_CONF");
    if (access(named ? named : configuration, R_OK)) {
        if (!named) fclose(fopen(ROOT "/lookup", "w"));
        fputs("srun: fatal: Could not establish a configuration source\n", stderr);
        return 1;
    }
    puts(version);
    return 0;
}
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Slurm {
    Debian,
    SchedMd,
    OwnPrefix,
}

pub struct Host(TempDir);

pub struct Installation<'a> {
    host: &'a Host,
    release: &'a str,
    /// Where the headers would be, under the host's root.
    headers: String,
    pub prefix: String,
}

impl Installation<'_> {
    pub fn with_headers(self) -> Self {
        self.host.add_headers(&self.headers, self.release);
        self
    }
}

impl Host {
    pub fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        host.write("etc/passwd", "root:x:0:0::/:/bin/sh\nfabric-check:x:999:999::/:/bin/false\n");
        host.write("var/lib/dpkg/status", "");
        host.write("var/lib/dpkg/info/format", "1\n");
        // These would change this machine.
        host.script("bin/apt-get", r#"echo "$*" >>"$ROOT/apt.log""#);
        host.script("bin/cargo", "exit 1");
        host
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(path)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn script(&self, path: &str, body: &str) {
        // Had this process written the file, another test's child could still hold it open, and it would not run.
        self.write(&format!("{path}.text"), &format!("#!/bin/sh\n{body}\n"));
        success(
            Command::new("cp").args([self.path(&format!("{path}.text")), self.path(path)]).output().unwrap(),
        );
        fs::set_permissions(self.path(path), PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// Makes `bin/srun`, which is on the PATH, a link.
    pub fn link_srun(&self, to: impl AsRef<Path>) {
        self.remove_srun();
        std::os::unix::fs::symlink(to, self.path("bin/srun")).unwrap();
    }

    pub fn remove_srun(&self) {
        let _ = fs::remove_file(self.path("bin/srun"));
    }

    pub fn add_headers(&self, folder: &str, release: &str) {
        let (year, month) = release.split_once('.').unwrap();
        let [year, month] = [year, month].map(|part| part.parse::<u8>().unwrap());
        self.write(&format!("{folder}/slurm/spank.h"), "");
        let version = format!("#define SLURM_VERSION_NUMBER 0x{year:02x}{month:02x}04\n");
        self.write(&format!("{folder}/slurm/slurm_version.h"), &version);
    }

    /// Installs it in `opt/RELEASE`, and links its srun into the PATH. A package's headers belong in `/usr/include`.
    pub fn add_slurm<'a>(&'a self, slurm: Slurm, release: &'a str) -> Installation<'a> {
        let folder = format!("opt/{release}");
        let prefix = self.path(&folder).display().to_string();
        let (name, package) = match slurm {
            Slurm::Debian => ("slurm-wlm", Some("slurm-wlm-basic-plugins")),
            Slurm::SchedMd => ("slurm", Some("slurm-smd")),
            Slurm::OwnPrefix => ("slurm", None),
        };
        let settings = package.map_or(format!("{prefix}/etc"), |_| "/etc/slurm".into());
        let library = format!(
            r#"const char cached[] = "/run/slurm/conf/slurm.conf";
               const char version[] = "{name} {release}.4", configuration[] = "{settings}/slurm.conf";"#
        );
        self.write(&format!("{folder}/library.c"), &library);
        let root = self.path("").display().to_string();
        self.write(&format!("{folder}/srun.c"), &format!("#define ROOT \"{root}\"{SRUN}"));
        self.script(&format!("{folder}/bin/scontrol"), "exit 1");
        let build = "mkdir -p etc lib/slurm && cc -shared -fPIC -o lib/slurm/libslurmfull.so library.c && \
                     cc -o bin/srun srun.c -Llib/slurm -lslurmfull -Wl,-rpath,$PWD/lib/slurm";
        success(Command::new("sh").args(["-c", build]).current_dir(&prefix).output().unwrap());
        self.link_srun(format!("{prefix}/bin/srun"));

        if let Some(package) = package {
            let status = format!(
                "Package: {package}\nStatus: install ok installed\nVersion: {release}.4-1\nArchitecture: all\n\
                 Maintainer: none\nDescription: none\n\n"
            );
            self.write("var/lib/dpkg/status", &(self.read("var/lib/dpkg/status") + &status));
            self.write(
                &format!("var/lib/dpkg/info/{package}.list"),
                &format!("{prefix}/lib/slurm/libslurmfull.so\n"),
            );
        }
        let headers = package.map_or(format!("{folder}/include"), |_| "usr/include".into());
        Installation { host: self, release, headers, prefix }
    }

    /// Runs a line of bash in the project's folder, as root. `$ROOT` is the folder with the host's files.
    pub fn run(&self, line: &str) -> Output {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "--net", "sh", "-c", ENTER, line]).env_clear();
        command.env("ROOT", self.0.path().canonicalize().unwrap());
        command.env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display())).output().unwrap()
    }
}

/// Gives the standard output.
#[track_caller]
pub fn success(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn failure(output: Output, messages: &[&str]) {
    assert!(!output.status.success(), "{output:?}");
    let errors = String::from_utf8(output.stderr).unwrap();
    for message in messages {
        assert!(errors.contains(message), "no `{message}` in: {errors}");
    }
}
