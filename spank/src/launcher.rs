//! Deciding whether there is a check, and running the launcher for it. srun, sbatch and salloc share this.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::{Allocation, Config};
use fabric_check_contract::handoff::{Origin, REFUSED, REQUEUED, Subject, TaskOrder, without_a_verdict};
use fabric_check_contract::request::Request;
use fabric_check_contract::site::Site;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::interrupt::Interrupts;
use crate::message::tell_user;
use crate::slurm::Spank;
use crate::{child, options, slurm_conf};

/// How soon a signal or the deadline is noticed while the launcher runs.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A poll that takes this long shows that the job was suspended.
const SUSPENSION: Duration = Duration::from_secs(1);

/// A check that is to be run.
pub struct Check {
    pub site: Site,
    pub config: Config,
    pub request: Request,
    origin: Origin,
    subject: Subject,
    /// The life of the step's credential. A job's script has none that could expire.
    credential_life: Option<Duration>,
}

pub enum Plan {
    Unchecked,
    /// The site's settings cannot be read, and the user has been told what follows from that.
    Decided(TaskOrder),
    Run(Box<Check>),
}

/// A mistake in the site's settings stops only a job that has asked for `strict`.
pub fn plan(
    spank: &Spank,
    allocation: Allocation<'_>,
    subject: Subject,
    credential_life: Option<Duration>,
) -> Plan {
    let flags = options::given().flags();
    match (read_settings(spank), flags.request()) {
        (Ok((site, config)), _) => match config.steps.resolve(flags, allocation) {
            Some((request, origin)) => {
                Plan::Run(Box::new(Check { site, config, request, origin, subject, credential_life }))
            }
            None => Plan::Unchecked,
        },
        (Err(error), Some(request)) => Plan::Decided(inconclusive(request, subject, &error.to_string())),
        (Err(error), None) => {
            if flags.words.is_none() && allocation.nodes != Some(1) {
                tell_user(&format!("the site's settings are ignored: {error}"));
            }
            Plan::Unchecked
        }
    }
}

fn read_settings(spank: &Spank) -> Result<(Site, Config), Box<dyn Error>> {
    let site = Site::from_arguments(&spank.arguments)?;
    let config = fabric_check_contract::load(site.config.as_deref())?;
    Ok((site, config))
}

fn inconclusive(request: Request, subject: Subject, problem: &str) -> TaskOrder {
    let (order, message) = without_a_verdict(request, subject, problem);
    tell_user(&message);
    order
}

impl Check {
    fn budget(&self) -> Budget {
        let timeout = self.config.timeout;
        self.credential_life.map_or(Budget::new(timeout), |life| Budget::of_step(timeout, life))
    }

    fn budget_with_prolog(&self) -> Option<Budget> {
        slurm_conf::has_prolog().then(|| self.budget().with_prolog(self.credential_life))
    }

    /// The launcher is killed after this time.
    pub fn limit(&self) -> Duration {
        self.budget_with_prolog().unwrap_or(self.budget()).deadline()
    }

    /// The launcher's arguments, other than the job and the configuration.
    pub fn arguments(&self, srun: &Path) -> Vec<OsString> {
        let time = |name, time: Duration| format!("--{name}={}ms", time.as_millis());
        let arguments = [
            Some(format!("--words={}", self.request)),
            Some(format!("--origin={}", self.origin)),
            Some(format!("--subject={}", self.subject)),
            Some(format!("--local-cluster={}", slurm_conf::cluster_name())),
            Some(time("timeout", self.budget().launcher_timeout())),
            self.budget_with_prolog().map(|budget| time("prolog-limit", budget.launcher_timeout())),
            slurm_conf::controller_awaits_prolog().then(|| "--controller-awaits-prolog".into()),
            self.credential_life.map(|life| time("credential-life", Budget::usable_life(life))),
            options::given().report.map(|path| format!("--report={path}")),
            slurm_conf::tree_width().map(|width| format!("--tree-width={width}")),
            slurm_conf::has_gpus().then(|| "--has-gpus".into()),
            slurm_conf::may_count_other_gres().then(|| "--may-count-others".into()),
        ];
        arguments.into_iter().flatten().map(OsString::from).chain(["--srun".into(), srun.into()]).collect()
    }

    pub fn launcher(&self, job: u32, srun: &Path) -> Command {
        let mut launcher = child::command(&self.site, "launch", job);
        launcher.args(self.arguments(srun));
        launcher
    }

    /// Gives the launcher's order, or the error for which there is none.
    pub fn run(&self, launcher: io::Result<Command>) -> io::Result<TaskOrder> {
        let order = read_order(launcher?, Instant::now() + self.limit());
        if !Interrupts::caught() {
            return order;
        }
        // A launcher that has refused has also said why.
        if !matches!(order, Ok(TaskOrder::Refuse)) {
            tell_user(&format!("interrupted, {} not started", self.subject));
        }
        Ok(TaskOrder::Refuse)
    }

    pub fn without_launcher(&self, error: &io::Error) -> TaskOrder {
        inconclusive(self.request, self.subject, &format!("{}: {error}", self.site.program.display()))
    }
}

fn read_order(mut command: Command, mut deadline: Instant) -> io::Result<TaskOrder> {
    let _interrupts = Interrupts::catch();
    let (mut our_end, launcher_end) = UnixStream::pair()?;
    our_end.set_read_timeout(Some(POLL_INTERVAL))?;
    command.stdin(Stdio::null()).stdout(OwnedFd::from(launcher_end));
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
