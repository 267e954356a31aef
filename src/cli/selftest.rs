//! `fabric-check selftest`: whether this node is set up. It sends no traffic, and starts no job.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Error, Result, bail, ensure};
use fabric_check_contract::config::{Config, DrainAction, ExchangeChoice};
use fabric_check_contract::handoff::REFUSED;
use fabric_check_core::warden::drainer::Controller;
use nix::unistd::User;

use super::output::{INCONCLUSIVE, table};
use crate::sys::exchange::try_to_load_pmix;
use crate::sys::node::identity::node_name;
use crate::sys::node::state;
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

fn slurm_release() -> Result<String> {
    let said = ask("srun", &["--version"])
        .context("install Slurm's commands, and put them on the PATH")?
        .output
        .concat();
    Ok(said.rsplit(' ').next().unwrap_or_default().split('.').take(2).collect::<Vec<_>>().join("."))
}

fn find_entry() -> Result<Entry> {
    let entry = plugstack::find(&admin::settings()?)?;
    entry.site()?;
    ensure!(
        entry.is_optional,
        "it is `required` in {}, which stops every job once Slurm is upgraded; make it `optional`",
        entry.file.display()
    );
    Ok(entry)
}

fn plugin(entry: &Entry) -> Result<String> {
    let (path, running) = (entry.plugin.display(), slurm_release()?);
    // Slurm looks for a bare name in its PluginDir.
    if entry.plugin.is_absolute() {
        require_owned_by_root(&entry.plugin, 0o022).context("slurmstepd runs it as root")?;
        let built =
            plugstack::release_of(&fs::read(&entry.plugin).with_context(|| format!("cannot read {path}"))?);
        let built =
            built.with_context(|| format!("{path} is no Slurm plugin; install fabric-check again"))?;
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

fn program(entry: &Entry) -> Result<String> {
    let path = &entry.site()?.program;
    require_owned_by_root(path, 0o022)?;
    let (theirs, ours) = (ask(path, &["--version"])?.output.concat(), env!("CARGO_PKG_VERSION"));
    ensure!(
        theirs.ends_with(&format!(" {ours}")),
        "{} is {theirs}, and this is {ours}; run that one's selftest",
        path.display()
    );
    Ok(format!("{}, version {ours}", path.display()))
}

fn configuration(named: Option<&Path>) -> Result<Config> {
    require_readable_by_all(named.unwrap_or(Path::new(fabric_check_contract::DEFAULT_PATH)))?;
    trusted_config(named)
}

fn exchange(config: &Config) -> Result<String> {
    let listed = ask("srun", &["--mpi=list"])?;
    let has_pmix = listed.output.iter().chain(&listed.errors).any(|line| line.contains("pmix"));
    match config.exchange {
        ExchangeChoice::Pmi2 => Ok("PMI-2, as configured".into()),
        _ if has_pmix => try_to_load_pmix().map(|()| "PMIx".into()),
        ExchangeChoice::Pmix => bail!("Slurm has no PMIx plugin; set exchange = \"auto\""),
        ExchangeChoice::Auto => Ok("PMI-2, since Slurm has no PMIx plugin".into()),
    }
}

fn sealing(config: &Config) -> Result<String> {
    let seal = Seal::new(&config.warden)?;
    let opened = seal
        .seal(b"selftest")
        .and_then(|it| seal.open(&it))
        .context("start munged, or set warden.key_file")?;
    ensure!(opened == b"selftest", "a message does not survive its seal");
    Ok(if config.warden.key_file.is_some() { "by the key file" } else { "by MUNGE" }.into())
}

fn account(config: &Config) -> Result<String> {
    let name = &config.warden.account;
    let account = User::from_name(name)?
        .with_context(|| format!("there is no account `{name}`; add it with `useradd --system`"))?;
    ensure!(!account.uid.is_root(), "the account `{name}` is root; name one with no rights");
    for device in glob::glob("/dev/infiniband/uverbs*")?.flatten() {
        let found = fs::metadata(&device)?;
        let rights = if found.gid() == account.gid.as_raw() { found.mode() >> 3 } else { found.mode() };
        ensure!(
            rights & 6 == 6,
            "`{name}` cannot open {}; give it mode 0666 in udev's rules",
            device.display()
        );
    }
    Ok(name.clone())
}

fn state_folder() -> Result<String> {
    let folder = state::FOLDER;
    let found = fs::metadata(folder).with_context(|| format!("make the folder {folder}"))?;
    ensure!(found.uid() == 0 && found.mode() & 0o027 == 0o005, "{folder} must be root's, with mode 755");
    nix::unistd::access(folder, nix::unistd::AccessFlags::W_OK)
        .with_context(|| format!("make {folder} writable"))?;
    Ok(folder.into())
}

/// Writing the comment that the node already has takes the same right as draining it.
fn right_to_drain(node: &str, config: &Config) -> Result<String> {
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

pub fn main(arguments: &Arguments) -> ExitCode {
    let host = node_name();
    // If Slurm cannot say, the checks of a node say why.
    let name =
        arguments.node.clone().or_else(|| admin::node_on(&host).unwrap_or_else(|_| Some(host.clone())));
    let (node, entry) = (name.as_deref().unwrap_or(&host), find_entry());
    let named = entry.as_ref().ok().and_then(|it| it.site().ok()?.config);
    let config = configuration(named.as_deref()).map(|it| it.for_node(node));
    let (found, read) = (
        entry.as_ref().map_err(|_| "it needs the entry"),
        config.as_ref().map_err(|_| "it needs the configuration"),
    );
    let as_root = if nix::unistd::geteuid().is_root() { read } else { Err("it needs root") };
    let told = |error: &Error| Error::msg(format!("{error:#}"));
    let mut checks: Vec<(&str, Result<Result<String>, &str>)> = vec![
        ("plugstack entry", Ok(entry.as_ref().map(|it| it.file.display().to_string()).map_err(told))),
        ("plugin", found.map(plugin)),
        ("program", found.map(program)),
        (
            "configuration",
            Ok(config.as_ref().map(|_| "valid, and only root can change it".into()).map_err(told)),
        ),
    ];
    if name.is_some() {
        checks.extend([
            ("exchange", read.map(exchange)),
            ("account", read.map(account)),
            ("sealing", as_root.map(sealing)),
            ("history", as_root.map(|_| state_folder())),
            ("draining", as_root.map(|config| right_to_drain(node, config))),
        ]);
    }
    let row = |(what, result): (&str, Result<Result<String>, &str>)| match result {
        Ok(Ok(detail)) => [what.into(), "ok".into(), detail],
        Ok(Err(error)) => [what.into(), "FAILED".into(), format!("{error:#}")],
        Err(why) => [what.into(), "skipped".into(), why.to_owned()],
    };
    let rows: Vec<_> = checks.into_iter().map(row).collect();
    let any = |result| rows.iter().any(|row| row[1] == result);
    let (summary, status) = match (any("FAILED"), any("skipped")) {
        (true, _) => ("is not set up", REFUSED),
        (false, true) => ("was not checked in full", INCONCLUSIVE),
        _ if name.is_none() => {
            ("is set up to submit jobs. Slurm has no such node; if it is one, give --node", 0)
        }
        (false, false) => ("is set up", 0),
    };
    print(&format!("{}{node} {summary}\n", table(["CHECK", "RESULT", "DETAIL"], rows)));
    status.into()
}
