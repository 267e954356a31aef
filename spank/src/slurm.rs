//! Safe access to what Slurm offers a plugin.

use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

#[allow(warnings, missing_docs, clippy::all, clippy::pedantic, clippy::restriction, unsafe_op_in_unsafe_fn)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/slurm.rs"));
}

/// Steps from here up are a job's batch script, its extern step and salloc's shell.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
/// `PRIVATE_DATA_NODES`, whose macro bindgen cannot evaluate.
const PRIVATE_NODES: u16 = 1 << 1;
const DEFAULT_CREDENTIAL_SECONDS: u64 = 120;

/// Every call from Slurm goes through this, so that a panic reads as success and does not abort the caller.
pub fn catch_panic(callback: impl FnOnce() -> c_int) -> c_int {
    catch_unwind(AssertUnwindSafe(callback)).unwrap_or(0)
}

/// The Slurm program that has loaded the plugin.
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
    // SAFETY: the function takes no arguments.
    match unsafe { sys::spank_context() } {
        sys::S_CTX_LOCAL => Context::Srun,
        sys::S_CTX_ALLOCATOR => Context::Allocator,
        sys::S_CTX_REMOTE => Context::Node,
        _ => Context::Other,
    }
}

/// # Safety
/// `text` is null, or a string that ends in NUL.
pub unsafe fn copy_string(text: *const c_char) -> Option<String> {
    // SAFETY: the caller promises a valid string, unless it is null.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Reads the slurm.conf that this process already has, so the controller is not asked.
fn slurm_conf_field<T>(field: fn(&sys::slurm_conf_t) -> T) -> Option<T> {
    // SAFETY: the name ends in NUL.
    let configuration =
        unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"slurm_conf".as_ptr()) }.cast::<sys::slurm_conf_t>();
    // SAFETY: the type is from the header of the only release that will load this plugin.
    unsafe { configuration.as_ref() }.map(field)
}

fn slurm_conf_text(field: fn(&sys::slurm_conf_t) -> *mut c_char) -> Option<String> {
    // SAFETY: each text of `slurm_conf` is null, or ends in NUL.
    unsafe { copy_string(slurm_conf_field(field)?) }
}

/// The value of `TreeWidth`.
pub fn tree_width() -> Option<u16> {
    slurm_conf_field(|configuration| configuration.tree_width)
}

/// Whether `PrivateData` includes `nodes`.
pub fn nodes_are_private() -> bool {
    slurm_conf_field(|configuration| configuration.private_data)
        .is_some_and(|flags| flags & PRIVATE_NODES != 0)
}

pub fn cluster_name() -> String {
    slurm_conf_text(|configuration| configuration.cluster_name).unwrap_or_default()
}

/// The value of `MpiDefault`.
pub fn default_pmi() -> Option<String> {
    slurm_conf_text(|configuration| configuration.mpi_default)
}

/// The value of `cred_expire` in `AuthInfo`.
pub fn credential_life() -> Duration {
    credential_life_in(&slurm_conf_text(|configuration| configuration.authinfo).unwrap_or_default())
}

fn credential_life_in(auth_info: &str) -> Duration {
    // Slurm reads the value with atoi, which stops at whatever follows the digits.
    let value = auth_info.split_once("cred_expire=").map(|(_, value)| value.trim_start());
    let seconds = value
        .and_then(|value| value.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok());
    // Slurm ignores anything under five seconds.
    Duration::from_secs(seconds.filter(|&seconds| seconds >= 5).unwrap_or(DEFAULT_CREDENTIAL_SECONDS))
}

/// The handle and the arguments that Slurm passes to a hook.
pub struct Spank {
    handle: sys::spank_t,
    /// The plugin's arguments in plugstack.conf.
    pub arguments: Vec<String>,
}

/// What srun was told to run.
pub struct StepCommand {
    pub program: String,
    /// The count includes the program.
    pub word_count: usize,
}

impl Spank {
    /// # Safety
    /// The arguments are a hook's, and the result does not outlive that hook.
    pub unsafe fn new(handle: sys::spank_t, count: c_int, arguments: *mut *mut c_char) -> Self {
        // SAFETY: there are `count` strings.
        let argument = |index| unsafe { copy_string(*arguments.add(index)) };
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

    /// `item` must be one that is 32 bits wide.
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

    pub fn command(&self) -> Option<StepCommand> {
        let mut count: c_int = 0;
        let mut words: *const *const c_char = std::ptr::null();
        // SAFETY: the item takes these two pointers, and on success there are `count` strings.
        unsafe {
            let found =
                sys::spank_get_item(self.handle, sys::S_JOB_ARGV, &raw mut count, &raw mut words) == 0;
            let count = usize::try_from(count).ok().filter(|&count| found && count > 0)?;
            Some(StepCommand { program: copy_string(*words.as_ref()?)?, word_count: count })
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

    /// Reads a variable of the task's environment.
    pub fn variable(&self, name: &str) -> Option<String> {
        // This is Linux's limit on the length of one variable.
        const MAX_LENGTH: c_int = 128 << 10;
        let name = CString::new(name).ok()?;
        let mut value = vec![0; MAX_LENGTH as usize];
        // SAFETY: the name ends in NUL, the buffer has that much room, and on success it holds a string.
        unsafe {
            let found = sys::spank_getenv(self.handle, name.as_ptr(), value.as_mut_ptr(), MAX_LENGTH) == 0;
            found.then(|| copy_string(value.as_ptr()))?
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
    fn a_panic_does_not_cross_into_slurm() {
        // A panic that reached the edge of this function would abort the tests.
        extern "C" fn hook(fail: bool) -> c_int {
            catch_panic(|| if fail { panic!("a bug") } else { -1 })
        }
        assert_eq!([hook(true), hook(false)], [0, -1]);
    }

    #[test]
    fn the_credentials_life_is_read_as_slurm_reads_it() {
        let settings =
            ["", "cred_expire=30,ttl=9", "socket=/a,cred_expire=20s", "cred_expire=4", "cred_expire=x"];
        assert_eq!(
            settings.map(|auth_info| credential_life_in(auth_info).as_secs()),
            [120, 30, 20, 120, 120]
        );
    }
}
