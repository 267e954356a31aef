//! Keeping a task off the rails that `degrade` has withdrawn.
//!
//! The variables are set in the task and not in srun, since only a task sees what --export has made of the user's own.

use std::ffi::OsString;

use fabric_check_contract::handoff::LaterChange;
use fabric_check_contract::site::Site;
use fabric_check_contract::timed::on_file_system;
use fabric_check_contract::withdrawal::{Task, Withdrawal, WithdrawalError};

use crate::message::tell_user_once;
use crate::slurm::Spank;
use crate::slurm_conf::has_task_prolog;

pub fn withdraw_rails(
    spank: &Spank,
    rails: &Withdrawal,
    later_change: LaterChange,
) -> Result<(), WithdrawalError> {
    let node = spank.variable("SLURMD_NODENAME").unwrap_or_default();
    let command = spank.command().map(|command| command.words).unwrap_or_default();
    let variables = spank.variables().into_iter();
    let is_in_container = later_change == LaterChange::Container;
    let task = Task {
        node: Some(&node),
        is_script: spank.script_step().is_some(),
        is_in_container,
        variables: variables
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect(),
        command: &command,
        can_insert: !is_in_container,
    };
    let changes = rails.changes_for(&task)?;
    if let Some(warning) = &changes.warning {
        tell_user_once(spank, &format!("  warning: {warning}"));
    }
    let program = command.first().map_or("", String::as_str);
    // Slurm completes the name of a program from --bcast only if that is still the first word.
    let prepend = |words: &[OsString]| !program.ends_with('/') && spank.prepend_to_command(words);

    if is_in_container {
        // env would take a name with `=` for one more variable.
        let words: Vec<_> = changes.env_command().into_iter().map(OsString::from).collect();
        spank.change_variables(changes.variables);
        return (!program.contains('=') && prepend(&words))
            .then_some(())
            .ok_or(WithdrawalError::ContainerOutOfReach);
    }
    let has_prolog = later_change == LaterChange::Prolog || has_task_prolog();
    let needs_wrapper = has_prolog || changes.insert_at.is_some();
    if needs_wrapper && own_wrapper(spank, rails, task.is_script).is_some_and(|words| prepend(&words)) {
        return Ok(());
    }
    let changes = if changes.insert_at.is_some() {
        rails.changes_for(&Task { can_insert: false, ..task })?
    } else {
        changes
    };
    if has_prolog {
        let names: Vec<_> = changes.settings.iter().map(|&(name, _)| name).collect();
        tell_user_once(
            spank,
            &format!("  warning: a task prolog that sets {} gives the failed rail back", names.join(" or ")),
        );
    }
    spank.change_variables(changes.variables);
    Ok(())
}

/// The program works the lists out again, so that they keep within any that a prolog has set.
fn own_wrapper(spank: &Spank, rails: &Withdrawal, is_script: bool) -> Option<Vec<OsString>> {
    let program = Site::from_arguments(&spank.arguments).ok()?.program;
    let program = on_file_system(move || Ok(program.is_file().then_some(program))).ok()??;
    let mut words = vec![program.into(), "withdraw-then-run".into(), format!("--rails={rails}").into()];
    words.extend(is_script.then(|| "--script".into()));
    words.push("--".into());
    Some(words)
}
