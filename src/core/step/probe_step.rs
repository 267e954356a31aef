//! The options and environment of the srun that starts the probes, and what its error messages mean.

use fabric_check_contract::config::FenceChoice;
use fabric_check_contract::handoff::{INCONCLUSIVE, LOOK_ONLY, NOTE_PREFIX, PROBE_OPTION, REFUSED};

use super::job::StepComponent;
use super::job_note::JobNote;

/// With fewer nodes, the ring's hops add up to a few milliseconds.
const MIN_NODES_FOR_TREE: usize = 64;

/// These variables say how to reach the cluster, or tune PMIx, so the probes' srun needs them.
const INHERITED_PREFIXES: [&str; 8] = [
    "SLURM_CONF",
    "SLURM_JWT",
    "SLURM_SACK_",
    "SLURM_WORKING_CLUSTER",
    "SLURM_PMIX_DIRECT_CONN",
    "SLURM_PMIX_SAMEARCH",
    "SLURM_PMIX_TMPDIR",
    "PMIX_MCA_",
];

/// These variables describe the user's step, and srun would take them as options for the probes' step.
const STEP_PREFIXES: [&str; 6] = ["SLURM", "_SLURM", "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL"];

/// These variables are the user's default options for Slurm's commands. pyxis's would start the probes in a container.
const OPTION_PREFIXES: [&str; 7] =
    ["SRUN_", "SALLOC_", "SCANCEL_", "SCONTROL_", "SINFO_", "SQUEUE_", "PYXIS_"];

/// Whether a Slurm command that we run gets this variable of the user's environment.
pub fn inherits(variable: &str) -> bool {
    let is_in = |prefixes: &[&str]| prefixes.iter().any(|prefix| variable.starts_with(prefix));
    is_in(&INHERITED_PREFIXES) || !(is_in(&STEP_PREFIXES) || is_in(&OPTION_PREFIXES))
}

/// Slurm's name for the way that the probes find each other.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Pmi {
    Pmix,
    Pmi2,
}

/// What one of the check's own steps is for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Probes(Pmi),
    /// The step only looks at its nodes, and so needs no exchange and no wardens.
    Look,
    Note(&'a JobNote),
}

/// The options that the check does without, because the site has refused a step that had them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Concessions {
    /// A `cli_filter` may forbid `--mem=0`.
    default_memory: bool,
    /// Only `select/cons_tres` takes a request for GPUs by the socket, and a job of whole nodes may have no GPUs. A step
    /// that names no GRES inherits its job's request.
    inherited_gres: bool,
}

impl Concessions {
    /// What else to do without, going by the errors of a step that did not start.
    pub fn after(self, errors: &[String]) -> Option<Self> {
        let mentions = |text| errors.iter().any(|line| line.contains("error") && line.contains(text));
        let next = Self {
            default_memory: self.default_memory || errors.iter().any(|line| is_from_cli_filter(line)),
            inherited_gres: self.inherited_gres
                || mentions("GRES option unsupported")
                || mentions("Invalid generic resource"),
        };
        (next != self).then_some(next)
    }
}

/// Where one of the check's own steps runs.
#[derive(Clone)]
pub struct Placement {
    /// The id of the job, or of the first component of a heterogeneous one.
    pub job: u32,
    pub components: Vec<StepComponent>,
    pub concessions: Concessions,
}

impl Placement {
    pub fn was_denied_gpus(&self) -> bool {
        self.concessions.inherited_gres && self.components.iter().any(|component| component.gres.has_gpus())
    }
}

/// The step has what the user's step has, and nothing that would change where it runs or where its output goes.
///
/// `propagated_memlock` is `SLURM_RLIMIT_MEMLOCK`. The user's srun sets that if it passes its limit on, and
/// puts a `U` in front if the user asked for that with --propagate.
pub fn options(
    &Placement { job, concessions, .. }: &Placement,
    component: &StepComponent,
    purpose: Purpose<'_>,
    propagated_memlock: Option<&str>,
) -> Vec<String> {
    let StepComponent { node_list, nodes, het_group, gres, network } = component;
    let (name, mpi, kind) = match purpose {
        Purpose::Probes(pmi) => ("fabric-check".into(), pmi.to_string(), String::new()),
        Purpose::Look => ("fabric-check-look".into(), "none".into(), format!("={LOOK_ONLY}")),
        Purpose::Note(note) => {
            let json = serde_json::to_string(note).unwrap_or_default();
            (note.to_string(), "none".into(), format!("={NOTE_PREFIX}{json}"))
        }
    };
    let mut options = vec![
        format!("--jobid={job}"),
        format!("--nodelist={node_list}"),
        format!("--nodes={nodes}"),
        format!("--ntasks={nodes}"),
        format!("--job-name={name}"),
        format!("--mpi={mpi}"),
        format!("--{PROBE_OPTION}{kind}"),
    ];
    let fixed = [
        "--ntasks-per-node=1",
        "--overlap",
        // The user's step may hold all the job's ports of `MpiParams`, and the probes use none.
        "--resv-ports=0",
        "--cpu-bind=none",
        "--chdir=/",
        "--export=ALL",
        "--input=all",
        "--output=all",
        "--error=all",
        "--prolog=none",
        "--epilog=none",
        // A probe that has finished must not start the clock on one that is draining its node.
        "--wait=0",
        "--kill-on-bad-exit=0",
    ];
    options.extend(fixed.map(String::from));
    // --overlap does not cover memory that the job asked for by the CPU, so without --mem=0 the step could wait for ever.
    options.push(if concessions.default_memory { "--immediate=5" } else { "--mem=0" }.into());
    options.extend(het_group.map(|group| format!("--het-group={group}")));
    options.extend(network.as_ref().map(|network| format!("--network={network}")));
    if !concessions.inherited_gres {
        options.extend(gres.srun_options());
    }
    match propagated_memlock {
        None => options.push("--propagate=NONE".into()),
        Some(limit) if limit.starts_with('U') => options.push("--propagate=MEMLOCK".into()),
        Some(_) => {}
    }
    options
}

/// The value for `SLURM_PMIX_FENCE`. In a step with fewer nodes than `TreeWidth`, every node takes itself
/// for the tree's root, and the fence ends at once with no other node's data.
pub fn fence(choice: FenceChoice, nodes: usize, tree_width: Option<usize>) -> &'static str {
    let wants_tree =
        choice == FenceChoice::Tree || (choice == FenceChoice::Auto && nodes >= MIN_NODES_FOR_TREE);
    if wants_tree && tree_width.is_some_and(|width| nodes >= width) { "tree" } else { "ring" }
}

/// Whether srun or slurmstepd says that it has no PMIx plugin, or cannot start it. `_errhandler` only reports a death.
pub fn blames_pmix(line: &str) -> bool {
    let line = line.to_lowercase();
    let is_about_pmix =
        ["invalid mpi type", "mpi/pmix", "pmix library", "mpi plugin"].iter().any(|text| line.contains(text));
    is_about_pmix && line.contains("error") && !line.contains("_errhandler")
}

pub fn is_from_cli_filter(line: &str) -> bool {
    line.contains("error") && line.contains("cli_filter")
}

/// Whether a node did not answer the launch of a step in time, as when its `Prolog` is slow.
pub fn launch_timed_out(line: &str) -> bool {
    line.contains("error") && line.to_lowercase().contains("timed out")
}

pub fn ran_out_of_memory(line: &str) -> bool {
    line.ends_with(": Out Of Memory")
}

/// The node whose probe a line of srun's standard error reports as dead.
///
/// Slurm kills the whole step when a PMIx client dies, so only the first such line names the cause.
pub fn lost_node(line: &str) -> Option<&str> {
    // slurmstepd: error:  mpi/pmix_v4: _errhandler: n2 [1]: pmixp_client_v2.c:211: Error handler invoked
    if let Some((_, rest)) = line.split_once(" _errhandler: ") {
        return rest.split(' ').next();
    }
    // srun: error: n2: task 1: Killed
    // srun starts the line with its file's name, which differs where a site has put a wrapper in its place.
    let (_, rest) = line.split_once(": error: ").filter(|(program, _)| program.contains("srun"))?;
    let (node, how) = rest.split_once(": task ")?;
    // A probe's exit status is its verdict.
    let has_exited_with = |status| how.ends_with(&format!("Exited with exit code {status}"));
    (![REFUSED, INCONCLUSIVE].into_iter().any(has_exited_with)).then_some(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_step_does_not_shape_the_probes_step() {
        for name in [
            "SLURM_NTASKS",
            "SLURM_PMIX_FENCE",
            "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_x",
            "_SLURM_SPANK_OPTION_x",
            "SRUN_OUTPUT",
            "PMIX_RANK",
            "PYXIS_CONTAINER_IMAGE",
        ] {
            assert!(!inherits(name), "{name}");
        }
        for name in
            ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "LD_LIBRARY_PATH", "NCCL_IB_TC", "PMIX_MCA_psec"]
        {
            assert!(inherits(name), "{name}");
        }
    }

    #[test]
    fn no_variable_reshapes_what_slurms_commands_print() {
        let names = "SLURM_TIME_FORMAT SLURM_BITSTR_LEN SLURM_TOPO_LEN SLURM_JSON SLURM_YAML SLURM_DEBUG_FLAGS \
                     SLURM_CLUSTERS SINFO_FORMAT SINFO_PARTITION SQUEUE_FORMAT2 SQUEUE_STATES SCONTROL_FEDERATION \
                     SALLOC_PARTITION SCANCEL_STATE SLURM_LABELIO SLURMD_DEBUG";
        assert_eq!(names.split(' ').find(|name| inherits(name)), None);
    }

    #[test]
    fn the_memlock_limit_travels_as_it_does_for_the_user() {
        let placement = Placement { job: 1, components: Vec::new(), concessions: Concessions::default() };
        let propagate = |limit| {
            options(&placement, &StepComponent::default(), Purpose::Look, limit)
                .into_iter()
                .find(|option| option.starts_with("--propagate"))
        };
        assert_eq!(propagate(None).as_deref(), Some("--propagate=NONE"));
        assert_eq!(propagate(Some("U65536")).as_deref(), Some("--propagate=MEMLOCK"));
        assert_eq!(propagate(Some("65536")), None);
    }

    #[test]
    fn large_steps_take_the_tree_unless_the_site_chooses_or_it_would_not_work() {
        use FenceChoice::{Auto, Ring, Tree};
        for (choice, nodes, width) in [(Auto, 64, 16), (Auto, 4096, 50), (Tree, 16, 16)] {
            assert_eq!(fence(choice, nodes, Some(width)), "tree");
        }
        for (choice, nodes, width) in [(Auto, 63, 16), (Ring, 4096, 16), (Auto, 4096, 65533), (Tree, 15, 16)]
        {
            assert_eq!(fence(choice, nodes, Some(width)), "ring");
        }
        assert_eq!(fence(Tree, 4096, None), "ring");
    }

    #[test]
    fn a_lost_probe_is_read_from_the_error_of_srun_or_slurmstepd() {
        assert_eq!(lost_node("srun: error: n2: task 1: Killed"), Some("n2"));
        assert_eq!(lost_node("srun.real: error: n2: task 1: Out Of Memory"), Some("n2"));
        assert_eq!(lost_node("srun: error: n2: task 1: Exited with exit code 1"), Some("n2"));
        assert_eq!(lost_node("srun: error: n2: task 1: Exited with exit code 69"), None);
        assert_eq!(lost_node("slurmstepd: error: _setup: task 1 has no node"), None);
        let stepd = "slurmstepd-n3: error:  mpi/pmix_v4: _errhandler: n3 [2]: pmixp_client_v2.c:211: Error handler invoked";
        assert_eq!(lost_node(stepd), Some("n3"));
        assert_eq!(lost_node("srun: error: Unable to create step for job 7: Step limit reached"), None);
    }
}
