//! Sends InfiniBand management datagrams through libibumad. Only root may open the device files that this takes.

use std::ffi::{CString, c_char, c_int, c_long, c_void};
use std::marker::PhantomData;
use std::net::Ipv6Addr;
use std::time::Duration;
use std::{io, ptr, slice};

use anyhow::{Context, Result, ensure};
use bindings::*;
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::transport::addressing::PKEY_FULL_MEMBER;

use crate::sys::os::library::{self, function_table};

#[allow(warnings, clippy::all, clippy::pedantic, clippy::restriction, unsafe_op_in_unsafe_fn)]
pub(super) mod bindings {
    include!(concat!(env!("OUT_DIR"), "/umad.rs"));
}

function_table!(Api as in bindings {
    umad_get_port: fn(*const c_char, c_int, *mut umad_port_t) -> c_int;
    umad_release_port: fn(*mut umad_port_t) -> c_int;
    umad_open_port: fn(*const c_char, c_int) -> c_int;
    umad_close_port: fn(c_int) -> c_int;
    umad_register: fn(c_int, c_int, c_int, u8, *mut c_long) -> c_int;
    umad_size: fn() -> usize;
    umad_send: fn(c_int, c_int, *mut c_void, c_int, c_int, c_int) -> c_int;
    umad_recv: fn(c_int, *mut c_void, *mut c_int, c_int) -> c_int;
});

/// The GUID at which a packet with a global route header reaches the subnet administrator.
const ADMINISTRATOR_GUID: u64 = 0x0200_0000_0000_0002;
const TRIES: u8 = 3;
const MAD_SIZE: usize = size_of::<umad_sa_packet>();

/// A header, with room for a datagram behind it.
#[repr(C)]
#[derive(Default)]
struct Buffer {
    header: ib_user_mad,
    room: umad_sa_packet,
}

/// A management datagram.
///
/// # Safety
/// The type has the size of one, starts with a `umad_hdr`, and is valid with any bytes.
pub(super) unsafe trait Datagram: Copy {
    const CLASS: u32;
    const CLASS_VERSION: u32;
}

// SAFETY: the header declares it so.
unsafe impl Datagram for umad_sa_packet {
    const CLASS: u32 = UMAD_CLASS_SUBN_ADM;
    const CLASS_VERSION: u32 = UMAD_SA_CLASS_VERSION;
}

// SAFETY: the header declares it so, with the fields of a `umad_hdr` written out.
unsafe impl Datagram for umad_smp {
    const CLASS: u32 = UMAD_CLASS_SUBN_DIRECTED_ROUTE;
    const CLASS_VERSION: u32 = 1;
}

/// An open port, which is registered for one class of datagrams.
pub(super) struct Agent<Mad> {
    api: Api,
    file: c_int,
    id: c_int,
    class: PhantomData<Mad>,
}

fn load() -> Result<Api> {
    Api::find(library::load("libibumad.so.3")?)
}

/// libibumad returns a negated errno.
fn check(call: &'static str, status: c_int) -> Result<c_int> {
    if status < 0 { Err(io::Error::from_raw_os_error(-status)).context(call) } else { Ok(status) }
}

/// Gives the port's own GID, and the address of its subnet administrator.
pub(super) fn read_addresses(id: &PortId) -> Result<(Ipv6Addr, ib_mad_addr)> {
    let (api, device, number) = (load()?, CString::new(id.device.as_str())?, id.number.into());
    let mut port = umad_port_t::default();
    // SAFETY: the name ends in NUL, and `port` is writable.
    check("umad_get_port", unsafe { (api.umad_get_port)(device.as_ptr(), number, &mut port) })?;
    // SAFETY: the table has that many keys until the port is released.
    let pkeys = unsafe { slice::from_raw_parts(port.pkeys, port.pkeys_size as usize) };
    let default_partition = pkeys.iter().position(|pkey| pkey | PKEY_FULL_MEMBER == 0xffff);
    // SAFETY: `umad_get_port` has filled the struct, and its table is not used again.
    unsafe { (api.umad_release_port)(&mut port) };

    let gid = |guid: u64| Ipv6Addr::from(u128::from(u64::from_be(port.gid_prefix)) << 64 | u128::from(guid));
    let mut administrator = ib_mad_addr {
        qpn: 1u32.to_be(),
        qkey: UMAD_QKEY.to_be(),
        lid: u16::try_from(port.sm_lid)?.to_be(),
        sl: port.sm_sl.try_into()?,
        pkey_index: default_partition.context("the port is not in the default partition")?.try_into()?,
        ..Default::default()
    };
    administrator.__bindgen_anon_1.gid = gid(ADMINISTRATOR_GUID).octets();
    Ok((gid(u64::from_be(port.port_guid)), administrator))
}

impl<Mad: Datagram> Agent<Mad> {
    pub fn open(port: &PortId) -> Result<Self> {
        let (api, device, number) = (load()?, CString::new(port.device.as_str())?, port.number.into());
        // SAFETY: the name ends in NUL.
        let file = check("umad_open_port", unsafe { (api.umad_open_port)(device.as_ptr(), number) })?;
        let mut agent = Self { api, file, id: 0, class: PhantomData };
        let (class, version) = (Mad::CLASS.cast_signed(), Mad::CLASS_VERSION.cast_signed());
        // SAFETY: the port is open. With no mask of methods, the agent receives only the answers to its requests.
        agent.id = check("umad_register", unsafe {
            (agent.api.umad_register)(file, class, version, 0, ptr::null_mut())
        })?;
        Ok(agent)
    }

    pub fn ask(&self, request: Mad, address: ib_mad_addr, timeout: Duration) -> Result<Mad> {
        const { assert!(size_of::<Mad>() == MAD_SIZE) };
        let Self { api, file, id, .. } = self;
        let mut buffer = Buffer::default();
        buffer.header.addr = address;
        let umad = (&raw mut buffer).cast::<c_void>();
        // SAFETY: the call has no arguments. Its result depends on the kernel's interface, now that a port is open.
        let header_size = unsafe { (api.umad_size)() };
        ensure!(
            header_size <= size_of::<ib_user_mad>(),
            "this libibumad has a header of {header_size} bytes"
        );
        let mad = umad.wrapping_byte_add(header_size).cast::<Mad>();

        let (mut length, wait) = (c_int::try_from(MAD_SIZE)?, c_int::try_from(timeout.as_millis())?.max(1));
        let each_try = (wait / c_int::from(TRIES)).max(1);
        // SAFETY: the port is open, and the buffer has room for the header and `length` bytes behind it.
        let (answer, header) = unsafe {
            mad.write_unaligned(request);
            check("umad_send", (api.umad_send)(*file, *id, umad, length, each_try, (TRIES - 1).into()))?;
            check("umad_recv", (api.umad_recv)(*file, umad, &mut length, wait))?;
            (mad.read_unaligned(), mad.cast::<umad_hdr>().read_unaligned())
        };
        // The kernel hands back a request that has had no answer, with an errno in the header.
        check("no answer", -buffer.header.status.cast_signed())?;
        ensure!(u32::from(header.method) == UMAD_METHOD_GET_RESP, "the answer is not to this request");
        Ok(answer)
    }
}

impl<Mad> Drop for Agent<Mad> {
    fn drop(&mut self) {
        // SAFETY: the port is open, and is not used again. Closing it also unregisters the agent.
        unsafe { (self.api.umad_close_port)(self.file) };
    }
}
