//! Kernel modules: built in, loaded or absent.

use std::os::unix::fs::MetadataExt;

use fabric_check_core::inspect::drivers::{PEER_MEMORY_MODULES, VERBS_MODULE, gpu_driver};
use fabric_check_core::inspect::facts::{Gdrcopy, Module, ModuleState};
use fabric_check_core::model::layout::Vendor;
use fabric_check_core::topology::hardware::Hardware;

use crate::sys::node::rooted::RootedPath;

const MAX_BUILTIN_LIST_BYTES: u64 = 1 << 20;

pub struct Modules<'a> {
    root: &'a RootedPath,
}

impl<'a> Modules<'a> {
    pub fn of(root: &'a RootedPath) -> Self {
        Self { root }
    }

    /// Describes a module that is known to be in the kernel. Only a loaded module has an `initstate`, and many have
    /// no version.
    pub fn present(&self, name: &str) -> Module {
        let folder = self.root.join("sys/module").join(name.replace('-', "_"));
        let state =
            if folder.join("initstate").exists() { ModuleState::Loaded } else { ModuleState::BuiltIn };
        Module { name: name.into(), state, version: folder.join("version").text() }
    }

    /// A built-in module without parameters is not in `/sys/module`. The kernel's list shows it, and so does any of
    /// the `created_paths` that it makes when it runs.
    fn look_for(&self, name: &str, created_paths: &[&str]) -> Module {
        let is_there = self.root.join("sys/module").join(name).exists()
            || created_paths.iter().any(|path| self.root.join(path).exists())
            || self.is_listed_as_built_in(name);
        if is_there {
            self.present(name)
        } else {
            Module { name: name.into(), state: ModuleState::Absent, version: None }
        }
    }

    fn is_listed_as_built_in(&self, name: &str) -> bool {
        let release = self.root.join("proc/sys/kernel/osrelease").text().unwrap_or_default();
        let list =
            self.root.join("lib/modules").join(release).join("modules.builtin").bytes(MAX_BUILTIN_LIST_BYTES);
        String::from_utf8_lossy(&list.unwrap_or_default()).replace('-', "_").contains(&format!("/{name}.ko"))
    }

    /// The modules that all ports or all GPUs need. The list is empty if the node does not show its modules.
    pub fn shared_by(&self, hardware: &Hardware) -> Vec<Module> {
        if !self.root.join("sys/module").exists() {
            return Vec::new();
        }
        let mut modules = vec![self.look_for(VERBS_MODULE, &["sys/class/infiniband_verbs"])];
        let vendor = hardware.gpus.first().map(|gpu| gpu.vendor);
        modules.extend(vendor.map(|vendor| self.look_for(gpu_driver(vendor), &[])));
        if vendor == Some(Vendor::Nvidia) {
            let [peermem, legacy_peermem] = PEER_MEMORY_MODULES;
            let legacy_paths = ["sys/kernel/mm/memory_peers/nv_mem", "sys/kernel/mm/memory_peers/nv_mem_nc"];
            modules.push(self.look_for(peermem, &["sys/kernel/mm/memory_peers/nvidia-peermem"]));
            modules.push(self.look_for(legacy_peermem, &legacy_paths));
            modules.push(self.look_for("gdrdrv", &[]));
        }
        modules
    }

    pub fn gdrcopy(&self) -> Option<Gdrcopy> {
        let devices = self.root.join("proc/devices").text().filter(|_| self.root.join("dev").exists())?;
        let driver_major =
            devices.lines().find_map(|line| line.strip_suffix(" gdrdrv")?.trim().parse().ok())?;
        let file = self.root.join("dev/gdrdrv").host_path().and_then(|path| path.metadata()).ok();
        // In a copy of a node the device file may be a plain file, which has no major number to compare.
        let major = |device| if device == 0 { driver_major } else { nix::sys::stat::major(device) };
        Some(Gdrcopy { driver: driver_major, file: file.map(|file| major(file.rdev())) })
    }
}
