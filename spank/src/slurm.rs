//! Safe access to what Slurm offers a plugin.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fabric_check_contract::command::leading_words;
use fabric_check_contract::settings::Change;

#[allow(warnings, missing_docs, clippy::all, clippy::pedantic, clippy::restriction, unsafe_op_in_unsafe_fn)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/slurm.rs"));
}

/// Steps from here up are a job's batch script, its extern step and salloc's shell.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
const BATCH_STEP: u32 = 0xffff_fffb;
const INTERACTIVE_STEP: u32 = 0xffff_fffa;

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

/// Splits an entry of an environment.
pub fn name_and_value(entry: &[u8]) -> Option<(OsString, OsString)> {
    let mut halves = entry.splitn(2, |&byte| byte == b'=').map(|half| OsStr::from_bytes(half).to_owned());
    halves.next().zip(halves.next())
}

/// Finds a variable or a function of the Slurm program that has loaded the plugin. Gives null if there is none.
pub fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name ends in NUL.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// The step that runs a job's own command, on the first of its nodes.
#[derive(Clone, Copy, PartialEq)]
pub enum ScriptStep {
    Batch,
    /// salloc's shell, under `LaunchParameters=use_interactive_step`.
    Interactive,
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
    /// The program and its arguments, or as many as are worth reading.
    pub words: Vec<String>,
    /// The count includes the program, and all its arguments.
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

    pub fn script_step(&self) -> Option<(u32, ScriptStep)> {
        let step = match self.number(sys::S_JOB_STEPID)? {
            BATCH_STEP => ScriptStep::Batch,
            INTERACTIVE_STEP => ScriptStep::Interactive,
            _ => return None,
        };
        Some((self.number(sys::S_JOB_ID)?, step))
    }

    pub fn is_first_node(&self) -> bool {
        self.number(sys::S_JOB_NODEID) == Some(0)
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
            let count =
                usize::try_from(count).ok().filter(|&count| found && count > 0 && !words.is_null())?;
            let words = std::slice::from_raw_parts(words, count).iter();
            let words = leading_words(words.map_while(|&word| copy_string(word)));
            Some(StepCommand { program: words.first()?.clone(), words, word_count: count })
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

    /// All variables of the task's environment.
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        let mut list: *const *const c_char = std::ptr::null();
        // SAFETY: the item takes this one pointer.
        if unsafe { sys::spank_get_item(self.handle, sys::S_JOB_ENV, &raw mut list) } != 0 || list.is_null() {
            return Vec::new();
        }
        // SAFETY: the list has strings, and ends with null.
        let entries = (0..).map_while(|index| unsafe { Some(CStr::from_ptr((*list.add(index)).as_ref()?)) });
        entries.filter_map(|entry| name_and_value(entry.to_bytes())).collect()
    }

    /// Puts words in front of the task's command. Returns false if Slurm cannot do that, as before release 23.11.
    pub fn prepend_to_command(&self, words: &[OsString]) -> bool {
        type Prepend = unsafe extern "C" fn(sys::spank_t, c_int, *const *const c_char) -> c_int;
        // SAFETY: the function has this type in every release that has it, and null becomes `None`.
        let prepend = unsafe {
            std::mem::transmute::<*mut c_void, Option<Prepend>>(symbol(c"spank_prepend_task_argv"))
        };
        let words: Option<Vec<_>> = words.iter().map(|word| CString::new(word.as_bytes()).ok()).collect();
        let Some((prepend, words)) = prepend.zip(words) else { return false };
        let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
        // SAFETY: there are that many strings, and Slurm copies them.
        pointers
            .len()
            .try_into()
            .is_ok_and(|count| unsafe { prepend(self.handle, count, pointers.as_ptr()) } == 0)
    }

    pub fn change_variables(&self, changes: impl IntoIterator<Item = Change>) {
        for (name, value) in changes {
            match value {
                Some(value) => self.set_variable(&name, &value),
                None => self.unset_variable(&name),
            }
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
}
