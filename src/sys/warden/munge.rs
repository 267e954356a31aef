//! MUNGE credentials that only root can make and only root can read.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use anyhow::{Context as _, Result, ensure};

use crate::sys::os::library;

const OPTION_CIPHER: c_int = 0;
const OPTION_SOCKET: c_int = 8;
const OPTION_UID_RESTRICTION: c_int = 9;
const CIPHER_AES128: c_int = 4;

type Context = *mut c_void;

pub struct Munge {
    socket: Option<CString>,
    create: unsafe extern "C" fn() -> Context,
    destroy: unsafe extern "C" fn(Context),
    set: unsafe extern "C" fn(Context, c_int, ...) -> c_int,
    encode: unsafe extern "C" fn(*mut *mut c_char, Context, *const c_void, c_int) -> c_int,
    decode: unsafe extern "C" fn(
        *const c_char,
        Context,
        *mut *mut c_void,
        *mut c_int,
        *mut u32,
        *mut u32,
    ) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// Memory that libmunge has allocated for its caller.
struct Allocation<T> {
    pointer: *mut T,
}

impl<T> Drop for Allocation<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is null or came from malloc, and this is its only owner.
        unsafe { libc::free(self.pointer.cast()) };
    }
}

impl Munge {
    pub fn load(socket: Option<&Path>) -> Result<Self> {
        let library = library::load("libmunge.so.2").context("without MUNGE, set warden.key_file")?;
        let socket = socket.map(|path| CString::new(path.as_os_str().as_bytes())).transpose()?;
        // SAFETY: the fields' types are munge.h's declarations, and the library stays loaded.
        unsafe {
            Ok(Self {
                socket,
                create: *library.get("munge_ctx_create")?,
                destroy: *library.get("munge_ctx_destroy")?,
                set: *library.get("munge_ctx_set")?,
                encode: *library.get("munge_encode")?,
                decode: *library.get("munge_decode")?,
                strerror: *library.get("munge_strerror")?,
            })
        }
    }

    fn check(&self, status: c_int) -> Result<()> {
        // SAFETY: munge_strerror returns a static string for any value.
        let describe = || unsafe { CStr::from_ptr((self.strerror)(status)) };
        ensure!(status == 0, "MUNGE: {}", describe().to_string_lossy());
        Ok(())
    }

    /// Each call gets a new context, since decoding overwrites one with the credential's settings.
    fn with_context(&self, call: impl FnOnce(Context) -> c_int) -> Result<()> {
        // SAFETY: munge_ctx_create has no preconditions.
        let context = unsafe { (self.create)() };
        ensure!(!context.is_null(), "MUNGE: out of memory");
        // SAFETY: the context is live, and each option gets the type that munge.h gives it.
        let statuses = unsafe {
            [
                (self.set)(context, OPTION_CIPHER, CIPHER_AES128),
                (self.set)(context, OPTION_UID_RESTRICTION, 0 as libc::uid_t),
                self.socket.as_ref().map_or(0, |socket| (self.set)(context, OPTION_SOCKET, socket.as_ptr())),
            ]
        };
        let status = statuses.into_iter().find(|&status| status != 0).unwrap_or_else(|| call(context));
        // SAFETY: the context is live, and is not used again.
        unsafe { (self.destroy)(context) };
        self.check(status)
    }

    pub fn seal(&self, message: &[u8]) -> Result<Vec<u8>> {
        let mut credential = Allocation { pointer: ptr::null_mut() };
        let length = message.len().try_into()?;
        // SAFETY: the message is readable for its length, and the credential's pointer is writable.
        self.with_context(|context| unsafe {
            (self.encode)(&mut credential.pointer, context, message.as_ptr().cast(), length)
        })?;
        // SAFETY: on success the credential is a string that ends in NUL.
        Ok(unsafe { CStr::from_ptr(credential.pointer) }.to_bytes().into())
    }

    pub fn open(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        let credential = CString::new(sealed).context("MUNGE: not a credential")?;
        let mut message = Allocation { pointer: ptr::null_mut() };
        let mut length = 0;
        let mut uid = u32::MAX;
        // SAFETY: the credential ends in NUL, the output pointers are writable, and the gid may be null.
        self.with_context(|context| unsafe {
            (self.decode)(
                credential.as_ptr(),
                context,
                &mut message.pointer,
                &mut length,
                &mut uid,
                ptr::null_mut(),
            )
        })?;
        ensure!(uid == 0, "it was made by uid {uid}, not by root");
        ensure!(!message.pointer.is_null(), "it is empty");
        // SAFETY: on success the message is readable for the length given.
        Ok(unsafe { std::slice::from_raw_parts(message.pointer.cast(), length.try_into()?) }.into())
    }
}
