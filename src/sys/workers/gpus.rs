//! Making a node's GPUs ready for workers.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fabric_check_contract::config::Config;
use fabric_check_core::check::round::worker_command::GpuTarget;
use fabric_check_core::model::environment::{Environment, GpuAllocation};
use fabric_check_core::model::gpu::GpuNicPair;
use fabric_check_core::model::layout::{Layout, Vendor};

use super::pool::GpuSetup;
use crate::sys::node::holders;
use crate::sys::os::clock::one_within;

fn own_files<'a>(layout: &'a Layout, lane: &'a GpuNicPair) -> impl Iterator<Item = &'a String> {
    layout.gpus.iter().filter(|gpu| gpu.pci == lane.gpu).flat_map(|gpu| &gpu.device_nodes)
}

/// The names of all the files through which the lanes' GPUs are used, their drivers' too.
pub fn gpu_files(layout: &Layout, lanes: &[GpuNicPair]) -> Vec<String> {
    let drivers = lanes.iter().map(|lane| match lane.vendor {
        Vendor::Amd => "kfd".into(),
        Vendor::Nvidia => "nvidiactl".into(),
    });
    lanes.iter().flat_map(|lane| own_files(layout, lane)).cloned().chain(drivers).collect()
}

/// The groups that own these device files, such as `render` and `video`. Root's is left out.
pub fn owning_groups(files: &[String]) -> Vec<u32> {
    let paths = files.iter().flat_map(|name| ["/dev", "/dev/dri"].map(|folder| Path::new(folder).join(name)));
    let groups: BTreeSet<_> = paths.filter_map(|path| Some(fs::metadata(path).ok()?.gid())).collect();
    groups.into_iter().filter(|&group| group != 0).collect()
}

/// A GPU is in use if a process of a `rival` user has its file mapped, as CUDA and ROCm do. Monitors such as
/// nvidia-smi only open it. Call this before any worker starts.
pub fn gpu_setups(
    config: &Config,
    layout: &Layout,
    lanes: &[GpuNicPair],
    job: &Environment,
    holding: GpuAllocation,
    rival: impl Fn(u32) -> bool + Clone + Send + 'static,
) -> Vec<GpuSetup> {
    let files: Vec<_> = lanes.iter().flat_map(|lane| own_files(layout, lane)).cloned().collect();
    let look = move || holders::mapped(rival, &files).into_iter().cloned().collect::<Vec<_>>();
    let used = if lanes.is_empty() { None } else { one_within(config.budget().discovery_timeout(), look) };
    let gpu_setup = |lane: &GpuNicPair| GpuSetup {
        order: GpuTarget {
            vendor: lane.vendor,
            pci: lane.gpu.clone(),
            in_use: used.as_ref().is_none_or(|used| own_files(layout, lane).any(|file| used.contains(file))),
            preferred: job.preferred_path(lane.vendor),
        },
        environment: job.gpu_mask_overrides(lane.vendor, holding),
    };
    lanes.iter().map(gpu_setup).collect()
}
