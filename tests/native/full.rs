//! The `full` check, rails that are matched by what they reach, and the speed thresholds.

use serde_json::json;

use crate::support::*;

#[test]
fn a_full_check_measures_each_rail_alone_and_shows_its_progress_and_matrix() {
    let mut site = Site::named("lab");
    site.nics[0].network = Some("all-rails".into());
    let cluster = start(3, "", site);
    let shown = cluster
        .start_on_terminal(&format!(
            "TERM=xterm srun -N3 --gres=gpu:2 --fabric-check=full,strict {REPORT} true"
        ))
        .finish();
    shown
        .exits(0)
        .prints("measuring rail 1 alone in GPU memory")
        .prints("the fabric is fully connected")
        .prints("rail 1         ok  ok");
    let report = cluster.report();
    let fields = ["/host/concurrent", "/gpu/concurrent", "/gpu/paths/peermem", "/gpu/paths/dmabuf"];
    assert_eq!(rails(&report, &fields), ["false false pass pass"; 6]);
    let figures = [rails(&report, &["/host/latency_us"]), rails(&report, &["/gpu/gbps"])].concat();
    assert!(figures.iter().all(|figure| figure.parse::<f32>().is_ok_and(|value| value > 0.0)), "{figures:?}");
    assert_eq!(report["fabric"]["matrices"].as_array().unwrap().len(), 6);
}

#[test]
fn a_rail_only_fabric_is_healthy_and_warns_a_job_that_crosses_rails() {
    let cluster = three_nodes();
    let output =
        cluster.user(&format!("NVSHMEM_SYMMETRIC_SIZE=1G srun -N2 --fabric-check=full,strict {REPORT} true"));
    output.exits(0).says("the fabric is rail-only").says("NVSHMEM_SYMMETRIC_SIZE suggests");
    assert!(!output.stderr.contains("measuring"), "{output:?}");
    let report = cluster.report();
    assert_eq!(findings(&report, &["code", "severity"]), ["fabric-rail-only warn"]);
    assert_eq!(report["fabric"]["matrices"][0]["reaches"], json!([[true, false], [false, true]]));
    cluster.assert_nodes_untouched();
}

#[test]
fn swapped_cables_in_one_subnet_are_matched_by_what_they_reach() {
    let cluster = start(3, "", in_one_subnet(Site::named("lab")));
    cluster.port("n2", "rxe0").plug_into("rail1");
    cluster.port("n2", "rxe1").plug_into("rail0");
    cluster.user(&format!("srun -N3 --fabric-check=strict {REPORT} true")).exits(0).says(PASS);
    assert_eq!(rails(&cluster.report(), &["/device"]), ["rxe0", "rxe1", "rxe1", "rxe0", "rxe0", "rxe1"]);
    assert_eq!(findings(&cluster.report(), &["node", "code"]), ["n2 rail-crossed"; 2]);
    cluster.assert_nodes_untouched();
}

#[test]
fn a_slow_port_is_named_beside_its_peers_and_annotated() {
    let cluster = three_nodes();
    cluster.configure(SHAPED);
    for (node, mbps) in NODES.into_iter().zip([10, 2, 10]) {
        cluster.limit_rate(node, 1, mbps);
    }
    cluster
        .user(&format!("srun -N3 --fabric-check=full {REPORT} true"))
        .exits(0)
        .says("measured alone in host memory, it sends at");
    assert_eq!(findings(&cluster.report(), &["node", "code", "owner"]), ["n2 rail-slow node"]);
    assert!(
        cluster.drained().is_empty()
            && matches!(&cluster.annotated()[..], [n2] if n2.starts_with("n2|FC:rail0 slow"))
    );
}

#[test]
fn a_quick_check_enforces_the_sites_limit_on_latency() {
    let cluster = three_nodes();
    cluster.configure("[rails]\nignore = [\"rxe1\"]\n[speed]\nmax_latency = \"1us\"");
    cluster.turn_on("n1", "idle-cpus");
    cluster.user("fabric-check run").exits(69).says("with a latency of").says("the site's limit is 1.00");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_node_whose_cpus_are_busy_is_not_called_slow() {
    let cluster = start(3, "", without_gpus());
    // The stand-in's rate does not depend on the CPUs, and that of sockets does.
    cluster.configure("transport = \"libfabric:tcp\"");
    // The tasks of n2 inherit one CPU from its slurmd, and share it with loops that never sleep.
    let hog = cluster.start_as_root(
        "n2",
        "cpu=$(awk -F'[-,\t]' '/^Cpus_allowed_list/ { print $2 }' /proc/self/status); \
         taskset -apc $cpu $(</run/slurmd.pid); \
         for _ in 1 2 3 4; do \
             setsid --wait taskset -c $cpu bash -c 'until [ -e /tmp/layer/quiet ] || ((SECONDS > 200)); do :; done' & \
         done; : >/tmp/layer/busy; wait",
    );
    cluster.root("n2", "until [ -e /tmp/layer/busy ]; do ((SECONDS < 120)); sleep 0.1; done");
    let output = cluster.user(&format!("srun -N3 --fabric-check=full {REPORT} true"));
    cluster.turn_on("n2", "quiet");
    hog.finish().exits(0);
    let report = cluster.report();
    output.exits(0);
    assert_eq!(report["verdict"], "pass", "{output:?}");
    let shares = rails(&report, &["/host/busy_share"]);
    assert!(shares[2..4].iter().all(|share| share.parse::<f32>().unwrap() > 0.5), "{shares:?}");
    cluster.assert_nodes_untouched();
}
