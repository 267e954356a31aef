//! Which findings of a node's inspection go into its Slurm comment.

use fabric_check_contract::fault_label::FaultLabel;

use crate::model::drain::{ConfirmedFault, FaultKey};
use crate::model::finding::{Code, FaultKind, Finding, Owner, Severity};

/// What a node's comment calls it, for the findings that a warden can see for itself.
pub fn label(finding: &Finding) -> Option<FaultLabel> {
    (finding.severity == Severity::Warn && finding.owner == Owner::Node).then_some(())?;
    Some(match finding.code {
        Code::LinkRateLow => FaultLabel::LowRate,
        Code::BondDegraded => FaultLabel::Bond,
        Code::PortFlapping => FaultLabel::Flapping,
        Code::PortErrors => FaultLabel::Errors,
        Code::PcieDegraded | Code::PcieErrors => FaultLabel::Pcie,
        Code::AcsRedirect => FaultLabel::Acs,
        Code::IommuTranslating => FaultLabel::Iommu,
        Code::FirmwareOld | Code::FirmwareDiffers => FaultLabel::Firmware,
        Code::QosMismatch | Code::CongestionControlOff => FaultLabel::Qos,
        Code::DriverMissing | Code::DeviceMisnamed => FaultLabel::Driver,
        Code::GdrcopyDevice => FaultLabel::Gdrcopy,
        _ => return None,
    })
}

/// The first of a node's findings that its comment could tell of.
pub fn fault_to_annotate(findings: &[Finding], rail: u8) -> Option<ConfirmedFault> {
    let (finding, label) = findings.iter().find_map(|finding| Some((finding, label(finding)?)))?;
    Some(ConfirmedFault {
        key: FaultKey { rail, gpu: finding.gpu.clone(), kind: FaultKind::Setting },
        label,
        port: finding.port_id(),
        evidence: finding.message.clone(),
        blocker: Some("an inspection never drains"),
    })
}
