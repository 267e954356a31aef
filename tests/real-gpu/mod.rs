//! Tests of `sys::gpu` on this machine's own GPUs and driver. `make gpu-test` runs them, and they fail without a GPU.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use fabric_check_contract::config::Config;
use fabric_check_core::topology::hardware::Gpu as PciGpu;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::sys::gpu::{Dmabuf, Gpu, GpuError};
use crate::sys::node::sysfs::Sysfs;
use crate::sys::node::{hardware, holders};

/// The sizes are less than a page, a few pages and a part, and more than the 2 MiB that a driver takes at once.
const SIZES: [usize; 3] = [100, 200_000, 3 << 20];

fn installed_gpus() -> Vec<PciGpu> {
    let described = hardware::describe(Path::new("/"), &Config::default(), None, Duration::from_secs(60));
    let (hardware, ..) = described.unwrap();
    let gpus = hardware.gpus;
    assert!(!gpus.is_empty(), "this machine has no NVIDIA or AMD GPU");
    gpus
}

fn open_at(gpu: &PciGpu, pci: &str) -> Result<Arc<Gpu>, GpuError> {
    Gpu::open(gpu.vendor, pci, false, |address| Sysfs::system().has_pci_function(address))
}

fn open(gpu: &PciGpu) -> Arc<Gpu> {
    open_at(gpu, &gpu.function.address).unwrap()
}

/// Reads the size from the kernel, which names an exporter only for a real dma-buf.
fn size_of_dmabuf(descriptor: &OwnedFd) -> u64 {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd())).unwrap();
    assert!(info.contains("exp_name:"), "{info}");
    info.lines().find_map(|line| line.strip_prefix("size:")).unwrap().trim().parse().unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn what_one_thread_stores_another_loads() {
    for gpu in installed_gpus().iter().map(open) {
        for size in SIZES {
            let mut random = fastrand::Rng::with_seed(size as u64);
            let stored: Vec<_> = (1..size).map(|_| random.u8(..)).collect();
            let mut buffer = gpu.allocate(size).unwrap();
            let mut loaded = vec![0; stored.len()];
            buffer.store(1, &stored).unwrap();
            thread::scope(|scope| scope.spawn(|| buffer.load(1, &mut loaded)).join()).unwrap().unwrap();
            assert!(loaded == stored, "{size} bytes");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_buffer_is_exported_as_a_dmabuf_that_covers_it_and_that_no_child_inherits() {
    for gpu in installed_gpus().iter().map(open) {
        // The buffers exist together, so that some lie in the middle of one of the driver's blocks.
        let buffers: Vec<_> = SIZES.repeat(2).into_iter().map(|size| gpu.allocate(size).unwrap()).collect();
        for buffer in &buffers {
            for exported in [buffer.export_dmabuf(), buffer.export_dmabuf_with_default_mapping()] {
                let Dmabuf { fd, offset } = exported.unwrap();
                assert!(size_of_dmabuf(&fd) >= offset + buffer.size() as u64);
                assert_eq!(fcntl(&fd, FcntlArg::F_GETFD), Ok(FdFlag::FD_CLOEXEC.bits()));
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_without_room_is_out_of_memory_and_still_works() {
    for gpu in installed_gpus().iter().map(open) {
        assert_eq!(gpu.allocate(1 << 42).err(), Some(GpuError::OutOfMemory));
        assert_eq!(gpu.allocate(1).unwrap().store(0, &[1]), Ok(()));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn no_other_gpu_is_taken_for_one_that_is_absent() {
    let error = open_at(&installed_gpus()[0], "ffff:ff:1f.0").err();
    assert!(matches!(error, Some(GpuError::NotVisible { visible: 1.. })), "{error:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_with_a_context_is_seen_to_be_in_use() {
    let user = nix::unistd::getuid().as_raw();
    for gpu in installed_gpus() {
        let _open = open(&gpu);
        assert!(!holders::mapped(|holder| holder == user, &gpu.device_nodes).is_empty(), "{gpu:?}");
    }
}
