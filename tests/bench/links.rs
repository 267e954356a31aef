//! The figures that `full` reports for n1's first rail, beside perftest's for the same link.

use crate::lab::{self, Job};
use crate::{figure, runs};

/// Runs perftest from n1 to n2, and returns the number in this column of its results.
fn perftest(command: &str, column: usize) -> f64 {
    let command = format!("{command} -d rxe0 -x 1 -F");
    let server = lab::start_as_root("n2", &command);
    lab::root("n2", "until ss -Hltn sport 18515 | grep -q .; do ((SECONDS < 30)); sleep 0.1; done");
    let output = lab::root("n1", &format!("{command} n2"));
    lab::finish(server);
    let mut results =
        output.lines().skip_while(|line| !line.contains("#bytes")).nth(1).unwrap().split_whitespace();
    results.nth(column).unwrap().parse().unwrap()
}

fn compare(job: &Job, rail: &str, load: &str) {
    lab::user(&job.check("full"));
    let report = job.report();
    let own = &report["nodes"][0]["rails"][0]["host"];
    assert_eq!(own["concurrent"], false, "{report:#}");
    figure(&format!("bandwidth.{rail}"), own["gbps"].as_f64().unwrap() * 1e3);
    // The result is in MiB/s, which perftest prints with more digits than Gb/s.
    let mib_per_second = perftest(&format!("ib_write_bw -s 65536 -q 4 {load}"), 3);
    figure(&format!("ib_write_bw.{rail}"), mib_per_second * 1.048_576 * 8.0);
    if rail == "unshaped" {
        figure("latency", own["latency_us"].as_f64().unwrap());
        figure("ib_write_lat", perftest("ib_write_lat -s 1 -n 254", 4));
    }
}

pub fn beside_perftest() {
    let job = Job::with_gpus(0);
    (0..runs()).for_each(|_| compare(&job, "unshaped", "-t 64 -u 20 -n 200"));
    lab::command(&["fault", "slow", "n1", "0"]);
    // Deeper queues would overflow the shaper's, and a shorter timeout would take the wait in it for a loss.
    (0..runs()).for_each(|_| compare(&job, "shaped", "-t 8 -u 20 -n 40"));
}
