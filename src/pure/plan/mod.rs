//! The order of a check's rounds: first the proof that data arrives, and then the measurements.

pub mod mesh;
pub mod rails;
pub mod rematch;
pub mod schedule;

use super::evidence::Evidence;
use super::finding::{Finding, Severity};
use super::gpudirect;
use super::node::place::PortMemory;
use super::round::{Link, LinkTest, Sampling};
use super::speed::{self, SpeedSeries};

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
    fn of(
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

fn in_host_memory(links: Vec<Link>) -> impl Iterator<Item = Link<PortMemory>> {
    links.into_iter().map(Link::in_host_memory)
}

pub fn next_proof(evidence: &Evidence) -> Option<Round> {
    let rematch_after = |rounds| {
        let is_due = evidence.rounds == rounds && !evidence.rematched;
        let links = if is_due { rematch::links(evidence) } else { Vec::new() };
        Round::of(Purpose::Rematch, Sampling::None, in_host_memory(links))
    };
    let rails = || {
        let gpus = if evidence.rounds == 0 { gpudirect::schedule::first_rings(evidence) } else { Vec::new() };
        Round::of(
            Purpose::Rails,
            Sampling::Concurrent,
            in_host_memory(schedule::next_round(evidence)).chain(gpus),
        )
    };
    let gpus = || Round::of(Purpose::Gpus, Sampling::Concurrent, gpudirect::schedule::next_round(evidence));
    // Unlike nodes may have no rail in common, and so no ring, until they have been matched.
    let mut round = rematch_after(1).or_else(rails).or_else(|| rematch_after(0)).or_else(gpus)?;
    for trial in round.tests.iter_mut().filter(|it| it.sampling == Sampling::Concurrent && it.link.is_host())
    {
        let bounded =
            |place: PortMemory| evidence.nodes[place.port_ref.node].speed_limits.max_latency.is_some();
        trial.ping = bounded(trial.link.from) || bounded(trial.link.to);
    }
    Some(round)
}

/// A quick check that has failed has said all that matters, unless the job will use the other rails.
pub fn is_worth_measuring(evidence: &Evidence, findings: &[Finding]) -> bool {
    evidence.full || evidence.may_degrade || findings.iter().all(|finding| finding.severity != Severity::Fail)
}

pub fn next_measurement(evidence: &Evidence) -> Option<Round> {
    if evidence.out_of_time {
        return None;
    }
    let cells = if evidence.full { mesh::next_round(evidence) } else { Vec::new() };
    Round::of(Purpose::Mesh, Sampling::None, in_host_memory(cells)).or_else(|| {
        let (series, trials) = speed::schedule::next_round(evidence)?;
        Some(Round { purpose: Purpose::Speed(series), tests: trials })
    })
}
