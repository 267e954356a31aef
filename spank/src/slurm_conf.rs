//! The settings of slurm.conf, as the Slurm program that has loaded the plugin holds them.

use std::ffi::c_char;
use std::time::Duration;

use fabric_check_contract::budget::Budget;

use crate::slurm::{copy_string, symbol, sys};

/// These are `PRIVATE_DATA_NODES`, `PROLOG_FLAG_ALLOC` and `PROLOG_FLAG_NOHOLD`, whose macros bindgen cannot evaluate.
const PRIVATE_NODES: u16 = 1 << 1;
const PROLOG_AT_ALLOCATION: u16 = 1;
const PROLOG_HOLDS_NOTHING: u16 = 1 << 1;

/// Reads the slurm.conf that this process already has, so the controller is not asked.
fn slurm_conf_field<T>(field: fn(&sys::slurm_conf_t) -> T) -> Option<T> {
    let configuration = symbol(c"slurm_conf").cast::<sys::slurm_conf_t>();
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

fn has_gres_type(is_wanted: fn(&str) -> bool) -> bool {
    slurm_conf_text(|configuration| configuration.gres_plugins)
        .is_some_and(|types| types.split(',').any(is_wanted))
}

pub fn has_gpus() -> bool {
    has_gres_type(|name| name == "gpu")
}

/// Whether the site has GRES other than GPUs, and `PrivateData` lets a user see how many a job holds on each node.
pub fn may_count_other_gres() -> bool {
    has_gres_type(|name| !["", "gpu", "mps", "shard"].contains(&name))
        && slurm_conf_field(|configuration| configuration.private_data & PRIVATE_NODES) == Some(0)
}

/// The field is one path before Slurm 24.05, and a list of them since.
pub fn has_prolog() -> bool {
    slurm_conf_field(|configuration| configuration.prolog.is_null()) == Some(false)
}

/// Whether the controller knows when the `Prolog` has ended on all nodes, and makes no step until then.
pub fn controller_awaits_prolog() -> bool {
    let flags = slurm_conf_field(|configuration| configuration.prolog_flags).unwrap_or_default();
    flags & (PROLOG_AT_ALLOCATION | PROLOG_HOLDS_NOTHING) == PROLOG_AT_ALLOCATION
}

pub fn has_task_prolog() -> bool {
    slurm_conf_text(|configuration| configuration.task_prolog).is_some()
}

pub fn uses_interactive_step() -> bool {
    slurm_conf_text(|configuration| configuration.launch_params)
        .is_some_and(|list| list.contains("use_interactive_step"))
}

/// The cluster of srun's job, if `-M` or a federation has put that on another than slurm.conf's.
pub fn other_cluster() -> Option<String> {
    let variable = symbol(c"working_cluster_rec").cast::<*const sys::slurmdb_cluster_rec_t>();
    // SAFETY: the variable is null or points at such a record, whose name is null or ends in NUL.
    let name = unsafe { copy_string(variable.as_ref()?.as_ref()?.name) };
    name.filter(|name| *name != cluster_name())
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
    Budget::credential_life_in(&slurm_conf_text(|configuration| configuration.authinfo).unwrap_or_default())
}
