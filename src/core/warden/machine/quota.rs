//! The bounds on what a job's user can have root do in one step. An honest probe stays within all of them.

use strum::VariantArray;

use crate::warden::request::WardenRequest;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, VariantArray)]
pub enum Quota {
    #[strum(serialize = "requests")]
    Requests,
    #[strum(serialize = "retests with other nodes")]
    Confirmations,
    #[strum(serialize = "loopback tests of GPUs")]
    GpuTests,
    #[strum(serialize = "inspections")]
    Inspections,
}

impl Quota {
    pub fn limit(self) -> usize {
        match self {
            // A node with 32 rails may ask about each of them, once for its link and once more after measuring.
            Self::Requests => 128,
            // A check confirms its failures, and then what its measurements show.
            Self::Confirmations => 2,
            Self::GpuTests => 1,
            // A check reads the bridges, renews the baseline, and annotates the node.
            Self::Inspections => 3,
        }
    }

    fn covers(self, request: &WardenRequest) -> bool {
        use WardenRequest::{AnnotateInspection, Confirm, ReadBridges, RenewBaseline, TryGpus};
        match self {
            Self::Requests => true,
            Self::Confirmations => matches!(request, Confirm(_)),
            Self::GpuTests => matches!(request, TryGpus(_)),
            Self::Inspections => {
                matches!(request, ReadBridges(_) | RenewBaseline | AnnotateInspection { .. })
            }
        }
    }
}

#[derive(Default)]
pub(super) struct QuotaUse([usize; Quota::VARIANTS.len()]);

impl QuotaUse {
    /// Counts a request. The error is the quota that the request exceeds.
    pub fn count(&mut self, request: &WardenRequest) -> Result<(), Quota> {
        for (&quota, used) in Quota::VARIANTS.iter().zip(&mut self.0) {
            *used += usize::from(quota.covers(request));
            if *used > quota.limit() {
                return Err(quota);
            }
        }
        Ok(())
    }
}
