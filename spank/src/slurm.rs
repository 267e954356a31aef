//! Safe access to what Slurm offers a plugin.

use std::ffi::{CStr, CString, c_char, c_int};
use std::time::Duration;

#[allow(warnings, missing_docs, clippy::all, clippy::pedantic, clippy::restriction, unsafe_op_in_unsafe_fn)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/slurm.rs"));
}

/// Steps from here up are a job's batch script, its extern step and salloc's shell.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
/// `PRIVATE_DATA_NODES`, whose macro bindgen cannot evaluate.
const PRIVATE_NODES: u16 = 1 << 1;
const DEFAULT_CREDENTIAL_LIFE: u64 = 120;

#[derive(PartialEq)]
pub enum Context {
    Srun,
    /// sbatch or salloc.
    Allocator,
    /// slurmstepd.
    Node,
    Other,
}

pub fn context() -> Context {
    // SAFETY: takes no arguments.
    match unsafe { sys::spank_context() } {
        sys::S_CTX_LOCAL => Context::Srun,
        sys::S_CTX_ALLOCATOR => Context::Allocator,
        sys::S_CTX_REMOTE => Context::Node,
        _ => Context::Other,
    }
}

/// # Safety
/// `text` is null, or a string that ends in NUL.
pub unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// From the slurm.conf that this process already has, so the controller is not asked.
fn configured<T>(field: fn(&sys::slurm_conf_t) -> T) -> Option<T> {
    // SAFETY: the name ends in NUL.
    let configuration =
        unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"slurm_conf".as_ptr()) }.cast::<sys::slurm_conf_t>();
    // SAFETY: the type is from the header of the only release that will load this plugin.
    unsafe { configuration.as_ref() }.map(field)
}

fn setting(field: fn(&sys::slurm_conf_t) -> *mut c_char) -> Option<String> {
    // SAFETY: each of its texts is null, or ends in NUL.
    unsafe { owned(configured(field)?) }
}

pub fn tree_width() -> Option<u16> {
    configured(|configuration| configuration.tree_width)
}

/// `PrivateData=nodes`.
pub fn nodes_are_private() -> bool {
    configured(|configuration| configuration.private_data).is_some_and(|flags| flags & PRIVATE_NODES != 0)
}

pub fn cluster_name() -> String {
    setting(|configuration| configuration.cluster_name).unwrap_or_default()
}

/// `MpiDefault`.
pub fn default_pmi() -> Option<String> {
    setting(|configuration| configuration.mpi_default)
}

/// `cred_expire`.
pub fn credential_life() -> Duration {
    credential_life_in(&setting(|configuration| configuration.authinfo).unwrap_or_default())
}

fn credential_life_in(auth_info: &str) -> Duration {
    // Slurm reads it with atoi, which stops at whatever follows the digits.
    let value = auth_info.split_once("cred_expire=").map(|(_, value)| value.trim_start());
    let seconds = value.and_then(|it| it.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    // Slurm ignores anything under five seconds.
    Duration::from_secs(seconds.filter(|&seconds| seconds >= 5).unwrap_or(DEFAULT_CREDENTIAL_LIFE))
}

pub struct Spank {
    handle: sys::spank_t,
    /// From plugstack.conf.
    pub arguments: Vec<String>,
}

impl Spank {
    /// # Safety
    /// The arguments are a hook's, and the result does not outlive that hook.
    pub unsafe fn new(handle: sys::spank_t, count: c_int, arguments: *mut *mut c_char) -> Self {
        // SAFETY: there are `count` strings.
        let argument = |index| unsafe { owned(*arguments.add(index)) };
        Self { handle, arguments: (0..count.try_into().unwrap_or(0)).filter_map(argument).collect() }
    }

    pub fn register(&self, mut option: sys::spank_option) {
        // SAFETY: Slurm copies the option and its strings.
        unsafe { sys::spank_option_register(self.handle, &mut option) };
    }

    /// Has Slurm look for an option that was not registered, and remember what it finds.
    pub fn look_up(&self, mut option: sys::spank_option) {
        // SAFETY: Slurm copies the option and its strings, and writes one pointer.
        unsafe { sys::spank_option_getopt(self.handle, &mut option, &mut std::ptr::null_mut()) };
    }

    /// Only for items that are 32 bits wide.
    fn number(&self, item: sys::spank_item_t) -> Option<u32> {
        let mut value = 0u32;
        // SAFETY: each caller's item takes one pointer to a 32-bit integer.
        (unsafe { sys::spank_get_item(self.handle, item, &raw mut value) } == 0).then_some(value)
    }

    /// The job and step, if this is a step that srun launches tasks in.
    pub fn ordinary_step(&self) -> Option<(u32, u32)> {
        Some((
            self.number(sys::S_JOB_ID)?,
            self.number(sys::S_JOB_STEPID).filter(|&step| step < FIRST_SPECIAL_STEP)?,
        ))
    }

    pub fn nodes(&self) -> Option<u32> {
        self.number(sys::S_JOB_NNODES)
    }

    pub fn tasks(&self) -> Option<u32> {
        self.number(sys::S_JOB_TOTAL_TASK_COUNT)
    }

    /// The application's first word, and how many it has.
    pub fn command(&self) -> Option<(String, usize)> {
        let (mut count, mut words): (c_int, *const *const c_char) = (0, std::ptr::null());
        // SAFETY: the item takes these two pointers, and on success there are `count` strings.
        unsafe {
            let found =
                sys::spank_get_item(self.handle, sys::S_JOB_ARGV, &raw mut count, &raw mut words) == 0;
            let count = usize::try_from(count).ok().filter(|&count| found && count > 0)?;
            Some((owned(*words.as_ref()?)?, count))
        }
    }

    pub fn uid(&self) -> Option<u32> {
        self.number(sys::S_JOB_UID)
    }

    pub fn task_pid(&self) -> Option<u32> {
        self.number(sys::S_TASK_PID)
    }

    pub fn is_first_task(&self) -> bool {
        self.number(sys::S_TASK_GLOBAL_ID) == Some(0)
    }

    /// Of the task's environment.
    pub fn variable(&self, name: &str) -> Option<String> {
        // Linux's limit on the length of one variable.
        const ROOM: c_int = 128 << 10;
        let (name, mut value) = (CString::new(name).ok()?, vec![0; ROOM as usize]);
        // SAFETY: the name ends in NUL, the buffer has that much room, and on success it holds a string.
        unsafe {
            let found = sys::spank_getenv(self.handle, name.as_ptr(), value.as_mut_ptr(), ROOM) == 0;
            found.then(|| owned(value.as_ptr()))?
        }
    }

    pub fn unset_variable(&self, name: &str) {
        if let Ok(name) = CString::new(name) {
            // SAFETY: the name ends in NUL.
            unsafe { sys::spank_unsetenv(self.handle, name.as_ptr()) };
        }
    }

    pub fn set_variable(&self, name: &str, value: &str) {
        if let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value)) {
            // SAFETY: both end in NUL, and Slurm copies them.
            unsafe { sys::spank_setenv(self.handle, name.as_ptr(), value.as_ptr(), 1) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_credentials_life_is_read_as_slurm_reads_it() {
        let settings =
            ["", "cred_expire=30,ttl=9", "socket=/a,cred_expire=20s", "cred_expire=4", "cred_expire=x"];
        assert_eq!(settings.map(|it| credential_life_in(it).as_secs()), [120, 30, 20, 120, 120]);
    }
}
