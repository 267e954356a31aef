//! slurmctld, as a warden sees it.

use anyhow::Result;

use crate::model::slurm_topology::SlurmTopology;
use crate::warden::cluster_notes::ListedNode;
use crate::warden::drain_policy::SlurmNodeNotes;

/// The calls that a warden makes to slurmctld. The user reads their errors as they are.
pub trait Controller {
    fn topology(&self) -> Result<SlurmTopology>;
    /// Gives the job itself, or every component of a heterogeneous job.
    fn job_components(&self, job: u32) -> Result<Vec<u32>>;
    fn list_nodes(&self) -> Result<Vec<ListedNode>>;
    fn notes(&self, node: &str) -> Result<SlurmNodeNotes>;
    fn drain(&self, node: &str, reason: &str) -> Result<()>;
    fn undrain(&self, node: &str) -> Result<()>;
    fn set_comment(&self, node: &str, comment: &str) -> Result<()>;
}
