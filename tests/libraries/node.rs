//! A made-up node with one job on it, and what we make of that job's settings.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fabric_check_contract::settings::{ActivePort, JobSettings, Library, Places, Release};
use tempfile::TempDir;

/// The devices and their ports, as `programs/verbs.c` takes them.
pub const PORTS: &str = "mlx5_0=I mlx5_1=I mlx5_2=IE mlx5_3=DI mlx5_12=E smi0=I";
pub const INTERFACES: [&str; 5] = ["lo", "docker0", "eno1", "eno10", "eth0"];

#[derive(Debug)]
pub struct Node {
    pub ports: String,
    pub variables: BTreeMap<String, String>,
    /// Each file's bytes, escaped, for the message of a test that fails.
    files: BTreeMap<String, String>,
    root: TempDir,
}

impl Node {
    /// The job runs in the folder `work`, with `home` as its `HOME`, and `account` as its home in the password database.
    pub fn new(ports: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        let variables = [("HOME".into(), root.path().join("home").display().to_string())].into();
        Self { ports: ports.into(), variables, files: BTreeMap::new(), root }
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.root.path().join(file)
    }

    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.variables.insert(name.into(), value.to_string());
        self
    }

    pub fn write(&mut self, file: &str, bytes: impl AsRef<[u8]>) -> &mut Self {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), &bytes).unwrap();
        self.files.insert(file.into(), bytes.as_ref().escape_ascii().to_string());
        self
    }

    /// Runs the words as the job, and gives all that they print.
    pub fn run(&self, words: &[String]) -> String {
        let mut command = Command::new("/usr/bin/timeout");
        command.arg("60").args(words).current_dir(self.path("work")).env_clear().env("PATH", "/usr/bin:/bin");
        let output = command.envs(&self.variables).output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
    }

    pub fn settings(&self) -> JobSettings {
        let places = Places {
            working_folder: self.path("work"),
            account_home: Some(self.path("account")),
            ..Places::of_job(&|name| self.variables.get(name).cloned())
        }
        .with_system_files(|file| Some(self.path(file.trim_start_matches('/'))));
        JobSettings::from_iter(self.variables.clone()).with_files(&places)
    }

    pub fn devices(&self) -> impl Iterator<Item = (&str, &str)> {
        self.ports.split(' ').map(|device| device.split_once('=').unwrap())
    }

    /// The ports that we expect the release to take, each as `DEVICE:PORT`.
    pub fn our_choice(&self, library: Library, release: Release) -> Vec<String> {
        let mut ports = Vec::new();
        for (device, kinds) in self.devices() {
            let active = kinds.chars().zip(1..).filter(|&(kind, _)| kind != 'D');
            ports.extend(active.map(|(kind, number)| ActivePort {
                device,
                number,
                is_ethernet: kind == 'E',
            }));
        }
        let chosen = self.settings().selection_in(library, release).choose(&ports);
        chosen.iter().map(|port| format!("{}:{}", port.device, port.number)).collect()
    }
}
