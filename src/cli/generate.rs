//! The hidden command with which `make install` writes the man pages and the shell completions.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use clap::Command;
use clap_complete::Shell;

use super::man_pages;
use crate::sys::os::log::tell_user;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to write under, such as /usr/share
    folder: PathBuf,
}

pub fn main(Arguments { folder }: &Arguments, program: &Command) -> ExitCode {
    if let Err(error) = write_all(folder, &without_hidden_commands(program)) {
        tell_user([format!("cannot write under {}: {error}", folder.display())]);
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// clap_complete would offer the hidden commands too.
fn without_hidden_commands(program: &Command) -> Command {
    let visible = program.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let about = program.get_about().cloned().unwrap_or_default();
    Command::new("fabric-check").version(env!("CARGO_PKG_VERSION")).about(about).subcommands(visible)
}

fn write_all(share: &Path, program: &Command) -> io::Result<()> {
    let create_folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let commands_folder = create_folder("man/man1")?;
    clap_mangen::generate_to(program.clone(), &commands_folder)?;
    // This replaces the page that clap_mangen has just made from the help alone.
    fs::write(commands_folder.join("fabric-check.1"), man_pages::program_page(program))?;
    fs::write(create_folder("man/man5")?.join("fabric-check.toml.5"), man_pages::configuration_page())?;
    for (shell, folder, name) in [
        (Shell::Bash, "bash-completion/completions", "fabric-check"),
        (Shell::Zsh, "zsh/site-functions", "_fabric-check"),
        (Shell::Fish, "fish/vendor_completions.d", "fabric-check.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut program.clone(), "fabric-check", &mut script);
        fs::write(create_folder(folder)?.join(name), script)?;
    }
    Ok(())
}
