//! AMD GPUs, through HIP and the HSA runtime under it. The numbers used here are the same in ROCm 5, 6 and 7.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::{env, ptr};

use libloading::Library;

use super::device::{Device, Dmabuf, DmabufMapping};
use super::error::GpuError;
use super::ffi::{describe_failure, read_c_string, take_fd};
use crate::sys::os::library::{self, function_table};

type Status = c_uint;

function_table!(Api tested against hip_sys::hiprt {
    hipInit: fn(c_uint) -> Status;
    hipGetDeviceCount: fn(*mut c_int) -> Status;
    hipSetDevice: fn(c_int) -> Status;
    hipDeviceGetPCIBusId: fn(*mut c_char, c_int, c_int) -> Status;
    hipDeviceGetAttribute: fn(*mut c_int, c_uint, c_int) -> Status;
    hipMalloc: fn(*mut *mut c_void, usize) -> Status;
    hipFree: fn(*mut c_void) -> Status;
    hipMemcpy: fn(*mut c_void, *const c_void, usize, c_uint) -> Status;
    hipDeviceSynchronize: fn() -> Status;
    hipGetErrorName: fn(Status) -> *const c_char;
});

/// As `hsa_ext_amd.h` declares it, the call takes an address and a size, and gives a descriptor and an offset.
type ExportDmabuf = unsafe extern "C" fn(*const c_void, usize, *mut c_int, *mut u64) -> Status;
const EXPORT_DMABUF: &str = "hsa_amd_portable_export_dmabuf";

const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 2;
const INSUFFICIENT_DRIVER: Status = 35;
const NO_DEVICE: Status = 100;
const INVALID_DEVICE: Status = 101;
const CONTEXT_ALREADY_IN_USE: Status = 216;

const COMPUTE_MODE: c_uint = 6;
const COMPUTE_MODE_DEFAULT: c_int = 0;
const HOST_TO_DEVICE: c_uint = 1;
const DEVICE_TO_HOST: c_uint = 2;

const LIBRARY_NAMES: [&str; 4] =
    ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];

/// The loader's own search comes first. ROCm is often outside it, above all in a clean environment.
fn candidates(rocm_path: Option<PathBuf>) -> impl Iterator<Item = PathBuf> {
    let roots = rocm_path.into_iter().filter(|root| root.is_absolute()).chain(["/opt/rocm".into()]);
    let folders = [PathBuf::new()].into_iter().chain(roots.map(|root| root.join("lib")));
    folders.flat_map(|folder| LIBRARY_NAMES.map(|name| folder.join(name)))
}

fn load_first(candidates: impl Iterator<Item = PathBuf>) -> Result<&'static Library, GpuError> {
    let mut broken_copy = None;
    for path in candidates {
        match library::load(&path) {
            Ok(library) => return Ok(library),
            Err(error) if is_absent(&path, &error) => {}
            // A copy that exists and will not load, for want of a dependency perhaps, is the most useful cause.
            Err(error) => broken_copy = broken_copy.or(Some(error)),
        }
    }
    let cause = broken_copy.map_or_else(|| "cannot find libamdhip64.so".into(), |error| error.to_string());
    Err(GpuError::NoRuntime(format!("{cause}; install ROCm 5 or later, or set ROCM_PATH or LD_LIBRARY_PATH")))
}

/// `dlopen` has no error code, so only the C library's message tells a missing file from a missing dependency.
fn is_absent(path: &Path, error: &anyhow::Error) -> bool {
    error.to_string().contains(&format!("{}: cannot open shared object", path.display()))
}

/// The function must come from the HSA runtime that this HIP uses, since no other knows its memory.
fn find_export_dmabuf(hip: &'static Library) -> Option<ExportDmabuf> {
    // SAFETY: the type is the header's, and the library stays loaded.
    let find = |library: &'static Library| unsafe { library.get(EXPORT_DMABUF) }.ok().map(|symbol| *symbol);
    // A search of HIP covers what it is linked to. Some builds load HSA as they start instead.
    find(hip).or_else(|| find(library::already_loaded("libhsa-runtime64.so.1")?))
}

pub struct Runtime {
    api: Api,
    library: &'static Library,
}

impl Runtime {
    pub fn start() -> Result<Self, GpuError> {
        let library = load_first(candidates(env::var_os("ROCM_PATH").map(PathBuf::from)))?;
        let api = Api::find(library)
            .map_err(|error| GpuError::NoRuntime(format!("libamdhip64: {error}; install ROCm 5 or later")))?;
        let runtime = Self { api, library };
        // SAFETY: the call takes no pointer.
        let status = unsafe { (runtime.api.hipInit)(0) };
        // HIP gives this status for any failure to start. The count tells whether that was for want of a GPU.
        if status == INVALID_DEVICE && runtime.count()? == 0 {
            return Err(GpuError::NoGpu);
        }
        runtime.check("hipInit", status)?;
        Ok(runtime)
    }

    pub fn count(&self) -> Result<c_int, GpuError> {
        let mut count = 0;
        // SAFETY: the call writes one int.
        self.check("hipGetDeviceCount", unsafe { (self.api.hipGetDeviceCount)(&mut count) })?;
        Ok(count)
    }

    pub fn pci_address(&self, ordinal: c_int) -> Result<String, GpuError> {
        read_c_string(|text, length| {
            // SAFETY: the call writes at most `length` bytes.
            self.check("hipDeviceGetPCIBusId", unsafe {
                (self.api.hipDeviceGetPCIBusId)(text, length, ordinal)
            })
        })
    }

    pub fn open(self, ordinal: c_int) -> Result<HipDevice, GpuError> {
        let mut mode = COMPUTE_MODE_DEFAULT;
        // SAFETY: the call writes one int.
        let status = unsafe { (self.api.hipDeviceGetAttribute)(&mut mode, COMPUTE_MODE, ordinal) };
        self.check("hipDeviceGetAttribute", status)?;
        if mode != COMPUTE_MODE_DEFAULT {
            return Err(GpuError::Exclusive);
        }
        let device = HipDevice { export: find_export_dmabuf(self.library), runtime: self, ordinal };
        device.select()?;
        Ok(device)
    }

    fn check(&self, call: &str, status: Status) -> Result<(), GpuError> {
        Err(match status {
            SUCCESS => return Ok(()),
            OUT_OF_MEMORY => GpuError::OutOfMemory,
            CONTEXT_ALREADY_IN_USE => GpuError::Busy,
            NO_DEVICE => GpuError::NoGpu,
            INSUFFICIENT_DRIVER => GpuError::NoRuntime(format!(
                "{}; the amdgpu driver is too old for this ROCm: upgrade it, or use an older ROCm",
                self.describe(call, status)
            )),
            _ => GpuError::Failed(self.describe(call, status)),
        })
    }

    fn describe(&self, call: &str, status: Status) -> String {
        // SAFETY: the call takes no pointer.
        let name = unsafe { (self.api.hipGetErrorName)(status) };
        // SAFETY: the name is static.
        unsafe { describe_failure(call, status, name) }
    }
}

pub struct HipDevice {
    runtime: Runtime,
    export: Option<ExportDmabuf>,
    ordinal: c_int,
}

impl HipDevice {
    fn select(&self) -> Result<&Api, GpuError> {
        // SAFETY: the call takes no pointer.
        self.runtime.check("hipSetDevice", unsafe { (self.runtime.api.hipSetDevice)(self.ordinal) })?;
        Ok(&self.runtime.api)
    }
}

impl Device for HipDevice {
    fn make_current(&self) -> Result<(), GpuError> {
        self.select().map(drop)
    }

    fn allocate(&self, size: usize) -> Result<u64, GpuError> {
        let api = self.select()?;
        let mut address = ptr::null_mut();
        // SAFETY: the call writes one pointer.
        self.runtime.check("hipMalloc", unsafe { (api.hipMalloc)(&mut address, size) })?;
        Ok(address as u64)
    }

    unsafe fn free(&self, address: u64) -> Result<(), GpuError> {
        let api = self.select()?;
        // SAFETY: the caller passes an allocation that is not used again.
        self.runtime.check("hipFree", unsafe { (api.hipFree)(address as _) })
    }

    unsafe fn store(&self, address: u64, bytes: &[u8]) -> Result<(), GpuError> {
        let api = self.select()?;
        // SAFETY: the caller vouches for the device's range, and the host's is a slice.
        let status =
            unsafe { (api.hipMemcpy)(address as _, bytes.as_ptr().cast(), bytes.len(), HOST_TO_DEVICE) };
        self.runtime.check("hipMemcpy", status)?;
        // A copy from pageable memory may return as soon as it is staged.
        // SAFETY: the call takes no pointer.
        self.runtime.check("hipDeviceSynchronize", unsafe { (api.hipDeviceSynchronize)() })
    }

    unsafe fn load(&self, address: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        let api = self.select()?;
        let to = bytes.as_mut_ptr().cast();
        // SAFETY: the caller vouches for the device's range, and the host's is a slice.
        self.runtime
            .check("hipMemcpy", unsafe { (api.hipMemcpy)(to, address as _, bytes.len(), DEVICE_TO_HOST) })
    }

    fn export_dmabuf(&self, address: u64, size: usize, _: DmabufMapping) -> Result<Dmabuf, GpuError> {
        let export = self.export.ok_or_else(|| {
            GpuError::NoRuntime(format!("this ROCm is too old for dma-buf: it lacks {EXPORT_DMABUF}"))
        })?;
        let mut descriptor = -1;
        // Small buffers share an allocation, and the dma-buf covers all of it.
        let mut offset = 0;
        // SAFETY: the call writes one int and one offset. The runtime checks the range.
        match unsafe { export(address as _, size, &mut descriptor, &mut offset) } {
            // SAFETY: the runtime has just opened the descriptor for us.
            SUCCESS => Ok(Dmabuf { fd: unsafe { take_fd(EXPORT_DMABUF, descriptor) }?, offset }),
            status => Err(GpuError::Failed(format!("{EXPORT_DMABUF}: HSA status {status:#x}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use fabric_check_core::model::layout::Vendor;
    use hip_sys::hiprt::hipError_t::*;
    use hip_sys::hiprt::{hipComputeMode, hipDeviceAttribute_t, hipError_t, hipMemcpyKind};

    use super::*;
    use crate::sys::gpu::Gpu;
    use crate::sys::os::library::signature::same_in_c;

    same_in_c!(c_uint: hipError_t, hipDeviceAttribute_t, hipMemcpyKind);

    #[test]
    fn the_constants_match_hips_header() {
        for (ours, theirs) in [
            (SUCCESS, hipSuccess),
            (OUT_OF_MEMORY, hipErrorOutOfMemory),
            (INSUFFICIENT_DRIVER, hipErrorInsufficientDriver),
            (NO_DEVICE, hipErrorNoDevice),
            (INVALID_DEVICE, hipErrorInvalidDevice),
            (CONTEXT_ALREADY_IN_USE, hipErrorContextAlreadyInUse),
        ] {
            assert_eq!(ours, theirs as Status, "{theirs:?}");
        }
        assert_eq!(COMPUTE_MODE, hipDeviceAttribute_t::hipDeviceAttributeComputeMode as c_uint);
        assert_eq!(COMPUTE_MODE_DEFAULT, hipComputeMode::hipComputeModeDefault as c_int);
        assert_eq!(HOST_TO_DEVICE, hipMemcpyKind::hipMemcpyHostToDevice as c_uint);
        assert_eq!(DEVICE_TO_HOST, hipMemcpyKind::hipMemcpyDeviceToHost as c_uint);
    }

    /// A missing library or symbol would give `NoRuntime`.
    #[test]
    fn the_real_runtime_has_the_whole_table_and_says_no_gpu() {
        let mask = "HIP_VISIBLE_DEVICES";
        let no_gpus = "-1";
        if env::var(mask).is_ok_and(|value| value == no_gpus) {
            assert_eq!(Gpu::open(Vendor::Amd, "0000:03:00.0", false, |_| true).err(), Some(GpuError::NoGpu));
            return;
        }
        // The test runs again, in a process from which any GPU of this machine is hidden.
        let mut child = Command::new(env::current_exe().unwrap());
        let output = child.arg("the_real_runtime_has_the_whole_table").env(mask, no_gpus).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
    }

    #[test]
    fn rocms_folders_are_tried_after_the_loaders_own() {
        let newest =
            |root: &str| candidates(Some(root.into())).step_by(LIBRARY_NAMES.len()).collect::<Vec<_>>();
        let [searched, named, usual] = ["", "/sw/rocm/lib/", "/opt/rocm/lib/"]
            .map(|folder| PathBuf::from(format!("{folder}libamdhip64.so.7")));
        assert_eq!(newest("/sw/rocm"), [searched.clone(), named, usual.clone()]);
        assert_eq!(newest(""), [searched, usual]);
    }

    #[test]
    fn a_copy_that_will_not_load_is_named_and_an_absent_one_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let message =
            || load_first(LIBRARY_NAMES.iter().map(|name| folder.path().join(name))).unwrap_err().to_string();
        assert!(message().starts_with("cannot find libamdhip64.so;"), "{}", message());
        std::fs::write(folder.path().join("libamdhip64.so.6"), "").unwrap();
        assert!(message().contains("libamdhip64.so.6: file too short"), "{}", message());
    }
}
