//! What this process may lock, share and open.

use std::path::Path;

use fabric_check_contract::budget::Budget;
use fabric_check_core::doctor::resources::JobResources;
use nix::errno::Errno;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

use crate::sys::node::network;
use crate::sys::node::rooted::RootedPath;
use crate::sys::node::sysfs::Sysfs;

const CAP_IPC_LOCK: u64 = 1 << 14;
const GPU_CONTROL_FILES: [&str; 3] = ["dev/kfd", "dev/nvidiactl", "dev/gdrdrv"];

/// `access` also obeys a device cgroup, and unlike opening the file it does not act on the device.
fn is_closed(file: &RootedPath) -> bool {
    let refusal =
        file.host_path().ok().and_then(|path| access(&path, AccessFlags::R_OK | AccessFlags::W_OK).err());
    matches!(refusal, Some(Errno::EACCES | Errno::EPERM | Errno::EROFS))
}

fn field(file: RootedPath, key: &str) -> Option<String> {
    Some(file.text()?.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.into())
}

pub fn read(root: &Path) -> JobResources {
    let root = RootedPath::at(root);
    let (verbs_files, verbs_devices): (Vec<_>, Vec<_>) = Sysfs::under(&root).verbs_devices().unzip();
    let files = verbs_files.iter().map(|name| format!("dev/infiniband/{name}"));
    let files =
        files.chain(root.join("sys/class/cxi").entries().into_iter().map(|name| format!("dev/{name}")));
    let closed = files.chain(GPU_CONTROL_FILES.map(String::from)).filter(|file| is_closed(&root.join(file)));

    let capabilities =
        field(root.join("proc/self/status"), "CapEff:").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    let memlock =
        field(root.join("proc/self/limits"), "Max locked memory").and_then(|soft| soft.parse().ok());
    let shm = root.join("dev/shm");
    let space = shm.host_path().ok().and_then(|path| statvfs(&path).ok()).filter(|space| space.blocks() > 0);
    JobResources {
        // The limit does not apply to a process with CAP_IPC_LOCK.
        memlock: memlock.filter(|_| capabilities.is_none_or(|capabilities| capabilities & CAP_IPC_LOCK == 0)),
        shm_is_unwritable: is_closed(&shm) || root.is_live() && shm.is_absent(),
        shm_free: space.map(|space| space.blocks_available().saturating_mul(space.fragment_size())),
        forbidden_device_files: closed.map(|file| format!("/{file}")).collect(),
        verbs_devices: if root.is_live() { verbs_devices } else { Vec::new() },
        has_nvlink_domain: !root.join("dev/nvidia-caps-imex-channels").entries().is_empty(),
        interfaces: root.join("sys/class/net").entries(),
        network: network::read(&root, Budget::default().lookup_timeout()),
        has_peer_mapping_override: root
            .join("proc/driver/nvidia/params")
            .text()
            .map(|parameters| parameters.contains("PeerMappingOverride=1")),
    }
}
