//! The driver of `make bench`. Each part prints its samples as `figure NAME VALUE`, and the driver gathers them into
//! the table of docs/performance.md.

#![expect(
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "a benchmark that cannot run says so by panicking"
)]

mod footprint;
mod lab;
mod links;
mod steps;
mod table;

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use table::Samples;

/// The parts that run in the QEMU lab, each with the number of rails that its lab needs.
const LAB_PARTS: [(&str, usize); 3] = [("two-rails", 2), ("four-rails", 4), ("eight-rails", 8)];
/// These parts are ignored tests of the library, since they measure private code. Each run has a process to itself.
const NATIVE_PARTS: [&str; 5] =
    ["data_path", "deciding_time", "probe_memory", "launch_memory", "reading_the_settings"];

fn runs() -> usize {
    let runs = env::var("RUNS").map_or(Some(5), |text| text.parse().ok()).filter(|&runs| runs > 0);
    runs.expect("RUNS must be a whole number above 0")
}

fn figure(name: &str, value: f64) {
    println!("figure {name} {value}");
}

fn in_lab(part: &str) {
    match part {
        "two-rails" => steps::healthy(2),
        "eight-rails" => {
            steps::healthy(8);
            footprint::exchange(8);
            footprint::memory();
        }
        "four-rails" => ["contenders", "links", "hooks"].into_iter().for_each(in_lab),
        "contenders" => steps::compare_with_baselines(4),
        "links" => links::beside_perftest(),
        "hooks" => footprint::hooks(),
        _ => panic!("there is no part {part}"),
    }
}

fn gather(samples: &mut Samples, command: &mut Command) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if let Some((name, value)) = line.split_once("figure ").and_then(|(_, rest)| rest.split_once(' ')) {
            eprintln!("bench: {name} {value}");
            samples.add(name, value.parse().unwrap());
        }
    }
    assert!(child.wait().unwrap().success(), "{command:?} failed");
}

/// The usage is `bench JSON_FILE`, or `bench --part NAME` in a running lab.
fn main() {
    let json = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [option, part] if option == "--part" => return in_lab(part),
        [json] => json.clone(),
        _ => panic!("usage: bench JSON_FILE | --part NAME"),
    };
    let mut samples = Samples::default();
    for part in NATIVE_PARTS.repeat(runs()) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "test",
            "--quiet",
            "--locked",
            "--release",
            "--lib",
            "--",
            "--ignored",
            "--nocapture",
            part,
        ]);
        gather(&mut samples, &mut cargo);
    }
    // With a suite named, the native cluster runs the release build.
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .env("NATIVE_SUITE", "trixie")
        .args("test --quiet --locked --workspace --features lab --test native".split(' '));
    gather(&mut samples, cargo.args(["--", "--ignored", "--nocapture", "bench::"]));
    for (part, rails) in LAB_PARTS {
        let mut lab = lab::script();
        lab.args(["with", "--gpus", "hip", "--rails", &rails.to_string(), "--"]);
        gather(&mut samples, lab.arg(env::current_exe().unwrap()).args(["--part", part]));
    }
    print!("{}", samples.as_text());
    std::fs::write(&json, format!("{:#}\n", samples.as_json())).unwrap();
    println!("\nThe same, with every sample: {json}");
}
