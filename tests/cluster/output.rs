//! A command that runs on a node, and what it has printed.

use std::io::Write;
use std::process::{Child, Command, Stdio};

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn says_nothing(&self) -> &Self {
        assert_eq!(self.stderr, "", "{self:#?}");
        self
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

pub struct Running(Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    pub fn type_in(&mut self, keys: &str) {
        self.0.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    /// The command's input stays open meanwhile, so that `read -t` can serve it as a sleep that starts no process.
    pub fn finish_without_input(mut self) -> Output {
        let _input = self.0.stdin.take();
        self.finish()
    }

    pub fn finish(self) -> Output {
        let output = self.0.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        // srun prints these lines whenever the test's last job is still completing.
        let is_about_the_queue = |line: &&str| {
            let endings = [" queued and waiting for resources\n", " has been allocated resources\n"];
            line.starts_with("srun: job ") && endings.iter().any(|end| line.ends_with(end))
        };
        Output {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr)
                .split_inclusive('\n')
                .filter(|line| !is_about_the_queue(line))
                .collect(),
        }
    }
}
