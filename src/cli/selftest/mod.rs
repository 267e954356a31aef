//! `fabric-check selftest`: checks that this node is set up. It sends no traffic, and starts no job.

mod site;

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabric_check_contract::config::{Config, DrainAction};
use fabric_check_contract::handoff::REFUSED;
use fabric_check_core::admin::slurm_settings::Settings;
use fabric_check_core::warden::drainer::Controller;
use nix::unistd::User;

use super::output::{INCONCLUSIVE, table};
use crate::sys::node::identity::node_name;
use crate::sys::node::{schedule, state_path};
use crate::sys::os::files::{require_owned_by_root, require_readable_by_all, trusted_config};
use crate::sys::output::print;
use crate::sys::slurm::admin::{self, ask};
use crate::sys::slurm::plugstack::{self, Entry};
use crate::sys::warden::seal::Seal;

#[derive(clap::Args)]
pub struct Arguments {
    /// Slurm's name for this node [default: found by its host name]
    #[arg(long)]
    node: Option<String>,
}

/// No group and no other user may write to a file that root runs.
const WRITABLE_BY_OTHERS: u32 = 0o022;

const TIMER: &str = "fabric-check-recheck.timer";
/// A cron job in place of the timer may run as seldom as once an hour.
const MAX_TIMER_GAP: Duration = Duration::from_secs(65 * 60);

/// One row of the table.
struct Check {
    name: &'static str,
    status: CheckStatus,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
enum CheckStatus {
    #[strum(to_string = "ok")]
    Passed,
    #[strum(to_string = "FAILED")]
    Failed,
    #[strum(to_string = "skipped")]
    Skipped,
    /// Some checks will be inconclusive.
    #[strum(to_string = "warning")]
    Warning,
    /// The site may have chosen this.
    #[strum(to_string = "off")]
    Off,
}

/// What a check needs, and could not have.
#[derive(Clone, Copy, strum::Display)]
enum Missing {
    #[strum(to_string = "it needs the entry")]
    Entry,
    #[strum(to_string = "it needs the configuration")]
    Configuration,
    #[strum(to_string = "it needs root")]
    Root,
}

impl Check {
    fn new(name: &'static str, result: Result<String, impl Display>) -> Self {
        match result {
            Ok(detail) => Self { name, status: CheckStatus::Passed, detail },
            Err(error) => Self { name, status: CheckStatus::Failed, detail: format!("{error:#}") },
        }
    }

    /// Runs `check` on its input, or skips it if the input is missing.
    fn run<T>(
        name: &'static str,
        input: Result<T, Missing>,
        check: impl FnOnce(T) -> Result<String>,
    ) -> Self {
        match input {
            Ok(input) => Self::new(name, check(input)),
            Err(missing) => Self { name, status: CheckStatus::Skipped, detail: missing.to_string() },
        }
    }
}

/// Gives `24.11` for `slurm 24.11.5`.
fn slurm_release() -> Result<String> {
    let output = ask("srun", &["--version"]).context("install Slurm's commands, and put them on the PATH")?;
    let line = output.output.concat();
    let version = line.rsplit(' ').next().unwrap_or_default();
    Ok(version.split('.').take(2).collect::<Vec<_>>().join("."))
}

fn find_entry(settings: &Settings) -> Result<Entry> {
    let entry = plugstack::find(settings)?;
    entry.site()?;
    ensure!(
        entry.is_optional,
        "it is `required` in {}, which stops every job once Slurm is upgraded; make it `optional`",
        entry.file.display()
    );
    Ok(entry)
}

fn check_plugin(entry: &Entry) -> Result<String> {
    let path = entry.plugin.display();
    let running = slurm_release()?;
    // Slurm looks for a bare name in its PluginDir.
    if entry.plugin.is_absolute() {
        require_owned_by_root(&entry.plugin, WRITABLE_BY_OTHERS).context("slurmstepd runs it as root")?;
        let binary = fs::read(&entry.plugin).with_context(|| format!("cannot read {path}"))?;
        let built = plugstack::release_of(&binary)
            .with_context(|| format!("{path} is not a Slurm plugin; install fabric-check again"))?;
        ensure!(
            built == running,
            "{path} is for Slurm {built}, and this is {running}; build it for {running}"
        );
    }
    let help = ask("srun", &["--help"])?;
    ensure!(
        help.output.iter().any(|line| line.contains("--fabric-check")),
        "srun does not load {path}; `srun -vv true` says why. {}",
        help.errors.join(" ")
    );
    Ok(format!("{path}, for Slurm {running}"))
}

fn check_program(entry: &Entry) -> Result<String> {
    let path = &entry.site()?.program;
    require_owned_by_root(path, WRITABLE_BY_OTHERS)?;
    let installed = ask(path, &["--version"])?.output.concat();
    let ours = env!("CARGO_PKG_VERSION");
    ensure!(
        installed.ends_with(&format!(" {ours}")),
        "{} is {installed}, and this is {ours}; run that one's selftest",
        path.display()
    );
    Ok(format!("{}, version {ours}", path.display()))
}

fn load_config(path: Option<&Path>) -> Result<Config> {
    require_readable_by_all(path.unwrap_or(Path::new(fabric_check_contract::DEFAULT_PATH)))?;
    trusted_config(path)
}

fn check_authentication(config: &Config) -> Result<String> {
    let seal = Seal::new(&config.warden)?;
    let opened = seal
        .seal(b"selftest")
        .and_then(|sealed| seal.open(&sealed))
        .context("start munged, or set warden.key_file")?;
    ensure!(opened == b"selftest", "a test message was changed by encoding and decoding it");
    Ok(if config.warden.key_file.is_some() { "by the key file" } else { "by MUNGE" }.into())
}

fn check_account(config: &Config) -> Result<String> {
    let name = &config.warden.account;
    let account = User::from_name(name)?
        .with_context(|| format!("there is no account `{name}`; add it with `useradd --system`"))?;
    ensure!(!account.uid.is_root(), "the account `{name}` is root; name one with no rights");
    for device in glob::glob("/dev/infiniband/uverbs*")?.flatten() {
        let metadata = fs::metadata(&device)?;
        let read_and_write = if metadata.gid() == account.gid.as_raw() { 0o060 } else { 0o006 };
        ensure!(
            metadata.mode() & read_and_write == read_and_write,
            "`{name}` cannot open {}; give it mode 0666 in udev's rules",
            device.display()
        );
    }
    Ok(name.clone())
}

fn check_state_folder() -> Result<String> {
    let folder = state_path::FOLDER;
    let metadata = fs::metadata(folder).with_context(|| format!("make the folder {folder}"))?;
    ensure!(
        metadata.uid() == 0 && metadata.mode() & 0o027 == 0o005,
        "{folder} must be root's, with mode 755"
    );
    nix::unistd::access(folder, nix::unistd::AccessFlags::W_OK)
        .with_context(|| format!("make {folder} writable"))?;
    Ok(folder.into())
}

/// Writing the comment that the node already has takes the same right as draining it.
fn check_right_to_drain(node: &str, config: &Config) -> Result<String> {
    let mut controller = admin::controller();
    controller.scontrol.path = config.warden.scontrol.clone().unwrap_or(controller.scontrol.path);
    let notes = controller
        .notes(node)
        .with_context(|| format!("give --node, if Slurm does not call this node {node}"))?;
    controller.set_comment(node, notes.comment())?;
    Ok(match config.drain.action {
        DrainAction::Drain => format!("root may drain {node}"),
        DrainAction::Annotate => format!("root may drain {node}, and the site annotates only"),
        DrainAction::Report => format!("root may drain {node}, and the site reports only"),
    })
}

/// The last run shows a cron job too, which systemd does not know of.
fn check_timer() -> Check {
    let last_run = schedule::time_since_last_tick().filter(|&age| age < MAX_TIMER_GAP);
    let last_run = last_run.map(|age| format!("`recheck --if-due` last ran {} min ago", age.as_secs() / 60));
    let (status, detail) = match (ask("systemctl", &["is-active", "--quiet", TIMER]).is_ok(), last_run) {
        (true, None) => (CheckStatus::Passed, format!("{TIMER} is active")),
        (true, Some(last_run)) => (CheckStatus::Passed, format!("{TIMER} is active; {last_run}")),
        (false, Some(last_run)) => (CheckStatus::Passed, format!("{last_run}, though {TIMER} is not active")),
        (false, None) => (
            CheckStatus::Off,
            format!("no drain of this node will undo itself; `systemctl enable --now {TIMER}`"),
        ),
    };
    Check { name: "timer", status, detail }
}

fn check_slurm_settings(settings: &Settings, config: &Config) -> Vec<Check> {
    let row = |status, detail| Check { name: "Slurm's settings", status, detail };
    let hindrances = site::hindrances(settings, config);
    if hindrances.is_empty() {
        return vec![row(CheckStatus::Passed, "none is known to hinder a check".into())];
    }
    hindrances.into_iter().map(|message| row(CheckStatus::Warning, message)).collect()
}

/// A host that only submits jobs, such as a login host, skips the checks that a compute node needs.
fn run_checks(node: &str, is_compute_node: bool) -> Vec<Check> {
    let (settings, entry) = match admin::settings() {
        Ok(settings) => {
            let entry = find_entry(&settings);
            (Some(settings), entry)
        }
        Err(error) => (None, Err(error)),
    };
    let config_path = entry.as_ref().ok().and_then(|entry| entry.site().ok()?.config);
    let config = load_config(config_path.as_deref()).map(|config| config.for_node(node));
    let with_entry = entry.as_ref().map_err(|_| Missing::Entry);
    let with_config = config.as_ref().map_err(|_| Missing::Configuration);
    let as_root = if nix::unistd::geteuid().is_root() { with_config } else { Err(Missing::Root) };

    let mut checks = vec![
        Check::new("plugstack entry", entry.as_ref().map(|entry| entry.file.display().to_string())),
        Check::run("plugin", with_entry, check_plugin),
        Check::run("program", with_entry, check_program),
        Check::new("configuration", config.as_ref().map(|_| "valid, and only root can change it".into())),
    ];
    if let (Some(settings), Ok(config)) = (&settings, &config) {
        checks.extend(check_slurm_settings(settings, config));
        if settings.contains_key("CliFilterPlugins") {
            checks.push(Check::run("cli_filter", with_entry, |_| site::check_cli_filter(node)));
        }
    }
    if is_compute_node {
        checks.extend([
            Check::run("exchange", with_config, site::check_exchange),
            Check::run("account", with_config, check_account),
            Check::run("authentication", as_root, check_authentication),
            Check::run("history", as_root, |_| check_state_folder()),
            Check::run("draining", as_root, |config| check_right_to_drain(node, config)),
            check_timer(),
        ]);
    }
    checks
}

pub fn main(arguments: &Arguments) -> ExitCode {
    let host = node_name();
    // If Slurm does not answer, the host is checked as a compute node, and those checks show the error.
    let slurm_name =
        arguments.node.clone().or_else(|| admin::node_on(&host).unwrap_or_else(|_| Some(host.clone())));
    let node = slurm_name.as_deref().unwrap_or(&host);
    let checks = run_checks(node, slurm_name.is_some());

    let any = |status| checks.iter().any(|check| check.status == status);
    let (summary, exit_status) = if any(CheckStatus::Failed) {
        ("is not set up", REFUSED)
    } else if any(CheckStatus::Skipped) {
        ("was not checked in full", INCONCLUSIVE)
    } else if slurm_name.is_none() {
        ("is set up to submit jobs. Slurm has no such node; if it is one, give --node", 0)
    } else {
        ("is set up", 0)
    };
    let rows = checks.into_iter().map(|check| [check.name.into(), check.status.to_string(), check.detail]);
    print(&format!("{}{node} {summary}\n", table(["CHECK", "RESULT", "DETAIL"], rows.collect())));
    exit_status.into()
}
