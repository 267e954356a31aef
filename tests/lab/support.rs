//! Driving the QEMU lab from a test.

use std::cell::{Cell, RefCell};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::cluster::{Account, Cluster, MuteCommand, Output, Running, write_configuration};

static NODES: LazyLock<Vec<String>> =
    LazyLock::new(|| lab(&["nodes"]).finish().exits(0).stdout.lines().map(String::from).collect());

fn lab(arguments: &[&str]) -> Running {
    script("lab", arguments)
}

fn script(name: &str, arguments: &[&str]) -> Running {
    let mut command = Command::new("timeout");
    command
        .args(["--foreground", "300", &format!("{}/tests/lab/{name}", env!("CARGO_MANIFEST_DIR"))])
        .args(arguments);
    Running::start(&mut command)
}

/// Whether the last test has left the lab as a test should find it.
static IS_RESET: AtomicBool = AtomicBool::new(false);

/// One test's exclusive use of the lab. Dropping this restores the lab, whether or not the test passes.
pub struct Lab {
    undo: RefCell<Vec<String>>,
    is_uninstalled: Cell<bool>,
    _lock: MutexGuard<'static, ()>,
}

/// Waits until no other test has the lab.
pub fn three_nodes() -> Lab {
    static LOCK: Mutex<()> = Mutex::new(());
    let lock = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let cluster = Lab { undo: RefCell::default(), is_uninstalled: Cell::new(false), _lock: lock };
    if !IS_RESET.swap(false, Ordering::SeqCst) {
        assert!(
            NODES.len() == 3 && cluster.as_root("n1", "test -e /dev/kfd").status == 0,
            "start the lab with just --gpus hip"
        );
        lab(&["reset"]).finish().exits(0);
        cluster.everywhere(&write_configuration(""));
    }
    cluster
}

impl Lab {
    /// Gives `node` the device `mgmt0`, which is ACTIVE, carries the default route and reaches nothing.
    pub fn add_management_nic(&self, node: &str) {
        lab(&["fault", "management-nic", node]).finish().exits(0);
    }

    /// Runs `lab fault` with these arguments.
    pub fn fault_of_fabric(&self, arguments: &str) {
        lab(&Vec::from_iter(["fault"].into_iter().chain(arguments.split(' ')))).finish().exits(0);
    }

    /// Runs a command in one of the routers that the fault `routed` has made, and returns its output.
    pub fn in_router(&self, leaf: usize, command: &str) -> String {
        lab(&["router", &leaf.to_string(), "sh", "-c", command]).finish().exits(0).stdout.clone()
    }

    /// Leaves the nodes as if they had never seen fabric-check, with its packages in /tmp/layer.
    pub fn uninstall(&self) {
        lab(&["packages"]).finish().exits(0);
        self.is_uninstalled.set(true);
        self.afterwards("dpkg --purge fabric-check");
        self.everywhere(
            "rm -r /etc/slurm/{plugstack.conf*,fabric-check.toml} /usr/bin/fabric-check /var/lib/fabric-check \
             /usr/lib/slurm/spank_fabric_check.so /usr/share/fabric-check; userdel fabric-check",
        );
    }

    fn remove_qdisc_afterwards(&self, rail: u8) {
        self.afterwards(&format!("tc qdisc del dev rail{rail} root 2>/dev/null || true"));
    }

    pub fn demo(&self) -> Output {
        script("demo", &[]).finish()
    }
}

impl Cluster for Lab {
    const OPEN_PORTS: &str = "rdma resource show qp | grep 'type RC'";

    fn nodes(&self) -> &[String] {
        &NODES
    }

    fn start_as(&self, account: Account, node: &str, script: &str) -> Running {
        match account {
            Account::Root => lab(&["run", node, "--", "bash", "-ec", script]),
            Account::User => lab(&["run", node, "--user", "--", "bash", "-c", script]),
            Account::UserOnTerminal => lab(&["run", node, "--user", "--tty", "--", "bash", "-c", script]),
        }
    }

    fn afterwards(&self, script: &str) {
        self.undo.borrow_mut().push(script.into());
    }

    fn fault(&self, name: &str, node: &str, rail: u8) {
        lab(&["fault", name, node, &rail.to_string()]).finish().exits(0);
    }

    fn bring_up(&self, node: &str, rail: u8) {
        let state = format!("/sys/class/infiniband/rxe{rail}/ports/1/state");
        let wait = format!("until [[ $(<{state}) == *ACTIVE ]]; do ((SECONDS < 60)); sleep 0.1; done");
        self.root(node, &format!("ip link set rail{rail} up; {wait}"));
    }

    fn set_mtu(&self, node: &str, rail: u8, bytes: u32) {
        self.afterwards(&format!("ip link set rail{rail} mtu 9000"));
        self.root(node, &format!("ip link set rail{rail} mtu {bytes}"));
    }

    fn limit_rate(&self, node: &str, rail: u8, mbps: u32) {
        self.remove_qdisc_afterwards(rail);
        self.root(
            node,
            &format!("tc qdisc replace dev rail{rail} root tbf rate {mbps}mbit burst 16k limit 4m"),
        );
    }

    fn mute_command(&self, rail: u8) -> MuteCommand {
        self.remove_qdisc_afterwards(rail);
        MuteCommand {
            program: "tc -batch -",
            input_line: format!("qdisc add dev rail{rail} root netem loss 100%"),
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let mut steps = Vec::new();
        let undo: Vec<_> = self.undo.take().into_iter().rev().collect();
        if !undo.is_empty() || thread::panicking() {
            steps.push(lab(&["run", "n1", "--", "scancel", "--user=user"]).finish());
        }
        if !undo.is_empty() {
            steps.extend(self.finish_everywhere(&undo.join("\n")));
        }
        steps.extend(self.is_uninstalled.get().then(|| lab(&["reinstall"]).finish()));
        // A test that has failed leaves its files to be looked at.
        steps.push(lab(&[if thread::panicking() { "heal" } else { "reset" }]).finish());
        if !thread::panicking() {
            assert!(steps.iter().all(|step| step.status == 0), "could not put the lab back: {steps:#?}");
            IS_RESET.store(!self.is_uninstalled.get(), Ordering::SeqCst);
        }
    }
}
