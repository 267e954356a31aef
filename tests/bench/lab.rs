//! Running commands in the lab, and timing them there.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

pub fn script() -> Command {
    Command::new(format!("{FOLDER}/lab/lab"))
}

fn start(arguments: &[&str], input: impl Into<Stdio>) -> Child {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "300"]).arg(script().get_program()).args(arguments);
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Closes the child's input, asserts that it succeeds, and returns its output.
#[track_caller]
pub fn finish(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

#[track_caller]
pub fn command(arguments: &[&str]) {
    finish(start(arguments, Stdio::null()));
}

pub fn start_as_root(node: &str, script: &str) -> Child {
    start(&["run", node, "--", "bash", "-ec", script], Stdio::piped())
}

#[track_caller]
pub fn root(node: &str, script: &str) -> String {
    finish(start_as_root(node, script))
}

#[track_caller]
pub fn everywhere(script: &str) -> [String; 3] {
    NODES.map(|node| start_as_root(node, script)).map(finish)
}

/// Runs `script` as the ordinary user, on n1.
#[track_caller]
pub fn user(script: &str) -> String {
    finish(start(&["run", "n1", "--user", "--", "bash", "-ec", script], Stdio::null()))
}

/// Times `script` by n1's clock, after a pause in which the previous step can end.
#[track_caller]
pub fn seconds(script: &str) -> f64 {
    let times =
        user(&format!("sleep 1; start=$EPOCHREALTIME; {{ {script}; }} >&2; echo $start $EPOCHREALTIME"));
    let (start, end) = times.split_once(' ').unwrap();
    end.parse::<f64>().unwrap() - start.parse::<f64>().unwrap()
}

fn copy(file: &Path, name: &str) {
    let script = format!("install /dev/stdin /usr/local/bin/{name}");
    let copies =
        NODES.map(|node| start(&["run", node, "--", "bash", "-ec", &script], File::open(file).unwrap()));
    copies.into_iter().for_each(|child| drop(finish(child)));
}

/// Copies the script into every node's /usr/local/bin.
pub fn install_script(name: &str) {
    copy(Path::new(&format!("{FOLDER}/bench/guest/{name}")), name);
}

pub fn install_program(name: &str, options: &str) {
    let built = tempfile::NamedTempFile::new().unwrap();
    let compile = format!("cc -Wall -Werror -O2 \"$0\" -o \"$1\" {options}");
    let source = format!("{FOLDER}/bench/programs/{name}.c");
    assert!(Command::new("sh").args(["-c", &compile, &source]).arg(built.path()).status().unwrap().success());
    copy(built.path(), name);
}

/// An allocation of all three nodes, which lasts until this is dropped.
pub struct Job {
    id: String,
    gpus: usize,
}

impl Job {
    /// A first check, which is not counted, records the rails in the nodes' histories.
    pub fn with_gpus(gpus: usize) -> Self {
        command(&["reset"]);
        let gres = if gpus == 0 { String::new() } else { format!("--gres=gpu:{gpus}") };
        let granted =
            user(&format!("salloc -N3 {gres} --no-shell 2>&1 | sed -n 's/.*Granted job allocation //p'"));
        let job = Self { id: granted, gpus };
        user(&job.check("warn"));
        job
    }

    pub fn srun(&self) -> String {
        let gres = if self.gpus == 0 { "none".into() } else { format!("gpu:{}", self.gpus) };
        format!("srun --jobid={} -N3 --gres={gres}", self.id)
    }

    pub fn check(&self, words: &str) -> String {
        let report = "--fabric-check-report=/tmp/layer/report.json";
        format!("FABRIC_CHECK_FRESH=1 {} --fabric-check={words} {report} true", self.srun())
    }

    pub fn report(&self) -> Value {
        serde_json::from_str(&user("cat /tmp/layer/report.json")).unwrap()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = start(&["reset"], Stdio::null()).wait();
    }
}
