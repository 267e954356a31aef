//! What in the site's Slurm would make checks inconclusive.

use anyhow::{Result, bail};
use fabric_check_contract::config::{Config, ExchangeChoice};
use fabric_check_core::admin::slurm_settings::{self, Settings};
use fabric_check_core::step::job::StepComponent;
use fabric_check_core::step::probe_step::{self, Concessions, Placement, Pmi, Purpose, is_from_cli_filter};

use crate::sys::exchange::try_to_load_pmix;
use crate::sys::slurm::admin::{ask, run_to_its_end};
use crate::sys::slurm::plugstack;

/// This is above Slurm's highest `MaxJobId`, so no job has it.
const NO_JOB: u32 = 0x0400_0000;

pub fn check_exchange(config: &Config) -> Result<String> {
    let plugins = ask("srun", &["--mpi=list"])?;
    let has = |name| plugins.output.iter().chain(&plugins.errors).any(|line| line.contains(name));
    let pmix = || if has("pmix") { try_to_load_pmix() } else { bail!("Slurm has no PMIx plugin") };
    let pmi2 = match config.exchange {
        ExchangeChoice::Pmi2 => "PMI-2, as configured".into(),
        choice => match pmix() {
            Ok(()) => return Ok("PMIx".into()),
            Err(error) if choice == ExchangeChoice::Pmix => bail!("{error:#}; set exchange = \"auto\""),
            Err(error) => format!("PMI-2, since {error:#}"),
        },
    };
    if has("pmi2") { Ok(pmi2) } else { bail!("checks need {pmi2}; install Slurm's plugin mpi/pmi2") }
}

/// Each message names a setting that makes some checks inconclusive.
pub fn hindrances(settings: &Settings, config: &Config) -> Vec<String> {
    let mut messages = slurm_settings::hindrances(settings, config.timeout);
    messages.extend(plugstack::loads_earlier(settings, "pyxis").then(|| {
        "pyxis is loaded first, so a job from `sbatch --container-image` cannot be checked; \
         put fabric-check's line before it"
            .into()
    }));
    messages
}

/// Offers the check's own options to the site's filter. With `--test-only`, srun starts nothing.
pub fn check_cli_filter(node: &str) -> Result<String> {
    let component = StepComponent { node_list: node.into(), nodes: 1, ..StepComponent::default() };
    let mut placement =
        Placement { job: NO_JOB, components: Vec::new(), concessions: Concessions::default() };
    loop {
        let mut options = probe_step::options(&placement, &component, Purpose::Probes(Pmi::Pmi2), None);
        options.extend(["--test-only", "fabric-check"].map(String::from));
        let srun = run_to_its_end("srun".as_ref(), &options)?;
        if !srun.errors.iter().any(|line| is_from_cli_filter(line)) {
            return Ok("it allows the check's step".into());
        }
        match placement.concessions.after(&srun.errors) {
            Some(concessions) => placement.concessions = concessions,
            None => bail!(
                "it refuses every check: {}; have it allow any step whose name is fabric-check, fabric-check-look or FC:...",
                srun.first_error()
            ),
        }
    }
}
