//! What an administrator's commands ask of Slurm. Its programs are found on the PATH.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fabric_check_contract::config::{HostList, MAX_TIMEOUT_MILLIS};
use fabric_check_core::admin::availability::SinfoNode;
use fabric_check_core::admin::waiting::{RunningJob, SOON_MINUTES};
use fabric_check_core::step::record::{NODE, Record, records};
use nix::sys::signal::Signal;

use super::command::{self, CommandError, CommandOutput};
use super::controller::{ALL_LOCAL_NODES, SlurmController};
use super::scontrol::Scontrol;
use crate::sys::os::interrupt;

/// A busy controller can take many seconds to answer, and salloc waits up to 30 s for its nodes.
pub(super) const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// The time limit covers the longest check and Slurm's own delays. Slurm frees the nodes after it, whatever becomes of
/// this process.
pub(super) const ALLOCATION_TIME_LIMIT: Duration = Duration::from_millis(MAX_TIMEOUT_MILLIS + 120_000);
/// The seconds between looks at nodes whose job is ending, or that have just been resumed.
const SETTLING_PAUSES: [u64; 5] = [1, 1, 2, 4, 8];
const MAX_SKIPPED_IDS: u64 = 2048;
/// Idle nodes may be granted only by the next pass of the backfill scheduler.
pub const WITHOUT_QUEUEING: &str = "--immediate=30";

fn scontrol() -> Scontrol {
    Scontrol { path: "scontrol".into(), deadline: Instant::now() + ALLOCATION_TIME_LIMIT }
}

pub fn ask(program: impl AsRef<Path>, arguments: &[&str]) -> Result<CommandOutput> {
    Ok(run(program, arguments)?)
}

/// Runs a command whose exit status does not matter.
pub fn run_to_its_end(program: &Path, arguments: &[String]) -> Result<CommandOutput> {
    command::run(
        command::new(program).args(arguments),
        Instant::now() + ALLOCATION_TIME_LIMIT,
        Signal::SIGKILL,
    )
}

fn run(program: impl AsRef<Path>, arguments: &[&str]) -> Result<CommandOutput, CommandError> {
    command::ask(program.as_ref(), arguments, Instant::now() + COMMAND_TIMEOUT)
}

/// The options with which srun or salloc allocates `count` whole nodes, among which are the `required` ones.
pub fn exclusive_options(partition: &str, required: &[String], count: usize) -> Vec<String> {
    let mut options = vec![
        format!("--partition={partition}"),
        format!("--nodes={count}"),
        format!("--time={}", ALLOCATION_TIME_LIMIT.as_secs() / 60),
        "--exclusive".into(),
    ];
    options.extend((!required.is_empty()).then(|| format!("--nodelist={}", required.join(","))));
    options
}

pub fn controller() -> SlurmController {
    SlurmController { scontrol: scontrol(), call_timeout: COMMAND_TIMEOUT, before_drain: || {} }
}

/// The settings of slurm.conf that have a value.
pub fn settings() -> Result<BTreeMap<String, String>> {
    let lines = ask("scontrol", &["show", "config"])
        .context("start slurmctld, or check this node's slurm.conf")?
        .output;
    Ok(settings_in(&lines))
}

fn is_set(value: &str) -> bool {
    !["", "(null)"].contains(&value)
}

fn settings_in(lines: &[String]) -> BTreeMap<String, String> {
    let pairs =
        lines.iter().filter_map(|line| line.split_once(" = ")).map(|(key, value)| (key.trim(), value.trim()));
    pairs.filter(|(_, value)| is_set(value)).map(|(key, value)| (key.into(), value.into())).collect()
}

/// A node comes once for each of its partitions. `selection` holds options of sinfo.
pub fn nodes(selection: &[&str]) -> Result<Vec<SinfoNode>> {
    nodes_within(selection, COMMAND_TIMEOUT)
}

pub fn nodes_within(selection: &[&str], timeout: Duration) -> Result<Vec<SinfoNode>> {
    // With no widths, sinfo cuts nothing short.
    let arguments = [&["--noheader", "--Node", "--local", "--format=%N %R %T"], selection].concat();
    let lines = match command::ask(Path::new("sinfo"), &arguments, Instant::now() + timeout) {
        Err(CommandError::Denied { .. }) => {
            bail!(
                "Slurm's PrivateData hides the nodes or the partitions from you; run this as root or as an operator"
            )
        }
        result => result?.output,
    };
    let node = |line: &String| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, partition, state] => {
            Some(SinfoNode { name: name.into(), partition: partition.into(), state: state.into() })
        }
        _ => None,
    };
    Ok(lines.iter().filter_map(node).collect())
}

/// Gives [`nodes`] as soon as they are `ready`, or else as they are after a short wait.
pub fn nodes_once(selection: &[&str], ready: impl Fn(&[SinfoNode]) -> bool) -> Result<Vec<SinfoNode>> {
    for pause in SETTLING_PAUSES {
        let nodes = nodes(selection)?;
        if ready(&nodes) {
            return Ok(nodes);
        }
        interrupt::sleep(Duration::from_secs(pause))?;
    }
    nodes(selection)
}

/// The partitions in which a job of `size` nodes can start.
pub fn partitions_for(size: usize) -> Result<Vec<String>> {
    let lines = ask("sinfo", &["--noheader", "--all", "--local", "--format=%R %a %s"])?.output;
    Ok(lines.iter().filter_map(|line| partition_if_open(line, size)).collect())
}

/// The partitions that are neither hidden nor closed to this user's groups. The default comes first.
pub fn partitions_shown() -> Result<Vec<String>> {
    let mut names = ask("sinfo", &["--noheader", "--local", "--format=%P"])?.output;
    names.sort_by_key(|name| !name.ends_with('*'));
    Ok(names.iter().map(|name| name.trim_end_matches('*').into()).collect())
}

/// The sizes of a partition's jobs read as `1-infinite`, `2-1K` or `1`.
fn partition_if_open(line: &str, size: usize) -> Option<String> {
    let [name, "up", sizes] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let (least, most) = sizes.split_once('-').unwrap_or((sizes, sizes));
    let number = |text: &str| text.parse().unwrap_or(usize::MAX);
    (number(least)..=number(most)).contains(&size).then(|| name.into())
}

/// The job whose time limit ends first comes first.
pub fn running_jobs() -> Result<Vec<RunningJob>> {
    let options =
        ["--noheader", "--all", "--local", "--states=running,suspended", "--sort=e", "--format=%L %N"];
    Ok(ask("squeue", &options)?.output.iter().filter_map(|line| running_job(line)).collect())
}

/// Time that is left reads as `MINUTES:SECONDS` only if it is under an hour.
fn running_job(line: &str) -> Option<RunningJob> {
    let (left, nodes) = line.split_once(' ')?;
    let ends_soon = matches!(left.split(':').collect::<Vec<_>>()[..], [minutes, _] if minutes.parse().is_ok_and(|minutes: u32| minutes < SOON_MINUTES));
    Some(RunningJob { nodes: HostList::try_from(nodes.to_owned()).ok()?, ends_soon })
}

pub fn host_names(list: &str) -> Result<Vec<String>> {
    scontrol().host_names(list)
}

/// Slurm's name for the node on this host, or `None` on a host that is no node, such as a login host.
pub fn node_on(host: &str) -> Result<Option<String>> {
    let aliases = ask("scontrol", &["show", "aliases", host])?.output.join(" ");
    let mut aliases = aliases.split_whitespace();
    // Each node of a diskless cluster asks after its boot, and must not fetch every other node for that.
    for name in [host].into_iter().chain(aliases.clone()) {
        if controller().notes_by_sinfo(name)?.is_some() {
            return Ok(Some(name.into()));
        }
    }
    let nodes = match run("scontrol", &[&["show", "nodes"][..], &ALL_LOCAL_NODES].concat()) {
        // The aliases are from this host's slurm.conf, which lacks only dynamic nodes.
        Err(CommandError::Denied { .. }) => return Ok(aliases.next().map(String::from)),
        result => result?.output,
    };
    let is_node = |name: &&str| records(&nodes, NODE).any(|node| node.value("NodeName") == Some(name));
    Ok([host].into_iter().chain(aliases).find(is_node).map(String::from))
}

pub fn nodes_of_reservation(reservation: &str) -> Result<Vec<String>> {
    let shown = match run("scontrol", &["show", "reservation", reservation]) {
        Err(CommandError::NotFound { .. }) => bail!(
            "reservation {reservation} not found; `scontrol show reservation` lists those that Slurm's PrivateData \
             lets you see"
        ),
        result => result?.output,
    };
    reserved_in(&shown).map_or(Ok(Vec::new()), host_names)
}

/// A reservation of licences has no nodes.
fn reserved_in(shown: &[String]) -> Option<&str> {
    let list = Record(shown).body().find_map(|line| line.strip_prefix("Nodes=")?.split(' ').next());
    list.filter(|list| is_set(list))
}

/// A step that fails is no error here, since a check that finds a fault exits with a failure. An interrupt ends the
/// step, and is an error.
pub fn srun(arguments: &[String]) -> Result<CommandOutput> {
    interrupt::check()?;
    let mut srun = command::new("srun");
    // In a process group of its own, srun does not take Ctrl-C for a request to show its tasks.
    srun.args(arguments).stdin(Stdio::piped()).process_group(0);
    let (mut srun, lines) = command::start(&mut srun, Signal::SIGTERM)?;
    let output =
        command::collect(&mut srun, &lines, Instant::now() + ALLOCATION_TIME_LIMIT, interrupt::has_come);
    // srun signals its tasks through the controller, which knows no launch without an allocation. Such tasks end with
    // their input.
    drop(srun.stdin.take());
    command::stop(&mut srun, Signal::SIGTERM, COMMAND_TIMEOUT);
    interrupt::check().map(|()| output)
}

/// srun derives the job id of a launch without an allocation from its own process id. Nodes that have booted alike would
/// pick the same, and two such steps on one witness hang. So each host first uses up a number of ids of its own.
pub fn vary_next_process_id() {
    let host = nix::unistd::gethostname().unwrap_or_default();
    for _ in 0..BuildHasherDefault::<DefaultHasher>::default().hash_one(host) % MAX_SKIPPED_IDS {
        let _ = thread::Builder::new().spawn(|| {}).map(thread::JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> Vec<String> {
        text.lines().map(String::from).collect()
    }

    #[test]
    fn a_setting_that_has_no_value_is_left_out() {
        let shown = "Configuration data as of 2026-01-01T00:00:00\nProlog                  = (null)\n\
                     Prolog[0]               = /etc/a = b\nSrunProlog              = \n";
        assert_eq!(settings_in(&lines(shown)), [("Prolog[0]".into(), "/etc/a = b".into())].into());
    }

    #[test]
    fn a_partition_is_open_to_a_job_if_it_is_up_and_allows_its_size() {
        let shown = lines("a up 1-infinite\nb down 1-infinite\nc up 1\nd up 2-1K\ne up 16-64\nf up 3");
        assert_eq!(
            shown.iter().filter_map(|line| partition_if_open(line, 3)).collect::<Vec<_>>(),
            ["a", "d", "f"]
        );
    }

    #[test]
    fn a_job_ends_soon_only_with_a_few_minutes_left() {
        let ends_soon = |left: &str| running_job(&format!("{left} n[1-2]")).unwrap().ends_soon;
        assert!(["0:07", "14:59"].into_iter().all(ends_soon));
        assert!(!["15:00", "1:00:00", "2-00:00:00", "UNLIMITED", "INVALID"].into_iter().any(ends_soon));
    }

    #[test]
    fn a_reservation_may_have_no_nodes() {
        for (list, expected) in [("n[1-2]", Some("n[1-2]")), ("(null)", None), ("", None)] {
            let shown = lines(&format!("ReservationName=a Nodes=b StartTime=now\n   Nodes={list} NodeCnt=2"));
            assert_eq!(reserved_in(&shown), expected);
        }
    }
}
