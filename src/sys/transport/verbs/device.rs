//! An open device and its protection domain.

use std::ffi::CStr;
use std::net::Ipv6Addr;
use std::slice;

use fabric_check_core::transport::addressing::Gid;

use super::sys::*;
use super::{Api, CallError, DmabufApi, Handle, succeeded};
use crate::sys::os::library;

/// The table call wants room for every filled slot of every port, and takes its size in 16 bits.
const MAX_GIDS: usize = u16::MAX as usize / size_of::<ibv_gid_entry>();

pub(super) struct Device {
    pub domain: Handle<ibv_pd>,
    pub context: Handle<ibv_context>,
    pub api: Api,
    pub dmabuf: Option<DmabufApi>,
}

pub(super) enum OpenError {
    Library(anyhow::Error),
    NotListed,
    Call(CallError),
}

impl Device {
    /// Uses whichever libibverbs the environment leads to, as the job will.
    pub fn open(name: &str) -> Result<Self, OpenError> {
        let library = library::load("libibverbs.so.1").map_err(OpenError::Library)?;
        let (api, dmabuf) = (Api::find(library).map_err(OpenError::Library)?, DmabufApi::find(library).ok());
        let context = open_context(&api, name)?;
        // SAFETY: the context is live, and the two calls are counterparts.
        let domain =
            unsafe { Handle::new("ibv_alloc_pd", (api.ibv_alloc_pd)(context.as_ptr()), api.ibv_dealloc_pd) };
        Ok(Self { domain: domain.map_err(OpenError::Call)?, context, api, dmabuf })
    }

    pub fn query_port(&self, port: u8) -> Result<ibv_port_attr, CallError> {
        let mut attributes = ibv_port_attr::default();
        // SAFETY: the exported call fills a prefix of the struct.
        let status =
            unsafe { (self.api.ibv_query_port)(self.context.as_ptr(), port, (&raw mut attributes).cast()) };
        succeeded("ibv_query_port", status).map(|()| attributes)
    }

    /// The filled slots of the port's GID table.
    pub fn gids(&self, port: u8) -> Result<Vec<Gid>, CallError> {
        let mut table = vec![ibv_gid_entry::default(); MAX_GIDS];
        // SAFETY: the table has room for as many entries, of the size, as are stated.
        let count = unsafe {
            (self.api._ibv_query_gid_table)(
                self.context.as_ptr(),
                table.as_mut_ptr(),
                MAX_GIDS,
                0,
                size_of::<ibv_gid_entry>(),
            )
        };
        let failure =
            |_| CallError { call: "ibv_query_gid_table", errno: i32::try_from(-count).unwrap_or(0) };
        table.truncate(count.try_into().map_err(failure)?);
        let own = table.iter().filter(|entry| entry.port_num == u32::from(port)).map(|entry| Gid {
            index: entry.gid_index,
            // SAFETY: every view of the union is plain bytes.
            value: Ipv6Addr::from(unsafe { entry.gid.raw }),
            roce_v2: entry.gid_type == IBV_GID_TYPE_ROCE_V2,
        });
        Ok(own.collect())
    }

    pub fn partition_key(&self, port: u8, index: u16) -> Result<u16, CallError> {
        let mut key = 0;
        // SAFETY: the context is live, and the key's place is writable.
        let status =
            unsafe { (self.api.ibv_query_pkey)(self.context.as_ptr(), port, index.into(), &mut key) };
        succeeded("ibv_query_pkey", status).map(|()| u16::from_be(key))
    }
}

/// Lends the devices that the library lists, each with its name.
fn with_devices<T>(
    api: &Api,
    borrow: impl FnOnce(Vec<(&CStr, *mut ibv_device)>) -> T,
) -> Result<T, CallError> {
    let mut count = 0;
    // SAFETY: the count's place is writable.
    let list = unsafe { (api.ibv_get_device_list)(&mut count) };
    if list.is_null() {
        return Err(CallError::last("ibv_get_device_list"));
    }
    // SAFETY: the list holds `count` devices until it is freed.
    let devices = unsafe { slice::from_raw_parts(list, count.try_into().unwrap_or(0)) };
    // SAFETY: a listed device has a name that ends in NUL.
    let name_of = |device| unsafe { CStr::from_ptr((api.ibv_get_device_name)(device)) };
    let result = borrow(devices.iter().map(|&device| (name_of(device), device)).collect());
    // SAFETY: the list is not used again, and an open device outlives it.
    unsafe { (api.ibv_free_device_list)(list) };
    Ok(result)
}

pub fn device_names(library: &'static libloading::Library) -> anyhow::Result<Vec<String>> {
    let names = with_devices(&Api::find(library)?, |all| {
        all.iter().map(|it| it.0.to_string_lossy().into()).collect()
    });
    Ok(names.unwrap_or_default())
}

fn open_context(api: &Api, name: &str) -> Result<Handle<ibv_context>, OpenError> {
    let context = with_devices(api, |devices| {
        let &(_, device) =
            devices.iter().find(|it| it.0.to_bytes() == name.as_bytes()).ok_or(OpenError::NotListed)?;
        // SAFETY: the device is live, and the two calls are counterparts.
        unsafe { Handle::new("ibv_open_device", (api.ibv_open_device)(device), api.ibv_close_device) }
            .map_err(OpenError::Call)
    });
    context.map_err(OpenError::Call)?
}
