//! What happens as srun exits. SPANK's own hook for that is not told whether the step has succeeded.

use std::ffi::{c_int, c_void};
use std::process;

use crate::slurm::catch_panic;

unsafe extern "C" {
    /// glibc's `atexit` that passes the exit status on.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

type Action = Box<dyn FnOnce(c_int)>;

/// Has `action` called with srun's exit status. The action that was registered last runs first.
pub fn at_exit(action: impl FnOnce(c_int) + Send + 'static) {
    let srun = process::id();
    // A child that srun forks inherits the handler.
    let action: Action = Box::new(move |status| {
        if process::id() == srun {
            action(status);
        }
    });
    // SAFETY: the handler takes the box back, and its code stays mapped since the plugin is linked with `nodelete`.
    unsafe { on_exit(run, Box::into_raw(Box::new(action)).cast()) };
}

extern "C" fn run(status: c_int, action: *mut c_void) {
    // SAFETY: this is the box from `at_exit`, and glibc calls each handler once.
    let action = unsafe { Box::from_raw(action.cast::<Action>()) };
    catch_panic(|| {
        action(status);
        0
    });
}
