//! One planned round: its purpose and its tests.

use crate::check::evidence::{Evidence, SpeedSeries};
use crate::check::round::flow_plan::FlowPlan;
use crate::check::round::link_test::{LinkTest, Sampling};
use crate::model::link::Link;
use crate::model::port_ref::PortMemory;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// The ring in host memory, or a retry. The GPUs' rings run beside the first ring.
    Rails,
    /// Finds the rail that each stray port really reaches.
    Rematch,
    /// Tests GPUs against host memory, to tell which end of a link is at fault.
    Gpus,
    /// Tests every NIC with every other, at the `full` depth.
    Mesh,
    /// Measures one rail while the others are idle.
    Speed(SpeedSeries),
}

#[derive(Debug)]
pub struct Round {
    pub purpose: Purpose,
    pub tests: Vec<LinkTest>,
    /// Only a first ring has any.
    pub flows: FlowPlan,
}

impl Round {
    /// Returns `None` if there is no link to test.
    pub(super) fn of(
        purpose: Purpose,
        sampling: Sampling,
        links: impl IntoIterator<Item = Link<PortMemory>>,
    ) -> Option<Self> {
        let tests: Vec<_> = links.into_iter().map(|link| LinkTest::new(link, sampling)).collect();
        (!tests.is_empty()).then_some(Self { purpose, tests, flows: FlowPlan::default() })
    }

    /// All of a round's tests are sampled in the same way.
    pub fn sampling(&self) -> Sampling {
        self.tests.first().map_or(Sampling::None, |test| test.sampling)
    }

    pub fn is_measurement(&self) -> bool {
        matches!(self.purpose, Purpose::Mesh | Purpose::Speed(_))
    }

    /// The text of the progress line.
    pub fn describe(&self, evidence: &Evidence) -> String {
        match self.purpose {
            Purpose::Rails if evidence.rounds == 0 => "proving every rail".into(),
            Purpose::Rails => "retrying with other partners".into(),
            Purpose::Rematch => "finding which ports share a rail".into(),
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
