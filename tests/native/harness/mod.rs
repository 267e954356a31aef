//! A fresh cluster for one test: real Slurm, MUNGE, PMIx and the plugin, in namespaces on this machine.

mod compiler;
mod etc;
mod layers;
mod layout;
mod network;
mod port;
pub mod site;
mod sysfs;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use tempfile::NamedTempFile;

pub use self::layout::Layout;
use self::network::Bridges;
pub use self::port::Port;
pub use self::site::{Link, Site};
use self::sysfs::NodeFiles;
use crate::cluster::{Account, Cluster, MuteCommand, Running};
use crate::tree::Tree;

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Only a test that hangs comes near this limit.
const LIFETIME_SECONDS: &str = "1500";

/// The Debian release whose Slurm the nodes run.
pub fn suite() -> String {
    env::var("NATIVE_SUITE").unwrap_or("trixie".into())
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

fn node_number(node: &str) -> usize {
    node[1..].parse().unwrap()
}

/// Every account on the nodes must be able to enter the folder.
fn world_readable_tree(parent: &Path, name: &str) -> Tree {
    let tree = Tree::kept_in(parent, name);
    fs::set_permissions(tree.root(), fs::Permissions::from_mode(0o755)).unwrap();
    tree
}

/// What a few tests need beyond the usual cluster.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    pub layout: Layout,
    /// Layers of `tests/lab/lib/layers.sh`. Each is built when a test first asks for it.
    pub software: &'a [&'a str],
}

/// The nodes are `n1`, `n2` and so on, and share no file system but `/cluster`.
pub struct Native {
    pub site: Site,
    layout: Layout,
    names: Vec<String>,
    /// Each host's first process, as the cluster's `/proc` numbers it.
    processes: Vec<String>,
    bridges: Bridges,
    /// The cluster's own files, which the nodes see as `/cluster`.
    folder: PathBuf,
    first_process: Child,
    /// What the scripts and the daemons have written to standard error.
    stderr_log: NamedTempFile,
}

impl Native {
    /// The cluster starts with the configuration that the package installs, and with no history. Each of
    /// `slurm_lines` replaces the line of slurm.conf that has its key, or is added.
    pub fn start(nodes: usize, slurm_lines: &str, site: Site) -> Self {
        Self::start_with(nodes, slurm_lines, site, Extras::default())
    }

    pub fn start_with(nodes: usize, slurm_lines: &str, site: Site, extras: Extras<'_>) -> Self {
        let Extras { layout, software } = extras;
        let software = software.iter().copied().chain(layout.has_database().then_some("accounting"));
        let software: Vec<_> = software.map(|name| (name, layers::software(name))).collect();
        let hosts: Vec<_> = (1..=layout.hosts(nodes)).map(|host| format!("n{host}")).collect();
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        let mut unshare = Command::new("timeout");
        unshare
            .args(["--foreground", "--signal=KILL", LIFETIME_SECONDS, "unshare"])
            .env_clear()
            .env("PATH", PATH);
        unshare.args(if is_root() { &[][..] } else { &["--map-auto", "--map-root-user"] });
        unshare.args(["--mount", "--net", "--pid", "--ipc", "--uts", "--fork", "--kill-child"]);
        unshare.arg(format!("{TESTS}/native/boot/cluster")).arg(layers::base());
        let stderr_log = NamedTempFile::new().unwrap();
        let mut first_process = unshare
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr_log.reopen().unwrap())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(first_process.stdout.take().unwrap()).lines().map_while(Result::ok);

        let inside = layers::base().join("cluster");
        let folder = lines.next().map(|id| format!("/proc/{id}/root{}", inside.display()));
        let mut cluster = Self {
            names: hosts[..nodes].into(),
            processes: vec![String::new(); hosts.len()],
            bridges: Bridges::of(&site, nodes),
            folder: folder.unwrap_or_default().into(),
            site,
            layout,
            first_process,
            stderr_log,
        };
        assert!(
            cluster.folder.exists(),
            "cannot make the cluster's namespaces; that takes root, or user namespaces"
        );
        fs::create_dir(cluster.folder.join("software")).unwrap();
        for (name, layer) in software {
            symlink(layer, cluster.folder.join("software").join(name)).unwrap();
        }
        cluster.write_files(&inside, slurm_lines);
        writeln!(cluster.first_process.stdin.as_ref().unwrap(), "{}", hosts.join(" ")).unwrap();
        for _ in &hosts {
            let line = lines.next().expect("the cluster has ended");
            let (node, process) = line.split_once(' ').unwrap();
            assert_ne!(process, "failed", "{node} did not start");
            cluster.processes[node_number(node) - 1] = process.into();
        }
        cluster.wait_for_slurm();
        cluster
    }

    fn write_files(&self, inside: &Path, slurm_lines: &str) {
        let (nodes, hosts) = (self.names.len(), self.processes.len());
        etc::write(&world_readable_tree(&self.folder, "common"), layers::base(), &self.site, hosts);
        let slurm_lines = format!("{}\n{slurm_lines}", self.layout.slurm_lines());
        fs::write(self.folder.join("switches"), self.bridges.batch()).unwrap();
        let outside = format!("{}/proc/1/ns/net", inside.display());
        for host in 1..=hosts {
            let name = format!("n{host}");
            let tree = world_readable_tree(&self.folder, &name);
            let ports = if host <= nodes { self.site.ports_of(host) } else { Vec::new() };
            let [interfaces, cables] = self.bridges.batches_of(host, &ports, &outside);
            tree.write("role", self.layout.role(host, nodes));
            if self.layout.has_slurm_conf(host, nodes) {
                etc::write_slurm(&tree, &self.site, &self.layout.cluster_of(host, nodes), &slurm_lines);
            }
            tree.write("interfaces", interfaces);
            tree.write("cables", cables);
            tree.write("sysctls", self.site.sysctls.join("\n"));
            tree.write("upper/etc/hostname", name);
            NodeFiles { site: &self.site, tree }.write(&ports);
        }
    }

    /// Waits until every node has registered and answers.
    pub fn wait_for_slurm(&self) {
        let are_up = r#"[[ $states && ! $states =~ unk|inval|\* ]]"#;
        for cluster in self.layout.clusters(self.names.len()) {
            let states =
                format!("sinfo --all --noheader --format=%t --nodes={} | sort -u", cluster.node_list());
            self.root(
                &format!("n{}", cluster.controller),
                &format!("until states=$({states}); {are_up}; do ((SECONDS < 240)); sleep 0.05; done"),
            );
        }
    }

    /// Amends slurm.conf on the running cluster, and restarts the daemons.
    pub fn configure_slurm(&self, lines: &str) {
        assert!(matches!(self.layout, Layout::Plain | Layout::Accounting), "the nodes' slurm.conf differ");
        let conf = etc::amend(&self.root("n1", "cat /etc/slurm/slurm.conf"), lines);
        self.everywhere(&format!("cat >/etc/slurm/slurm.conf <<'END'\n{conf}\nEND\nlab-restart-slurm"));
        self.wait_for_slurm();
    }

    /// `name` is a device with an optional port number, such as `mlx5_0` or `mlx5_0:3`.
    pub fn port(&self, node: &str, name: &str) -> Port<'_> {
        Port::find(self, node, name)
    }

    /// The port with this name on every node.
    pub fn ports<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Port<'a>> {
        self.names.iter().map(move |node| self.port(node, name))
    }

    fn enter(&self, process: &str, namespaces: &[(&str, &str)]) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", PATH);
        let user = (!is_root()).then_some(("user", "user"));
        for (option, file) in user.iter().chain(namespaces) {
            command.arg(format!("--{option}={}/proc/{process}/ns/{file}", self.folder.display()));
        }
        // Tests that are started under nohup would otherwise ignore their own SIGHUP.
        command.args(["env", "--default-signal", "setsid", "--wait", "timeout", "--signal=KILL", "300"]);
        command
    }

    fn run_ip_on_switches(&self, ip_command: &str) {
        Running::start(self.enter("1", &[("net", "net")]).arg("ip").args(ip_command.split(' ')))
            .finish()
            .exits(0);
    }
}

impl Cluster for Native {
    const OPEN_PORTS: &str = "find /proc/[0-9]*/fd -lname '/dev/infiniband/*' 2>/dev/null";

    fn nodes(&self) -> &[String] {
        &self.names
    }

    fn start_as(&self, account: Account, node: &str, script: &str) -> Running {
        let namespaces = [("mount", "mnt"), ("net", "net"), ("pid", "pid"), ("uts", "uts"), ("ipc", "ipc")];
        let mut command = self.enter(&self.processes[node_number(node) - 1], &namespaces);
        command.args(["prlimit", "--memlock=8388608"]);
        if account == Account::Root {
            command.env("HOME", "/root").args(["bash", "-ec", script]);
            return Running::start(&mut command);
        }
        command.args([
            "setpriv",
            "--reuid=user",
            "--regid=user",
            "--init-groups",
            "env",
            "--chdir=/home/user",
        ]);
        command.envs([("HOME", "/home/user"), ("USER", "user"), ("SHELL", "/bin/bash")]).envs(&self.site.job);
        match account {
            Account::UserOnTerminal => {
                command.args(["script", "--quiet", "--return", "--command", script, "/dev/null"])
            }
            _ => command.args(["bash", "-c", script]),
        };
        Running::start(&mut command)
    }

    /// The faults have the QEMU lab's names, so the site must have the lab's ports.
    fn fault(&self, name: &str, node: &str, rail: u8) {
        let port = || self.port(node, &format!("rxe{rail}"));
        match name {
            "port-down" => port().take_down(),
            "black-hole" => port().black_hole(),
            "mute" => port().mute(),
            "drops-atomics" => _ = port().set("cable/drops", "atomic"),
            "dead-uplink" => port().plug_into(&format!("cut-off{rail}")),
            "small-mtu" => _ = port().set("cable/switch_mtu", 600),
            _ => {
                assert!(
                    ["gpu-", "no-", "dmabuf-"].iter().any(|prefix| name.starts_with(prefix)),
                    "no fault {name}"
                );
                self.turn_on(node, &format!("{name}.{rail}"));
            }
        }
    }

    fn bring_up(&self, node: &str, rail: u8) {
        self.port(node, &format!("rxe{rail}")).bring_up();
    }

    fn set_mtu(&self, node: &str, rail: u8, bytes: u32) {
        self.port(node, &format!("rxe{rail}")).set_mtu(bytes);
    }

    fn limit_rate(&self, node: &str, rail: u8, mbps: u32) {
        self.port(node, &format!("rxe{rail}")).set("cable/gbps", f64::from(mbps) / 1000.0);
    }

    fn mute_command(&self, rail: u8) -> MuteCommand {
        MuteCommand {
            program: "sh",
            input_line: format!("echo 0 >/sys/class/infiniband/rxe{rail}/ports/1/cable/gbps"),
        }
    }

    /// A native cluster ends with its test, so there is nothing to undo.
    fn afterwards(&self, _: &str) {}
}

impl Drop for Native {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = self.layout.clusters(self.names.len()).into_iter().flat_map(|cluster| {
                [(cluster.controller, "slurmctld"), (*cluster.nodes.start(), "slurmd")].map(
                    |(host, daemon)| self.folder.join(format!("n{host}/upper/var/log/slurm/{daemon}.log")),
                )
            });
            let tails = Command::new("tail").arg(self.stderr_log.path()).args(logs).output().unwrap();
            eprintln!("{}", String::from_utf8_lossy(&tails.stdout));
        }
        // `wait` closes the first process's input. That process then exits, and the kernel kills all the others.
        let _ = self.first_process.wait();
    }
}
