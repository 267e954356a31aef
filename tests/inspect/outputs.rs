//! What other tools are given: metrics, a first configuration, and the example for NHC.

use std::fs::{self, File};
use std::process::Command;

use serde_json::json;

use crate::outcome::{PROGRAM, run};
use crate::tree::*;

#[test]
fn promtool_accepts_the_metrics() {
    let tree = Tree::with_rails(&[NDR, NDR_DOWN]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let event =
        r#"{"time": 9, "job": 1, "step": 0, "user": 5, "action": "drained", "reason": "", "ports": []}"#;
    tree.write("var/lib/fabric-check/journal.json", format!(r#"{{"schema": 1, "events": [{event}]}}"#));
    assert_eq!(run(tree.root(), "", &[], &["--prometheus", file.path().to_str().unwrap()]).status, 0);
    let metrics = fs::read_to_string(file.path()).unwrap();
    for line in [
        r#"inspection_verdict{verdict="warn"} 1"#,
        r#"finding{code="port-down",severity="warn",device="mlx5_1"} 1"#,
        r#"port_active{device="mlx5_1",role="rail"} 0"#,
        r#"port_rate_bytes_per_second{device="mlx5_0",role="rail"} 50000000000"#,
        r#"last_event_timestamp_seconds{action="drained"} 9"#,
    ] {
        assert!(metrics.contains(&format!("\nfabric_check_{line}\n")), "no {line} in {metrics}");
    }
    let path =
        format!("{}:{}/target/tools/usr/bin", std::env::var("PATH").unwrap(), env!("CARGO_MANIFEST_DIR"));
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]).env("PATH", path).stdin(File::open(file.path()).unwrap());
    let output = promtool.output().expect("`make deps` provides promtool");
    assert!(output.status.success(), "{output:?}");
    assert_eq!(run(tree.root(), "", &[], &["--prometheus", "/nonexistent/file"]).status, 73);
}

#[test]
fn a_first_configuration_fits_its_node_and_fails_a_degraded_one() {
    let healthy = Tree::with_rails(&[NDR; 2]);
    let degraded = Tree::with_rails(&[NDR, NDR_DOWN]);
    let file = healthy.root().join("new.toml");
    let init = |tree: &Tree| {
        Command::new(PROGRAM)
            .args(["config", "init", "--root"])
            .args([tree.root(), &file])
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!((init(&degraded), file.exists()), (Some(69), false));
    assert_eq!([init(&healthy), init(&healthy)], [Some(0), Some(73)]);
    let config = fs::read_to_string(&file).unwrap();
    assert!(config.contains("at_least = 2\nmin_rate = \"400 Gb/s\""), "{config}");
    assert_eq!(healthy.inspect_with(&config, &[]).verdict(), "0 pass");
    assert_eq!(degraded.inspect_with(&config, &[]).verdict(), "69 fail: port-down mlx5_1");
    for rails in [&[NDR][..], &[]] {
        assert_eq!(Tree::with_rails(rails).inspect_with(&config, &[]).verdict(), "69 fail: port-missing");
    }
}

#[test]
fn a_first_configuration_keeps_the_roles_that_the_site_has_corrected() {
    struct Init {
        status: i32,
        printed: String,
    }
    let tree = Tree::with_rails(&[NDR, NDR, NDR, NDR_DOWN]);
    let init = |current| {
        tree.write("current", current);
        let mut command = Command::new(PROGRAM);
        command
            .args(["config", "init", "--root"])
            .arg(tree.root())
            .arg("--config")
            .arg(tree.root().join("current"));
        let output = command.output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        Init { status: output.status.code().unwrap(), printed }
    };
    let Init { status, printed } = init("");
    assert!(status == 69 && printed.contains("mlx5_3") && printed.contains("rails.ignore"), "{printed}");
    let Init { status, printed } =
        init("rails = { ignore = ['mlx5_3'], storage = ['mlx5_2:1'], at_least = 9 }");
    let roles =
        "expect = [\"mlx5_0\", \"mlx5_1\"]\nignore = [\"mlx5_3\"]\nstorage = [\"mlx5_2:1\"]\nat_least = 2\n";
    assert!(status == 0 && printed.contains(roles), "{printed}");
    assert!(init("[[group]]\nnodes = 'other'").printed.contains("tables are not carried over"));
    assert_eq!(init("broken").status, 78);
}

#[test]
fn a_first_configuration_does_not_expect_the_idle_port_of_a_two_port_device() {
    let tree = Tree::new();
    tree.rdma(&tree.on_root_bus("0000:00:01.0", CONNECTX_7, 0), "mlx4_0", &[NDR, NDR_DOWN]);
    let output = Command::new(PROGRAM).args(["config", "init", "--root"]).arg(tree.root()).output().unwrap();
    let config = String::from_utf8(output.stdout).unwrap();
    assert!(config.contains("expect = [\"mlx4_0:1\"]"), "{config}");
    assert_eq!(tree.inspect_with(&config, &[]).verdict(), "0 pass");
}

/// A node with cards in these slots, named in order. Its history has working cards in slots 0 and 1.
fn with_history(cards: &[(u8, Link)]) -> Tree {
    let tree = Tree::new();
    for (name, (slot, link)) in cards.iter().enumerate() {
        let function = tree.on_root_bus(&format!("0000:00:0{slot}.0"), CONNECTX_7, 0);
        tree.rdma(&function, &format!("mlx5_{name}"), &[*link]);
    }
    let seen = |slot| json!({"device": format!("mlx5_{slot}"), "port": 1, "pci": format!("0000:00:0{slot}.0"), "carried": true});
    tree.write("var/lib/fabric-check/history.json", json!({"schema": 1, "ports": [seen(0), seen(1)]}));
    tree
}

#[test]
fn a_port_in_the_history_is_reported_when_it_is_down_or_gone() {
    let both = "rails.expect = ['mlx5_0', 'mlx5_1']";
    for (cards, config, verdict) in [
        (&[(0, NDR), (1, NDR)][..], both, "0 pass"),
        (&[(0, NDR), (1, NDR_DOWN)], "", "0 warn: port-down mlx5_1"),
        (&[(0, NDR)], "", "0 warn: port-missing mlx5_1"),
        (&[(0, NDR)], both, "69 fail: port-missing mlx5_1"),
        (&[(1, NDR)], both, "69 fail: port-missing 0000:00:00.0"),
        (&[(0, NDR)], "rails.ignore = ['mlx5_1']", "0 pass"),
        (&[(0, NDR)], "rails.management = ['mlx5_1']", "0 pass"),
    ] {
        assert_eq!(with_history(cards).inspect_with(config, &[]).verdict(), verdict, "{config}");
    }
    let degraded = with_history(&[(0, NDR)]);
    let init =
        Command::new(PROGRAM).args(["config", "init", "--root"]).arg(degraded.root()).output().unwrap();
    assert_eq!((init.status.code(), init.stdout), (Some(69), Vec::new()));
}

#[test]
fn nhc_is_told_only_of_a_failure_of_the_node() {
    let nhc_at_uptime = |uptime, rails: &[_], config| {
        let tree = Tree::with_rails(rails);
        tree.write("config", config);
        let script = r#"die() { echo "$2"; }; log() { echo "$1"; }; cut() { echo "$UPTIME"; }
                        fabric-check() { "$PROGRAM" "$@" --root "$ROOT" --config "$ROOT/config"; }
                        . slurm/fabric_check.nhc; check_fabric"#;
        let output = Command::new("bash")
            .args(["-c", script])
            .env("PROGRAM", PROGRAM)
            .env("ROOT", tree.root())
            .env("UPTIME", uptime)
            .output()
            .unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    let nhc = |rails, config| nhc_at_uptime("300", rails, config);
    assert_eq!(nhc_at_uptime("299", &[NDR_DOWN], "rails.expect = ['mlx5_0']"), (0, String::new()));
    assert_eq!(nhc(&[NDR, NDR_DOWN], ""), (0, String::new()));
    assert_eq!(nhc(&[NDR_DOWN], ""), (0, String::new()));
    assert_eq!(
        nhc(&[NDR_DOWN], "rails.expect = ['mlx5_0']"),
        (1, "check_fabric: mlx5_0: the link is down\n".into())
    );
    assert_eq!(
        nhc(&[NDR], "broken"),
        (0, "check_fabric: not checked: fabric-check inspect exited 78\n".into())
    );
}

#[test]
fn what_others_must_read_is_readable_whatever_the_umask() {
    let tree = Tree::with_rails(&[NDR]);
    tree.write("proc/sys/kernel/hostname", "n1");
    let script = r#"cd "$1"; umask 077; "$0" inspect --root . --config /dev/stdin --save-baseline --prometheus metrics
                    stat -c %a metrics var/lib/fabric-check{,/nodes{,/n1{,/baseline.json}}} >&2"#;
    let config = File::open("slurm/fabric-check.toml").unwrap();
    let output = Command::new("bash").args(["-c", script, PROGRAM]).arg(tree.root()).stdin(config).output();
    assert_eq!(String::from_utf8(output.unwrap().stderr).unwrap(), "644\n755\n755\n755\n644\n");
}

#[test]
fn a_group_goes_by_the_short_host_name() {
    let tree = Tree::with_rails(&[NDR]);
    tree.write("proc/sys/kernel/hostname", "gpu001.example.org");
    let outcome = tree.inspect_with("[[group]]\nnodes = 'gpu[001-004]'\nrails.at_least = 2", &[]);
    assert_eq!((outcome.status, &outcome.json["node"]), (69, &"gpu001".into()));
}
