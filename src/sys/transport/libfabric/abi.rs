//! The part of libfabric's binary interface that is used here, the same from 1.15 to 2.x.
//!
//! Its structures only grow at the end, so these are their starts. The library allocates those that it
//! keeps; those that it only reads or fills are [`Padded`]. Most of its calls are inline functions that go
//! through an object's table of operations.
#![allow(non_camel_case_types, dead_code)]

use std::ffi::{c_char, c_int, c_void};

/// Declares the items, and for the tests what C must be able to assert about each.
macro_rules! as_in_the_header {
    ($(const $name:ident: $kind:ty = $value:expr;)* ; $(struct $record:ident { $($field:ident: $type:ty,)* })*) => {
        $(pub const $name: $kind = $value;)*
        $(#[repr(C)] pub struct $record { $(pub $field: $type,)* })*

        #[cfg(test)]
        fn claims() -> Vec<String> {
            let mut claims = vec![$(format!("{} == {}", stringify!($name), $name),)*];
            $($(
                let (record, field) = (stringify!($record), stringify!($field).trim_start_matches("r#"));
                let (offset, size) = (std::mem::offset_of!($record, $field), size_of::<$type>());
                claims.push(format!("offsetof(struct {record}, {field}) == {offset}"));
                claims.push(format!("sizeof(((struct {record} *)0)->{field}) == {size}"));
            )*)*
            claims
        }
    };
}

pub type Opaque = *mut c_void;
type Fid = *mut fid;
pub type Open<Parent, Wanted, Made> =
    Option<unsafe extern "C" fn(*mut Parent, *mut Wanted, *mut *mut Made, Opaque) -> c_int>;
/// The endpoint; a buffer, its length and descriptor; the partner, its address and key; a context.
type Rma = Option<unsafe extern "C" fn(*mut fid_ep, Opaque, usize, Opaque, u64, u64, u64, Opaque) -> isize>;

as_in_the_header! {
    const FI_MSG: u64 = 1 << 1;
    const FI_RMA: u64 = 1 << 2;
    const FI_TAGGED: u64 = 1 << 3;
    const FI_ATOMIC: u64 = 1 << 4;
    const FI_READ: u64 = 1 << 8;
    const FI_WRITE: u64 = 1 << 9;
    const FI_RECV: u64 = 1 << 10;
    const FI_SEND: u64 = 1 << 11;
    const FI_REMOTE_READ: u64 = 1 << 12;
    const FI_REMOTE_WRITE: u64 = 1 << 13;
    const FI_FENCE: u64 = 1 << 21;
    const FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    const FI_HMEM: u64 = 1 << 47;
    const FI_CONTEXT2: u64 = 1 << 52;
    const FI_PROV_ATTR_ONLY: u64 = 1 << 54;
    const FI_SOURCE: u64 = 1 << 57;
    const FI_CONTEXT: u64 = 1 << 59;
    const FI_MR_BASIC: c_int = 1 << 0;
    const FI_MR_SCALABLE: c_int = 1 << 1;
    const FI_MR_LOCAL: c_int = 1 << 2;
    const FI_MR_VIRT_ADDR: c_int = 1 << 4;
    const FI_MR_ALLOCATED: c_int = 1 << 5;
    const FI_MR_PROV_KEY: c_int = 1 << 6;
    const FI_MR_ENDPOINT: c_int = 1 << 9;
    const FI_MR_HMEM: c_int = 1 << 10;
    const FI_SOCKADDR: u32 = 1;
    const FI_SOCKADDR_IN: u32 = 2;
    const FI_SOCKADDR_IN6: u32 = 3;
    const FI_EP_RDM: c_int = 3;
    const FI_THREAD_SAFE: c_int = 1;
    const FI_THREAD_DOMAIN: c_int = 3;
    const FI_PROGRESS_MANUAL: c_int = 2;
    const FI_CQ_FORMAT_CONTEXT: c_int = 1;
    const FI_HMEM_CUDA: c_int = 1;
    const FI_HMEM_ROCR: c_int = 2;
    const FI_ENABLE: c_int = 6;
    const FI_OPT_ENDPOINT: c_int = 0;
    const FI_OPT_FI_HMEM_P2P: c_int = 8;
    const FI_HMEM_P2P_REQUIRED: c_int = 1;
    const FI_EAVAIL: i32 = 259;
    const FI_ECRC: i32 = 264;
    const FI_ENOKEY: i32 = 266;
    ;
    struct fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: Opaque,
        dest_addr: Opaque,
        handle: Opaque,
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
        nic: Opaque,
    }
    struct fi_tx_attr { caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, inject_size: usize, }
    struct fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
    }
    struct fi_ep_attr { r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize, }
    struct fi_domain_attr {
        domain: Opaque,
        name: *mut c_char,
        threading: c_int,
        control_progress: c_int,
        data_progress: c_int,
        resource_mgmt: c_int,
        av_type: c_int,
        mr_mode: c_int,
    }
    struct fi_fabric_attr { fabric: Opaque, name: *mut c_char, prov_name: *mut c_char, }
    struct fi_av_attr { r#type: c_int, }
    struct fi_eq_attr { size: usize, }
    struct fi_cq_attr { size: usize, flags: u64, format: c_int, }
    struct fi_cq_err_entry {
        op_context: Opaque,
        flags: u64,
        len: usize,
        buf: Opaque,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
    }
    struct fi_mr_attr {
        mr_iov: *const c_void,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        context: Opaque,
        auth_key_size: usize,
        auth_key: Opaque,
        iface: c_int,
        device: Device,
    }

    struct fid { fclass: usize, context: Opaque, ops: *const fi_ops, }
    struct fid_fabric { fid: fid, ops: *const fi_ops_fabric, }
    struct fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr, }
    struct fid_av { fid: fid, ops: *const fi_ops_av, }
    struct fid_cq { fid: fid, ops: *const fi_ops_cq, }
    struct fid_eq { fid: fid, ops: *const fi_ops_eq, }
    struct fid_mr { fid: fid, mem_desc: Opaque, key: u64, }
    struct fid_ep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
        msg: Opaque,
        rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged,
    }

    struct fi_ops {
        size: usize,
        close: Option<unsafe extern "C" fn(Fid) -> c_int>,
        bind: Option<unsafe extern "C" fn(Fid, Fid, u64) -> c_int>,
        control: Option<unsafe extern "C" fn(Fid, c_int, Opaque) -> c_int>,
    }
    struct fi_ops_fabric {
        size: usize,
        domain: Open<fid_fabric, fi_info, fid_domain>,
        passive_ep: Opaque,
        eq_open: Open<fid_fabric, fi_eq_attr, fid_eq>,
    }
    struct fi_ops_eq {
        size: usize,
        read: Option<unsafe extern "C" fn(*mut fid_eq, *mut u32, Opaque, usize, u64) -> isize>,
    }
    struct fi_ops_domain {
        size: usize,
        av_open: Open<fid_domain, fi_av_attr, fid_av>,
        cq_open: Open<fid_domain, fi_cq_attr, fid_cq>,
        endpoint: Open<fid_domain, fi_info, fid_ep>,
    }
    struct fi_ops_mr {
        size: usize,
        reg: Opaque,
        regv: Opaque,
        regattr: Option<unsafe extern "C" fn(Fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int>,
    }
    struct fi_ops_av {
        size: usize,
        insert: Option<unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut u64, u64, Opaque) -> c_int>,
    }
    struct fi_ops_cq {
        size: usize,
        read: Option<unsafe extern "C" fn(*mut fid_cq, Opaque, usize) -> isize>,
        readfrom: Opaque,
        readerr: Option<unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize>,
    }
    struct fi_ops_ep {
        size: usize,
        cancel: Opaque,
        getopt: Opaque,
        setopt: Option<unsafe extern "C" fn(Fid, c_int, c_int, *const c_void, usize) -> c_int>,
    }
    struct fi_ops_cm {
        size: usize,
        setname: Opaque,
        getname: Option<unsafe extern "C" fn(Fid, Opaque, *mut usize) -> c_int>,
    }
    struct fi_ops_rma { size: usize, read: Rma, readv: Opaque, readmsg: Opaque, write: Rma, }
    struct fi_ops_tagged {
        size: usize,
        recv: Option<unsafe extern "C" fn(*mut fid_ep, Opaque, usize, Opaque, u64, u64, u64, Opaque) -> isize>,
        recvv: Opaque,
        recvmsg: Opaque,
        send: Option<unsafe extern "C" fn(*mut fid_ep, Opaque, usize, Opaque, u64, u64, Opaque) -> isize>,
    }
}

pub const ANY_ADDRESS: u64 = u64::MAX;

#[repr(C)]
pub union Device {
    reserved: u64,
    pub ordinal: c_int,
}

// These are newer than the oldest header that the tests may meet.
pub const FI_ENOMR: i32 = 270;
pub const FI_MR_DMABUF: u64 = 1 << 40;

#[repr(C)]
pub struct fi_mr_dmabuf {
    pub fd: c_int,
    pub offset: u64,
    pub len: usize,
    pub base_addr: Opaque,
}

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// A structure, and zeros for the fields that any release has after it.
#[repr(C)]
pub struct Padded<T> {
    pub start: T,
    rest: [u64; 16],
}

/// # Safety
/// All zeros is a value of the type.
pub unsafe trait Plain {}
// SAFETY: each of these has only numbers and raw pointers.
unsafe impl Plain for fi_av_attr {}
// SAFETY: as above.
unsafe impl Plain for fi_cq_attr {}
// SAFETY: as above.
unsafe impl Plain for fi_eq_attr {}
// SAFETY: as above.
unsafe impl Plain for fi_cq_err_entry {}
// SAFETY: as above.
unsafe impl Plain for fi_mr_attr {}

impl<T: Plain> Padded<T> {
    pub fn zeroed() -> Self {
        // SAFETY: `Plain` says so.
        unsafe { std::mem::zeroed() }
    }

    /// Covers the padding too.
    pub fn as_ptr(&mut self) -> *mut T {
        std::ptr::from_mut(self).cast()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    fn the_installed_header_agrees() {
        let headers =
            ["fabric", "fi_cm", "fi_rma", "fi_tagged"].map(|it| format!("#include <rdma/{it}.h>\n"));
        let claims = super::claims().into_iter().map(|it| format!("_Static_assert({it}, \"{it}\");\n"));
        let mut compiler = Command::new("cc");
        let mut compiler =
            compiler.args(["-w", "-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        let source: String = headers.into_iter().chain(claims).collect();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
