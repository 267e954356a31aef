//! All that the job's user can ask of root, the parser that reads it, and root's replies.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::confirm::ConfirmPlan;
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::fabric::PortId;

const MAX_BYTES: usize = 1 << 20;
/// The most ports, GPUs or wardens in one list.
const MAX_ITEMS: usize = 256;
const MAX_NAME: usize = 255;

/// A request only tells the warden where to look. The warden acts on what it then sees for itself.
///
/// No type in here contains itself, so the code fixes a message's depth, whatever its bytes are. The variants keep
/// their order because `tests/lab/programs/relay.rs` writes their tags as bytes.
#[derive(Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames)]
pub enum WardenRequest {
    /// Delivers every member's sealed message for one all-gather of a confirmation.
    Gathered(Vec<Vec<u8>>),
    /// Asks the warden to watch a port whose link is down, flapping or gone.
    CheckPort { port: PortId, rail: u8, may_drain: bool },
    /// Asks the warden to repeat failed tests, and to compare its links, with other wardens.
    Confirm(ConfirmPlan),
    /// Asks the warden to count the node's rails against `rails.at_least`.
    TooFewRails { rail: u8, may_drain: bool },
    /// Traffic has passed on these ports, which the node's history does not have as rails yet.
    RecordRails(Vec<PortId>),
    /// GPUDirect works between these ports and GPUs, which the node's history does not have yet.
    TryGpus(Vec<(PortId, String)>),
    /// The fault that the node's comment describes has gone.
    ClearComment,
    /// Asks whether any update of the node's files or comment has failed.
    FirstUpkeepError,
    /// Asks for the ACS bits of these PCIe bridges, which only root can read.
    ReadBridges(Vec<String>),
    /// The node has no baseline of its counters, or an old one.
    RenewBaseline,
    /// An inspection has found something for the node's comment, on this rail if on any.
    AnnotateInspection { rail: u8 },
    /// The probe is about to wait for these links, and asks how long they have been down.
    WatchLinks(Vec<PortId>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WardenReply {
    /// The warden's message for the next all-gather of a confirmation.
    Contribution(Contribution),
    /// What became of each fault that the request was about. This reply ends a confirmation.
    Outcomes(Vec<(FaultKey, DrainOutcome)>),
    Done,
    UpkeepError(Option<String>),
    Bridges(BTreeMap<String, u16>),
    /// The shortest time for which any of the links has been down.
    DownFor(Duration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contribution {
    pub sealed: Vec<u8>,
    /// Tells the probes, which cannot read the message, that the wardens need no further all-gather.
    pub is_last: bool,
}

fn names_fit<'a>(mut names: impl ExactSizeIterator<Item = &'a String>) -> bool {
    names.len() <= MAX_ITEMS && names.all(|name| name.len() <= MAX_NAME)
}

impl WardenRequest {
    /// Gives `None` unless the bytes are exactly one request, within every limit.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.len() > MAX_BYTES {
            return None;
        }
        let (request, rest) = postcard::take_from_bytes::<Self>(bytes).ok()?;
        (rest.is_empty() && request.is_within_limits()).then_some(request)
    }

    fn is_within_limits(&self) -> bool {
        match self {
            Self::Gathered(sealed) => sealed.len() <= MAX_ITEMS,
            Self::CheckPort { port, .. } => port.device.len() <= MAX_NAME,
            Self::Confirm(plan) => {
                names_fit(plan.members.iter().map(|member| &member.name))
                    && plan.members.iter().all(|member| {
                        names_fit(member.ports.iter().map(|port| &port.device))
                            && names_fit(member.pairs.iter().map(|(_, gpu)| gpu))
                    })
                    && plan.is_valid()
            }
            Self::RecordRails(ports) | Self::WatchLinks(ports) => {
                names_fit(ports.iter().map(|port| &port.device))
            }
            Self::TryGpus(pairs) => {
                names_fit(pairs.iter().map(|(port, _)| &port.device))
                    && names_fit(pairs.iter().map(|(_, gpu)| gpu))
            }
            Self::ReadBridges(bridges) => names_fit(bridges.iter()),
            Self::TooFewRails { .. }
            | Self::ClearComment
            | Self::FirstUpkeepError
            | Self::RenewBaseline
            | Self::AnnotateInspection { .. } => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survives(message: &WardenRequest) -> bool {
        WardenRequest::parse(&postcard::to_stdvec(message).unwrap()).as_ref() == Some(message)
    }

    #[test]
    fn each_limit_is_exact() {
        let port = |length| PortId { device: "x".repeat(length), number: 1 };
        for (extra, expected) in [(0, true), (1, false)] {
            assert_eq!(survives(&WardenRequest::RecordRails(vec![port(MAX_NAME + extra)])), expected);
            assert_eq!(survives(&WardenRequest::RecordRails(vec![port(1); MAX_ITEMS + extra])), expected);
            assert_eq!(survives(&WardenRequest::Gathered(vec![vec![0; MAX_BYTES - 5 + extra]])), expected);
        }
    }

    #[test]
    fn a_length_that_lies_and_a_trailing_byte_are_refused() {
        assert_eq!(WardenRequest::parse(b"\x06"), Some(WardenRequest::ClearComment));
        assert_eq!(WardenRequest::parse(b"\x06\x00"), None);
        assert_eq!(WardenRequest::parse(b"\x00\xff\xff\xff\xff\xff\xff\xff\xff\x7f"), None);
    }
}
