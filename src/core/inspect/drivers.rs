//! Kernel drivers, verbs providers and device files.

use super::facts::{Gdrcopy, Provider};
use super::{InspectInput, warning};
use crate::model::fabric::LinkLayer;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::layout::Vendor;

pub const VERBS: &str = "ib_uverbs";
pub const PEER_MEMORY: [&str; 2] = ["nvidia_peermem", "nv_peer_mem"];

pub fn gpu_driver(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Amd => "amdgpu",
        Vendor::Nvidia => "nvidia",
    }
}

/// The verbs provider that goes with a PCI driver. Intel's Ethernet drivers are left out, as theirs has changed names.
pub fn provider_of(driver: &str) -> Option<&'static str> {
    Some(match driver {
        "mlx5_core" => "mlx5",
        "mlx4_core" => "mlx4",
        "bnxt_en" => "bnxt_re",
        "ionic" => "ionic",
        "efa" => "efa",
        "hfi1" => "hfi1verbs",
        "qede" => "qedr",
        "rdma_rxe" => "rxe",
        _ => return None,
    })
}

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let condition = node.readings;
    let idle = |card| warning(Code::DriverMissing, format!("the InfiniBand card {card} has no RDMA device"));
    let mut findings: Vec<_> = condition.idle_cards.iter().map(idle).collect();
    if condition.lacks_module(VERBS) && node.ports().any(|port| port.nic.layer != LinkLayer::Slingshot) {
        findings.push(warning(Code::DriverMissing, format!("{VERBS} is neither loaded nor built in")));
    }
    for port in node.ports() {
        if let Some(Provider { name, path: None }) = &port.facts.provider {
            findings.push(
                port.warning(Code::ProviderMissing, format!("the verbs provider {name} is not installed")),
            );
        }
        if port.facts.lacks_device_file {
            let finding = port.warning(Code::DeviceUnusable, "its file is missing from /dev/infiniband");
            findings.push(finding.with_remedy("have udev checked, or give the container this file"));
        }
    }
    findings.extend(node.ports().filter_map(|port| {
        let address = &port.nic.function.as_ref()?.address;
        let name = node.config.rails.names.get(address).filter(|&name| *name != port.nic.id.device)?;
        Some(port.warning(Code::DeviceMisnamed, format!("it is at {address}, where rails.names has {name}")))
    }));
    findings.extend(condition.gdrcopy.and_then(gdrcopy));
    findings.extend(gpu_clue(node));
    findings
}

pub fn gdrcopy(Gdrcopy { driver, file }: Gdrcopy) -> Option<Finding> {
    let message = match file {
        Some(file) if file == driver => return None,
        Some(file) => format!("/dev/gdrdrv has the number {file}, and its driver has {driver}"),
        None => "gdrdrv is loaded, and /dev/gdrdrv is missing".into(),
    };
    Some(warning(Code::GdrcopyDevice, message))
}

/// dma-buf needs no module, and AMD's peer memory leaves no trace.
fn gpu_clue(node: &InspectInput<'_>) -> Option<Finding> {
    let (vendor, lacks) = (node.layout.gpus.first()?.vendor, |name| node.readings.lacks_module(name));
    let absent = match vendor {
        _ if lacks(gpu_driver(vendor)) => gpu_driver(vendor),
        Vendor::Nvidia if PEER_MEMORY.into_iter().all(lacks) => PEER_MEMORY[0],
        _ => return None,
    };
    let clue = warning(Code::GpudirectUnavailable, format!("the module {absent} is not loaded"));
    Some(Finding { severity: Severity::Info, ..clue })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gdrdrv_file_that_is_left_from_another_boot_is_found() {
        let warns = |file| gdrcopy(Gdrcopy { driver: 508, file }).is_some();
        assert_eq!([Some(508), Some(509), None].map(warns), [false, true, true]);
    }
}
