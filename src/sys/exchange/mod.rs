//! The all-gather, which is the only way that nodes talk: over PMIx, over PMI-2, or alone.

mod pmi2;
mod pmix;

use std::env;
use std::time::Instant;

use anyhow::{Error, Result, bail};
use fabric_check_core::check::gather_message as parcel;
use fabric_check_core::check::gather_message::GatherMessage;
use fabric_check_core::model::phases::Phase;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::pmix::try_to_load_pmix;
use super::os::process::inherited_socket;
use super::os::stopwatch::timed;

/// A typed all-gather among the nodes of a test.
pub trait Gather {
    /// This node's place in the results; `None` for a task that only listens.
    fn position(&self) -> Option<usize>;
    fn gather<T: Serialize + DeserializeOwned>(&mut self, own: &T) -> Result<Vec<T>>;
}

trait Backend {
    /// Waits for the connection, and gives this task's rank.
    fn rank(&mut self) -> Result<usize>;
    /// `key` is new each time. The results are in rank order.
    fn all_gather(&mut self, key: &str, own: Vec<u8>) -> Result<Vec<Vec<u8>>>;
}

struct Alone;

impl Backend for Alone {
    fn rank(&mut self) -> Result<usize> {
        Ok(0)
    }

    fn all_gather(&mut self, _: &str, own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        Ok(vec![own])
    }
}

/// The tasks of a step. Dropping it leaves the exchange in good order.
pub struct Communicator {
    transport: Box<dyn Backend>,
    rank: usize,
    /// The ranks that speak for a node, once they are known.
    members: Option<Vec<usize>>,
    gathers: u32,
    on_stage: Box<dyn Fn(u32)>,
}

impl Communicator {
    /// Starts to connect to whatever launched this task, and does not wait. `on_stage` hears a rising
    /// number on entering and on leaving each all-gather.
    pub fn join(deadline: Instant, on_stage: Box<dyn Fn(u32)>) -> Result<Self> {
        let several = |name| env::var(name).is_ok_and(|size| size != "1");
        let transport: Box<dyn Backend> = if env::var_os("PMIX_NAMESPACE").is_some() {
            Box::new(pmix::Pmix::start(deadline)?)
        } else if let Some(socket) = inherited_socket("PMI_FD") {
            Box::new(pmi2::Pmi2::new(socket, deadline))
        } else if several("SLURM_STEP_NUM_TASKS") && !is_interactive_step() || several("OMPI_COMM_WORLD_SIZE")
        {
            bail!("the tasks have no way to find each other; give srun --mpi=pmix or --mpi=pmi2");
        } else {
            Box::new(Alone)
        };
        Ok(Self { transport, on_stage, ..Self::alone() })
    }

    pub fn alone() -> Self {
        Self { transport: Box::new(Alone), rank: 0, members: None, gathers: 0, on_stage: Box::new(drop) }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    /// From now on, only these ranks' contributions are returned.
    pub fn narrow_to(&mut self, members: Vec<usize>) {
        self.members = Some(members);
    }

    pub fn gather_parcels(&mut self, own: &impl Serialize) -> Result<Vec<GatherMessage>> {
        self.rank = timed(Phase::Exchange, || self.transport.rank())?;
        self.gathers += 1;
        let (key, own) = (format!("fabric-check.{}", self.gathers), parcel::pack(own)?);
        tracing::debug!("rank {} enters all-gather {} with {} bytes", self.rank, self.gathers, own.len());
        (self.on_stage)(2 * self.gathers - 1);
        let all = timed(Phase::Exchange, || self.transport.all_gather(&key, own))?;
        (self.on_stage)(2 * self.gathers);

        let wanted =
            |it: &GatherMessage| self.members.as_ref().is_none_or(|all| all.binary_search(&it.rank).is_ok());
        Ok(all
            .into_iter()
            .enumerate()
            .map(|(rank, bytes)| GatherMessage { rank, bytes })
            .filter(wanted)
            .collect())
    }
}

/// salloc's shell is one task, whatever its variables say.
fn is_interactive_step() -> bool {
    env::var("SLURM_STEP_ID").is_ok_and(|step| is_special_step(&step))
}

/// Slurm 26.05 prints these numbers as negative ones.
fn is_special_step(id: &str) -> bool {
    matches!(id.parse::<i64>(), Ok(-16..0 | 0xffff_fff0..))
}

impl Gather for Communicator {
    fn position(&self) -> Option<usize> {
        self.members.as_ref().map_or(Some(self.rank), |members| members.binary_search(&self.rank).ok())
    }

    fn gather<T: Serialize + DeserializeOwned>(&mut self, own: &T) -> Result<Vec<T>> {
        self.gather_parcels(own)?.into_iter().map(|parcel| parcel.unpack().map_err(Error::msg)).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sallocs_shell_is_known_in_each_releases_spelling() {
        assert_eq!(["4294967290", "-6", "0", "12"].map(super::is_special_step), [true, true, false, false]);
    }
}
