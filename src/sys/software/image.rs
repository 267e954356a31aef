//! Runs the doctor inside a job's container, from this program's own files.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use fabric_check_contract::command::Launch;
use fabric_check_contract::settings::change_variables;
use fabric_check_core::doctor::Diagnosis;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::doctor::target::container::{Container, apptainer_command};
use fabric_check_core::doctor::target::paths::Mount;
use fabric_check_core::doctor::target::pyxis::Pyxis;
use fabric_check_core::doctor::trace::{Trace, file_name};
use fabric_check_core::model::environment::Environment;
use fabric_check_core::wording::shortened;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use super::child::{as_launched, tagged_answer};
use crate::sys::node;
use crate::sys::os::clock::time_left;
use crate::sys::os::memory::Cgroups;
use crate::sys::os::process::capture;

const PROGRAM: &str = "fabric-check";
const REQUEST: &str = "request.json";
/// A container's runtime, its FUSE servers and the doctor together need less than this.
const ROOM_FOR_A_CONTAINER: u64 = 256 << 20;
const MAX_ERROR_CHARS: usize = 160;
/// An image's C library may be older than this program's. The program then brings its own, and its loader.
const START_DOCTOR: &str = r#""$1/fabric-check" examine-image "$1/request.json" ||
    "$1/$2" --library-path "$1" "$1/fabric-check" examine-image "$1/request.json""#;
/// enroot's start-up script reads `/etc/rc.local` before it runs the image's entry point.
const SKIP_ENTRY_POINT: &str = "exec \"$@\"\n";

/// What the doctor inside is told. The paths are those that it sees.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub application: Application,
    pub node: String,
    pub root: PathBuf,
    pub config_file: Option<PathBuf>,
    pub own_program: PathBuf,
    pub has_gpus: bool,
    pub timeout: Duration,
    /// pyxis adds the job's variables to the image's: these first, and the others only where the image has none.
    pub variables_above_image: Vec<(String, String)>,
    pub variables_below_image: Vec<(String, String)>,
}

/// The doctor outside, and what it knows.
pub struct Outside<'a> {
    pub application: &'a Application,
    pub launch: &'a Launch,
    pub job: &'a Environment,
    pub node: &'a str,
    pub root: &'a Path,
    pub config_file: Option<&'a Path>,
    pub has_gpus: bool,
    pub deadline: Instant,
}

/// The files that the doctor takes into the container.
struct OwnFiles {
    folder: &'static str,
    mounts: Vec<Mount>,
    /// These last until the container has ended.
    temporary_files: Vec<NamedTempFile>,
}

impl OwnFiles {
    fn add(&mut self, source: &Path, name: &str) -> Result<PathBuf> {
        let source = fs::canonicalize(source)?.to_string_lossy().into_owned();
        let target = Path::new(self.folder).join(name);
        self.mounts.push(Mount { source, target: target.to_string_lossy().into_owned() });
        Ok(target)
    }

    fn add_text(&mut self, text: &str, name: &str) -> Result<()> {
        let mut file = NamedTempFile::new()?;
        file.write_all(text.as_bytes())?;
        self.add(file.path(), name)?;
        self.temporary_files.push(file);
        Ok(())
    }

    /// Adds the libraries of this program, and gives the name of its loader.
    fn add_own_libraries(&mut self, deadline: Instant) -> Result<String> {
        let mut listing = Command::new("/proc/self/exe");
        let trace =
            Trace::parse(&capture(listing.env_clear().env("LD_TRACE_LOADED_OBJECTS", "1"), deadline)?.lines);
        for library in &trace.loaded {
            self.add(Path::new(&library.path), &library.name)?;
        }
        let loader =
            trace.loaded.iter().map(|library| file_name(&library.name)).find(|name| name.starts_with("ld"));
        Ok(loader.context("this program's loader is not known")?.into())
    }
}

/// The error says why the container was not inspected.
pub fn diagnose(container: &Container, outside: &Outside<'_>) -> Result<Diagnosis> {
    let Outside { application, launch, job, deadline, .. } = *outside;
    Cgroups::of_this_process().require_room(ROOM_FOR_A_CONTAINER)?;
    let mut own_files =
        OwnFiles { folder: container.folder_for_doctor(), mounts: Vec::new(), temporary_files: Vec::new() };
    let loader = own_files.add_own_libraries(deadline)?;
    let config_file = outside
        .config_file
        .or(Some(Path::new(fabric_check_contract::DEFAULT_PATH)).filter(|path| path.exists()));
    let (variables_above_image, variables_below_image) = match container {
        Container::Pyxis(pyxis, _) => {
            node::variables().partition(|(name, _)| pyxis.kept_variables.contains(name))
        }
        Container::Apptainer(_) => Default::default(),
    };
    let request = Request {
        application: container.inner_application(application),
        node: outside.node.into(),
        root: if outside.root == Path::new("/") {
            "/".into()
        } else {
            own_files.add(outside.root, "root")?
        },
        config_file: config_file.map(|file| own_files.add(file, "fabric-check.toml")).transpose()?,
        own_program: own_files.add(&env::current_exe()?, PROGRAM)?,
        has_gpus: outside.has_gpus,
        // The container has to start and to end in that time too.
        timeout: time_left(deadline) * 2 / 3,
        variables_above_image,
        variables_below_image,
    };
    own_files.add_text(&serde_json::to_string(&request)?, REQUEST)?;

    // Where Apptainer cannot mount an image it unpacks it, and leaves the files behind if it is killed.
    let unpacked = job.get("APPTAINER_TMPDIR").map_or_else(TempDir::new, TempDir::new_in)?;
    let mut command = match container {
        Container::Apptainer(apptainer) => {
            let words =
                apptainer_command(apptainer, job, &own_files.mounts).map_err(|reason| anyhow!(reason))?;
            let mut command = command_of(&words, launch);
            command.env("APPTAINER_TMPDIR", unpacked.path()).env("SINGULARITY_TMPDIR", unpacked.path());
            command
        }
        Container::Pyxis(pyxis, _) => {
            own_files.add_text(SKIP_ENTRY_POINT, "/etc/rc.local")?;
            enroot_start(pyxis, &own_files.mounts, outside)?
        }
    };
    command.args(["/bin/sh", "-c", START_DOCTOR, "sh", own_files.folder, &loader]);
    let runtime = command.get_program().to_string_lossy().into_owned();
    let captured = capture(&mut command, deadline).with_context(|| format!("{runtime} cannot be run"))?;
    match (tagged_answer(&captured.lines), captured.status) {
        (Some(diagnosis), _) => Ok(diagnosis),
        (None, None) => bail!("it did not answer in time"),
        (None, Some(status)) => {
            let last_line = captured.lines.iter().rfind(|line| !line.trim().is_empty());
            bail!(
                "it did not start: {}",
                last_line.map_or(status.to_string(), |line| shortened(line, MAX_ERROR_CHARS))
            )
        }
    }
}

fn command_of(words: &[String], launch: &Launch) -> Command {
    let mut command = as_launched(&words[0], launch);
    command.args(&words[1..]);
    command
}

fn enroot_start(pyxis: &Pyxis, mounts: &[Mount], outside: &Outside<'_>) -> Result<Command> {
    let enroot = |words: &[String]| {
        let mut command = command_of(words, outside.launch);
        change_variables(&mut command, pyxis.enroot_variables());
        command
    };
    let existing = match pyxis.name {
        Some(_) => {
            capture(&mut enroot(&["enroot".into(), "list".into()]), outside.deadline)
                .context("enroot cannot be run")?
                .lines
        }
        None => Vec::new(),
    };
    let root = pyxis
        .root(outside.job.get("SLURM_JOB_ID").unwrap_or_default(), &existing)
        .map_err(|reason| anyhow!(reason))?;
    Ok(enroot(&pyxis.start_command(&root, mounts)))
}
