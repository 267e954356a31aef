//! What a job's command comes to in the end: a program, a Python environment or a container.

pub mod container;
pub mod follow;
mod packages;
pub mod paths;
pub mod python;
pub mod pyxis;
mod script;

use fabric_check_contract::command::Launch;

use self::container::Container;
use self::paths::absolute;
use self::python::PythonJob;
use super::application::{Application, OpaqueLaunch};
use super::software::{Damage, TracedProgram};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// There is no command, or the node's files say nothing about it.
    Unknown,
    /// The text says why the command cannot be run.
    Absent(String),
    Damaged(String, Damage),
    /// Nothing shows what it loads. The text says why, as in "train.sh is a script".
    Opaque(String),
    Program {
        program: TracedProgram,
        /// A program that a later word names, which this one may exist only to start.
        may_start: Option<String>,
    },
    Python(PythonJob),
    Container(Container),
}

/// A command that has been followed to its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Followed {
    /// The application as its launchers leave it. Its folder is known, and absolute.
    pub application: Application,
    pub launch: Launch,
    pub target: Target,
}

impl Followed {
    /// For a container that the doctor cannot enter, and which the node's own libraries say nothing about.
    pub fn in_unseen_container(mut self, reason: Option<&str>) -> Self {
        let container = reason.map_or("a container".into(), |reason| format!("a container ({reason})"));
        self.application.opaque_launch = Some(OpaqueLaunch::HidesFiles(container));
        Self { target: Target::Unknown, ..self }
    }

    /// The files whose replacement can change what the doctor finds.
    pub fn deciding_files(&self) -> Vec<String> {
        match &self.target {
            Target::Program { program, .. } => vec![program.path.clone()],
            Target::Python(python) => [&python.libraries[..], &python.wheel_libraries].concat(),
            Target::Container(container) => {
                let folder = self.launch.folder.as_deref().unwrap_or_default();
                container.files().into_iter().map(|file| absolute(folder, file)).collect()
            }
            Target::Unknown | Target::Absent(_) | Target::Damaged(..) | Target::Opaque(_) => Vec::new(),
        }
    }
}
