//! Every site passes when it is healthy, with no configuration, no history and no warning.

use std::fs;

use crate::harness::site::FOLDER;
use crate::support::*;

/// One file of `sites/`.
pub struct Shape {
    pub name: &'static str,
    /// What the pass line counts.
    pub rails: &'static str,
    /// One of the rails, by the name that `Native::port` takes.
    pub rail: &'static str,
}

impl Shape {
    /// `site` may differ from the shape's own, as in its leaf switches.
    pub fn start(&self, nodes: usize, site: Site) -> Native {
        let cluster = Native::start(nodes, "", site);
        if self.name == "slingshot" {
            disguise_tcp(&cluster, "cxi", "cxi");
        }
        cluster
    }
}

/// Runs a checked step on three nodes of the site, with all their GPUs.
fn passes(shape: &Shape) {
    let cluster = shape.start(3, Site::named(shape.name));
    let gres = cluster.site.gpus.as_ref().map(|gpus| format!("--gres=gpu:{}", gpus.pci.len()));
    let output =
        cluster.user(&format!("srun -N3 {} --fabric-check {REPORT} {APP}", gres.unwrap_or_default()));
    let memory = if cluster.site.gpus.is_some() { "GPU memory via" } else { "host memory only" };
    output.exits(0).says(&format!("fabric-check: 3 nodes x {} ok", shape.rails)).says(memory);
    assert_eq!(output.stderr.lines().count(), 1, "{output:#?}");
    let report = cluster.report();
    let severities = findings(&report, &["severity"]);
    assert!(
        report["verdict"] == "pass" && severities.iter().all(|severity| severity == "info"),
        "{report:#}"
    );
    let (device, number) = shape.rail.split_once(':').unwrap_or((shape.rail, "1"));
    assert!(
        rails(&report, &["/device", "/port", "/role"]).contains(&format!("{device} {number} rail")),
        "{report:#}"
    );
    assert_fits_the_schema(&report);
    assert_eq!(cluster.started(), 3);
    cluster.assert_nodes_untouched();
}

/// Makes a test of each site, which calls `$test` with the site's [`Shape`].
macro_rules! for_each_site {
    ($test:path) => {
        $crate::sites::for_each_site! { $test;
            amd_broadcom: "amd-broadcom", "8 rails", "bnxt_re1";
            amd_pollara: "amd-pollara", "8 rails", "ionic_1";
            azure_mana: "azure-mana", "4 rails", "mlx5_ib1";
            cpu_cluster: "cpu-cluster", "1 rail", "mlx5_0";
            dgx_h100: "dgx-h100", "8 rails", "mlx5_3";
            gb200: "gb200", "4 rails", "mlx5_1";
            gb300: "gb300", "4 rails", "mlx5_1";
            hgx_b200: "hgx-b200", "8 rails", "mlx5_5";
            hgx_h100: "hgx-h100", "8 rails", "mlx5_3";
            infiniband_routers: "infiniband-routers", "2 rails", "mlx5_1";
            ipv6_roce: "ipv6-roce", "4 rails", "mlx5_1";
            lab: "lab", "2 rails", "rxe1";
            multi_plane_roce: "multi-plane-roce", "8 rails", "roce_r0:6";
            oci: "oci", "8 rails", "mlx5_1";
            one_subnet_roce: "one-subnet-roce", "4 rails", "mlx5_1";
            plane_functions: "plane-functions", "4 rails", "roce_p1_r0";
            routed_roce: "routed-roce", "8 rails", "mlx5_1";
            slingshot: "slingshot", "2 rails", "cxi1";
            sr_iov: "sr-iov", "4 rails", "mlx5_5";
            xdr: "xdr", "4 rails", "mlx5_1";
        }
    };
    ($test:path; $($function:ident: $name:literal, $rails:literal, $rail:literal;)*) => {
        $(#[test] fn $function() { $test(&$crate::sites::Shape { name: $name, rails: $rails, rail: $rail }) })*

        #[test]
        fn every_site_has_a_test() {
            assert_eq!($crate::sites::files(), [$($name),*]);
        }
    };
}
pub(crate) use for_each_site;

/// The names of the files in `sites/`, in order.
pub fn files() -> Vec<String> {
    let stem = |file: fs::DirEntry| file.file_name().to_str().unwrap().trim_end_matches(".toml").to_owned();
    let mut names: Vec<_> = fs::read_dir(FOLDER).unwrap().flatten().map(stem).collect();
    names.sort();
    names
}

for_each_site!(passes);
