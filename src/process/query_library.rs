//! The process in which the doctor loads one library.

use std::path::PathBuf;

use fabric_check_core::doctor::software::Question;

use crate::sys::output::print;
use crate::sys::software;

#[derive(clap::Args)]
pub struct Arguments {
    library: PathBuf,
    #[arg(value_parser = |text: &str| serde_json::from_str::<Question>(text))]
    question: Question,
}

pub fn main(Arguments { library, question }: &Arguments) -> ! {
    print(&software::query_library(library, question));
    software::exit_without_handlers()
}
