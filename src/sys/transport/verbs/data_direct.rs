//! libmlx5's calls for data direct, the path from a ConnectX-8 to GPU memory through a second PCI function.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int};

use fabric_check_core::check::round::worker_command::DataDirectPaths;

use super::bindings::{ibv_context, ibv_device, ibv_mr, ibv_pd};
use super::device::Device;
use crate::sys::os::library::{self, function_table};

/// `MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT`
pub(super) const ACCESS_DATA_DIRECT: c_int = 1;

// These are as `mlx5dv.h` declares them from rdma-core 54 on, which is later than the oldest header that we build with.
function_table!(@declare Mlx5Api {
    mlx5dv_is_supported: fn(*mut ibv_device) -> bool;
    mlx5dv_get_data_direct_sysfs_path: fn(*mut ibv_context, *mut c_char, usize) -> c_int;
    mlx5dv_reg_dmabuf_mr: fn(*mut ibv_pd, u64, usize, u64, c_int, c_int, c_int) -> *mut ibv_mr;
});

type RegisterDmabuf = unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int, c_int) -> *mut ibv_mr;

fn api() -> Result<Mlx5Api, String> {
    let library = library::load("libmlx5.so.1").map_err(|error| error.to_string())?;
    Mlx5Api::find(library).map_err(|error| format!("libmlx5: {error}"))
}

pub(super) fn registration_call() -> Result<RegisterDmabuf, String> {
    Ok(api()?.mlx5dv_reg_dmabuf_mr)
}

/// A device that does not open is left out, since the test of its port will say why.
pub fn find_functions(devices: BTreeSet<String>) -> DataDirectPaths {
    let api = api()?;
    let with_path = |name: String| Some((name.clone(), sysfs_path(&api, &Device::open(&name).ok()?)?));
    Ok(devices.into_iter().filter_map(with_path).collect())
}

fn sysfs_path(api: &Mlx5Api, device: &Device) -> Option<String> {
    let context = device.context.as_ptr();
    // SAFETY: an open context and its device are live.
    if !unsafe { (api.mlx5dv_is_supported)((*context).device) } {
        return None;
    }
    let mut path = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the context is an mlx5 one, and the call writes at most the length that it is given.
    let status =
        unsafe { (api.mlx5dv_get_data_direct_sysfs_path)(context, path.as_mut_ptr().cast(), path.len()) };
    let path = CStr::from_bytes_until_nul(&path).ok().filter(|_| status == 0)?;
    Some(path.to_str().ok()?.into())
}
