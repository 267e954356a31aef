//! `fi_getinfo`, which says what a libfabric offers. No result is freed, since a process asks only a few times
//! and soon ends.

use std::ffi::{CStr, CString, c_char, c_int};
use std::net::IpAddr;
use std::ptr::{self, NonNull};
use std::{iter, slice};

use libloading::Library;

use super::abi::*;
use crate::sys::os::library::function_table;

function_table!(@declare Api {
    fi_version: fn() -> u32;
    fi_dupinfo: fn(*const fi_info) -> *mut fi_info;
    fi_getinfo: fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;
});

/// The query functions of one loaded libfabric.
pub struct GetInfo {
    api: Api,
}

/// An `fi_info` that has all five of its attribute structs. It holds either hints, or one offer.
pub struct FiInfo {
    pointer: NonNull<fi_info>,
}

macro_rules! attribute_accessors {
    ($($name:ident: $type:ty,)*) => {$(
        pub fn $name(&mut self) -> &mut $type {
            // SAFETY: `from_raw` has checked that the struct is there, and only this value leads to it.
            unsafe { &mut *self.fields().$name }
        }
    )*};
}

impl FiInfo {
    /// # Safety
    /// `info` is null, or the library's own and not otherwise used.
    unsafe fn from_raw(info: *mut fi_info) -> Option<Self> {
        // SAFETY: the caller passes null or a valid pointer.
        let fields = unsafe { info.as_ref() }?;
        let attributes: [VoidPtr; 5] = [
            fields.tx_attr.cast(),
            fields.rx_attr.cast(),
            fields.ep_attr.cast(),
            fields.domain_attr.cast(),
            fields.fabric_attr.cast(),
        ];
        if attributes.contains(&ptr::null_mut()) {
            return None;
        }
        Some(Self { pointer: NonNull::new(info)? })
    }

    pub fn as_ptr(&self) -> *mut fi_info {
        self.pointer.as_ptr()
    }

    pub fn fields(&mut self) -> &mut fi_info {
        // SAFETY: the `fi_info` is never freed, and only this value leads to it.
        unsafe { self.pointer.as_mut() }
    }

    attribute_accessors! {
        tx_attr: fi_tx_attr,
        rx_attr: fi_rx_attr,
        ep_attr: fi_ep_attr,
        domain_attr: fi_domain_attr,
        fabric_attr: fi_fabric_attr,
    }

    pub fn with_provider(mut self, name: &str) -> Option<Self> {
        self.fabric_attr().prov_name = CString::new(name).ok()?.into_raw();
        Some(self)
    }

    pub fn provider_name(&mut self) -> String {
        // SAFETY: the library's names are null or C strings.
        unsafe { owned_string(self.fabric_attr().prov_name) }
    }

    pub fn fabric_name(&mut self) -> String {
        // SAFETY: as above.
        unsafe { owned_string(self.fabric_attr().name) }
    }

    pub fn domain_name(&mut self) -> String {
        // SAFETY: as above.
        unsafe { owned_string(self.domain_attr().name) }
    }

    /// Returns `None` unless the provider names its endpoints by socket addresses.
    pub fn ip_address(&mut self) -> Option<IpAddr> {
        let info = self.fields();
        let is_socket = [FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6].contains(&info.addr_format);
        let start = NonNull::new(info.src_addr).filter(|_| is_socket)?;
        // SAFETY: the address is `src_addrlen` bytes long.
        let bytes = unsafe { slice::from_raw_parts(start.as_ptr().cast::<u8>(), info.src_addrlen) };
        match u16::from_ne_bytes(*bytes.first_chunk()?).into() {
            libc::AF_INET => Some((*bytes.get(4..)?.first_chunk::<4>()?).into()),
            libc::AF_INET6 => Some((*bytes.get(8..)?.first_chunk::<16>()?).into()),
            _ => None,
        }
    }
}

/// # Safety
/// `name` is null, or a C string.
unsafe fn owned_string(name: *const c_char) -> String {
    // SAFETY: the caller passes a C string.
    if name.is_null() { String::new() } else { unsafe { CStr::from_ptr(name) }.to_string_lossy().into() }
}

impl GetInfo {
    pub fn new(library: &'static Library) -> anyhow::Result<Self> {
        Ok(Self { api: Api::find(library)? })
    }

    pub fn version(&self) -> u32 {
        // SAFETY: the call takes no argument.
        unsafe { (self.api.fi_version)() }
    }

    /// Returns the library's major and minor version.
    pub fn release(&self) -> (u32, u32) {
        (self.version() >> 16, self.version() & 0xffff)
    }

    /// Returns hints that are all zero, or `None` if memory has run out.
    pub fn hints(&self) -> Option<FiInfo> {
        // SAFETY: given null, `fi_dupinfo` allocates a new `fi_info`.
        unsafe { FiInfo::from_raw((self.api.fi_dupinfo)(ptr::null())) }
    }

    pub fn offers(&self, version: u32, hints: &FiInfo) -> Vec<FiInfo> {
        self.query(version, 0, hints.as_ptr())
    }

    /// Returns the names of the library's providers, whether or not they find a device.
    pub fn provider_names(&self) -> Vec<String> {
        let all = self.query(self.version(), FI_PROV_ATTR_ONLY, ptr::null());
        all.into_iter()
            .map(|mut info| info.provider_name())
            .filter(|name| !name.starts_with("ofi_hook"))
            .collect()
    }

    fn query(&self, version: u32, flags: u64, hints: *const fi_info) -> Vec<FiInfo> {
        let mut first = ptr::null_mut();
        // SAFETY: the hints are null or the library's own, and `first` is writable.
        let status =
            unsafe { (self.api.fi_getinfo)(version, ptr::null(), ptr::null(), flags, hints, &mut first) };
        // SAFETY: on success, the library has returned a new list.
        let next = |info: &NonNull<fi_info>| NonNull::new(unsafe { info.as_ref() }.next);
        let entries: Vec<_> = iter::successors(NonNull::new(first).filter(|_| status == 0), next).collect();
        // SAFETY: each entry is taken once.
        entries.into_iter().filter_map(|info| unsafe { FiInfo::from_raw(info.as_ptr()) }).collect()
    }
}
