//! What a step will run, and how far the probes' environment stands for the application's.

use serde::{Deserialize, Serialize};

use crate::model::environment::Environment;

/// `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Application {
    pub command: Option<String>,
    /// Where it starts.
    pub folder: Option<String>,
    pub opaque_launch: Option<OpaqueLaunch>,
    /// As `srun --mpi` names it.
    pub pmi: Option<String>,
    pub tasks: Option<u32>,
    pub nodes: Option<u32>,
    /// Each task sees only its own GPUs.
    pub binds_gpus: bool,
    /// It is about to start, beside a traffic test.
    pub in_step: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OpaqueLaunch {
    /// The node's files say nothing about what will run.
    Hides(String),
    /// The environment may still change.
    Blurs(String),
}

/// Each option with the shortest form that srun takes, the variables that stand for it, and whether it hides all.
const VEILS: [(&str, &str, &[&str], bool); 5] = [
    ("--container", "--conta", &["SLURM_CONTAINER"], true),
    ("--multi-prog", "--mu", &[], true),
    ("--bcast", "--bc", &["SLURM_BCAST"], true),
    ("--export", "--exp", &["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"], false),
    ("--task-prolog", "--task-p", &["SLURM_TASK_PROLOG"], false),
];

/// The short options that take no value, and so may stand before another.
const PLAIN_SWITCHES: &str = "EHlOQsuvXZ";

/// srun's options, without the application's own words.
struct Options<'a>(&'a [String]);

impl Options<'_> {
    /// The last value of a long option.
    fn value(&self, shortest: &str) -> Option<&str> {
        let at = self.0.iter().rposition(|word| word.starts_with(shortest))?;
        Some(
            self.0[at]
                .split_once('=')
                .map(|it| it.1)
                .or(self.0.get(at + 1).map(String::as_str))
                .unwrap_or_default(),
        )
    }

    fn folder(&self) -> Option<&str> {
        let short = self.0.iter().enumerate().rev().find_map(|(at, word)| {
            let rest = word
                .strip_prefix('-')?
                .trim_start_matches(|letter| PLAIN_SWITCHES.contains(letter))
                .strip_prefix('D')?;
            if rest.is_empty() { self.0.get(at + 1).map(String::as_str) } else { Some(rest) }
        });
        self.value("--chd").or(short)
    }

    fn opaque_launch(&self, job: &Environment) -> Option<OpaqueLaunch> {
        // Slurm passes the options of SPANK plugins, such as pyxis's, in variables.
        let of_plugins = job.names().filter_map(|name| Some(name.split_once("_SLURM_SPANK_OPTION_")?.1));
        let foreign: Vec<_> = of_plugins.filter(|name| !name.starts_with("fabric_check_")).collect();
        if self.0.iter().any(|word| word == ":") || job.get("SLURM_HET_SIZE").is_some() {
            return Some(OpaqueLaunch::Hides("a heterogeneous step".into()));
        } else if foreign.iter().any(|name| ["container", "image", "uenv"].iter().any(|it| name.contains(it)))
        {
            return Some(OpaqueLaunch::Hides("a container".into()));
        }
        let given = VEILS.iter().find(|(_, shortest, variables, _)| {
            let value = self.value(shortest).or_else(|| variables.iter().find_map(|name| job.get(name)));
            value.is_some_and(|value| *shortest != "--exp" || !value.eq_ignore_ascii_case("all"))
        });
        match given {
            Some((option, .., true)) => Some(OpaqueLaunch::Hides(format!("a step with {option}"))),
            Some((option, ..)) => Some(OpaqueLaunch::Blurs((*option).into())),
            None => (!foreign.is_empty()).then(|| OpaqueLaunch::Blurs("another plugin".into())),
        }
    }
}

/// What the plugin has seen in srun.
pub struct SrunCommand<'a> {
    pub options: &'a [String],
    pub command: Option<&'a str>,
    pub folder: &'a str,
    pub default_pmi: Option<&'a str>,
    pub tasks: Option<u32>,
    pub nodes: Option<u32>,
}

impl Application {
    pub fn of_step(srun: &SrunCommand<'_>, job: &Environment) -> Self {
        let options = Options(srun.options);
        let given = |shortest, variable| options.value(shortest).or_else(|| job.get(variable));
        let folder = match options.folder().or(job.get("SLURM_REMOTE_CWD")).or(job.get("SLURM_WORKING_DIR")) {
            Some(folder) if folder.starts_with('/') => folder.into(),
            folder => format!("{}/{}", srun.folder, folder.unwrap_or_default()),
        };
        let binding = given("--gpu-b", "SLURM_GPU_BIND").or(given("--gpus-per-t", "SLURM_GPUS_PER_TASK"));
        let shares =
            given("--gres-f", "SLURM_GRES_FLAGS").is_some_and(|it| it.contains("allow-task-sharing"));
        Self {
            command: srun.command.map(String::from),
            folder: Some(folder),
            opaque_launch: options.opaque_launch(job),
            pmi: Some(given("--mpi", "SLURM_MPI_TYPE").or(srun.default_pmi).unwrap_or("none").into()),
            tasks: srun.tasks,
            nodes: srun.nodes,
            binds_gpus: !shares && binding.is_some_and(|binding| !binding.contains("none")),
            in_step: true,
        }
    }

    /// For `fabric-check doctor`, which may itself be a task of a step.
    pub fn of_command(command: Option<String>, job: &Environment) -> Self {
        let number = |names: [&str; 2]| names.iter().find_map(|name| job.get(name)?.parse().ok());
        let is_task = job.get("SLURM_STEP_NUM_TASKS").is_some() && job.get("OMPI_COMM_WORLD_RANK").is_none();
        let pmi = match () {
            _ if job.get("PMIX_RANK").is_some() => Some("pmix"),
            _ if job.get("PMI_FD").is_some() => Some("pmi2"),
            _ => job.get("SLURM_MPI_TYPE").or(is_task.then_some("none")),
        };
        Self {
            command,
            pmi: pmi.map(String::from),
            tasks: number(["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]),
            nodes: number(["SLURM_STEP_NUM_NODES", "SLURM_JOB_NUM_NODES"]),
            ..Self::default()
        }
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
            command: None,
            folder: "/home",
            default_pmi: Some("pmi2"),
            tasks: None,
            nodes: None,
        };
        Application::of_step(&srun, &job)
    }

    #[test]
    fn whatever_can_change_the_application_veils_it() {
        for (options, variable, expected) in [
            (
                "-N2 --exclusive --export=ALL --contiguous",
                "_SLURM_SPANK_OPTION_fabric_check_fabric_check=",
                "None",
            ),
            ("--export ALL,LD_LIBRARY_PATH=/x", "", "Some(Blurs"),
            ("--expo=NONE", "", "Some(Blurs"),
            ("", "SLURM_EXPORT_ENV=NONE", "Some(Blurs"),
            ("--task-prolog=x", "", "Some(Blurs"),
            ("", "SLURM_SPANK__SLURM_SPANK_OPTION_tmp_size=1", "Some(Blurs"),
            ("--export=NONE", "_SLURM_SPANK_OPTION_pyxis_container_image=x", "Some(Hides"),
            ("--container-image=x", "", "Some(Hides"),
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
