//! The man pages and shell completions, which `make install` has the program write from its own help.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::Cli;
use crate::sys::os::log::tell_user;

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as /usr/share.
    folder: PathBuf,
}

/// The generators would offer the hidden commands too.
fn for_people() -> Command {
    let all = Cli::command();
    let shown = all.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
    let about = all.get_about().cloned().unwrap_or_default();
    Command::new("fabric-check").version(env!("CARGO_PKG_VERSION")).about(about).subcommands(shown)
}

fn write_all(share: &Path) -> io::Result<()> {
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(for_people(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "fabric-check"),
        (Shell::Zsh, "zsh/site-functions", "_fabric-check"),
        (Shell::Fish, "fish/vendor_completions.d", "fabric-check.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut for_people(), "fabric-check", &mut script);
        fs::write(folder(place)?.join(name), script)?;
    }
    Ok(())
}

pub fn main(Arguments { folder }: &Arguments) -> ExitCode {
    let written = write_all(folder)
        .inspect_err(|error| tell_user([format!("cannot write under {}: {error}", folder.display())]));
    written.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
