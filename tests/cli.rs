//! The program as a person runs it, with no cluster.
#![cfg(test)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

/// Returns the exit status, standard output and standard error.
fn run(arguments: &[&str]) -> (i32, String, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_fabric-check")).args(arguments).env_clear().output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn with_file(content: &str, arguments: &[&str]) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    run(&[arguments, &[file.path().to_str().unwrap()]].concat())
}

#[test]
fn the_shipped_configuration_is_valid() {
    let (status, output, _) = run(&["config", "check", "slurm/fabric-check.toml"]);
    assert_eq!((status, output.as_str()), (0, "slurm/fabric-check.toml is valid\n"));
}

#[test]
fn a_configuration_that_others_can_write_or_cannot_read_is_valid_with_a_warning() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (mode, warning) in [(0o666, "no node will be drained or annotated"), (0o640, "users cannot read")] {
        fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
        let (status, _, error) = run(&["config", "check", file.path().to_str().unwrap()]);
        assert!(status == 0 && error.contains(warning), "{error}");
    }
}

#[test]
fn names_that_can_match_nothing_get_a_warning_even_without_slurm_or_ports() {
    let check = |ports, nodes, sinfo| {
        let folder = tempfile::tempdir().unwrap();
        let [file, program] = ["config.toml", "sinfo"].map(|name| folder.path().join(name));
        fs::write(&file, format!("timeout = 30\nrails.expect = {ports}\n[[group]]\nnodes = {nodes}"))
            .unwrap();
        let script =
            format!(r#"echo '{sinfo}' >"$1"; chmod +x "$1"; PATH=${{1%/*}} exec "$0" config check "$2""#);
        let mut shell = Command::new("bash");
        let output =
            shell.args(["-ec", &script, env!("CARGO_BIN_EXE_fabric-check")]).args([program, file]).output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(0), "{output:?}");
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let [_, error] = check("['mlx5']", "'ALL'", "#!/bin/false");
    assert!(error.contains("`mlx5` matches no port") && error.contains("`ALL` matches no node"), "{error}");

    let [output, error] = check("['mlx5_0']", "['node01']", "#!/bin/sh\nexec /bin/sleep 600");
    assert!(!error.contains("matches"), "{error}");
    assert!(
        output.contains("not checked: the names of nodes") && output.contains("did not answer"),
        "{output}"
    );
    assert!(output.contains("not checked: the names of ports"), "{output}");
}

#[test]
fn output_that_a_full_disk_has_lost_is_an_error() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let output =
        Command::new(env!("CARGO_BIN_EXE_fabric-check")).arg("explain").stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(73));
    assert!(String::from_utf8(output.stderr).unwrap().contains("incomplete: No space left"));
}

#[test]
fn a_bad_configuration_exits_78_with_the_cause() {
    let (status, _, error) = with_file("timeuot = \"5s\"", &["config", "check"]);
    assert_eq!(status, 78);
    assert!(error.contains("line 1") && error.contains("`timeuot`; did you mean `timeout`?"), "{error}");

    for unreadable in ["/nonexistent.toml", "/dev/zero", "/"] {
        let (status, _, error) = run(&["config", "check", unreadable]);
        assert!(status == 78 && error.contains(&format!("{unreadable}: cannot be read")), "{error}");
    }
}

#[test]
fn run_reports_a_bad_configuration_as_json_too() {
    let (status, output, _) = with_file("exchange = \"pmi\"", &["run", "--json", "--config"]);
    let report: serde_json::Value = serde_json::from_str(&output).unwrap();
    assert_eq!(
        (status, report["schema"].as_i64(), report["verdict"].as_str()),
        (78, Some(1), Some("inconclusive"))
    );
    assert_eq!(report["findings"][0]["code"], "bad-configuration");
}

#[test]
fn a_node_with_nothing_to_check_is_inconclusive() {
    let devices =
        fs::read_dir("/sys/class/infiniband").into_iter().flatten().map(|entry| entry.unwrap().file_name());
    let ignore_all = format!("[rails]\nignore = {:?}", devices.collect::<Vec<_>>());
    let (status, _, error) =
        with_file(&ignore_all, &["run", "--report=/nonexistent/report.json", "--config"]);
    assert_eq!(status, 75);
    assert!(error.contains("no RDMA port to check") && error.contains("cannot write the report"), "{error}");
}

#[test]
fn bad_usage_exits_2_with_a_suggestion() {
    for (arguments, suggestion) in
        [(&["rnu"][..], "'run'"), (&["config", "chk"], "'check'"), (&["run", "--jsno"], "'--json'")]
    {
        let (status, _, error) = run(arguments);
        assert!(status == 2 && error.contains(suggestion), "{error}");
    }
}

#[test]
fn explain_prints_a_findings_entry_and_names_the_nearest_code() {
    let (status, output, _) = run(&["explain", "RAIL_SLOW"]);
    let headings = output
        .lines()
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    assert_eq!(
        (status, headings.collect()),
        (0, vec!["rail-slow", "meaning", "severity", "owner", "remedy"])
    );
    assert!(
        output.contains("much slower than it should be") && output.contains("remedy    have the link's"),
        "{output}"
    );
    let (status, _, error) = run(&["explain", "acs-redirected"]);
    assert!(status == 2 && error.contains("did you mean `acs-redirect`?"), "{error}");
    let (_, list, _) = run(&["explain"]);
    for name in ["interrupted ", "NIC gone "] {
        assert!(list.lines().any(|line| line.starts_with(name)), "{list}");
    }
}

/// The unindented lines of an explanation, which name its entries.
fn explained(words: &[&str]) -> Vec<String> {
    let (status, output, error) = run(&[&["explain"], words].concat());
    assert_eq!(status, 0, "{words:?}: {error}");
    let titles = output.lines().filter(|line| line.starts_with(char::is_alphabetic));
    titles.map(|title| title.trim_end_matches(" (in a node's drain reason or comment)").into()).collect()
}

#[test]
fn explain_takes_a_word_of_a_drain_reason_and_adds_the_findings_behind_it() {
    assert_eq!(explained(&["dead"]), ["dead", "rail-unreachable", "pair-unreachable"]);
    assert_eq!(explained(&["link", "down"]), ["link down", "port-down"]);
    assert_eq!(explained(&["nic GONE"]), ["NIC gone", "port-missing"]);
    assert_eq!(explained(&["path", "MTU"]), ["path MTU", "path-mtu"]);
    assert_eq!(explained(&["path-mtu"]), ["path-mtu"]);
    let (status, _, error) = run(&["explain", "link", "dwon"]);
    assert!(status == 2 && error.contains("did you mean `link down`?"), "{error}");
}

#[test]
fn explain_takes_a_whole_or_cut_off_drain_reason_with_or_without_quotes() {
    for (reason, entries) in [
        (
            "FC:rail1 corrupts mlx5_1: data arrives changed; confirmed with n[1,3] (job 7)",
            ["corrupts", "payload-corrupt"],
        ),
        ("FC:rail1 link down m root      2026-03-01T10:00:00 n2", ["link down", "port-down"]),
        ("FC:rail12 no dev", ["no device", "device-unusable"]),
        ("FC:node gdrcopy: /dev/gdrdrv is missing --help -x (job 7)", ["gdrcopy", "gdrcopy-device"]),
    ] {
        assert_eq!(explained(&[reason]), entries);
        assert_eq!(explained(&reason.split_whitespace().collect::<Vec<_>>()), entries);
    }
    let (status, _, error) = run(&["explain", "FC:rail1"]);
    assert!(status == 2 && error.contains("cut off"), "{error}");
}

#[test]
fn report_draws_what_run_has_written_and_explains_any_other_file() {
    let (_, json, _) = with_file("exchange = \"pmi\"", &["run", "--json", "--config"]);
    let (status, page, _) = with_file(&json, &["report", "--html"]);
    assert!(status == 0 && page.contains("<td>bad-configuration</td>"), "{page}");
    for (content, cause) in [
        ("", "not the report of a check"),
        ("{\"schema\": 1}", "missing field"),
        ("{\"schema\": 2}", "has schema 2"),
        (&json.replace("bad-configuration", "new-code"), "a later version may have written it"),
    ] {
        let (status, _, error) = with_file(content, &["report"]);
        assert!(status == 65 && error.contains(cause), "{error}");
    }
}

const RELEASED: &str = "tests/released/0.1.0";

#[test]
fn run_stamps_its_report_and_report_shows_that() {
    let (_, json, _) = with_file("exchange = \"pmi\"", &["run", "--json", "--config"]);
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    let time = humantime::parse_rfc3339(report["time"].as_str().unwrap()).unwrap();
    assert!(time <= std::time::SystemTime::now() && report["cluster"].is_null(), "{report}");
    let origin = format!(" UTC, user {}", report["user"].as_str().unwrap());
    for arguments in [&["report"][..], &["report", "--html"]] {
        let shown = with_file(&json, arguments);
        assert!(shown.1.contains(&origin), "{shown:?}");
        assert_eq!(with_file(&format!("\u{feff}{}", json.replace('\n', "\r\n")), arguments), shown);
    }
}

#[test]
fn report_draws_the_good_files_on_one_page_and_names_each_other_one() {
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(2 << 30).unwrap();
    let [first, second, survey] =
        ["reports/drained", "reports/full", "survey"].map(|name| format!("{RELEASED}/{name}.json"));
    let bad = [
        (survey.as_str(), "give the files that `survey --reports DIR` keeps"),
        ("/nonexistent.json", "No such file"),
        (huge.path().to_str().unwrap(), "more than 1 GiB"),
    ];
    let (status, page, error) = run(&["report", "--html", &first, &second]);
    assert!(status == 0 && error.is_empty() && !page.contains("Not drawn"), "{error}");
    for (file, cause) in bad {
        let (status, page, error) = run(&["report", "--html", &first, file, &second]);
        assert!(status == 65 && error.contains(&format!("{file}: ")) && error.contains(cause), "{error}");
        assert_eq!(page.matches("<html").count(), 1);
        assert!([&first, &second, cause, "2 reports"].iter().all(|part| page.contains(part)), "{page}");
        let (status, output, _) = run(&["report", file, file]);
        assert_eq!((status, output.as_str()), (65, ""));
    }
}

#[test]
fn report_keeps_its_output_short_for_very_many_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut report: serde_json::Value =
        serde_json::from_slice(&fs::read(format!("{RELEASED}/reports/run.json")).unwrap()).unwrap();
    let mut arguments = vec!["report".to_owned()];
    for job in 1..=2000 {
        (report["job"], report["nodes"][0]["name"]) = (job.into(), format!("n{job}").into());
        arguments.push(format!("{}/{job}.json", folder.path().display()));
        fs::write(&arguments[job], report.to_string()).unwrap();
    }
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let (status, text, _) = run(&arguments);
    assert!(status == 0 && text.contains("\nn[1-2000]  2000 ") && text.lines().count() < 100, "{text}");
    let (status, page, _) = run(&[&arguments[..], &["--html"]].concat());
    assert!(status == 0 && page.contains("the first 1024 of 2000") && page.len() < 1 << 20, "{}", page.len());
}

#[test]
fn selftest_without_slurm_fails_and_says_what_it_skipped() {
    let output = Command::new(env!("CARGO_BIN_EXE_fabric-check"))
        .arg("selftest")
        .env("PATH", "/nonexistent")
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(69));
    assert!(text.contains("cannot run scontrol") && text.contains("skipped  it needs the entry"), "{text}");
}

#[test]
fn a_time_that_overflows_is_a_bad_configuration() {
    let (status, _, error) =
        with_file("timeout = \"18446744073709551615s 1000000000ns\"", &["config", "check"]);
    assert!(
        status == 78 && error.contains("give a time with its unit") && !error.contains("panic"),
        "{error}"
    );
}

#[test]
fn report_waits_for_neither_an_unused_pipe_nor_a_device() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (path, cause) in
        [(pipe.to_str().unwrap(), "not the report"), ("/dev/zero", "neither a file nor a pipe")]
    {
        let (status, _, error) = run(&["report", path]);
        assert!(status == 65 && error.contains(cause), "{error}");
    }
}

/// Runs `inspect --prometheus` on an empty node after the shell's `setup`, and lists the folder of the metrics.
fn files_after_inspect(setup: &str) -> (std::process::Output, Vec<std::ffi::OsString>) {
    let [root, metrics] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let script = format!(r#"{setup}; exec "$0" inspect --root "$1" --prometheus "$2/fabric.prom""#);
    let mut shell = Command::new("bash");
    shell.args(["-ec", &script, env!("CARGO_BIN_EXE_fabric-check")]).args([root.path(), metrics.path()]);
    let output = shell.output().unwrap();
    (output, fs::read_dir(metrics.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect())
}

#[test]
fn an_interrupted_write_leaves_no_draft() {
    let signal_in = |call: &str, signal: i32| {
        let source = format!(
            "#include <signal.h>\n#include <sys/syscall.h>\nlong syscall(long, ...);\n\
             int {call}(long a, long b, long c, long d, long e) {{ \
             long result = syscall(SYS_{call}, a, b, c, d, e); raise({signal}); return result; }}"
        );
        let (output, files) = files_after_inspect(&format!(
            r#"echo '{source}' | cc -shared -fPIC -x c -o "$1/signal.so" -; export LD_PRELOAD="$1/signal.so""#
        ));
        assert_eq!(output.status.signal(), Some(signal), "{output:?}");
        files
    };
    assert_eq!(signal_in("fsync", libc::SIGKILL), [""; 0]);
    assert_eq!(signal_in("linkat", libc::SIGTERM), ["fabric.prom"]);
}

#[test]
fn a_limit_on_file_size_is_an_error_like_a_full_disk() {
    let (output, files) = files_after_inspect("ulimit -f 0");
    assert_eq!((output.status.code(), files.len()), (Some(73), 0), "{output:?}");
    assert!(String::from_utf8(output.stderr).unwrap().contains("File too large"));
}
