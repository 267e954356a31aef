//! The all-gather among a step's tasks: over PMIx, over PMI-2, or alone.

mod backend;
mod pmi2;
mod pmix;

use std::env;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use anyhow::{Result, bail};
use fabric_check_core::step::probe::Gathered;

use self::backend::{Alone, Backend};
pub use self::pmix::try_to_load_pmix;
use super::os::process::inherited_socket;

/// Dropping a communicator leaves the exchange in good order.
pub struct Communicator {
    backend: Box<dyn Backend>,
    rank: usize,
    all_gathers: u32,
    heartbeat: Arc<AtomicU32>,
}

impl Communicator {
    /// Chooses the exchange by what launched this task. `heartbeat` is raised on entering and on leaving each
    /// all-gather.
    pub fn new(deadline: Instant, heartbeat: Arc<AtomicU32>) -> Result<Self> {
        let is_several = |name| env::var(name).is_ok_and(|size| size != "1");
        let backend: Box<dyn Backend> = if env::var_os("PMIX_NAMESPACE").is_some() {
            Box::new(pmix::Pmix::new(deadline)?)
        } else if let Some(socket) = inherited_socket("PMI_FD") {
            Box::new(pmi2::Pmi2::new(socket, deadline))
        } else if is_several("SLURM_STEP_NUM_TASKS") && !is_interactive_step()
            || is_several("OMPI_COMM_WORLD_SIZE")
        {
            bail!("the tasks have no way to find each other; give srun --mpi=pmix or --mpi=pmi2");
        } else {
            Box::new(Alone)
        };
        Ok(Self { backend, rank: 0, all_gathers: 0, heartbeat })
    }

    /// Does not wait. `after_attempt` is called whether or not the connection is made.
    pub fn start_connecting(&mut self, after_attempt: impl FnOnce() + Send + 'static) {
        tracing::debug!("connecting to the exchange");
        self.backend.start_connecting(Box::new(after_attempt));
    }

    /// The rank is 0 until the first all-gather has connected.
    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn all_gather(&mut self, own: Vec<u8>) -> Result<Gathered> {
        self.rank = self.backend.rank()?;
        self.all_gathers += 1;
        tracing::debug!("rank {} enters all-gather {} with {} bytes", self.rank, self.all_gathers, own.len());
        self.heartbeat.fetch_add(1, Ordering::Relaxed);
        let messages = self.backend.all_gather(&format!("fabric-check.{}", self.all_gathers), own)?;
        self.heartbeat.fetch_add(1, Ordering::Relaxed);
        Ok(Gathered { own_rank: self.rank, messages })
    }
}

/// salloc's shell is one task, whatever its variables say.
fn is_interactive_step() -> bool {
    env::var("SLURM_STEP_ID").is_ok_and(|step| is_special_step(&step))
}

/// Slurm 26.05 prints the ids of its special steps as negative numbers.
fn is_special_step(id: &str) -> bool {
    matches!(id.parse::<i64>(), Ok(-16..0 | 0xffff_fff0..))
}

#[cfg(test)]
mod tests {
    #[test]
    fn sallocs_shell_is_known_in_each_releases_spelling() {
        assert_eq!(["4294967290", "-6", "0", "12"].map(super::is_special_step), [true, true, false, false]);
    }
}
