//! Which package of Slurm's headers `packaging/install-dependencies` asks apt for.

use crate::host::{Host, Slurm, failure, success};

const INSTALL: &str = "packaging/install-dependencies build";

fn slurm_packages(host: &Host) -> Vec<String> {
    success(host.run(INSTALL));
    let log = host.read("apt.log");
    assert!(log.contains("libclang-dev"), "{log}");
    log.split_whitespace().filter(|word| word.contains("slurm")).map(String::from).collect()
}

#[test]
fn a_host_with_no_slurm_gets_debians_headers() {
    assert_eq!(slurm_packages(&Host::new()), ["libslurm-dev"]);
}

#[test]
fn a_packaged_slurm_gets_the_headers_of_its_own_version_even_without_srun() {
    for (slurm, package) in
        [(Slurm::Debian, "libslurm-dev=24.05.4-1"), (Slurm::SchedMd, "slurm-smd-dev=24.05.4-1")]
    {
        let host = Host::new();
        host.add_slurm(slurm, "24.05");
        assert_eq!(slurm_packages(&host), [package]);
        host.remove_srun();
        assert_eq!(slurm_packages(&host), [package; 2]);
    }
}

#[test]
fn a_slurm_that_has_its_headers_gets_no_others() {
    for slurm in [Slurm::SchedMd, Slurm::OwnPrefix] {
        let host = Host::new();
        host.add_slurm(slurm, "24.05").with_headers();
        assert_eq!(slurm_packages(&host), [""; 0]);
    }
}

#[test]
fn a_slurm_in_no_package_never_gets_debians_headers() {
    let host = Host::new();
    host.add_slurm(Slurm::OwnPrefix, "24.05");
    failure(host.run(INSTALL), &["srun is Slurm 24.05, whose headers are not found", "SLURM_INCLUDE_DIR"]);

    host.remove_srun();
    host.write("run/slurm/conf/slurm.conf", "");
    failure(host.run(INSTALL), &["this host has /run/slurm/conf/slurm.conf, but no srun on the PATH"]);
    assert!(!host.path("apt.log").exists());
}

#[test]
fn headers_that_apt_lacks_are_named() {
    let host = Host::new();
    host.add_slurm(Slurm::SchedMd, "24.05");
    host.script("bin/apt-get", "exit 100");
    failure(host.run(INSTALL), &["apt cannot install slurm-smd-dev=24.05.4-1", "or set SLURM_INCLUDE_DIR"]);
}
