//! The hook in srun, which runs after the step is created and before its tasks are launched.

use std::env;
use std::error::Error;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::{Config, Resolution};
use fabric_check_contract::handoff::{REFUSED, REQUEUED, TaskOrder};
use fabric_check_contract::request::{Depth, Request};
use fabric_check_contract::site::Site;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::hold::HOLD;
use crate::interrupt::{Interrupts, has_waiting_connection};
use crate::message::tell_user;
use crate::options::Options;
use crate::restart::Restart;
use crate::slurm::{Spank, StepCommand, credential_life, default_pmi, nodes_are_private, tree_width};
use crate::{child, hint, options, step_file};

/// How soon a signal or the deadline is noticed while the launcher runs.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A poll that takes this long shows that srun was suspended.
const SUSPENSION: Duration = Duration::from_secs(1);

/// The user's step, as the hook sees it.
struct Step {
    job: u32,
    id: u32,
    /// The hook runs once for a heterogeneous step, and is told the nodes of only one component.
    known_nodes: u32,
    is_heterogeneous: bool,
}

impl Step {
    fn of(spank: &Spank) -> Option<Self> {
        let (job, id) = spank.ordinary_step()?;
        let is_heterogeneous =
            env::var_os("SLURM_HET_SIZE").is_some() || env::args_os().any(|word| word == ":");
        Some(Self { job, id, known_nodes: spank.nodes()?, is_heterogeneous })
    }

    /// A heterogeneous step is taken to have several nodes, until the launcher has counted them.
    fn assumed_nodes(&self) -> u32 {
        if self.is_heterogeneous { self.known_nodes.max(2) } else { self.known_nodes }
    }
}

pub fn check_step(spank: &Spank) {
    let given = options::given();
    let Some(step) = Step::of(spank).filter(|_| !given.is_probe_step) else { return };
    if given.has_flag()
        && let Some(command) = spank.command()
        && let Some(hint) = hint::for_missing_equals_sign(&command.program, hint::program_exists)
    {
        tell_user(&hint);
    }
    let order = order_for(spank, &step, &given);
    step_file::keep_until_success(step.job, step.id);
    let Some(order) = order else { return };
    let hold = if order != TaskOrder::Refuse && has_waiting_connection() { HOLD } else { "" };
    options::send_order(spank, &format!("{hold}{order}"));
}

/// Runs the check, or gives `None` if the step is not to be checked.
fn order_for(spank: &Spank, step: &Step, given: &Options) -> Option<TaskOrder> {
    let flag = given.request();
    if step.assumed_nodes() == 1 && flag.is_none() {
        return None;
    }
    let (site, config) = match read_settings(spank) {
        Ok(settings) => settings,
        Err(error) => return order_without_settings(flag, &error.to_string()),
    };
    let request = match config.steps.resolve(flag, step.assumed_nodes()) {
        Resolution::Unchecked => return None,
        Resolution::Checked(request) => request,
        Resolution::Enforced(request) => {
            tell_user("this site does not allow `off`, so the step is checked");
            request
        }
    };

    let start = Instant::now();
    let life = credential_life();
    let budget = Budget::of_step(config.timeout, life);
    let needs_several_nodes = config.steps.resolve(flag, step.known_nodes) == Resolution::Unchecked;
    let mut launcher = child::command(&site, "launch", step.job, step.id);
    launcher.arg(format!("--words={request}"));
    launcher.arg(format!("--timeout={}ms", budget.launcher_timeout().as_millis()));
    launcher.arg(format!("--credential-life={}s", Budget::usable_life(life).as_secs()));
    launcher.args(needs_several_nodes.then_some("--between-nodes"));
    launcher.args(given.report.as_ref().map(|path| format!("--report={path}")));
    launcher.args(tree_width().map(|width| format!("--tree-width={width}")));
    launcher.args(nodes_are_private().then_some("--private-nodes"));
    launcher.args(application_arguments(spank, step));

    let order = run_launcher(launcher, start + budget.deadline());
    if Interrupts::caught() {
        // A launcher that has refused the step has also said why.
        if !matches!(order, Ok(TaskOrder::Refuse)) {
            tell_user("interrupted, job not started");
        }
        return Some(TaskOrder::Refuse);
    }
    // The check takes half the credential's life at most, so only a suspension leads here.
    if start.elapsed() >= Budget::usable_life(life) {
        restart_with_new_credential();
        return Some(TaskOrder::Refuse);
    }
    Some(order.unwrap_or_else(|error| inconclusive(request, &format!("{}: {error}", site.program.display()))))
}

fn restart_with_new_credential() {
    let what = "the step's credential expired while the job was suspended";
    let Some(restart) = Restart::of_this_srun() else {
        return tell_user(&format!("{what}, job not started; run it again"));
    };
    tell_user(&format!("{what}, so the step is started again"));
    if let Err(error) = restart.when_srun_exits() {
        tell_user(&format!("cannot start srun again, job not started: {error}"));
    }
}

fn read_settings(spank: &Spank) -> Result<(Site, Config), Box<dyn Error>> {
    let site = Site::from_arguments(&spank.arguments)?;
    let config = fabric_check_contract::load(site.config.as_deref())?;
    Ok((site, config))
}

/// A mistake in the site's settings stops only a job that has asked for `strict`.
fn order_without_settings(flag: Option<Request>, problem: &str) -> Option<TaskOrder> {
    match flag {
        Some(Request { depth: Depth::Off, .. }) => None,
        Some(request) => Some(inconclusive(request, problem)),
        None => {
            tell_user(&format!("the site's settings are ignored: {problem}"));
            None
        }
    }
}

/// The launcher's arguments that say what the step will run, and how.
fn application_arguments(spank: &Spank, step: &Step) -> Vec<String> {
    let Some(StepCommand { program, word_count }) = spank.command() else { return Vec::new() };
    let srun_options = env::args_os().take(env::args_os().len().saturating_sub(word_count)).skip(1);
    let mut arguments: Vec<_> =
        srun_options.map(|word| format!("--srun-option={}", word.to_string_lossy())).collect();
    arguments.extend(step.is_heterogeneous.then(|| "--srun-option=:".into()));
    arguments.push(format!("--command={program}"));
    arguments.extend(default_pmi().map(|kind| format!("--default-pmi={kind}")));
    arguments.extend(spank.tasks().map(|tasks| format!("--tasks={tasks}")));
    arguments.push(format!("--nodes={}", step.known_nodes));
    arguments
}

fn inconclusive(request: Request, problem: &str) -> TaskOrder {
    let consequence = if request.strict { "job not started" } else { "starting the job anyway" };
    tell_user(&format!("inconclusive, {consequence}: {problem}"));
    if request.strict { TaskOrder::Refuse } else { TaskOrder::Start }
}

fn run_launcher(mut command: Command, mut deadline: Instant) -> io::Result<TaskOrder> {
    let _interrupts = Interrupts::catch();
    let (mut our_end, launcher_end) = UnixStream::pair()?;
    our_end.set_read_timeout(Some(POLL_INTERVAL))?;
    command.arg("--srun").arg(env::current_exe()?).stdin(Stdio::null()).stdout(OwnedFd::from(launcher_end));
    let mut launcher = child::spawn(&mut command)?;
    // The command holds a copy of the launcher's end, which would keep the socket open.
    drop(command);

    let mut output = Vec::new();
    let mut is_signalled = false;
    let mut last_poll = Instant::now();
    // Reading ends without an error only when the launcher has closed its end.
    while our_end.read_to_end(&mut output).is_err() {
        let now = Instant::now();
        if now - last_poll > SUSPENSION {
            deadline = deadline.max(now + Budget::TIME_AFTER_SUSPENSION);
        }
        last_poll = now;
        if now >= deadline {
            break;
        }
        if Interrupts::caught() && !is_signalled {
            let _ = kill(Pid::from_raw(launcher.id().cast_signed()), Signal::SIGTERM);
            is_signalled = true;
        }
    }
    child::wait_or_kill(&mut launcher, deadline);
    let output = String::from_utf8_lossy(&output);
    if output.lines().any(|line| line == REQUEUED) {
        // The job is ending and its credentials are revoked, so a launch would only print Slurm's errors.
        // SAFETY: the call ends this process at once.
        unsafe { libc::_exit(REFUSED.into()) };
    }
    let order = output.split_once('\n').and_then(|(line, _)| TaskOrder::parse(line));
    order.ok_or_else(|| io::Error::other("it gave no verdict"))
}
