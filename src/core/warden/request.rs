//! All that the job's user can say to root, the parser that reads it, and root's answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::confirm::ConfirmPlan;
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::fabric::PortId;

const MAX_BYTES: usize = 1 << 20;
/// Ports, GPUs or wardens in one list.
const MAX_ITEMS: usize = 256;
const MAX_NAME: usize = 255;

/// No type here contains itself, so the depth of a message is fixed by the code and not by its bytes.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum WardenRequest {
    /// Every member's sealed contribution to a turn.
    Gathered(Vec<Vec<u8>>),
    NoLink {
        port: PortId,
        rail: u8,
        may_drain: bool,
    },
    Confirm(ConfirmPlan),
    TooFewRails {
        rail: u8,
        may_drain: bool,
    },
    /// Traffic has passed on these ports.
    RecordRails(Vec<PortId>),
    /// GPUDirect works between these ports and GPUs.
    TryGpus(Vec<(PortId, String)>),
    /// What the node's comment is about has passed.
    ClearComment,
    FirstUpkeepError,
    /// Asks for the ACS bits of these bridges, which only root can read.
    ReadBridges(Vec<String>),
    /// The node has no baseline, or an old one.
    RenewBaseline,
    /// An inspection has found something, on this rail if on any.
    AnnotateInspection {
        rail: u8,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WardenReply {
    Contribution(Vec<u8>),
    /// This ends a confirmation.
    Outcomes(Vec<(FaultKey, DrainOutcome)>),
    Done,
    UpkeepError(Option<String>),
    Bridges(BTreeMap<String, u16>),
}

fn fit<'a>(mut names: impl ExactSizeIterator<Item = &'a String>) -> bool {
    names.len() <= MAX_ITEMS && names.all(|name| name.len() <= MAX_NAME)
}

impl WardenRequest {
    /// `None` unless the bytes are exactly one message, within every limit.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (message, rest) =
            postcard::take_from_bytes::<Self>(bytes.get(..MAX_BYTES).unwrap_or(bytes)).ok()?;
        (bytes.len() <= MAX_BYTES && rest.is_empty() && message.is_within_limits()).then_some(message)
    }

    fn is_within_limits(&self) -> bool {
        match self {
            Self::Gathered(sealed) => sealed.len() <= MAX_ITEMS,
            Self::NoLink { port, .. } => fit([&port.device].into_iter()),
            Self::Confirm(docket) => {
                fit(docket.members.iter().map(|member| &member.name))
                    && docket.members.iter().all(|member| {
                        fit(member.ports.iter().map(|id| &id.device))
                            && fit(member.pairs.iter().map(|it| &it.1))
                    })
                    && docket.is_valid()
            }
            Self::RecordRails(ports) => fit(ports.iter().map(|id| &id.device)),
            Self::TryGpus(pairs) => {
                fit(pairs.iter().map(|it| &it.0.device)) && fit(pairs.iter().map(|it| &it.1))
            }
            Self::ReadBridges(bridges) => fit(bridges.iter()),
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
