//! Which findings of a node's inspection go into its Slurm comment.

use fabric_check_contract::fault_label::FaultLabel;

use crate::model::drain::{ConfirmedFault, DrainBlocker, FaultKey};
use crate::model::finding::{Code, FaultKind, Finding, Owner, Severity};

/// Only a warning about the node itself, which a warden can see without the job, has a label.
pub fn label(finding: &Finding) -> Option<FaultLabel> {
    if finding.severity != Severity::Warn || finding.owner != Owner::Node {
        return None;
    }
    Some(match finding.code {
        Code::LinkRateLow => FaultLabel::LowRate,
        Code::BondDegraded => FaultLabel::Bond,
        Code::PortFlapping => FaultLabel::Flapping,
        Code::PortErrors => FaultLabel::Errors,
        Code::PcieDegraded | Code::PcieErrors | Code::GpuLost => FaultLabel::Pcie,
        Code::AcsRedirect => FaultLabel::Acs,
        Code::IommuTranslating => FaultLabel::Iommu,
        Code::FirmwareOld | Code::FirmwareDiffers => FaultLabel::Firmware,
        Code::QosMismatch | Code::CongestionControlOff => FaultLabel::Qos,
        Code::DriverMissing | Code::DeviceMisnamed => FaultLabel::Driver,
        Code::GdrcopyDevice => FaultLabel::Gdrcopy,
        _ => return None,
    })
}

/// A node has one comment, so only the first finding that has a label goes into it.
pub fn fault_to_annotate(findings: &[Finding], rail: u8) -> Option<ConfirmedFault> {
    let (finding, label) = findings.iter().find_map(|finding| Some((finding, label(finding)?)))?;
    Some(ConfirmedFault {
        key: FaultKey { rail, gpu: finding.gpu.clone(), kind: FaultKind::Setting },
        label,
        port: finding.port_id(),
        other_ports_in_doubt: Vec::new(),
        may_be_site_wide: false,
        evidence: finding.message.clone(),
        blocker: Some(DrainBlocker::InspectionOnly),
    })
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn explain_leads_from_each_label_to_the_findings_that_get_it() {
        let warnings = Code::VARIANTS.iter().map(|&code| Finding::new(code, Severity::Warn, Owner::Node, ""));
        let labelled: Vec<_> =
            warnings.filter_map(|finding| Some((finding.code, label(&finding)?))).collect();
        assert!(!labelled.is_empty());
        for (code, label) in labelled {
            assert!(label.entry().codes.contains(&code), "the catalogue's `{label}` lacks {code}");
        }
    }
}
