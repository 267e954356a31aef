//! Asking a libfabric what it offers. Nothing is freed: a process asks a few times, and soon ends.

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

pub struct Catalogue(Api);

/// A description with all of its parts: what is asked for, or one offer.
pub struct Description(NonNull<fi_info>);

macro_rules! parts {
    ($($name:ident: $type:ty,)*) => {$(
        pub fn $name(&mut self) -> &mut $type {
            // SAFETY: `whole` has seen that the part is there, and only this value leads to it.
            unsafe { &mut *self.info().$name }
        }
    )*};
}

impl Description {
    /// # Safety
    /// `info` is null, or the library's own and not otherwise used.
    unsafe fn whole(info: *mut fi_info) -> Option<Self> {
        // SAFETY: the caller's promise.
        let it = unsafe { info.as_ref() }?;
        let parts: [Opaque; 5] = [
            it.tx_attr.cast(),
            it.rx_attr.cast(),
            it.ep_attr.cast(),
            it.domain_attr.cast(),
            it.fabric_attr.cast(),
        ];
        NonNull::new(info).filter(|_| !parts.contains(&ptr::null_mut())).map(Self)
    }

    pub fn as_ptr(&self) -> *mut fi_info {
        self.0.as_ptr()
    }

    pub fn info(&mut self) -> &mut fi_info {
        // SAFETY: it is never freed, and only this value leads to it.
        unsafe { self.0.as_mut() }
    }

    parts! {
        tx_attr: fi_tx_attr,
        rx_attr: fi_rx_attr,
        ep_attr: fi_ep_attr,
        domain_attr: fi_domain_attr,
        fabric_attr: fi_fabric_attr,
    }

    pub fn naming_provider(mut self, name: &str) -> Option<Self> {
        self.fabric_attr().prov_name = CString::new(name).ok()?.into_raw();
        Some(self)
    }

    pub fn provider_name(&mut self) -> String {
        // SAFETY: the library's names are null or C strings.
        unsafe { text(self.fabric_attr().prov_name) }
    }

    pub fn fabric_name(&mut self) -> String {
        // SAFETY: as above.
        unsafe { text(self.fabric_attr().name) }
    }

    pub fn domain_name(&mut self) -> String {
        // SAFETY: as above.
        unsafe { text(self.domain_attr().name) }
    }

    /// If the provider names its endpoints by socket addresses.
    pub fn ip_address(&mut self) -> Option<IpAddr> {
        let info = self.info();
        let is_socket = [FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6].contains(&info.addr_format);
        let start = NonNull::new(info.src_addr).filter(|_| is_socket)?;
        // SAFETY: the address is as long as the description says.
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
unsafe fn text(name: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if name.is_null() { String::new() } else { unsafe { CStr::from_ptr(name) }.to_string_lossy().into() }
}

impl Catalogue {
    pub fn of(library: &'static Library) -> anyhow::Result<Self> {
        Api::find(library).map(Self)
    }

    pub fn version(&self) -> u32 {
        // SAFETY: it takes nothing.
        unsafe { (self.0.fi_version)() }
    }

    /// Its major and minor number.
    pub fn release(&self) -> (u32, u32) {
        (self.version() >> 16, self.version() & 0xffff)
    }

    /// All zeros; `None` if memory has run out.
    pub fn hints(&self) -> Option<Description> {
        // SAFETY: given null, it allocates a description.
        unsafe { Description::whole((self.0.fi_dupinfo)(ptr::null())) }
    }

    pub fn offers(&self, version: u32, hints: &Description) -> Vec<Description> {
        self.list(version, 0, hints.as_ptr())
    }

    /// The providers that it has, whether or not they find a device.
    pub fn built(&self) -> Vec<String> {
        let all = self.list(self.version(), FI_PROV_ATTR_ONLY, ptr::null());
        all.into_iter()
            .map(|mut it| it.provider_name())
            .filter(|name| !name.starts_with("ofi_hook"))
            .collect()
    }

    fn list(&self, version: u32, flags: u64, hints: *const fi_info) -> Vec<Description> {
        let mut first = ptr::null_mut();
        // SAFETY: the hints are null or the library's own, and the result's place is writable.
        let status =
            unsafe { (self.0.fi_getinfo)(version, ptr::null(), ptr::null(), flags, hints, &mut first) };
        // SAFETY: on success it is a new list.
        let next = |info: &NonNull<fi_info>| NonNull::new(unsafe { info.as_ref() }.next);
        let entries: Vec<_> = iter::successors(NonNull::new(first).filter(|_| status == 0), next).collect();
        // SAFETY: each entry is taken once.
        entries.into_iter().filter_map(|info| unsafe { Description::whole(info.as_ptr()) }).collect()
    }
}
