//! The check of salloc's allocation. salloc calls no hook once it has its nodes, so it is started again, with a wrapper
//! in front of its command.

use std::ffi::{OsStr, OsString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, io};

use fabric_check_contract::config::Allocation;
use fabric_check_contract::handoff::{CHECK_THEN_RUN, REFUSED, Subject, TaskOrder, without_a_verdict};
use fabric_check_contract::timed::on_file_system;
use nix::unistd::{User, getuid};

use crate::launcher::{Check, Plan, plan};
use crate::message::tell_user;
use crate::slurm::Spank;
use crate::{child, options, slurm_conf};

unsafe extern "C" {
    /// Where getopt has stopped in the arguments that salloc last gave it.
    static optind: c_int;
}

/// How many arguments salloc has read. It reads each component of a heterogeneous job apart, and then calls the hook.
static ARGUMENTS_READ: AtomicUsize = AtomicUsize::new(0);

pub fn wrap_command(spank: &Spank) {
    let is_salloc = env::current_exe().is_ok_and(|path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"salloc"))
    });
    if !is_salloc {
        return;
    }
    // SAFETY: salloc has only one thread so far.
    let read_now = unsafe { optind }.try_into().unwrap_or(0);
    let arguments: Vec<_> = env::args_os().collect();
    let read = ARGUMENTS_READ.fetch_add(read_now, Ordering::Relaxed) + read_now;
    let Some((salloc, command)) = arguments.split_at_checked(read) else { return };
    let is_last_component = command.first().is_none_or(|word| word != ":");
    let is_wrapped = command.get(1).is_some_and(|word| word == CHECK_THEN_RUN);
    // slurmstepd checks the allocation before it starts an interactive step.
    let has_interactive_step = command.is_empty() && slurm_conf::uses_interactive_step();
    let Some(request) = options::given().flags().request().filter(|_| is_last_component && !is_wrapped)
    else {
        return;
    };
    if salloc.iter().any(|option| is_no_shell(option.as_bytes())) {
        return tell_user(
            "not checked, since salloc --no-shell starts nothing; give --fabric-check to each srun",
        );
    } else if has_interactive_step {
        return;
    } else if let Some(obstacle) = obstacle_to_restart(salloc) {
        if request.strict {
            tell_user(&without_a_verdict(request, Subject::Job, obstacle).1);
            process::exit(REFUSED.into());
        }
        return tell_user(&format!("only the steps are checked, since {obstacle}"));
    }
    let order = match plan(spank, Allocation::default(), Subject::Job, None) {
        Plan::Unchecked => TaskOrder::Start,
        Plan::Decided(order) => order,
        Plan::Run(check) => match with_wrapper(&check, salloc, command) {
            Ok(mut again) => check.without_launcher(&again.exec()),
            Err(error) => check.without_launcher(&error),
        },
    };
    if order == TaskOrder::Refuse {
        process::exit(REFUSED.into());
    }
}

/// An option may be shortened.
fn is_no_shell(option: &[u8]) -> bool {
    option.starts_with(b"--no-s") && b"--no-shell".starts_with(option)
}

/// salloc has emptied any pipe by now, as with `--nodefile=<(command)`, so it could not be started again.
fn obstacle_to_restart(salloc: &[OsString]) -> Option<&'static str> {
    let options = salloc.to_vec();
    match on_file_system(move || Ok(options.iter().any(|option| names_a_pipe(option.as_bytes())))) {
        Ok(false) => None,
        Ok(true) => Some("an option of salloc names a pipe; name a file"),
        Err(_) => Some("the file system of a path among salloc's options does not answer"),
    }
}

fn names_a_pipe(option: &[u8]) -> bool {
    let after_name = option.splitn(2, |&byte| byte == b'=').last().unwrap_or_default();
    let path = OsStr::from_bytes(after_name.strip_prefix(b"-F").unwrap_or(after_name));
    fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo())
}

fn with_wrapper(check: &Check, salloc: &[OsString], command: &[OsString]) -> io::Result<Command> {
    // A wrapper that is missing would keep the user's command from running.
    let program = check.site.program.clone();
    on_file_system(move || fs::metadata(program))?;
    let path = env::current_exe()?;
    let (name, options) = salloc.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut again = Command::new(&path);
    again.arg0(name).args(options).arg(&check.site.program).arg(CHECK_THEN_RUN);
    again.arg(format!("--words={}", check.request)).arg(format!("--limit={}ms", check.limit().as_millis()));
    again.arg(format!("--local-cluster={}", slurm_conf::cluster_name()));
    for argument in
        check.arguments(&path.with_file_name("srun")).into_iter().chain(child::config_arguments(&check.site))
    {
        again.arg(OsString::from_iter(["--with=".into(), argument]));
    }
    again.arg("--").args(command);
    if command.is_empty() {
        again.arg(User::from_uid(getuid())?.ok_or(io::ErrorKind::NotFound)?.shell);
    }
    Ok(again)
}
