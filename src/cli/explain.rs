//! `fabric-check explain`: a finding's entry in the manual.

use std::process::ExitCode;

use fabric_check_contract::catalogue::{self, Entry};

use crate::sys::output::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// A finding's code, such as rail-unreachable [default: list them all]
    #[arg(value_parser = catalogue::find)]
    code: Option<&'static Entry>,
}

pub fn main(arguments: &Arguments) -> ExitCode {
    let line = |entry: &Entry| format!("{:28}{}\n", entry.code, without_links(entry.meaning));
    print(&arguments.code.map_or_else(|| catalogue::entries().iter().map(line).collect(), describe));
    ExitCode::SUCCESS
}

fn describe(Entry { code, meaning, severity, owner, remedy, .. }: &Entry) -> String {
    let rows = [("meaning", meaning), ("severity", severity), ("owner", owner), ("remedy", remedy)];
    let rows = rows.map(|(head, text)| format!("  {head:10}{}\n", without_links(text)));
    format!("{code}\n{}", rows.concat())
}

/// Leaves the text of `[text](target)`.
fn without_links(markdown: &str) -> String {
    let link = markdown.split_once("](").and_then(|(before, after)| {
        let ((before, text), (_, after)) = (before.rsplit_once('[')?, after.split_once(')')?);
        Some(format!("{before}{text}{}", without_links(after)))
    });
    link.unwrap_or_else(|| markdown.into())
}
