//! A made-up node's sysfs tree, a folder in which to build programs and libraries, and the doctor's output for them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::tree::*;

pub const PASS: &str = "0 pass";
pub const NOT_INSPECTED: &str = "0 inconclusive: not-inspected";
/// This program creates the file `ran` if it is ever run, even only as far as its constructors.
const APPLICATION: &str = "#include <stdio.h>\n__attribute__((constructor)) void ran(void) { fopen(\"ran\", \"w\"); }\nint main(void) {}\n";

pub struct Sandbox {
    pub node: Tree,
    pub files: Tree,
}

pub struct DoctorOutput {
    status: i32,
    pub json: Value,
}

impl Sandbox {
    pub fn on(node: Tree) -> Self {
        let files = Tree::new();
        files.write("config.toml", "");
        Self { node, files }
    }

    pub fn with_infiniband() -> Self {
        Self::on(Tree::with_rails(&[NDR; 2]))
    }

    pub fn with_slingshot() -> Self {
        let node = Tree::new();
        node.on_root_bus("0000:03:00.0", H100, 0);
        node.slingshot(&node.on_root_bus("0000:04:00.0", CASSINI, 0), "cxi0");
        Self::on(node)
    }

    pub fn with_efa() -> Self {
        let node = Tree::new();
        node.rdma(&node.on_root_bus("0000:04:00.0", (0x02_0000, 0x1d0f, 0xefa1), 0), "rdmap4s0", &[EFA]);
        Self::on(node)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.files.prepare(file)
    }

    fn compile(&self, file: &str, source: &str, options: &str) {
        self.files.write("source.c", source);
        let mut compiler = Command::new("cc");
        compiler.current_dir(self.files.root()).arg("-o").arg(self.path(file));
        let output = compiler
            .args(["source.c", "-Llib", "-Wl,-rpath-link=lib,--no-as-needed"])
            .args(options.split_whitespace());
        let output = output.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Builds a shared library from C source, with more `options` for the compiler.
    pub fn library(&self, file: &str, source: &str, options: &str) -> &Self {
        self.compile(
            file,
            source,
            &format!("-shared -fPIC -Wl,-soname,{} {options}", file.rsplit('/').next().unwrap()),
        );
        self
    }

    /// Builds `./app`, linked with these libraries.
    pub fn application(&self, libraries: &str) -> &Self {
        let options: Vec<_> = libraries.split_whitespace().map(|name| format!("-l:{name}")).collect();
        self.program("", &options.join(" "))
    }

    /// Builds `./app` with more C source.
    pub fn program(&self, source: &str, options: &str) -> &Self {
        self.compile("app", &format!("{APPLICATION}{source}"), options);
        self
    }

    pub fn script(&self, file: &str, text: &str) -> &Self {
        fs::write(self.path(file), text).unwrap();
        fs::set_permissions(self.path(file), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// As in a shell, `command_line` may start with variables. `lib` is on the library path.
    pub fn run(&self, command_line: &str, options: &[&str]) -> (i32, String) {
        self.run_words(&Vec::from_iter(command_line.split_whitespace()), options)
    }

    fn run_words(&self, words: &[&str], options: &[&str]) -> (i32, String) {
        let mut doctor = Command::new(env!("CARGO_BIN_EXE_fabric-check"));
        doctor
            .args(["doctor", "--config=config.toml", "--root"])
            .arg(self.node.root())
            .args(options)
            .arg("--");
        doctor
            .current_dir(self.files.root())
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("LD_LIBRARY_PATH", self.path("lib"));
        let variables: Vec<_> = words.iter().map_while(|word| word.split_once('=')).collect();
        doctor.args(&words[variables.len()..]).envs(variables);
        let output = doctor.output().unwrap();
        assert!(!self.path("ran").exists(), "the command was run");
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    pub fn doctor(&self, command_line: &str) -> DoctorOutput {
        self.doctor_of_words(&Vec::from_iter(command_line.split_whitespace()))
    }

    pub fn doctor_of_words(&self, words: &[&str]) -> DoctorOutput {
        let (status, output) = self.run_words(words, &["--json"]);
        DoctorOutput { status, json: serde_json::from_str(&output).expect(&output) }
    }

    pub fn remove(&self, file: &str) {
        fs::remove_file(self.path(file)).unwrap();
    }
}

impl DoctorOutput {
    /// `expected` has the exit status, the verdict and the codes: `69 fail: library-missing`. Every warning and
    /// failure must be the job's.
    #[track_caller]
    pub fn assert_verdict(&self, expected: &str) -> &Self {
        let findings = self.json["findings"].as_array().unwrap();
        let codes: String =
            findings.iter().map(|finding| format!(": {}", finding["code"].as_str().unwrap())).collect();
        assert_eq!(
            format!("{} {}{codes}", self.status, self.json["verdict"].as_str().unwrap()),
            expected,
            "{:#}",
            self.json
        );
        assert!(
            findings.iter().all(|finding| finding["owner"] == "job" || finding["severity"] == "info"),
            "{:#}",
            self.json
        );
        self
    }

    #[track_caller]
    pub fn assert_contains(&self, text: &str) -> &Self {
        assert!(self.json.to_string().contains(text), "no {text:?} in {:#}", self.json);
        self
    }
}
