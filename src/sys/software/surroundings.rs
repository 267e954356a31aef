//! What this process may lock, share and open.

use std::path::Path;

use fabric_check_core::doctor::examiner::Surroundings;
use nix::errno::Errno;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

use crate::sys::node::rooted::Rooted;
use crate::sys::node::sysfs::Sysfs;

const CAP_IPC_LOCK: u64 = 1 << 14;
const SHARED_FILES: [&str; 3] = ["dev/kfd", "dev/nvidiactl", "dev/gdrdrv"];

/// This also sees a device cgroup, and opens nothing.
fn is_closed(file: &Rooted) -> bool {
    let refusal =
        file.on_host().ok().and_then(|path| access(&path, AccessFlags::R_OK | AccessFlags::W_OK).err());
    matches!(refusal, Some(Errno::EACCES | Errno::EPERM | Errno::EROFS))
}

fn field(file: Rooted, key: &str) -> Option<String> {
    Some(file.text()?.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.into())
}

pub fn read(root: &Path) -> Surroundings {
    let root = Rooted::at(root);
    let (verbs_files, verbs_devices): (Vec<_>, Vec<_>) = Sysfs::under(&root).verbs_devices().unzip();
    let files = verbs_files.iter().map(|name| format!("dev/infiniband/{name}"));
    let files =
        files.chain(root.join("sys/class/cxi").entries().into_iter().map(|name| format!("dev/{name}")));
    let closed = files.chain(SHARED_FILES.map(String::from)).filter(|file| is_closed(&root.join(file)));

    let powers =
        field(root.join("proc/self/status"), "CapEff:").and_then(|it| u64::from_str_radix(&it, 16).ok());
    let memlock =
        field(root.join("proc/self/limits"), "Max locked memory").and_then(|soft| soft.parse().ok());
    let shm = root.join("dev/shm");
    let space = shm.on_host().ok().and_then(|path| statvfs(&path).ok()).filter(|it| it.blocks() > 0);
    Surroundings {
        memlock: memlock.filter(|_| powers.is_none_or(|powers| powers & CAP_IPC_LOCK == 0)),
        shm_is_closed: is_closed(&shm) || root.is_live() && shm.is_absent(),
        shm_free: space.map(|it| it.blocks_available().saturating_mul(it.fragment_size())),
        closed_files: closed.map(|file| format!("/{file}")).collect(),
        verbs_devices: if root.is_live() { verbs_devices } else { Vec::new() },
        has_nvlink_domain: !root.join("dev/nvidia-caps-imex-channels").entries().is_empty(),
        interfaces: root.join("sys/class/net").entries(),
        maps_peers: root
            .join("proc/driver/nvidia/params")
            .text()
            .map(|it| it.contains("PeerMappingOverride=1")),
    }
}
