//! Explains the findings of the traffic test by what the inspection found on the same node.

use std::collections::BTreeMap;

use crate::model::finding::{Code, Finding, Owner};

/// A `why` names at most this many causes.
const MAX_CAUSES: usize = 2;

/// The inspection's codes that can cause a finding of the traffic test, the likeliest first.
fn possible_causes(effect: Code) -> &'static [Code] {
    use Code::*;
    match effect {
        GpudirectFailed | GpuPayloadCorrupt | GpudirectPathBroken => {
            &[AcsRedirect, IommuTranslating, PcieErrors, FirmwareOld]
        }
        GpudirectUnavailable => &[GpudirectUnavailable, GpuBarSmall],
        PayloadCorrupt => &[PcieErrors, IommuTranslating, FirmwareOld],
        RailSlow | BandwidthBelowFloor | LatencyAboveLimit => {
            &[LinkRateLow, PcieDegraded, BondDegraded, AcsRedirect, IommuTranslating, PortErrors, QosMismatch]
        }
        RailLossy | RailUnstable => &[PortErrors, PortFlapping, QosMismatch, CongestionControlOff, RailLossy],
        RailUnreachable | PortDown => {
            &[AddressMissing, PortFlapping, PcieErrors, PortErrors, RailUnreachable]
        }
        PortMissing | NoRdmaDevice => &[DriverMissing],
        NotChecked => &[DriverMissing, ProviderMissing],
        _ => &[],
    }
}

/// Sets the `why` of each effect from the candidates on its node, and marks the candidates that it repeats.
pub(super) fn explain<'a>(effects: &mut [Finding], candidates: impl Iterator<Item = &'a mut Finding>) {
    let mut candidates_by_node: BTreeMap<Option<String>, Vec<&mut Finding>> = BTreeMap::new();
    for candidate in candidates {
        candidates_by_node.entry(candidate.node.clone()).or_default().push(candidate);
    }
    for effect in effects.iter_mut().filter(|effect| effect.node.is_some() && effect.owner != Owner::Job) {
        if let Some(candidates) = candidates_by_node.get_mut(&effect.node) {
            explain_one(effect, candidates);
        }
    }
}

fn explain_one(effect: &mut Finding, candidates: &mut [&mut Finding]) {
    let mut messages = Vec::new();
    for &code in possible_causes(effect.code) {
        for cause in candidates.iter_mut() {
            if messages.len() < MAX_CAUSES && cause.code == code && is_on_the_same_path(cause, effect) {
                messages.push(cause.message.clone());
                cause.is_cause = true;
            }
        }
    }
    effect.why = (!messages.is_empty()).then(|| messages.join("; "));
}

/// A cause must be about the effect's GPU, its port, or the node as a whole.
fn is_on_the_same_path(cause: &Finding, effect: &Finding) -> bool {
    if cause.gpu.is_some() {
        cause.gpu == effect.gpu
    } else {
        cause.device.is_none() || cause.port_id() == effect.port_id()
    }
}
