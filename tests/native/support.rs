//! Everything that a test imports: clusters shaped like the QEMU lab, and the shared helpers.

pub use crate::cluster::*;
pub use crate::harness::{Extras, Layout, Native, Site};

/// Starts a cluster whose timeouts suit a busy host, and whose memlock limit reads as unlimited, as on a real node.
pub fn start(nodes: usize, slurm_lines: &str, site: Site) -> Native {
    start_with(nodes, slurm_lines, site, Extras::default())
}

pub fn start_with(nodes: usize, slurm_lines: &str, site: Site, extras: Extras<'_>) -> Native {
    let cluster = Native::start_with(nodes, slurm_lines, site, extras);
    cluster.everywhere(&format!("{}; : >/tmp/layer/no-memlock-limit", write_configuration("")));
    cluster
}

pub fn three_nodes() -> Native {
    start(3, "", Site::named("lab"))
}

/// Makes libfabric's tcp provider imitate `cxi` or `efa`, on the ports `DEVICE0` and `DEVICE1`.
pub fn disguise_tcp(cluster: &Native, provider: &str, device: &str) {
    cluster.everywhere(&format!(": >/tmp/layer/{provider}"));
    limit_sockets(cluster, device);
}

pub fn limit_sockets(cluster: &Native, device: &str) {
    (0..2).for_each(|rail| cluster.ports(&format!("{device}{rail}")).for_each(|port| port.limit_sockets()));
}

pub fn without_gpus() -> Site {
    Site { gpus: None, ..Site::named("lab") }
}

pub fn four_nodes() -> Native {
    start(4, "", without_gpus())
}

/// The lab's site with GPUs of one vendor, which is `hip` or `cuda`.
pub fn site_with(vendor: &str) -> Site {
    let mut site = Site::named("lab");
    site.gpus.as_mut().unwrap().model = if vendor == "cuda" { "h100" } else { "mi300x" }.into();
    site
}

/// Puts the lab's rails in one IP subnet. Each rail keeps a switch of its own.
pub fn in_one_subnet(mut site: Site) -> Site {
    site.nics[0].addresses = vec!["10.78.{nic}.{node}/16".into()];
    site.sysctls.extend((0..2).map(|rail| format!("net.ipv4.conf.rail{rail}.arp_ignore = 1")));
    site
}

/// Swaps the names of the node's `rxe0` and `rxe1`.
pub fn swap_names(cluster: &Native, node: &str) {
    for (port, name) in [("rxe0", "aside"), ("rxe1", "rxe0"), ("rxe0", "rxe1")] {
        cluster.port(node, port).rename(name);
    }
}

/// The command for a checked step on four nodes, which writes the report.
pub fn check(words: &str) -> String {
    format!("srun -N4 --fabric-check={words} {REPORT} true")
}

/// Sorts lines of `node|reason` or `node|comment`, and cuts the text to the width that `sinfo -R` shows.
pub fn as_shown(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines.iter().map(|line| line.chars().take(23).collect::<String>().trim_end().into()).collect()
}

/// Stands in for the node's syslog daemon, until a line matches `pattern`. The command prints that line.
pub fn listen_to_syslog(cluster: &Native, node: &str, pattern: &str) -> Running {
    let listen = format!(
        r#"alarm 120; $log = IO::Socket::UNIX->new(Type => SOCK_DGRAM, Local => "/dev/log");
           do {{ $log->recv($_, 999) }} until /{pattern}/; print"#
    );
    let listener = cluster.start_as_root(node, &format!("perl -MIO::Socket::UNIX -e '{listen}'"));
    cluster.root(node, "until [ -S /dev/log ]; do ((SECONDS < 60)); sleep 0.1; done");
    listener
}

/// Waits until the job and its steps have ended in the accounting database. Gives `fields` of the job, and then of each
/// step.
pub fn accounted(cluster: &Native, job: &str, fields: &str) -> Vec<String> {
    let sacct = format!("sacct --noheader --parsable2 --jobs={job}");
    // Slurm 22.05 can send a job's own record seconds after its steps'. Until then, the job is named `allocation`.
    let has_ended =
        format!("rows=$({sacct} --format=JobName,End); [[ $rows && ! $rows =~ ^allocation|Unknown ]]");
    cluster.root("n1", &format!("until {has_ended}; do ((SECONDS < 240)); sleep 0.2; done"));
    cluster.user(&format!("{sacct} --format={fields}")).exits(0).stdout.lines().map(String::from).collect()
}
