//! What a step will run, and whether the application will see the same files and variables as the check.

use fabric_check_contract::handoff::LaterChange;
use serde::{Deserialize, Serialize};

use super::script_text::ScriptSigns;
use super::target::pyxis::Pyxis;
use crate::model::environment::Environment;

/// A field that is `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Application {
    /// The command and its arguments.
    pub command: Vec<String>,
    /// The working folder.
    pub folder: Option<String>,
    pub opaque_launch: Option<OpaqueLaunch>,
    /// The step's PMI, as `srun --mpi` names it.
    pub pmi: Option<String>,
    pub tasks: Option<u32>,
    pub nodes: Option<u32>,
    /// Each task sees only its own GPUs.
    pub binds_gpus: bool,
    /// The doctor runs as part of a step's check, beside the traffic test, and not as `fabric-check doctor`.
    pub in_step: bool,
    /// The doctor runs inside the job's container, whose libraries and device files no traffic test has used.
    pub in_container: bool,
    /// This is known once the command has been followed to a script.
    pub script: ScriptSigns,
    /// The container that pyxis will start, if nothing else hides the application.
    pub pyxis: Option<Pyxis>,
}

/// A way of starting the application that the doctor cannot see through. The text names it in messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OpaqueLaunch {
    /// The node's files say nothing about what will run, as with a container.
    HidesFiles(String),
    /// The variables may still change before the application starts.
    ChangesEnvironment(String),
}

/// A long option of srun.
struct LongOption {
    name: &'static str,
    /// The shortest form that srun takes.
    abbreviation: &'static str,
    /// srun reads these variables in place of the option.
    variables: &'static [&'static str],
}

const CONTAINER: LongOption =
    LongOption { name: "--container", abbreviation: "--conta", variables: &["SLURM_CONTAINER"] };
const OPTIONS_THAT_HIDE_FILES: [LongOption; 3] = [
    CONTAINER,
    LongOption { name: "--multi-prog", abbreviation: "--mu", variables: &[] },
    LongOption { name: "--bcast", abbreviation: "--bc", variables: &["SLURM_BCAST"] },
];
const EXPORT: LongOption = LongOption {
    name: "--export",
    abbreviation: "--exp",
    variables: &["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"],
};
const TASK_PROLOG: LongOption =
    LongOption { name: "--task-prolog", abbreviation: "--task-p", variables: &["SLURM_TASK_PROLOG"] };

/// These short options take no value, so another may follow them in the same argument, as in `-lD`.
const SHORT_FLAGS: &str = "EHlOQsuvXZ";

/// srun's own arguments, without the application's.
struct SrunOptions<'a> {
    arguments: &'a [String],
}

impl SrunOptions<'_> {
    /// Gives the last value of a long option.
    fn value(&self, abbreviation: &str) -> Option<&str> {
        let index = self.arguments.iter().rposition(|argument| argument.starts_with(abbreviation))?;
        let attached = self.arguments[index].split_once('=').map(|(_, value)| value);
        Some(attached.or(self.argument_after(index)).unwrap_or_default())
    }

    fn argument_after(&self, index: usize) -> Option<&str> {
        self.arguments.get(index + 1).map(String::as_str)
    }

    /// Gives the value of `--chdir` or `-D`.
    fn folder(&self) -> Option<&str> {
        let of_short_option = self.arguments.iter().enumerate().rev().find_map(|(index, argument)| {
            let letters =
                argument.strip_prefix('-')?.trim_start_matches(|letter| SHORT_FLAGS.contains(letter));
            let attached = letters.strip_prefix('D')?;
            if attached.is_empty() { self.argument_after(index) } else { Some(attached) }
        });
        self.value("--chd").or(of_short_option)
    }

    fn value_of<'a>(&'a self, option: &LongOption, job: &'a Environment) -> Option<&'a str> {
        self.value(option.abbreviation).or_else(|| option.variables.iter().find_map(|name| job.get(name)))
    }

    fn what_hides_the_command(&self, job: &Environment) -> Option<String> {
        if self.arguments.iter().any(|argument| argument == ":") || job.get("SLURM_HET_SIZE").is_some() {
            return Some("a heterogeneous step".into());
        }
        // pyxis's options start as Slurm's own `--container` does.
        let is_given = |option: &&LongOption| self.value_of(option, job).is_some();
        let mut options = OPTIONS_THAT_HIDE_FILES
            .iter()
            .filter(|option| option.name != CONTAINER.name || !has_container_plugin(job));
        options.find(is_given).map(|option| format!("a step with {}", option.name))
    }

    fn opaque_launch(&self, job: &Environment) -> Option<OpaqueLaunch> {
        let value_of = |option: &LongOption| self.value_of(option, job);
        if let Some(launch) = self.what_hides_the_command(job) {
            Some(OpaqueLaunch::HidesFiles(launch))
        } else if has_container_plugin(job) {
            Some(OpaqueLaunch::HidesFiles("a container".into()))
        } else if value_of(&EXPORT).is_some_and(|value| !value.eq_ignore_ascii_case("all")) {
            Some(OpaqueLaunch::ChangesEnvironment(EXPORT.name.into()))
        } else if value_of(&TASK_PROLOG).is_some() {
            Some(OpaqueLaunch::ChangesEnvironment(TASK_PROLOG.name.into()))
        } else if !options_of_other_plugins(job).is_empty() {
            Some(OpaqueLaunch::ChangesEnvironment("another plugin".into()))
        } else {
            None
        }
    }
}

/// Slurm passes the options of SPANK plugins, such as pyxis's, in variables.
fn options_of_other_plugins(job: &Environment) -> Vec<&str> {
    let options =
        job.names().filter_map(|name| name.split_once("_SLURM_SPANK_OPTION_")).map(|(_, option)| option);
    options.filter(|option| !option.starts_with("fabric_check_")).collect()
}

/// pyxis also takes its options from variables of its own.
fn has_container_plugin(job: &Environment) -> bool {
    let is_for_container =
        |option: &&str| ["container", "image", "uenv"].iter().any(|part| option.contains(part));
    options_of_other_plugins(job).iter().any(is_for_container)
        || ["PYXIS_CONTAINER_IMAGE", "PYXIS_CONTAINER_NAME"].iter().any(|name| job.get(name).is_some())
}

/// What may set a task's variables after this plugin has, going by the user's own options and variables.
pub fn later_change(srun_options: &[String], job: &Environment) -> LaterChange {
    let options = SrunOptions { arguments: srun_options };
    if has_container_plugin(job) || options.value_of(&CONTAINER, job).is_some() {
        LaterChange::Container
    } else if options.value_of(&TASK_PROLOG, job).is_some() || !options_of_other_plugins(job).is_empty() {
        LaterChange::Prolog
    } else {
        LaterChange::Nothing
    }
}

/// What the plugin has seen of the srun command.
pub struct SrunCommand<'a> {
    pub options: &'a [String],
    pub command: &'a [String],
    pub folder: &'a str,
    pub default_pmi: Option<&'a str>,
    pub tasks: Option<u32>,
    pub nodes: Option<u32>,
}

impl Application {
    pub fn of_step(srun: &SrunCommand<'_>, job: &Environment) -> Self {
        let options = SrunOptions { arguments: srun.options };
        let setting = |abbreviation, variable| options.value(abbreviation).or_else(|| job.get(variable));
        let folder = match options.folder().or(job.get("SLURM_REMOTE_CWD")).or(job.get("SLURM_WORKING_DIR")) {
            Some(folder) if folder.starts_with('/') => folder.into(),
            folder => format!("{}/{}", srun.folder, folder.unwrap_or_default()),
        };
        let binding = setting("--gpu-b", "SLURM_GPU_BIND").or(setting("--gpus-per-t", "SLURM_GPUS_PER_TASK"));
        let shares_gpus =
            setting("--gres-f", "SLURM_GRES_FLAGS").is_some_and(|flags| flags.contains("allow-task-sharing"));
        Self {
            command: srun.command.into(),
            folder: Some(folder),
            opaque_launch: options.opaque_launch(job),
            pmi: Some(setting("--mpi", "SLURM_MPI_TYPE").or(srun.default_pmi).unwrap_or("none").into()),
            tasks: srun.tasks,
            nodes: srun.nodes,
            binds_gpus: !shares_gpus && binding.is_some_and(|binding| !binding.contains("none")),
            in_step: true,
            in_container: false,
            script: ScriptSigns::default(),
            pyxis: Pyxis::of(job).filter(|_| options.what_hides_the_command(job).is_none()),
        }
    }

    /// A job's script chooses its programs and its variables only as it runs.
    pub fn of_job() -> Self {
        let opaque_launch = Some(OpaqueLaunch::HidesFiles("a job's script".into()));
        Self { opaque_launch, in_step: true, ..Self::default() }
    }

    /// Describes the command of `fabric-check doctor`, which may itself be a task of a step.
    pub fn of_command(command: Vec<String>, job: &Environment) -> Self {
        let number = |names: [&str; 2]| names.iter().find_map(|name| job.get(name)?.parse().ok());
        let is_srun_task =
            job.get("SLURM_STEP_NUM_TASKS").is_some() && job.get("OMPI_COMM_WORLD_RANK").is_none();
        let pmi = if job.get("PMIX_RANK").is_some() {
            Some("pmix")
        } else if job.get("PMI_FD").is_some() {
            Some("pmi2")
        } else {
            job.get("SLURM_MPI_TYPE").or(is_srun_task.then_some("none"))
        };
        Self {
            command,
            pmi: pmi.map(String::from),
            tasks: number(["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]),
            nodes: number(["SLURM_STEP_NUM_NODES", "SLURM_JOB_NUM_NODES"]),
            ..Self::default()
        }
    }

    /// Whether a traffic test has the same libraries, device files and settings as the application will.
    pub fn is_like_traffic_test(&self) -> bool {
        self.in_step && !self.in_container
    }

    pub fn hides_files(&self) -> bool {
        matches!(self.opaque_launch, Some(OpaqueLaunch::HidesFiles(_)))
    }

    /// On one node a job needs no network.
    pub fn spans_nodes(&self) -> bool {
        self.nodes != Some(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(options: &str, variable: &str) -> Application {
        let options: Vec<_> = options.split_whitespace().map(String::from).collect();
        let job =
            variable.split_once('=').map(|(name, value)| (name.into(), value.into())).into_iter().collect();
        let srun = SrunCommand {
            options: &options,
            command: &[],
            folder: "/home",
            default_pmi: Some("pmi2"),
            tasks: None,
            nodes: None,
        };
        Application::of_step(&srun, &job)
    }

    #[test]
    fn whatever_can_change_the_application_makes_the_launch_opaque() {
        for (options, variable, expected) in [
            (
                "-N2 --exclusive --export=ALL --contiguous",
                "_SLURM_SPANK_OPTION_fabric_check_fabric_check=",
                "None",
            ),
            ("--export ALL,LD_LIBRARY_PATH=/x", "", "Some(ChangesEnvironment"),
            ("--expo=NONE", "", "Some(ChangesEnvironment"),
            ("", "SLURM_EXPORT_ENV=NONE", "Some(ChangesEnvironment"),
            ("--task-prolog=x", "", "Some(ChangesEnvironment"),
            ("", "SLURM_SPANK__SLURM_SPANK_OPTION_tmp_size=1", "Some(ChangesEnvironment"),
            ("--export=NONE", "_SLURM_SPANK_OPTION_pyxis_container_image=x", "Some(Hides"),
            ("--container-image=x", "", "Some(Hides"),
            ("", "PYXIS_CONTAINER_IMAGE=x", "Some(Hides"),
            ("--multi-prog", "", "Some(Hides"),
            ("-N1 a : -N2", "", "Some(Hides"),
        ] {
            assert!(
                format!("{:?}", step(options, variable).opaque_launch).starts_with(expected),
                "{options} {variable}"
            );
        }
    }

    #[test]
    fn an_option_outranks_a_variable_and_that_the_default() {
        let pmi = |options, variable| step(options, variable).pmi.unwrap();
        let variable = "SLURM_MPI_TYPE=none";
        assert_eq!([pmi("", ""), pmi("", variable), pmi("--mpi pmix", variable)], ["pmi2", "none", "pmix"]);
        let folders =
            ["-pDGX -JD x", "-lD run", "-D/x", "--chdir=/x"].map(|options| step(options, "").folder.unwrap());
        assert_eq!(folders, ["/home/", "/home/run", "/x", "/x"]);
        let binds = ["--gpus-per-task=1", "--gpus-per-task=1 --gpu-bind=none", "--gpus-per-node=2"];
        assert_eq!(binds.map(|options| step(options, "").binds_gpus), [true, false, false]);
    }
}
