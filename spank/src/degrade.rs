//! Keeping a task off the rails that `degrade` has withdrawn.
//!
//! The variables are set in the task and not in srun, since only a task sees what --export has made of the user's own.

use std::ffi::OsString;

use fabric_check_contract::handoff::LaterChange;
use fabric_check_contract::script_lists::{self, Change};
use fabric_check_contract::site::Site;
use fabric_check_contract::withdrawal::{Withdrawal, WithdrawalError};

use crate::message::tell_user_once;
use crate::slurm::Spank;
use crate::slurm_conf::has_task_prolog;

pub fn withdraw_rails(
    spank: &Spank,
    rails: &Withdrawal,
    later_change: LaterChange,
) -> Result<(), WithdrawalError> {
    let node = spank.variable("SLURMD_NODENAME").unwrap_or_default();
    let is_script = spank.script_step().is_some();
    let changes = script_lists::withdraw(rails, Some(&node), is_script, &|name| spank.variable(name))?;
    let program = spank.command().map(|command| command.program).unwrap_or_default();
    let wrapper = match later_change {
        LaterChange::Nothing if !has_task_prolog() => {
            spank.change_variables(changes);
            return Ok(());
        }
        // Slurm completes the name of a program from --bcast only if that is still the first word.
        _ if program.ends_with('/') => None,
        // env would take such a name for one more variable.
        LaterChange::Container => (!program.contains('=')).then(|| with_env(&changes)),
        LaterChange::Nothing | LaterChange::Prolog => with_own_program(spank, rails, is_script),
    };
    if !wrapper.is_some_and(|words| spank.prepend_to_command(&words)) {
        let names: Vec<_> =
            changes.iter().filter(|(name, _)| !name.starts_with("SLURM_")).map(|(name, _)| &**name).collect();
        let names = names.join(" or ");
        let warning =
            format!("  warning: a task prolog or a container that sets {names} gives the failed rail back");
        tell_user_once(spank, &warning);
        spank.change_variables(changes);
    }
    Ok(())
}

/// Our own program is not in the container.
fn with_env(changes: &[Change]) -> Vec<OsString> {
    let settings = changes.iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)));
    ["/usr/bin/env".into()].into_iter().chain(settings).map(OsString::from).collect()
}

/// The program works the lists out again, so that they keep within any that a prolog has set.
fn with_own_program(spank: &Spank, rails: &Withdrawal, is_script: bool) -> Option<Vec<OsString>> {
    let program =
        Site::from_arguments(&spank.arguments).ok().map(|site| site.program).filter(|path| path.is_file())?;
    let mut words = vec![program.into(), "withdraw-then-run".into(), format!("--rails={rails}").into()];
    words.extend(is_script.then(|| "--script".into()));
    words.push("--".into());
    Some(words)
}
