//! Runs a test through the real libibumad, on a fabric that ibsim simulates and a real OpenSM manages.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub const PATIENCE: Duration = Duration::from_secs(60);

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn command(program: &str, folder: &Path) -> Command {
    let path = format!(
        "{}:/usr/sbin:{}/target/tools/usr/sbin",
        env::var("PATH").unwrap(),
        env!("CARGO_MANIFEST_DIR")
    );
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env("PATH", path)
        .env("IBSIM_SOCKNAME", format!("fabric-check-{}", folder.file_name().unwrap().display()));
    command.envs([("OSM_CACHE_DIR", folder), ("OSM_TMP_DIR", folder)]).stdin(Stdio::null());
    command
}

/// OpenSM runs on the host `manager`. ibsim's library has to be preloaded, so the calling test runs again on each of
/// `hosts`, where this only calls `test`.
pub fn run_on(fabrics: &str, hosts: &[&str], test: impl Fn(&str)) {
    if let Ok(host) = env::var("SIM_HOST") {
        return test(&host);
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("fabrics"), fabrics).unwrap();
    let on_host = |host: &str| {
        let mut command = command("ibsim-run", folder);
        command.env("SIM_HOST", host).env_remove("LD_PRELOAD");
        command
    };
    let start = |command: &mut Command| {
        Server(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("run `make deps`"))
    };
    let _ibsim = start(command("ibsim", folder).args(["-s", "-n", "fabrics"]));
    // With two LIDs for each port, several paths lead to it. `-d2` writes each line of the log at once.
    let _opensm = start(on_host("manager").args(["opensm", "--lmc", "1", "-d2", "--log_file", "log"]));
    let deadline = Instant::now() + PATIENCE;
    while !fs::read_to_string(folder.join("log")).is_ok_and(|log| log.contains("SUBNET UP")) {
        assert!(Instant::now() < deadline, "OpenSM did not bring the subnet up");
        thread::sleep(Duration::from_millis(50));
    }

    let this_test = thread::current().name().unwrap().to_owned();
    for host in hosts {
        let output =
            on_host(host).arg(env::current_exe().unwrap()).args(["--exact", &this_test]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{host}: {output:#?}");
    }
}
