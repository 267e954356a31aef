//! One planned round: its purpose and its tests.

use crate::check::evidence::{Evidence, SpeedSeries};
use crate::check::round::link_test::{LinkTest, Sampling};
use crate::model::link::Link;
use crate::model::port_ref::PortMemory;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// The ring or a retry. The first ring has the GPUs' beside it.
    Rails,
    Rematch,
    Gpus,
    Mesh,
    Speed(SpeedSeries),
}

#[derive(Debug)]
pub struct Round {
    pub purpose: Purpose,
    pub tests: Vec<LinkTest>,
}

impl Round {
    pub(super) fn of(
        purpose: Purpose,
        effort: Sampling,
        links: impl IntoIterator<Item = Link<PortMemory>>,
    ) -> Option<Self> {
        let trials: Vec<_> = links.into_iter().map(|link| LinkTest::new(link, effort)).collect();
        (!trials.is_empty()).then_some(Self { purpose, tests: trials })
    }

    /// All of a round's trials have the same.
    pub fn sampling(&self) -> Sampling {
        self.tests.first().map_or(Sampling::None, |trial| trial.sampling)
    }

    pub fn is_measurement(&self) -> bool {
        matches!(self.purpose, Purpose::Mesh | Purpose::Speed(_))
    }

    /// For a line that shows progress.
    pub fn describe(&self, evidence: &Evidence) -> String {
        match self.purpose {
            Purpose::Rails if evidence.rounds == 0 => "proving every rail".into(),
            Purpose::Rails => "retrying with other partners".into(),
            Purpose::Rematch => "matching rails by what they reach".into(),
            Purpose::Gpus => "trying GPU memory against host memory".into(),
            Purpose::Mesh => "trying every NIC with every other".into(),
            Purpose::Speed(SpeedSeries { rail, gpu }) => {
                let memory = if gpu.is_some() { "GPU" } else { "host" };
                format!(
                    "measuring rail {} alone in {memory} memory ({} of {})",
                    evidence.rail_number(rail),
                    rail + 1,
                    evidence.rails.len()
                )
            }
        }
    }
}
