//! NVIDIA GPUs, through the CUDA driver API.

use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};
use std::ptr;

use super::device::{Device, Dmabuf, DmabufMapping};
use super::error::GpuError;
use super::ffi::{describe_failure, read_c_string, take_fd};
use crate::sys::os::library::{self, function_table};
use crate::sys::os::memlock::page_size;

type Status = c_uint;
type Context = *mut c_void;

function_table!(Api tested against cudarc::driver::sys {
    cuInit: fn(c_uint) -> Status;
    cuDriverGetVersion: fn(*mut c_int) -> Status;
    cuDeviceGetCount: fn(*mut c_int) -> Status;
    cuDeviceGet: fn(*mut c_int, c_int) -> Status;
    cuDeviceGetPCIBusId: fn(*mut c_char, c_int, c_int) -> Status;
    cuDeviceGetAttribute: fn(*mut c_int, c_uint, c_int) -> Status;
    cuDevicePrimaryCtxRetain: fn(*mut Context, c_int) -> Status;
    cuDevicePrimaryCtxRelease_v2: fn(c_int) -> Status;
    cuCtxSetCurrent: fn(Context) -> Status;
    cuCtxSynchronize: fn() -> Status;
    cuMemAlloc_v2: fn(*mut u64, usize) -> Status;
    cuMemFree_v2: fn(u64) -> Status;
    cuMemcpyHtoD_v2: fn(u64, *const c_void, usize) -> Status;
    cuMemcpyDtoH_v2: fn(*mut c_void, u64, usize) -> Status;
    cuPointerSetAttribute: fn(*const c_void, c_uint, u64) -> Status;
    cuGetErrorName: fn(Status, *mut *const c_char) -> Status;
});

function_table!(DmabufApi tested against cudarc::driver::sys {
    cuMemGetHandleForAddressRange: fn(*mut c_void, u64, usize, c_uint, c_ulonglong) -> Status;
});

const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const STUB_LIBRARY: Status = 34;
const DEVICE_UNAVAILABLE: Status = 46;
const NO_DEVICE: Status = 100;
const NOT_SUPPORTED: Status = 801;
const SYSTEM_NOT_READY: Status = 802;
const SYSTEM_DRIVER_MISMATCH: Status = 803;
const COMPAT_NOT_SUPPORTED_ON_DEVICE: Status = 804;

const COMPUTE_MODE: c_uint = 20;
const COMPUTE_MODE_DEFAULT: c_int = 0;
const DMA_BUF_SUPPORTED: c_uint = 124;
const SYNC_MEMOPS: c_uint = 6;
const HANDLE_TYPE_DMA_BUF_FD: c_uint = 1;
const MAPPING_TYPE_PCIE: c_ulonglong = 1;

const FIRST_WITH_DMABUF: c_int = 11070;
const FIRST_WITH_PCIE_MAPPING: c_int = 12080;

pub struct Driver {
    api: Api,
    dmabuf_api: Option<DmabufApi>,
}

impl Driver {
    pub fn start() -> Result<Self, GpuError> {
        let library = library::load("libcuda.so.1").map_err(|error| {
            GpuError::NoRuntime(format!("{error}; install NVIDIA's driver, or add it to LD_LIBRARY_PATH"))
        })?;
        let api = Api::find(library).map_err(|error| {
            GpuError::NoRuntime(format!("libcuda.so.1: {error}; install a driver for CUDA 11 or later"))
        })?;
        let driver = Self { api, dmabuf_api: DmabufApi::find(library).ok() };
        // SAFETY: the call takes no pointer.
        driver.check("cuInit", unsafe { (driver.api.cuInit)(0) })?;
        Ok(driver)
    }

    pub fn count(&self) -> Result<c_int, GpuError> {
        let mut count = 0;
        // SAFETY: the call writes one int.
        self.check("cuDeviceGetCount", unsafe { (self.api.cuDeviceGetCount)(&mut count) })?;
        Ok(count)
    }

    pub fn pci_address(&self, ordinal: c_int) -> Result<String, GpuError> {
        let device = self.device(ordinal)?;
        read_c_string(|text, length| {
            // SAFETY: the call writes at most `length` bytes.
            self.check("cuDeviceGetPCIBusId", unsafe { (self.api.cuDeviceGetPCIBusId)(text, length, device) })
        })
    }

    pub fn open(self, ordinal: c_int) -> Result<CudaDevice, GpuError> {
        let device = self.device(ordinal)?;
        if self.attribute(device, COMPUTE_MODE)? != COMPUTE_MODE_DEFAULT {
            return Err(GpuError::Exclusive);
        }
        let mut context = ptr::null_mut();
        // SAFETY: the call writes one handle.
        let status = unsafe { (self.api.cuDevicePrimaryCtxRetain)(&mut context, device) };
        self.check("cuDevicePrimaryCtxRetain", status)?;
        Ok(CudaDevice { driver: self, device, context })
    }

    fn device(&self, ordinal: c_int) -> Result<c_int, GpuError> {
        let mut device = 0;
        // SAFETY: the call writes one int.
        self.check("cuDeviceGet", unsafe { (self.api.cuDeviceGet)(&mut device, ordinal) })?;
        Ok(device)
    }

    fn attribute(&self, device: c_int, attribute: c_uint) -> Result<c_int, GpuError> {
        let mut value = 0;
        // SAFETY: the call writes one int.
        let status = unsafe { (self.api.cuDeviceGetAttribute)(&mut value, attribute, device) };
        self.check("cuDeviceGetAttribute", status).map(|()| value)
    }

    fn version(&self) -> Result<c_int, GpuError> {
        let mut version = 0;
        // SAFETY: the call writes one int.
        self.check("cuDriverGetVersion", unsafe { (self.api.cuDriverGetVersion)(&mut version) })?;
        Ok(version)
    }

    fn check(&self, call: &str, status: Status) -> Result<(), GpuError> {
        let unusable = |remedy| GpuError::NoRuntime(format!("{}; {remedy}", self.describe(call, status)));
        Err(match status {
            SUCCESS => return Ok(()),
            OUT_OF_MEMORY => GpuError::OutOfMemory,
            DEVICE_UNAVAILABLE => GpuError::Busy,
            NO_DEVICE => GpuError::NoGpu,
            STUB_LIBRARY => {
                unusable("libcuda.so.1 is the toolkit's stub: take its folder out of LD_LIBRARY_PATH")
            }
            SYSTEM_NOT_READY => unusable("the driver is not ready: see that nvidia-fabricmanager is running"),
            SYSTEM_DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED_ON_DEVICE => unusable(
                "libcuda.so.1 does not match the kernel's driver: look for another copy in \
                 LD_LIBRARY_PATH, or reboot if the driver was upgraded",
            ),
            _ => GpuError::Failed(self.describe(call, status)),
        })
    }

    fn describe(&self, call: &str, status: Status) -> String {
        let mut name = ptr::null();
        // SAFETY: the call writes one pointer.
        unsafe { (self.api.cuGetErrorName)(status, &mut name) };
        // SAFETY: the name is static, or null for a status that has none.
        unsafe { describe_failure(call, status, name) }
    }
}

pub struct CudaDevice {
    driver: Driver,
    device: c_int,
    context: Context,
}

// SAFETY: the driver is thread-safe, and a context may be current in many threads at once.
unsafe impl Send for CudaDevice {}
// SAFETY: as for Send.
unsafe impl Sync for CudaDevice {}

impl CudaDevice {
    fn select(&self) -> Result<&Api, GpuError> {
        // SAFETY: the context is retained until this is dropped.
        self.driver.check("cuCtxSetCurrent", unsafe { (self.driver.api.cuCtxSetCurrent)(self.context) })?;
        Ok(&self.driver.api)
    }
}

impl Device for CudaDevice {
    fn make_current(&self) -> Result<(), GpuError> {
        self.select().map(drop)
    }

    fn allocate(&self, size: usize) -> Result<u64, GpuError> {
        let api = self.select()?;
        let mut address = 0;
        let enabled: c_uint = 1;
        // SAFETY: the call writes one address.
        self.driver.check("cuMemAlloc", unsafe { (api.cuMemAlloc_v2)(&mut address, size) })?;
        // SAFETY: the call reads one int.
        let status =
            unsafe { (api.cuPointerSetAttribute)((&raw const enabled).cast(), SYNC_MEMOPS, address) };
        // A failure is not fatal, since `store` synchronises as well.
        if let Err(error) = self.driver.check("cuPointerSetAttribute", status) {
            tracing::debug!("{error}");
        }
        Ok(address)
    }

    unsafe fn free(&self, address: u64) -> Result<(), GpuError> {
        let api = self.select()?;
        // SAFETY: the caller passes an allocation that is not used again.
        self.driver.check("cuMemFree", unsafe { (api.cuMemFree_v2)(address) })
    }

    unsafe fn store(&self, address: u64, bytes: &[u8]) -> Result<(), GpuError> {
        let api = self.select()?;
        // SAFETY: the caller vouches for the device's range, and the host's is a slice.
        let status = unsafe { (api.cuMemcpyHtoD_v2)(address, bytes.as_ptr().cast(), bytes.len()) };
        self.driver.check("cuMemcpyHtoD", status)?;
        // A copy from pageable memory may return as soon as it is staged.
        // SAFETY: the call takes no pointer.
        self.driver.check("cuCtxSynchronize", unsafe { (api.cuCtxSynchronize)() })
    }

    unsafe fn load(&self, address: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        let api = self.select()?;
        // SAFETY: the caller vouches for the device's range, and the host's is a slice.
        let status = unsafe { (api.cuMemcpyDtoH_v2)(bytes.as_mut_ptr().cast(), address, bytes.len()) };
        self.driver.check("cuMemcpyDtoH", status)
    }

    fn export_dmabuf(&self, address: u64, size: usize, mapping: DmabufMapping) -> Result<Dmabuf, GpuError> {
        const CALL: &str = "cuMemGetHandleForAddressRange";
        let version = self.driver.version()?;
        let Some(api) = self.driver.dmabuf_api.as_ref().filter(|_| version >= FIRST_WITH_DMABUF) else {
            return Err(GpuError::Failed("dma-buf needs a driver for CUDA 11.7 or later".into()));
        };
        if self.driver.attribute(self.device, DMA_BUF_SUPPORTED)? == 0 {
            let cause = "the driver offers no dma-buf for this GPU; it needs NVIDIA's open kernel modules";
            return Err(GpuError::Failed(cause.into()));
        }
        self.select()?;
        let (offset, length) = whole_pages(address, size, page_size());
        let mut descriptor: c_int = -1;
        let mut export = |flags| {
            let handle = (&raw mut descriptor).cast();
            let start = address - offset;
            // SAFETY: for this type of handle the call writes one int. The driver checks the range.
            unsafe {
                (api.cuMemGetHandleForAddressRange)(handle, start, length, HANDLE_TYPE_DMA_BUF_FD, flags)
            }
        };
        let try_pcie = mapping == DmabufMapping::PcieIfSupported && version >= FIRST_WITH_PCIE_MAPPING;
        let status = match try_pcie.then(|| export(MAPPING_TYPE_PCIE)) {
            None | Some(INVALID_VALUE | NOT_SUPPORTED) => export(0),
            Some(status) => status,
        };
        self.driver.check(CALL, status)?;
        // SAFETY: the driver has just opened the descriptor for us.
        Ok(Dmabuf { fd: unsafe { take_fd(CALL, descriptor) }?, offset })
    }
}

impl Drop for CudaDevice {
    fn drop(&mut self) {
        // SAFETY: the context was retained once, and every buffer is freed by now.
        unsafe { (self.driver.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

/// Returns how far into its first page a range starts, and the length of the pages that it touches.
fn whole_pages(address: u64, size: usize, page_size: u32) -> (u64, usize) {
    let offset = u32::try_from(address % u64::from(page_size)).unwrap_or(0);
    (offset.into(), (offset as usize + size).next_multiple_of(page_size as usize))
}

#[cfg(test)]
mod tests {
    use cudarc::driver::sys::cudaError_enum::*;
    use cudarc::driver::sys::*;

    use super::*;
    use crate::sys::os::library::signature::same_in_c;

    same_in_c!(c_uint: CUresult, CUdevice_attribute, CUpointer_attribute, CUmemRangeHandleType);
    same_in_c!(Context: CUcontext);
    same_in_c!(*mut Context: *mut CUcontext);

    #[test]
    fn the_constants_match_cudas_header() {
        for (ours, theirs) in [
            (SUCCESS, CUDA_SUCCESS),
            (INVALID_VALUE, CUDA_ERROR_INVALID_VALUE),
            (OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY),
            (STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY),
            (DEVICE_UNAVAILABLE, CUDA_ERROR_DEVICE_UNAVAILABLE),
            (NO_DEVICE, CUDA_ERROR_NO_DEVICE),
            (NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED),
            (SYSTEM_NOT_READY, CUDA_ERROR_SYSTEM_NOT_READY),
            (SYSTEM_DRIVER_MISMATCH, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH),
            (COMPAT_NOT_SUPPORTED_ON_DEVICE, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE),
        ] {
            assert_eq!(ours, theirs as Status, "{theirs:?}");
        }
        assert_eq!(COMPUTE_MODE, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE as c_uint);
        assert_eq!(COMPUTE_MODE_DEFAULT, CUcomputemode::CU_COMPUTEMODE_DEFAULT as c_int);
        assert_eq!(DMA_BUF_SUPPORTED, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED as c_uint);
        assert_eq!(SYNC_MEMOPS, CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS as c_uint);
        assert_eq!(
            HANDLE_TYPE_DMA_BUF_FD,
            CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD as c_uint
        );
        assert_eq!(
            MAPPING_TYPE_PCIE,
            CUmemRangeFlags::CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE as c_ulonglong
        );
    }

    #[test]
    fn an_export_covers_whole_host_pages() {
        assert_eq!(whole_pages(0x7f00_0000, 0x1_0000, 0x1000), (0, 0x1_0000));
        assert_eq!(whole_pages(0x7f00_1200, 0x1_0000, 0x1000), (0x200, 0x1_1000));
        assert_eq!(whole_pages(0x7f00_1200, 0x1_0000, 0x1_0000), (0x1200, 0x2_0000));
    }
}
