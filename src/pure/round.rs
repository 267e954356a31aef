//! One round of testing: what the nodes tell each other, and what that proves about each link.
//!
//! A round takes four all-gathers: offers, ready, sent and checked. Probes and wardens run the same one.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::addressing::Address;
use super::port::{Port, Seat};

/// The most link ends that a port holds in one round.
pub const MAX_ENDS: usize = 8;

/// `from` writes to `to` and reads from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    pub from: Seat,
    pub to: Seat,
}

impl Link {
    pub fn partner_of(self, seat: Seat) -> Seat {
        if self.from == seat { self.to } else { self.from }
    }
}

/// The handles of one end of a link. Ends are alike, so they can be made before partners are known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub queue_pairs: Vec<u32>,
    pub buffer: u64,
    pub key: u32,
    /// Gives the end's pattern and its first packet number.
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub port: Port,
    pub address: Option<Address>,
    pub ends: Vec<End>,
}

/// A node's offers, by port.
pub type Offers = BTreeMap<usize, Offer>;

/// A node's word on each end of each port, or on why the port's worker gave none.
pub type Answers<T> = BTreeMap<usize, Result<Vec<T>, String>>;

/// A failure that the NIC reported or the payload showed. A deadline of our own is never one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    Corrupt,
    NoAnswer,
    NoRoute,
    /// Any other completion status.
    Rejected(u32),
    NoPartition,
    LargeLost,
    UnderLoad,
}

impl Fault {
    /// Whether a broken node is the likely cause when one port shows this with every partner.
    /// The others point at a switch, the subnet manager or other people's traffic.
    pub fn points_at_node(self) -> bool {
        !matches!(self, Self::NoPartition | Self::LargeLost | Self::UnderLoad)
    }

    /// Short enough to follow `FC:rail12 ` within the 20 characters that `sinfo -R` shows.
    pub fn label(self) -> &'static str {
        match self {
            Self::Corrupt => "corrupts",
            Self::NoAnswer | Self::NoRoute | Self::Rejected(_) => "dead",
            Self::NoPartition => "no P_Key",
            Self::LargeLost => "path MTU",
            Self::UnderLoad => "lossy",
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Corrupt => "data arrives changed".into(),
            Self::NoAnswer => "the port is ACTIVE but RDMA gets no answer".into(),
            Self::NoRoute => "the port is ACTIVE but addresses do not resolve".into(),
            Self::Rejected(status) => format!("RDMA ends with completion status {status}"),
            Self::NoPartition => "no InfiniBand partition is shared".into(),
            Self::LargeLost => "tiny transfers pass and those larger than the MTU are lost".into(),
            Self::UnderLoad => "single transfers pass and the connection breaks under load".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Miss {
    Failed(Fault),
    Untested(String),
}

/// A pass carries the link's gigabits a second.
pub type Outcome = Result<f32, Miss>;

/// An end's word after it has heard the results.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attestation {
    pub port_active: bool,
    /// Its queue pairs were still able to answer.
    pub listening: bool,
    /// Its inbox holds the partner's pattern.
    pub verified: bool,
}

/// An end, as its seat and its position among that seat's ends.
pub type EndId = (Seat, usize);

/// Gives each link its two ends. Every node derives the same from the same list.
pub fn assign_ends(links: &[Link]) -> Vec<[EndId; 2]> {
    let mut used: HashMap<Seat, usize> = HashMap::new();
    let mut next = |seat| {
        let count = used.entry(seat).or_default();
        *count += 1;
        (seat, *count - 1)
    };
    links.iter().map(|link| [next(link.from), next(link.to)]).collect()
}

/// How many ends each port of `node` needs.
pub fn ends_needed(links: &[Link], node: usize) -> BTreeMap<usize, usize> {
    let mut needed = BTreeMap::new();
    for seat in links.iter().flat_map(|link| [link.from, link.to]).filter(|seat| seat.node == node) {
        *needed.entry(seat.port).or_default() += 1;
    }
    needed
}

pub fn handles(offers: &[Offers], (seat, end): EndId) -> Option<(&Address, &End)> {
    let offer = offers.get(seat.node)?.get(&seat.port)?;
    Some((offer.address.as_ref()?, offer.ends.get(end)?))
}

pub fn answer<T>(all: &[Answers<T>], (seat, end): EndId) -> Result<&T, Miss> {
    match all.get(seat.node).and_then(|answers| answers.get(&seat.port)) {
        Some(Err(lost)) => Err(Miss::Untested(lost.clone())),
        Some(Ok(ends)) if end < ends.len() => Ok(&ends[end]),
        _ => Err(Miss::Untested("a port was not ready".into())),
    }
}

/// Every node's answers to the last three all-gathers.
pub struct Transcript {
    pub ready: Vec<Answers<Result<(), Miss>>>,
    pub sent: Vec<Answers<Option<Outcome>>>,
    pub checked: Vec<Answers<Attestation>>,
}

impl Transcript {
    /// A failure counts only if both ends, having heard of it, attest that they were still up.
    /// So a message that is dropped or late leaves a link untested, and never fails it.
    pub fn outcome(&self, [from, to]: [EndId; 2]) -> Outcome {
        let untested = |why: &str| Err(Miss::Untested(why.into()));
        let (near, far) = (answer(&self.checked, from)?, answer(&self.checked, to)?);
        if !near.port_active || !far.port_active {
            return untested("a port went down during the test");
        }
        answer(&self.ready, from)?.clone()?;
        answer(&self.ready, to)?.clone()?;
        match answer(&self.sent, from)? {
            None => untested("nothing was sent"),
            Some(Ok(_)) if !near.verified || !far.verified => Err(Miss::Failed(Fault::Corrupt)),
            Some(Err(Miss::Failed(_))) if !far.listening => untested("the partner had stopped listening"),
            Some(outcome) => outcome.clone(),
        }
    }

    /// The ports whose worker was lost, with how.
    pub fn lost_workers(&self) -> impl Iterator<Item = (Seat, &String)> {
        self.checked.iter().enumerate().flat_map(|(node, answers)| {
            answers.iter().filter_map(move |(&port, word)| Some((Seat { node, port }, word.as_ref().err()?)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UP: Attestation = Attestation { port_active: true, listening: true, verified: true };
    const SILENCE: Outcome = Err(Miss::Failed(Fault::NoAnswer));

    fn outcome(sent: Outcome, partner: Result<Attestation, &str>) -> Outcome {
        fn one<T>(word: T) -> Answers<T> {
            [(0, Ok(vec![word]))].into()
        }
        let partner = [(0, partner.map(|word| vec![word]).map_err(String::from))].into();
        let transcript = Transcript {
            ready: vec![one(Ok(())), one(Ok(()))],
            sent: vec![one(Some(sent)), one(None)],
            checked: vec![one(UP), partner],
        };
        transcript.outcome([0, 1].map(|node| (Seat { node, port: 0 }, 0)))
    }

    #[test]
    fn a_pass_needs_the_receivers_verification() {
        assert_eq!(outcome(Ok(9.0), Ok(UP)), Ok(9.0));
        let garbled = Attestation { verified: false, ..UP };
        assert_eq!(outcome(Ok(9.0), Ok(garbled)), Err(Miss::Failed(Fault::Corrupt)));
        assert!(matches!(outcome(Ok(9.0), Err("crashed")), Err(Miss::Untested(_))));
    }

    #[test]
    fn a_failure_needs_the_partners_word_that_it_was_up() {
        assert_eq!(outcome(SILENCE, Ok(UP)), SILENCE);
        let gone = [Ok(Attestation { listening: false, ..UP }), Ok(Attestation { port_active: false, ..UP })];
        for partner in gone.into_iter().chain([Err("crashed")]) {
            assert!(matches!(outcome(SILENCE, partner), Err(Miss::Untested(_))));
        }
    }

    #[test]
    fn a_loopback_link_takes_two_ends_of_one_port() {
        let seat = Seat { node: 0, port: 3 };
        let links = [Link { from: seat, to: seat }];
        assert_eq!(assign_ends(&links), [[(seat, 0), (seat, 1)]]);
        assert_eq!(ends_needed(&links, 0), [(3, 2)].into());
    }
}
