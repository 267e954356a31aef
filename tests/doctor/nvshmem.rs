//! NVSHMEM's transport plugins, whose names end in a version that grows with its releases.

use crate::sandbox::{PASS, Sandbox};

const IBRC: &str = "NVSHMEM_REMOTE_TRANSPORT=ibrc";

fn with_nvshmem() -> Sandbox {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libnvshmem_host.so.3", "char name[] = \"nvshmem_transport_%s\";", "");
    sandbox.application("libnvshmem_host.so.3");
    sandbox
}

#[test]
fn a_plugin_is_found_whatever_its_version_and_a_broken_one_refuses_the_job() {
    for version in [6, 7, 40] {
        let sandbox = with_nvshmem();
        let plugin = format!("lib/nvshmem_transport_ibrc.so.{version}");
        sandbox.library("lib/libneeded.so", "", "").library(&plugin, "", "-l:libneeded.so");
        sandbox.doctor(&format!("{IBRC} ./app")).assert_verdict(PASS).assert_contains(&plugin);
        sandbox.remove("lib/libneeded.so");
        sandbox.doctor(&format!("{IBRC} ./app")).assert_verdict("69 fail: plugin-broken");
    }
}

#[test]
fn a_plugin_of_another_version_than_the_librarys_own_does_not_count() {
    let sandbox = with_nvshmem();
    sandbox.library("lib/nvshmem_transport_ucx.so.7", "", "").library(
        "old/nvshmem_transport_ibrc.so.6",
        "",
        "",
    );
    let command = format!(
        "LD_LIBRARY_PATH={}:{} {IBRC} ./app",
        sandbox.path("old").display(),
        sandbox.path("lib").display()
    );
    sandbox.doctor(&command).assert_verdict("0 warn: plugin-missing");
    sandbox.library("lib/nvshmem_transport_ibrc.so.7", "", "");
    sandbox.doctor(&command).assert_verdict(PASS);
}
