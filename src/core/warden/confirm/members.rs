//! What only slurmctld can be trusted to say about a retest's members.

use anyhow::Result;

use crate::model::location::Location;
use crate::warden::drainer::Controller;

/// Where one member is, as another sees it.
#[derive(Clone)]
pub struct Placement {
    pub location: Location,
    /// The components of a heterogeneous job count as one job.
    pub is_in_same_job: bool,
}

/// `jobs` has the job id that each member's warden has given.
pub fn look_up(
    controller: &dyn Controller,
    names: &[&str],
    jobs: &[u32],
    own_job: u32,
) -> Result<Vec<Placement>> {
    let topology = controller.topology()?;
    let is_one_job = jobs.iter().all(|&job| job == own_job);
    let components = if is_one_job { vec![own_job] } else { controller.job_components(own_job)? };
    let placement = |(name, job): (&&str, _)| Placement {
        location: topology.locate(name),
        is_in_same_job: components.contains(job),
    };
    Ok(names.iter().zip(jobs).map(placement).collect())
}
