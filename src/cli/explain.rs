//! `fabric-check explain`: what a finding or a drain reason means.

use std::process::ExitCode;

use fabric_check_contract::catalogue::{self, Subject};

use super::output::BAD_USAGE;
use crate::sys::os::log::tell_user;
use crate::sys::output::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// A finding's code, such as rail-unreachable; or a drain reason from `sinfo -R`, such as FC:rail1 link down,
    /// or just its cause [default: list them all]
    #[arg(value_name = "CODE_OR_REASON", trailing_var_arg = true)]
    words: Vec<String>,
}

pub fn main(Arguments { words }: &Arguments) -> ExitCode {
    if words.is_empty() {
        print(&catalogue::list_topics());
        return ExitCode::SUCCESS;
    }
    match Subject::find(&words.join(" ")) {
        Ok(topic) => {
            print(&catalogue::explain(topic));
            ExitCode::SUCCESS
        }
        Err(error) => {
            tell_user([error.to_string()]);
            BAD_USAGE.into()
        }
    }
}
