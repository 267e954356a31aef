//! What must be known of a node's GPUs before workers may open them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::round::workers::GpuSetup;

use crate::sys::node::holders;
use crate::sys::os::clock::with_timeout;

/// The groups that own the GPUs' device files, such as `render` and `video`. Root's group is left out.
pub fn owning_groups(gpus: &[GpuSetup]) -> Vec<u32> {
    let files = gpus.iter().flat_map(GpuSetup::all_device_files);
    let paths = files.flat_map(|name| ["/dev", "/dev/dri"].map(|folder| Path::new(folder).join(&name)));
    let groups: BTreeSet<_> = paths.filter_map(|path| Some(fs::metadata(path).ok()?.gid())).collect();
    groups.into_iter().filter(|&group| group != 0).collect()
}

/// Says for each GPU whether a process of a user that `counts` is computing on it. CUDA and ROCm map the GPU's
/// device file, whereas monitors such as nvidia-smi only open it. If /proc cannot be read in time, all are in use.
pub(super) fn in_use(
    gpus: &[GpuSetup],
    budget: Budget,
    counts: impl Fn(u32) -> bool + Clone + Send + 'static,
) -> Vec<bool> {
    if gpus.is_empty() {
        return Vec::new();
    }
    let files: Vec<_> = gpus.iter().flat_map(|gpu| gpu.device_files.clone()).collect();
    let search = move || holders::mapped(counts, &files).into_iter().cloned().collect::<Vec<_>>();
    let mapped = with_timeout(budget.discovery_timeout(), search);
    let is_in_use = |gpu: &GpuSetup| {
        mapped.as_ref().is_none_or(|mapped| gpu.device_files.iter().any(|file| mapped.contains(file)))
    };
    gpus.iter().map(is_in_use).collect()
}
