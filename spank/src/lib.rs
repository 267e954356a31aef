//! The Slurm plugin behind `--fabric-check` of srun, sbatch and salloc.
//!
//! The plugin only decides whether to check, starts `fabric-check`, and enforces the verdict. Every hook
//! reports success, whatever happens: an error in srun strands the user's step, and one in a batch
//! step drains the node.

mod child;
mod degrade;
mod ending;
mod hint;
mod hold;
mod interrupt;
mod launcher;
mod message;
mod node;
mod options;
mod restart;
mod salloc;
mod script;
mod slurm;
mod slurm_conf;
mod srun;
mod step_file;

use std::ffi::{c_char, c_int, c_uint};

use crate::slurm::{Context, Spank, catch_panic, sys};

/// The plugin's name, for Slurm's loader.
#[unsafe(no_mangle)]
pub static plugin_name: [u8; 13] = *b"fabric_check\0";
/// The kind of plugin.
#[unsafe(no_mangle)]
pub static plugin_type: [u8; 6] = *b"spank\0";
/// The Slurm release that this was built for. No other release will load it.
#[unsafe(no_mangle)]
pub static plugin_version: c_uint = sys::SLURM_VERSION_NUMBER;

macro_rules! hooks {
    ($($name:ident in $contexts:pat => $handler:path;)*) => {$(
        /// A SPANK hook.
        ///
        /// # Safety
        /// Only Slurm calls this, with a live handle and the plugin's `count` arguments.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(handle: sys::spank_t, count: c_int, arguments: *mut *mut c_char) -> c_int {
            catch_panic(|| {
                if matches!(slurm::context(), $contexts) {
                    // SAFETY: Slurm vouches for all three, for the length of this call.
                    $handler(&unsafe { Spank::new(handle, count, arguments) });
                }
                0
            })
        }
    )*};
}

hooks! {
    slurm_spank_init in Context::Srun | Context::Allocator | Context::Node => init;
    slurm_spank_local_user_init in Context::Srun => srun::check_step;
    slurm_spank_init_post_opt in Context::Allocator | Context::Node => after_options;
    slurm_spank_task_init_privileged in Context::Node => node::before_task_as_root;
    slurm_spank_task_init in Context::Node => node::before_task;
    slurm_spank_task_post_fork in Context::Node => node::after_fork;
    slurm_spank_exit in Context::Node => node::end_warden;
}

fn init(spank: &Spank) {
    options::register(spank);
    match slurm::context() {
        Context::Srun => restart::remember_start(),
        Context::Allocator => options::forget_those_of_another_job(),
        _ => {}
    }
}

fn after_options(spank: &Spank) {
    if slurm::context() == Context::Node { node::before_step(spank) } else { salloc::wrap_command(spank) }
}
