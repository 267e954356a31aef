//! The time that a check adds to a step, beside two baselines: the floor (a step with only a PMIx fence), and a
//! script around perftest.

use crate::lab::{self, Job, NODES};
use crate::{figure, runs};

const MESSAGE: usize = 64 << 10;

/// The seconds that a passing check adds to a step that takes `plain` without one.
fn added_by_a_pass(job: &Job, plain: f64, in_gpus: bool) -> f64 {
    let added = lab::seconds(&job.check("quick")) - plain;
    let report = job.report();
    let rails = report["nodes"].as_array().unwrap().iter().flat_map(|node| node["rails"].as_array().unwrap());
    let memory = if in_gpus { "gpu" } else { "host" };
    assert!(
        rails.clone().count() > 0 && rails.clone().all(|rail| rail[memory]["status"] == "pass"),
        "{report:#}"
    );
    added
}

fn added_without_the_sweep(job: &Job, plain: f64) -> f64 {
    let edit = |from, to| lab::everywhere(&format!("sed -i 's/^{from}$/{to}/' /etc/slurm/fabric-check.toml"));
    let (default, off) = ("#sweep_paths = true", "sweep_paths = false");
    edit(default, off);
    let added = added_by_a_pass(job, plain, true);
    assert_eq!(job.report()["paths"][0]["flows_passed"], 0);
    edit(off, default);
    added
}

fn plain(job: &Job) -> f64 {
    lab::seconds(&format!("{} true", job.srun()))
}

fn floor(job: &Job) -> f64 {
    lab::seconds(&format!(
        "PMIX_MCA_gds=hash {} --overlap --mem=0 --cpu-bind=none --mpi=pmix floor",
        job.srun()
    ))
}

pub fn healthy(rails: usize) {
    let job = Job::with_gpus(rails);
    (0..runs()).for_each(|_| figure(&format!("check.{rails}"), added_by_a_pass(&job, plain(&job), true)));
}

fn bytes_sent() -> usize {
    let counts = lab::everywhere("cat /sys/class/net/rail?/statistics/tx_bytes");
    counts.iter().flat_map(|node| node.lines()).map(|count| count.parse::<usize>().unwrap()).sum()
}

fn script(job: &Job, rails: usize, bytes: usize) -> f64 {
    let passes = 2;
    // perftest takes no fewer than five messages.
    let messages = (bytes / (NODES.len() * rails * passes * MESSAGE)).max(5);
    figure("script.messages", messages as f64);
    let ring = format!("{} --overlap perftest-ring {} {rails} {passes} {messages}", job.srun(), NODES.len());
    let barrier = format!("for _ in {}; do read -ru ${{COPROC[0]}}; done", NODES.join(" "));
    lab::seconds(&format!(
        "coproc {ring}; ring=$!; input=${{COPROC[1]}}; {barrier}; exec {{input}}>&-; wait $ring"
    ))
}

fn black_hole(job: &Job) -> f64 {
    lab::command(&["fault", "black-hole", "n2", "1"]);
    let seconds = lab::seconds(&format!("{} || (($? == 69))", job.check("quick")));
    let drained = lab::root("n1", "sinfo -R --noheader --Node --format='%N %E'");
    assert!(drained.starts_with("n2 FC:rail1 dead") && drained.lines().count() == 1, "{:#}", job.report());
    lab::command(&["heal"]);
    // The node's first pass after a repair has more to do.
    lab::user(&job.check("quick"));
    seconds
}

pub fn compare_with_baselines(rails: usize) {
    lab::install_program("floor", "$(pkg-config --cflags --libs pmix)");
    lab::install_script("perftest-ring");
    let job = Job::with_gpus(rails);
    for _ in 0..runs() {
        let plain = plain(&job);
        let before = bytes_sent();
        figure(&format!("check.{rails}"), added_by_a_pass(&job, plain, true));
        let bytes = bytes_sent() - before;
        for phase in job.report()["phases"].as_array().unwrap() {
            figure(
                &format!("phase.{}", phase["phase"].as_str().unwrap()),
                phase["seconds"].as_f64().unwrap(),
            );
        }
        assert_eq!(job.report()["paths"][0]["status"], "pass");
        figure("check.unswept", added_without_the_sweep(&job, plain));
        figure("floor", floor(&job));
        figure("script", script(&job, rails, bytes));
        figure("black-hole", black_hole(&job) - plain);
    }
    drop(job);
    let job = Job::with_gpus(0);
    for _ in 0..runs() {
        figure("check.host", added_by_a_pass(&job, plain(&job), false));
        // The floor is measured again, since the host's speed drifts.
        figure("floor.host", floor(&job));
    }
}
