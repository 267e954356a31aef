//! The limit on locked memory, against which RDMA buffers count.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

/// The unit in which memory is locked. It is 64 KiB on many Arm nodes.
pub fn page_size() -> u32 {
    // SAFETY: the call takes no pointer.
    u32::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(4096)
}

/// Raises this process's limit as far as it may, and gives the result in bytes. Lifting the hard limit takes
/// `CAP_SYS_RESOURCE`, which root in a container often lacks.
pub fn raise() -> nix::Result<u64> {
    let set = |limit| setrlimit(Resource::RLIMIT_MEMLOCK, limit, limit).map(|()| limit);
    set(RLIM_INFINITY).or_else(|_| {
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
        set(hard_limit)
    })
}
