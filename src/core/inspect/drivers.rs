//! Rules about kernel drivers, verbs providers and device files.

use super::facts::{Gdrcopy, Provider};
use super::input::{InspectInput, PortView, clue, warning};
use crate::model::fabric::LinkLayer;
use crate::model::finding::{Code, Finding};
use crate::model::layout::Vendor;

pub const VERBS_MODULE: &str = "ib_uverbs";
pub const PEER_MEMORY_MODULES: [&str; 2] = ["nvidia_peermem", "nv_peer_mem"];

pub fn gpu_driver(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Amd => "amdgpu",
        Vendor::Nvidia => "nvidia",
    }
}

/// Names the verbs provider of a PCI driver. Intel's Ethernet drivers are left out, since their provider has had
/// several names.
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
    let readings = node.readings;
    let mut findings = Vec::new();
    for card in &readings.cards_without_rdma_device {
        findings.push(warning(Code::DriverMissing, format!("the InfiniBand card {card} has no RDMA device")));
    }
    if readings.lacks_module(VERBS_MODULE) && node.ports().any(|port| port.nic.layer != LinkLayer::Slingshot)
    {
        findings.push(warning(Code::DriverMissing, format!("{VERBS_MODULE} is neither loaded nor built in")));
    }
    for port in node.ports() {
        if let Some(Provider { name, path: None }) = &port.facts.provider {
            let message = format!("the verbs provider {name} is not installed");
            findings.push(port.warning(Code::ProviderMissing, message));
        }
        if port.facts.lacks_device_file {
            let finding = port.warning(Code::DeviceUnusable, "its file is missing from /dev/infiniband");
            findings.push(finding.with_remedy("have udev checked, or give the container this file"));
        }
    }
    findings.extend(node.ports().filter_map(|port| misnamed_device(node, port)));
    findings.extend(readings.gdrcopy.and_then(bad_gdrcopy_file));
    findings.extend(missing_gpu_module(node));
    findings
}

fn misnamed_device(node: &InspectInput<'_>, port: PortView<'_>) -> Option<Finding> {
    let address = &port.nic.function.as_ref()?.address;
    let name = node.config.rails.names.get(address).filter(|&name| *name != port.nic.id.device)?;
    Some(port.warning(Code::DeviceMisnamed, format!("it is at {address}, where rails.names expects {name}")))
}

pub fn bad_gdrcopy_file(Gdrcopy { driver, file }: Gdrcopy) -> Option<Finding> {
    let message = match file {
        Some(file) if file == driver => return None,
        Some(file) => format!("/dev/gdrdrv has the major number {file}, and its driver has {driver}"),
        None => "gdrdrv is loaded, and /dev/gdrdrv is missing".into(),
    };
    Some(warning(Code::GdrcopyDevice, message))
}

/// This is only a clue, since dma-buf needs no peer memory module. AMD's peer memory cannot be seen at all.
fn missing_gpu_module(node: &InspectInput<'_>) -> Option<Finding> {
    let vendor = node.layout.gpus.first()?.vendor;
    let is_missing = |name| node.readings.lacks_module(name);
    let module = if is_missing(gpu_driver(vendor)) {
        gpu_driver(vendor)
    } else if vendor == Vendor::Nvidia && PEER_MEMORY_MODULES.into_iter().all(is_missing) {
        PEER_MEMORY_MODULES[0]
    } else {
        return None;
    };
    Some(clue(Code::GpudirectUnavailable, format!("the module {module} is not loaded")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gdrdrv_file_that_is_left_from_another_boot_is_found() {
        let warns = |file| bad_gdrcopy_file(Gdrcopy { driver: 508, file }).is_some();
        assert_eq!([Some(508), Some(509), None].map(warns), [false, true, true]);
    }
}
