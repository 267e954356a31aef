//! ConnectX-8's data direct functions: second PCI functions, through which the NICs reach GPU memory. Only a NIC's
//! driver knows which function is its own, so a worker asks it.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use fabric_check_contract::config::Config;
use fabric_check_core::check::round::worker_command::{DataDirectPaths, WorkerCommand};
use fabric_check_core::model::layout::Vendor;
use fabric_check_core::topology::hardware::{DATA_DIRECT_MODEL, Hardware};
use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};

use super::pci;
use crate::sys::node::rooted::RootedPath;
use crate::sys::node::sysfs::pci_function;
use crate::sys::os::channel::Channel;
use crate::sys::os::process::{self, Account};

/// Gives each port its data direct function, or notes why those are unknown. A copy of a node has no driver to ask.
pub fn add(root: &RootedPath, config: &Config, hardware: &mut Hardware) {
    let has_nvidia_gpu = hardware.gpus.iter().any(|gpu| gpu.vendor == Vendor::Nvidia);
    if !root.is_live() || !has_nvidia_gpu || !has_data_direct_function(root) {
        return;
    }
    let ports = hardware.ports.iter().filter(|port| port.has_device_file);
    let devices: BTreeSet<_> = ports.map(|port| port.id.device.clone()).collect();
    match ask_worker(devices, config)
        .unwrap_or_else(|error| Err(format!("its NICs could not be asked: {error}")))
    {
        Ok(paths) => {
            for port in &mut hardware.ports {
                let folder = paths.get(&port.id.device).map(|path| root.join(format!("sys/{path}")));
                port.data_direct =
                    folder.and_then(|folder| pci_function(&folder)).as_ref().map(pci::function);
            }
        }
        Err(why) => hardware.data_direct_error = Some(why),
    }
}

/// The functions are of no use without their driver, `mlx5_ib` or `mlx5_dd`, whose folder is far shorter than the bus.
fn has_data_direct_function(root: &RootedPath) -> bool {
    let drivers = root.join("sys/bus/pci/drivers");
    let mlx5_drivers =
        drivers.entries().into_iter().filter(|name| name.starts_with("mlx5") && name != "mlx5_core");
    mlx5_drivers.map(|name| drivers.join(name)).any(|driver| {
        driver.entries().iter().any(|address| pci::model(&driver.join(address)) == DATA_DIRECT_MODEL)
    })
}

fn ask_worker(devices: BTreeSet<String>, config: &Config) -> io::Result<DataDirectPaths> {
    let deadline = Instant::now() + config.budget().card_read_timeout();
    let (own_end, workers_end) = UnixStream::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("fabric-check").arg("worker").stdin(OwnedFd::from(workers_end)).stdout(Stdio::null());
    if geteuid().is_root() {
        // No driver's library runs as root.
        let name = &config.warden.account;
        let user = User::from_name(name)?
            .ok_or_else(|| io::Error::other(format!("there is no account `{name}`")))?;
        process::run_as(
            command.env_clear(),
            &Account { user: user.uid, group: user.gid, other_groups: Vec::new() },
        );
    }
    process::tie_to_parent(&mut command, Signal::SIGKILL);
    let mut worker = command.spawn()?;
    // With the last copy of the worker's end closed, a worker that dies is noticed at once.
    drop(command);
    let channel = Channel::new(own_end);
    let answer = channel
        .send(&WorkerCommand::FindDataDirect(devices), deadline)
        .and_then(|()| channel.receive(deadline));
    process::kill(&mut worker);
    answer
}
