//! What the native cluster and the QEMU lab have in common: running commands, and asking Slurm.

mod conformance;
pub mod gpus;
pub mod libfabric;
mod operations;
mod output;
mod report;

use serde_json::Value;

pub use self::conformance::cut_under_load;
pub use self::operations::{ALL_PASS, operations};
pub use self::output::{Output, Running};
pub use self::report::{assert_fits_the_schema, findings, named, named_in_groups, rails};

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
pub const CONFIG: &str = "/etc/slurm/fabric-check.toml";
/// The folder of the node's own files, as a word for its shell.
pub const STATE: &str = "/var/lib/fabric-check/nodes/$HOSTNAME";
/// Before a command, this gives its probes the behaviours of `programs/layer/`. The GPUs' behaviours work without it.
pub const LAYER: &str = "LD_PRELOAD=/usr/local/lib/lab-verbs-layer.so";
/// An application that leaves a trace even if its output is lost.
pub const APP: &str = "touch /tmp/layer/started";
pub const REPORT: &str = "--fabric-check-report=/tmp/layer/report.json";
/// Each of these masks would hide a GPU from a check that obeyed it.
pub const ONE_GPU_A_TASK: &str =
    "CUDA_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=1 ROCR_VISIBLE_DEVICES=0 srun -N3 -n6 --gpus-per-task=1";
pub const PASS: &str = "fabric-check: 3 nodes x 2 rails ok";
pub const KNOWN_RAILS: &str = "[rails]\nexpect = [\"rxe0\", \"rxe1\"]";
pub const RUN: &str = "srun -N3 --mpi=pmi2 fabric-check run --json";
/// The configuration for testing only rail 1 under a rate limit. The limiter's full queue delays acknowledgements by
/// more than the default time between retransmissions.
pub const SHAPED: &str = "[rails]\nignore = [\"rxe0\"]\n[traffic]\nqueue_pairs = 1\ngive_up_after = \"4s\"";

/// A busy host can slow the nodes tenfold, and a check that is cut short is inconclusive. A test that waits a
/// deadline out sets its own `timeout`.
const LONG_TIMEOUTS: [(&str, &str); 2] = [("timeout", "2m"), ("doctor.patience", "30s")];

/// The command for a step with two GPUs on each node, which runs [`APP`] and writes the report.
pub fn check_with_gpus(words: &str) -> String {
    format!("srun -N3 --gres=gpu:2 --fabric-check={words} {REPORT} {APP}")
}

pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A script that makes `toml` the configuration, after the lines of [`LONG_TIMEOUTS`] that it does not set itself.
pub fn write_configuration(toml: &str) -> String {
    let unset = LONG_TIMEOUTS.iter().filter(|(key, _)| !toml.contains(key));
    let lines: String = unset.map(|(key, value)| format!("{key} = \"{value}\"\n")).collect();
    let toml = with_short_link_wait(toml);
    format!("printf '%s\\n' '{lines}{}' >{CONFIG}", toml.replace('\'', r"'\''"))
}

/// Many tests take a link down for good, and need not wait out the default. A comment that names the key keeps it.
fn with_short_link_wait(toml: &str) -> String {
    if toml.contains("link_wait") {
        toml.into()
    } else if toml.contains("[rails]\n") {
        toml.replacen("[rails]\n", "[rails]\nlink_wait = \"500ms\"\n", 1)
    } else {
        format!("rails.link_wait = \"500ms\"\n{toml}")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Account {
    /// Root's scripts end at the first command that fails.
    Root,
    User,
    UserOnTerminal,
}

/// A program that mutes a rail when it reads `input_line`.
pub struct MuteCommand {
    pub program: &'static str,
    pub input_line: String,
}

/// A `rail` is the device `rxe0` or `rxe1` of a cluster with the lab's shape.
pub trait Cluster {
    /// A script that prints something as long as a process on the node has an RDMA port in use.
    const OPEN_PORTS: &str;

    fn nodes(&self) -> &[String];
    fn start_as(&self, account: Account, node: &str, script: &str) -> Running;
    /// Runs `script` as root on every node when the test ends, if the nodes outlive it.
    fn afterwards(&self, script: &str);
    /// `name` is one of the faults of `lab fault`.
    fn fault(&self, name: &str, node: &str, rail: u8);
    fn bring_up(&self, node: &str, rail: u8);
    fn set_mtu(&self, node: &str, rail: u8, bytes: u32);
    fn limit_rate(&self, node: &str, rail: u8, mbps: u32);
    fn mute_command(&self, rail: u8) -> MuteCommand;

    fn start(&self, script: &str) -> Running {
        self.start_as(Account::User, "n1", script)
    }

    fn start_on_terminal(&self, script: &str) -> Running {
        self.start_as(Account::UserOnTerminal, "n1", script)
    }

    fn start_as_root(&self, node: &str, script: &str) -> Running {
        self.start_as(Account::Root, node, script)
    }

    /// Runs `script` as the ordinary user, on n1.
    fn user(&self, script: &str) -> Output {
        self.start(script).finish()
    }

    fn as_root(&self, node: &str, script: &str) -> Output {
        self.start_as_root(node, script).finish()
    }

    /// Gives a GPU fault to all of the node's GPUs.
    fn fault_all(&self, name: &str, node: &str) {
        self.turn_on(node, name);
    }

    /// Runs `script` as root, asserts that it succeeds, and returns its output.
    #[track_caller]
    fn root(&self, node: &str, script: &str) -> String {
        self.as_root(node, script).exits(0).stdout.trim().to_owned()
    }

    fn finish_everywhere(&self, script: &str) -> Vec<Output> {
        let running: Vec<_> = self.nodes().iter().map(|node| self.start_as_root(node, script)).collect();
        running.into_iter().map(Running::finish).collect()
    }

    /// Does as [`Self::root`] on every node, in parallel.
    #[track_caller]
    fn everywhere(&self, script: &str) -> Vec<String> {
        self.finish_everywhere(script).iter().map(|output| output.exits(0).stdout.trim().to_owned()).collect()
    }

    /// Runs `script` as root on every node, and has `path` restored when the test ends.
    fn change(&self, path: &str, script: &str) {
        self.afterwards(&format!("[ ! -e {path}.kept ] || mv {path}.kept {path}"));
        self.everywhere(&format!("[ -e {path}.kept ] || cp -a {path} {path}.kept; {script}"));
    }

    fn configure(&self, toml: &str) {
        self.change(CONFIG, &write_configuration(toml));
    }

    fn turn_on(&self, node: &str, behaviour: &str) {
        self.root(node, &format!("install -o user /dev/null /tmp/layer/{behaviour}"));
    }

    /// Runs a healthy check, so that every node's history has its rails.
    fn learn_rails(&self) {
        self.user("srun -N3 --fabric-check true").exits(0).says(PASS);
    }

    /// Runs a batch job on all three nodes, and returns its output without its status. `sbatch --wait` is slow to
    /// notice the end.
    fn batch(&self, options: &str, script: &str) -> Output {
        let submit =
            format!("sbatch --parsable -N3 {options} -o /tmp/layer/out -e /tmp/layer/err --wrap='{script}'");
        let wait = "while squeue --noheader --jobs=$job | grep -q .; do sleep 0.5; done";
        self.user(&format!("job=$({submit}) || exit; {wait}; cat /tmp/layer/out; cat /tmp/layer/err >&2"))
    }

    /// Allocates all the nodes, and returns the job's id.
    fn allocate(&self) -> String {
        let granted = self.user(&format!("salloc -N{} --no-shell", self.nodes().len()));
        granted
            .exits(0)
            .stderr
            .split("Granted job allocation ")
            .nth(1)
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .into()
    }

    /// Makes the verbs layer pause `node`'s workers, and runs `script` there as root once all four connections are
    /// paused. `$probe` is the workers' probe. The node itself does the waiting, so `script` starts without delay.
    fn when_paused(&self, node: &str, script: &str) -> Running {
        self.root(node, "install -o user /dev/null /tmp/layer/paused; touch /tmp/layer/pause");
        let wait = "until mapfile -t held </tmp/layer/paused; ((${#held[@]} == 4)); do ((SECONDS < 120)); sleep 0.1; done";
        self.start_as_root(node, &format!("{wait}; probe=${{held[0]}}; {script}"))
    }

    /// The command ends once a check is paused on `node`, and fails unless the check has its ports in use then.
    fn await_ports_in_use(&self, node: &str) -> Running {
        self.when_paused(node, &format!("[[ $({}) ]]", Self::OPEN_PORTS))
    }

    /// How many nodes have run [`APP`] since the last call.
    fn started(&self) -> usize {
        self.everywhere("if [ -e /tmp/layer/started ]; then echo yes; exec rm /tmp/layer/started; fi")
            .iter()
            .filter(|answer| *answer == "yes")
            .count()
    }

    /// `node|reason` for every drained node.
    fn drained(&self) -> Vec<String> {
        self.root("n1", "sinfo -R --noheader --Node --format='%N|%E'").lines().map(String::from).collect()
    }

    /// `node|comment` for every node that has one.
    fn annotated(&self) -> Vec<String> {
        let listing = self.root("n1", "sinfo --noheader --Node --Format='NodeList:|,Comment:'");
        listing.lines().filter(|line| !line.ends_with("|(null)")).map(String::from).collect()
    }

    #[track_caller]
    fn assert_nodes_untouched(&self) {
        let listing = self.root("n1", "sinfo --noheader --Node --Format='NodeList:|,StateLong:|,Comment:'");
        let touched = |line: &str| {
            !line.ends_with("|(null)")
                || ["|drain", "|down", "|fail", "|inval"].iter().any(|state| line.contains(state))
        };
        assert!(listing.lines().count() == self.nodes().len() && !listing.lines().any(touched), "{listing}");
    }

    /// `node|reason` must start with `start`, and no other node be drained.
    #[track_caller]
    fn assert_only_drained(&self, start: &str) {
        let drained = self.drained();
        assert!(drained.len() == 1 && drained[0].starts_with(start), "{drained:?}");
    }

    /// Slurm ends a step a moment after its srun, so this allows for that.
    #[track_caller]
    fn assert_nothing_left(&self) {
        let leftovers = "[ $HOSTNAME != n1 ] || squeue --noheader --steps --format='%i %j' | grep '\\.[0-9]'; \
                         pgrep --list-full '^(fabric-check|srun|exe|slurmstepd)$' | grep -v infinity";
        let script = format!(
            "while left=$(set +e; {leftovers}; {}; true); [ \"$left\" ] && ((SECONDS < 60)); do sleep 0.2; done; echo \"$left\"",
            Self::OPEN_PORTS
        );
        assert_eq!(self.everywhere(&script).concat(), "");
    }

    /// The report that [`REPORT`] asked for.
    fn report(&self) -> Value {
        serde_json::from_str(&self.root("n1", "cat /tmp/layer/report.json")).unwrap()
    }
}
