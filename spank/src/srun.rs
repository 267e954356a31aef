//! In srun, after the step is created and before its tasks are launched.

use std::env;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fabric_check_contract as settings;
use fabric_check_contract::budget::Budget;
use fabric_check_contract::handoff::TaskOrder;
use fabric_check_contract::request::{Depth, Request, Resolution, resolve};
use fabric_check_contract::site::Site;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::hold::HOLD;
use crate::interrupt::{Interrupts, controller_is_calling};
use crate::slurm::{Spank, credential_life, default_pmi, nodes_are_private, tree_width};
use crate::{child, options, tell_user};

const TICK: Duration = Duration::from_millis(50);

pub fn check_step(spank: &Spank) {
    let given = options::given();
    let (Some((job, step)), Some(nodes), false) = (spank.ordinary_step(), spank.nodes(), given.probe) else {
        return;
    };
    // The hook runs once for a heterogeneous step, and is told of one part only.
    let is_heterogeneous = env::var_os("SLURM_HET_SIZE").is_some() || env::args_os().any(|word| word == ":");
    let (flag, known_nodes) = (given.request(), nodes);
    let nodes = if is_heterogeneous { nodes.max(2) } else { nodes };
    if nodes == 1 && flag.is_none() {
        return;
    }
    let setup = Site::from_arguments(&spank.arguments).and_then(|site| {
        Ok((settings::load(site.config.as_deref()).map_err(|error| error.to_string())?, site))
    });
    let order = match (setup, flag) {
        (Err(_), Some(Request { depth: Depth::Off, .. })) => return,
        (Err(problem), None) => return tell_user(&format!("the site's settings are ignored: {problem}")),
        (Err(problem), Some(request)) => inconclusive(request, &problem),
        (Ok((config, site)), _) => {
            let request = match resolve(flag, &config.steps, nodes) {
                Resolution::Unchecked => return,
                Resolution::Checked(request) => request,
                Resolution::Enforced(request) => {
                    tell_user("this site does not allow `off`, so the step is checked");
                    request
                }
            };
            let budget = Budget::of_step(config.timeout, credential_life());
            let mut launch = child::command(&site, "launch", job, step);
            launch.arg(format!("--words={request}"));
            launch.arg(format!("--timeout={}ms", budget.launcher_timeout().as_millis()));
            let is_unasked = matches!(resolve(flag, &config.steps, known_nodes), Resolution::Unchecked);
            launch.args(is_unasked.then_some("--between-nodes"));
            launch.args(given.report.map(|path| format!("--report={path}")));
            launch.args(tree_width().map(|width| format!("--tree-width={width}")));
            launch.args(nodes_are_private().then_some("--private-nodes"));
            launch.args(application(spank, is_heterogeneous));
            let decision = run(launch, Instant::now() + budget.deadline());
            if Interrupts::caught() {
                if !matches!(decision, Ok(TaskOrder::Refuse)) {
                    tell_user("interrupted, job not started");
                }
                TaskOrder::Refuse
            } else {
                decision.unwrap_or_else(|error| {
                    inconclusive(request, &format!("{}: {error}", site.program.display()))
                })
            }
        }
    };
    let hold = if order != TaskOrder::Refuse && controller_is_calling() { HOLD } else { "" };
    options::send_order(spank, &format!("{hold}{order}"));
}

/// `launch`'s arguments that say what the step will run, and how.
fn application(spank: &Spank, is_heterogeneous: bool) -> Vec<String> {
    let Some((command, length)) = spank.command() else { return Vec::new() };
    let words = env::args_os().take(env::args_os().len().saturating_sub(length)).skip(1);
    let options =
        words.map(|word| word.to_string_lossy().into_owned()).chain(is_heterogeneous.then(|| ":".into()));
    let facts = [
        Some(format!("--command={command}")),
        default_pmi().map(|kind| format!("--default-pmi={kind}")),
        spank.tasks().map(|tasks| format!("--tasks={tasks}")),
        spank.nodes().map(|nodes| format!("--nodes={nodes}")),
    ];
    options.map(|word| format!("--srun-option={word}")).chain(facts.into_iter().flatten()).collect()
}

fn inconclusive(request: Request, problem: &str) -> TaskOrder {
    let fate = if request.strict { "job not started" } else { "starting the job anyway" };
    tell_user(&format!("inconclusive, {fate}: {problem}"));
    if request.strict { TaskOrder::Refuse } else { TaskOrder::Start }
}

fn run(mut command: Command, deadline: Instant) -> io::Result<TaskOrder> {
    let _interrupts = Interrupts::catch();
    let (mut output, theirs) = UnixStream::pair()?;
    output.set_read_timeout(Some(TICK))?;
    command.arg("--srun").arg(env::current_exe()?).stdin(Stdio::null()).stdout(OwnedFd::from(theirs));
    let mut launch = child::spawn(&mut command)?;
    drop(command);

    let (mut said, mut told) = (Vec::new(), false);
    // Reading ends without an error only when `launch` has closed its end.
    while output.read_to_end(&mut said).is_err() && Instant::now() < deadline {
        if Interrupts::caught() && !std::mem::replace(&mut told, true) {
            let _ = kill(Pid::from_raw(launch.id().cast_signed()), Signal::SIGTERM);
        }
    }
    child::end(&mut launch, deadline);
    let order = String::from_utf8_lossy(&said).split_once('\n').and_then(|(line, _)| TaskOrder::parse(line));
    order.ok_or_else(|| io::Error::other("it gave no verdict"))
}
