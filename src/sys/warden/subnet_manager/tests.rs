//! Queries to a real OpenSM through the real libibumad, on a fabric that ibsim simulates.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, fs, process, thread};

use fabric_check_core::model::fabric::PortId;

use super::*;

/// ibsim gives an HCA's first port the HCA's GUID plus 1. Nothing joins the two switches.
const FABRICS: &str = r#"
Switch 8 "ours"
[1] "manager"[1]
[2] "witness"[1]
[3] "suspect"[1]

Switch 8 "theirs"
[1] "stranger"[1]

caguid=0x100
Hca 1 "manager"
[1] "ours"[1]

caguid=0x200
Hca 1 "witness"
[1] "ours"[2]

caguid=0x300
Hca 1 "suspect"
[1] "ours"[3]

caguid=0x400
Hca 1 "stranger"
[1] "theirs"[1]
"#;

const PATIENCE: Duration = Duration::from_secs(60);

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
        .env("IBSIM_SOCKNAME", format!("fabric-check-{}", process::id()));
    command.envs([("OSM_CACHE_DIR", folder), ("OSM_TMP_DIR", folder)]).stdin(Stdio::null());
    command
}

fn ask_as_the_witness() {
    let about = |device: &str, destination: &str| PathQuery {
        port: PortId { device: device.into(), number: 1 },
        grh_required: false,
        destination: destination.parse().unwrap(),
    };
    let [suspect, stranger] = ["fe80::301", "fe80::401"];
    assert!(has_path(&about("ibsim0", suspect), PATIENCE).unwrap());
    assert!(!has_path(&about("ibsim0", stranger), PATIENCE).unwrap());
    assert_eq!(have_paths(vec![about("ibsim0", suspect), about("absent", suspect)], PATIENCE), [true, false]);
}

/// ibsim's library has to be preloaded, so the test runs itself again as the witness.
#[test]
fn opensm_has_a_path_only_to_a_port_of_its_own_fabric() {
    if env::var_os("SIM_HOST").is_some() {
        return ask_as_the_witness();
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("fabrics"), FABRICS).unwrap();
    let on_host = |host| {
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
    let output =
        on_host("witness").arg(env::current_exe().unwrap()).args(["--exact", &this_test]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:#?}");
}
