//! Kernel modules: built in, loaded or absent.

use std::os::unix::fs::MetadataExt;

use fabric_check_core::inspect::drivers::{PEER_MEMORY, VERBS, gpu_driver};
use fabric_check_core::inspect::facts::{Gdrcopy, Module, ModuleState};
use fabric_check_core::model::layout::Vendor;
use fabric_check_core::topology::hardware::Hardware;

use crate::sys::node::rooted::Rooted;

const MAX_LIST: u64 = 1 << 20;

pub struct Modules<'a> {
    root: &'a Rooted,
}

impl<'a> Modules<'a> {
    pub fn of(root: &'a Rooted) -> Self {
        Self { root }
    }

    /// One that is known to be there. Only a loaded one has an `initstate`, and many have no version.
    pub fn present(&self, name: &str) -> Module {
        let folder = self.root.join("sys/module").join(name.replace('-', "_"));
        let state =
            if folder.join("initstate").exists() { ModuleState::Loaded } else { ModuleState::BuiltIn };
        Module { name: name.into(), state, version: folder.join("version").text() }
    }

    /// A built-in one with no parameters is not in sysfs, so it takes the kernel's list or a `trace` of its work.
    fn look_for(&self, name: &str, traces: &[&str]) -> Module {
        let is_there = self.root.join("sys/module").join(name).exists()
            || traces.iter().any(|trace| self.root.join(trace).exists())
            || self.is_listed_as_built_in(name);
        if is_there {
            self.present(name)
        } else {
            Module { name: name.into(), state: ModuleState::Absent, version: None }
        }
    }

    fn is_listed_as_built_in(&self, name: &str) -> bool {
        let release = self.root.join("proc/sys/kernel/osrelease").text().unwrap_or_default();
        let list = self.root.join("lib/modules").join(release).join("modules.builtin").bytes(MAX_LIST);
        String::from_utf8_lossy(&list.unwrap_or_default()).replace('-', "_").contains(&format!("/{name}.ko"))
    }

    /// None, if the node does not show its modules.
    pub fn shared_by(&self, hardware: &Hardware) -> Vec<Module> {
        if !self.root.join("sys/module").exists() {
            return Vec::new();
        }
        let mut modules = vec![self.look_for(VERBS, &["sys/class/infiniband_verbs"])];
        let vendor = hardware.gpus.first().map(|gpu| gpu.vendor);
        modules.extend(vendor.map(|vendor| self.look_for(gpu_driver(vendor), &[])));
        if vendor == Some(Vendor::Nvidia) {
            let clients = ["sys/kernel/mm/memory_peers/nv_mem", "sys/kernel/mm/memory_peers/nv_mem_nc"];
            modules.push(self.look_for(PEER_MEMORY[0], &["sys/kernel/mm/memory_peers/nvidia-peermem"]));
            modules.extend([self.look_for(PEER_MEMORY[1], &clients), self.look_for("gdrdrv", &[])]);
        }
        modules
    }

    pub fn gdrcopy(&self) -> Option<Gdrcopy> {
        let devices = self.root.join("proc/devices").text().filter(|_| self.root.join("dev").exists())?;
        let driver = devices.lines().find_map(|line| line.strip_suffix(" gdrdrv")?.trim().parse().ok())?;
        let file = self.root.join("dev/gdrdrv").on_host().and_then(|path| path.metadata()).ok();
        // In a copy of a node it may be a plain file, which has no number to compare.
        let number = |device| if device == 0 { driver } else { nix::sys::stat::major(device) };
        Some(Gdrcopy { driver, file: file.map(|file| number(file.rdev())) })
    }
}
