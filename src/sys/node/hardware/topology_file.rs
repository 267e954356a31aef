//! Finding and reading the topology file that NCCL would use.

use std::io;
use std::path::{self, Path};
use std::time::Duration;

use fabric_check_core::model::finding::{Code, Finding, Owner, Severity};
use fabric_check_core::topology::hardware::Hardware;
use fabric_check_core::topology::nccl;

use crate::sys::node::rooted::RootedPath;
use crate::sys::os::clock::with_timeout;

const NCCL_DEFAULT: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";
const MAX_BYTES: u64 = 1 << 20;

/// Corrects `hardware` by the file. Returns a warning if a file that NCCL would use is unusable.
pub fn apply(
    root: &RootedPath,
    named: Option<&Path>,
    hardware: &mut Hardware,
    timeout: Duration,
) -> Option<Finding> {
    let named = named.filter(|path| !path.as_os_str().is_empty());
    let path = named.unwrap_or(Path::new(NCCL_DEFAULT));
    let inside = root.join(path::absolute(path).unwrap_or_else(|_| path.into()));
    // Someone who inspects a copy of a node may keep its topology file beside the copy.
    let outside =
        named.and_then(|path| Some(RootedPath::at(Path::new("/")).join(path::absolute(path).ok()?)));
    let read = move || outside.filter(|_| !inside.exists()).unwrap_or(inside).bytes(MAX_BYTES + 1);
    let content = with_timeout(timeout, read).unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    let problem = match content {
        Err(error) if named.is_none() && error.kind() == io::ErrorKind::NotFound => return None,
        Err(error) => format!("cannot be read: {error}"),
        Ok(bytes) if bytes.len() as u64 > MAX_BYTES => "is larger than 1 MiB".into(),
        Ok(bytes) => nccl::apply_topology_file(&String::from_utf8_lossy(&bytes), hardware).err()?.to_string(),
    };
    let (setting, owner, remedy) = match named {
        Some(_) => ("NCCL_TOPO_FILE", Owner::Job, "name this kind of node's topology file, or unset it"),
        None => ("NCCL's default topology file", Owner::Site, "have the file corrected, or removed"),
    };
    let message = format!("{setting} {} {problem}", path.display());
    Some(Finding::new(Code::TopologySetting, Severity::Warn, owner, message).with_remedy(remedy))
}
