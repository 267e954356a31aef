//! Every site passes when it is healthy, with no configuration, no history and no warning.

use std::fs;

use crate::harness::site::FOLDER;
use crate::support::*;

/// Runs a checked step on three nodes of the site, with all their GPUs.
fn check_site(name: &str) -> (Native, Output) {
    let cluster = Native::start(3, "", Site::named(name));
    if name == "slingshot" {
        disguise_tcp(&cluster, "cxi", "cxi");
    }
    let gres = cluster.site.gpus.as_ref().map(|gpus| format!("--gres=gpu:{}", gpus.pci.len()));
    let output =
        cluster.user(&format!("srun -N3 {} --fabric-check {REPORT} {APP}", gres.unwrap_or_default()));
    (cluster, output)
}

fn passes(name: &str, rails: &str) {
    let (cluster, output) = check_site(name);
    let memory = if cluster.site.gpus.is_some() { "GPU memory via" } else { "host memory only" };
    output.exits(0).says(&format!("fabric-check: 3 nodes x {rails} ok")).says(memory);
    assert_eq!(output.stderr.lines().count(), 1, "{output:#?}");
    let report = cluster.report();
    let severities = findings(&report, &["severity"]);
    assert!(
        report["verdict"] == "pass" && severities.iter().all(|severity| severity == "info"),
        "{report:#}"
    );
    assert_fits_the_schema(&report);
    assert_eq!(cluster.started(), 3);
    cluster.assert_nodes_untouched();
}

macro_rules! sites {
    ($($site:ident: $rails:literal,)*) => {
        const PASSING: &[&str] = &[$(stringify!($site)),*];
        $(#[test] fn $site() { passes(&stringify!($site).replace('_', "-"), $rails) })*
    };
}

sites! {
    amd_broadcom: "8 rails",
    amd_pollara: "8 rails",
    azure_mana: "4 rails",
    cpu_cluster: "1 rail",
    dgx_h100: "8 rails",
    gb200: "4 rails",
    gb300: "4 rails",
    hgx_b200: "8 rails",
    hgx_h100: "8 rails",
    ipv6_roce: "4 rails",
    lab: "2 rails",
    multi_plane_roce: "8 rails",
    oci: "8 rails",
    one_subnet_roce: "4 rails",
    routed_roce: "8 rails",
    slingshot: "2 rails",
    sr_iov: "4 rails",
    xdr: "4 rails",
}

/// The check does not address ports by FLID, so it cannot prove these rails.
#[test]
fn infiniband_routers_drain_nobody() {
    let (cluster, output) = check_site("infiniband-routers");
    output.exits(69);
    let owners = findings(&cluster.report(), &["owner"]);
    assert!(!owners.is_empty() && !owners.contains(&"node".into()), "{output:#?}");
    assert_eq!(cluster.drained(), [""; 0]);
}

#[test]
fn every_site_has_a_test() {
    let stem =
        |file: fs::DirEntry| file.file_name().to_str().unwrap().trim_end_matches(".toml").replace('-', "_");
    let mut untested: Vec<_> = fs::read_dir(FOLDER).unwrap().flatten().map(stem).collect();
    untested.retain(|site| !PASSING.contains(&site.as_str()));
    assert_eq!(untested, ["infiniband_routers"]);
}
