//! Rules about the PCIe paths of rails and GPUs: lost GPUs, links, ACS, the IOMMU and the GPU's BAR.

use std::collections::BTreeSet;

use super::input::{InspectInput, PairView, PortView, warning};
use crate::model::finding::{Code, Finding};
use crate::topology::capacity;
use crate::topology::pci::{Hop, PciFunction};
use crate::wording::{bytes, printable};

/// These ACS bits are request redirect, completion redirect and egress control. Source validation alone does no harm.
const ACS_REDIRECTS: u16 = 0x04 | 0x08 | 0x20;
const SMALL_BAR_BYTES: u64 = 256 << 20;

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let mut findings = lost_gpus(node);
    findings.extend(degraded_links(node));
    for pair in node.pairs() {
        let mut of_pair = Vec::new();
        if !node.readings.needs_iommu_and_acs {
            of_pair.extend(acs_redirect(node, &pair));
            of_pair.extend(iommu_translation(&pair));
        }
        of_pair.extend(small_bar(&pair));
        let at_gpu = |finding| Finding { gpu: Some(printable(pair.gpu_address)), ..finding };
        findings.extend(of_pair.into_iter().map(at_gpu));
    }
    findings
}

/// The finding names no rail, since the rail is not at fault.
fn lost_gpus(node: &InspectInput<'_>) -> Vec<Finding> {
    let lost = node.layout.gpus.iter().zip(&node.readings.gpus).filter(|(_, card)| card.is_lost);
    let finding = warning(Code::GpuLost, "the GPU has fallen off the PCIe bus");
    lost.map(|(gpu, _)| Finding { gpu: Some(printable(&gpu.pci)), ..finding.clone() }).collect()
}

/// One PCIe link, with its two ends.
struct PcieLink<'a> {
    upstream: &'a Hop,
    downstream: &'a Hop,
}

/// Lists the links from the function upwards. A switch's two ports are joined inside it, so only every other step of
/// a path is a link.
fn links(function: &PciFunction) -> impl Iterator<Item = PcieLink<'_>> {
    let below_root_bus = function.path.get(1..).unwrap_or_default();
    below_root_bus.rchunks_exact(2).map(|ends| PcieLink { upstream: &ends[0], downstream: &ends[1] })
}

impl<'a> PcieLink<'a> {
    /// A link goes by the PCI address of its downstream end.
    fn address(&self) -> &'a str {
        &self.downstream.name
    }

    fn lost_lanes(&self) -> Option<String> {
        let width = self.downstream.link.width?;
        let most = self.upstream.link.max_width?.min(self.downstream.link.max_width?);
        (width < most).then(|| format!("the PCIe link to {} has {width} of its {most} lanes", self.address()))
    }

    fn lost_speed(&self) -> Option<String> {
        let speed = self.downstream.link.speed?;
        let most = self.upstream.link.max_speed?.min(self.downstream.link.max_speed?);
        (speed < most)
            .then(|| format!("the PCIe link to {} runs at {speed} of its {most} GT/s", self.address()))
    }
}

/// Every rail reports its own degraded link. A GPU does only if no rail or other GPU has reported that link.
fn degraded_links(node: &InspectInput<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut reported = BTreeSet::new();
    for rail in node.rails() {
        if let Some((link, message)) = degraded_link_of_rail(rail) {
            reported.insert(link.address());
            findings.push(rail.warning(Code::PcieDegraded, message));
        }
    }
    for (gpu, card) in node.layout.gpus.iter().zip(&node.readings.gpus) {
        let has_rail = node.layout.pairs.iter().any(|pair| pair.gpu == gpu.pci);
        // An idle GPU lowers its link's speed, so only lanes count.
        let narrow =
            card.function.iter().flat_map(links).find_map(|link| Some((link.address(), link.lost_lanes()?)));
        if has_rail
            && !card.is_lost
            && let Some((address, message)) = narrow
            && reported.insert(address)
        {
            findings.push(node.at_gpu(&gpu.pci, warning(Code::PcieDegraded, message)));
        }
    }
    findings
}

/// A card in a slot with fewer lanes is healthy, as long as they carry its port's full rate.
fn degraded_link_of_rail(rail: PortView<'_>) -> Option<(PcieLink<'_>, String)> {
    let function = rail.facts.card.function.as_ref().filter(|_| !rail.nic.software && rail.nic.has_link())?;
    let may_limit_port = |link: &PcieLink<'_>| {
        let capacities = capacity::as_trained(link.downstream.link).zip(capacity::of_network_link(rail.nic));
        capacities.is_none_or(|(pcie, network)| pcie < network)
    };
    links(function).filter(may_limit_port).find_map(|link| {
        let message = link.lost_lanes().or_else(|| link.lost_speed())?;
        Some((link, message))
    })
}

fn acs_redirect(node: &InspectInput<'_>, pair: &PairView<'_>) -> Option<Finding> {
    // ConnectX-8's direct DMA needs some of these bits.
    if node.readings.has_direct_dma {
        return None;
    }
    let mut bridges = pair.bridges();
    bridges
        .retain(|&bridge| node.readings.acs.get(bridge).is_some_and(|control| control & ACS_REDIRECTS != 0));
    let message = format!("ACS redirect is on at {}, between this GPU and its NIC", bridges.join(" and "));
    (!bridges.is_empty()).then(|| pair.rail.warning(Code::AcsRedirect, message))
}

fn iommu_translation(pair: &PairView<'_>) -> Option<Finding> {
    let mut group_types = pair.rail.facts.card.iommu.iter().chain(&pair.gpu.iommu);
    let translates = group_types.any(|group_type| group_type.starts_with("DMA"));
    translates.then(|| {
        pair.rail.warning(Code::IommuTranslating, "the IOMMU translates between this GPU and its NIC")
    })
}

fn small_bar(pair: &PairView<'_>) -> Option<Finding> {
    let size = pair.gpu.bar_bytes.filter(|&size| size <= SMALL_BAR_BYTES)?;
    let message = format!("NICs can reach only {} of the GPU's memory", bytes(size));
    Some(pair.rail.clue(Code::GpudirectUnavailable, message))
}

#[cfg(test)]
mod tests {
    use fabric_check_contract::config::Config;

    use super::*;
    use crate::inspect::facts::{Card, NodeReadings, PortFacts};
    use crate::model::fabric::PortId;
    use crate::model::layout::Vendor;
    use crate::topology::hardware::{Gpu, Hardware, Nic};
    use crate::topology::lay_out;
    use crate::topology::pci::PcieLink;
    use crate::transport::addressing::TrafficSettings;

    /// One NIC and two GPUs are under a switch. The links to the `narrow` devices have lost half their lanes.
    fn reported_links(narrow: &[&str]) -> Vec<String> {
        let hop = |name: &str| {
            let width = Some(if narrow.contains(&name) { 8 } else { 16 });
            Hop { name: name.into(), link: PcieLink { width, max_width: Some(16), ..PcieLink::default() } }
        };
        let function = |name: &str| PciFunction {
            address: name.into(),
            path: ["bus", "root-port", "switch", &format!("above-{name}"), name].map(hop).into(),
            ..PciFunction::default()
        };
        let card = |name| Card { function: Some(function(name)), ..Card::default() };
        let gpu = |name| Gpu { function: function(name), vendor: Vendor::Nvidia, device_nodes: Vec::new() };
        let nic = Nic::new(PortId { device: "mlx5_0".into(), number: 1 }, Some(function("nic")));
        let hardware =
            Hardware { ports: vec![nic], gpus: vec![gpu("gpu0"), gpu("gpu1")], ..Hardware::default() };
        let readings = NodeReadings {
            ports: vec![PortFacts { card: card("nic"), ..PortFacts::default() }],
            gpus: vec![card("gpu0"), card("gpu1")],
            ..NodeReadings::default()
        };
        let config = Config::default();
        let node = InspectInput {
            hardware: &hardware,
            layout: &lay_out(&hardware, &config.rails),
            readings: &readings,
            config: &config,
            traffic: &TrafficSettings::from_config(&config.traffic),
        };
        findings(&node).into_iter().map(|finding| finding.message).collect()
    }

    #[test]
    fn a_link_that_several_devices_share_is_reported_once() {
        let message = |device| format!("the PCIe link to {device} has 8 of its 16 lanes");
        assert_eq!(reported_links(&["switch"]), ["switch"].map(message));
        assert_eq!(reported_links(&["switch", "nic"]), ["nic", "switch"].map(message));
        assert_eq!(reported_links(&["gpu0", "gpu1"]), ["gpu0", "gpu1"].map(message));
    }
}
