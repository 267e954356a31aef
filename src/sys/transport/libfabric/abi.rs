//! The part of libfabric's binary interface that is used here, the same from 1.15 to 2.x.
//!
//! libfabric's structs only grow at the end, so each is declared here up to the last field that is needed. The
//! library allocates the structs that it keeps, and those that it only reads or fills are [`Padded`]. Most of its
//! calls are inline functions that go through an object's table of operations.
#![allow(non_camel_case_types, dead_code)]

use std::ffi::{c_char, c_int, c_void};

/// Declares constants and structs, and the C assertions with which a test compares them to the installed header.
macro_rules! as_in_the_header {
    ($(const $name:ident: $kind:ty = $value:expr;)* ; $(struct $record:ident { $($field:ident: $type:ty,)* })*) => {
        $(pub const $name: $kind = $value;)*
        $(#[repr(C)] pub struct $record { $(pub $field: $type,)* })*

        #[cfg(test)]
        fn assertions() -> Vec<String> {
            let mut assertions = vec![$(format!("{} == {}", stringify!($name), $name),)*];
            $($(
                let record = stringify!($record);
                let field = stringify!($field).trim_start_matches("r#");
                let offset = std::mem::offset_of!($record, $field);
                let size = size_of::<$type>();
                assertions.push(format!("offsetof(struct {record}, {field}) == {offset}"));
                assertions.push(format!("sizeof(((struct {record} *)0)->{field}) == {size}"));
            )*)*
            assertions
        }
    };
}

pub type VoidPtr = *mut c_void;
type Fid = *mut fid;
pub type OpenFn<Parent, Attributes, Opened> =
    Option<unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Opened, VoidPtr) -> c_int>;
/// The arguments are those of `fi_read` and `fi_write`: ep, buf, len, desc, fi_addr, addr, key and context.
type RmaFn =
    Option<unsafe extern "C" fn(*mut fid_ep, VoidPtr, usize, VoidPtr, u64, u64, u64, VoidPtr) -> isize>;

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
        src_addr: VoidPtr,
        dest_addr: VoidPtr,
        handle: VoidPtr,
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
        nic: VoidPtr,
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
        domain: VoidPtr,
        name: *mut c_char,
        threading: c_int,
        control_progress: c_int,
        data_progress: c_int,
        resource_mgmt: c_int,
        av_type: c_int,
        mr_mode: c_int,
    }
    struct fi_fabric_attr { fabric: VoidPtr, name: *mut c_char, prov_name: *mut c_char, }
    struct fi_av_attr { r#type: c_int, }
    struct fi_eq_attr { size: usize, }
    struct fi_cq_attr { size: usize, flags: u64, format: c_int, }
    struct fi_cq_err_entry {
        op_context: VoidPtr,
        flags: u64,
        len: usize,
        buf: VoidPtr,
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
        context: VoidPtr,
        auth_key_size: usize,
        auth_key: VoidPtr,
        iface: c_int,
        device: MrDevice,
    }

    struct fid { fclass: usize, context: VoidPtr, ops: *const fi_ops, }
    struct fid_fabric { fid: fid, ops: *const fi_ops_fabric, }
    struct fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr, }
    struct fid_av { fid: fid, ops: *const fi_ops_av, }
    struct fid_cq { fid: fid, ops: *const fi_ops_cq, }
    struct fid_eq { fid: fid, ops: *const fi_ops_eq, }
    struct fid_mr { fid: fid, mem_desc: VoidPtr, key: u64, }
    struct fid_ep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
        msg: VoidPtr,
        rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged,
    }

    struct fi_ops {
        size: usize,
        close: Option<unsafe extern "C" fn(Fid) -> c_int>,
        bind: Option<unsafe extern "C" fn(Fid, Fid, u64) -> c_int>,
        control: Option<unsafe extern "C" fn(Fid, c_int, VoidPtr) -> c_int>,
    }
    struct fi_ops_fabric {
        size: usize,
        domain: OpenFn<fid_fabric, fi_info, fid_domain>,
        passive_ep: VoidPtr,
        eq_open: OpenFn<fid_fabric, fi_eq_attr, fid_eq>,
    }
    struct fi_ops_eq {
        size: usize,
        read: Option<unsafe extern "C" fn(*mut fid_eq, *mut u32, VoidPtr, usize, u64) -> isize>,
    }
    struct fi_ops_domain {
        size: usize,
        av_open: OpenFn<fid_domain, fi_av_attr, fid_av>,
        cq_open: OpenFn<fid_domain, fi_cq_attr, fid_cq>,
        endpoint: OpenFn<fid_domain, fi_info, fid_ep>,
    }
    struct fi_ops_mr {
        size: usize,
        reg: VoidPtr,
        regv: VoidPtr,
        regattr: Option<unsafe extern "C" fn(Fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int>,
    }
    struct fi_ops_av {
        size: usize,
        insert: Option<unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut u64, u64, VoidPtr) -> c_int>,
    }
    struct fi_ops_cq {
        size: usize,
        read: Option<unsafe extern "C" fn(*mut fid_cq, VoidPtr, usize) -> isize>,
        readfrom: VoidPtr,
        readerr: Option<unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize>,
    }
    struct fi_ops_ep {
        size: usize,
        cancel: VoidPtr,
        getopt: VoidPtr,
        setopt: Option<unsafe extern "C" fn(Fid, c_int, c_int, *const c_void, usize) -> c_int>,
    }
    struct fi_ops_cm {
        size: usize,
        setname: VoidPtr,
        getname: Option<unsafe extern "C" fn(Fid, VoidPtr, *mut usize) -> c_int>,
    }
    struct fi_ops_rma { size: usize, read: RmaFn, readv: VoidPtr, readmsg: VoidPtr, write: RmaFn, }
    struct fi_ops_tagged {
        size: usize,
        recv: Option<unsafe extern "C" fn(*mut fid_ep, VoidPtr, usize, VoidPtr, u64, u64, u64, VoidPtr) -> isize>,
        recvv: VoidPtr,
        recvmsg: VoidPtr,
        send: Option<unsafe extern "C" fn(*mut fid_ep, VoidPtr, usize, VoidPtr, u64, u64, VoidPtr) -> isize>,
    }
}

pub const FI_ADDR_UNSPEC: u64 = u64::MAX;

/// The `device` union of `fi_mr_attr`.
#[repr(C)]
pub union MrDevice {
    reserved: u64,
    pub ordinal: c_int,
}

// These two constants and `fi_mr_dmabuf` are not compared with the header, since the oldest one lacks them.
pub const FI_ENOMR: i32 = 270;
pub const FI_MR_DMABUF: u64 = 1 << 40;

#[repr(C)]
pub struct fi_mr_dmabuf {
    pub fd: c_int,
    pub offset: u64,
    pub len: usize,
    pub base_addr: VoidPtr,
}

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// A struct, followed by zeros for the further fields that any release of libfabric has.
#[repr(C)]
pub struct Padded<T> {
    pub fields: T,
    padding: [u64; 16],
}

/// # Safety
/// All zeros is a valid value of the type.
pub unsafe trait Zeroable {}
// SAFETY: each of these structs has only numbers and raw pointers.
unsafe impl Zeroable for fi_av_attr {}
// SAFETY: as above.
unsafe impl Zeroable for fi_cq_attr {}
// SAFETY: as above.
unsafe impl Zeroable for fi_eq_attr {}
// SAFETY: as above.
unsafe impl Zeroable for fi_cq_err_entry {}
// SAFETY: as above.
unsafe impl Zeroable for fi_mr_attr {}

impl<T: Zeroable> Padded<T> {
    pub fn zeroed() -> Self {
        // SAFETY: `T` is `Zeroable`, and the padding is integers.
        unsafe { std::mem::zeroed() }
    }

    /// The pointer is valid for the padding too.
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
            ["fabric", "fi_cm", "fi_rma", "fi_tagged"].map(|name| format!("#include <rdma/{name}.h>\n"));
        let assertions = super::assertions()
            .into_iter()
            .map(|condition| format!("_Static_assert({condition}, \"{condition}\");\n"));
        let mut compiler = Command::new("cc")
            .args(["-w", "-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let source: String = headers.into_iter().chain(assertions).collect();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
