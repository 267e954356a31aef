//! The part of `make bench` that needs a real PyTorch, which the emulated nodes would bind far more slowly.

use std::env;

use crate::python::with_real_pytorch;
use crate::support::*;

#[test]
#[ignore = "`make bench` runs it"]
fn the_doctor_with_pytorch() {
    let cluster = with_real_pytorch();
    let seconds_of_check = |action: &str| {
        cluster.configure(&format!("doctor.action = \"{action}\""));
        let step = format!("srun -N3 --gres=gpu:2 --fabric-check {REPORT} /opt/venv/bin/python -V");
        let output = cluster.user(&step);
        assert_eq!(output.exits(0).says(PASS).stderr.contains("; NCCL "), action != "off", "{output:#?}");
        cluster.report()["seconds"].as_f64().unwrap()
    };
    // This warms the caches.
    seconds_of_check("refuse");
    let runs: usize = env::var("RUNS").map_or(5, |runs| runs.parse().unwrap());
    // A difference is noisier than either of its terms.
    for _ in 0..runs * 3 {
        let without_doctor = seconds_of_check("off");
        println!("figure doctor.pytorch {}", seconds_of_check("refuse") - without_doctor);
        println!("figure doctor.off {without_doctor}");
    }
}
