//! The PCIe paths of rails and GPUs: their links, ACS and the IOMMU.

use std::collections::BTreeSet;

use super::facts::Card;
use super::{InspectInput, PortView, warning};
use crate::model::finding::{Code, Finding};
use crate::topology::pci::{Function, Hop};
use crate::topology::{capacity, findings};
use crate::wording::{bytes, printable};

/// Request redirect, completion redirect and egress control. Source validation alone does no harm.
const REDIRECTS: u16 = 0x04 | 0x08 | 0x20;
const SMALL_BAR: u64 = 256 << 20;

/// One link, with its two ends.
struct Span<'a> {
    above: &'a Hop,
    below: &'a Hop,
}

/// A switch's two ports are joined inside it, so only every other step of a path is a link.
fn spans(function: &Function) -> impl Iterator<Item = Span<'_>> {
    let below_the_bus = function.path.get(1..).unwrap_or_default();
    below_the_bus.rchunks_exact(2).map(|ends| Span { above: &ends[0], below: &ends[1] })
}

impl Span<'_> {
    fn lost_lanes(&self) -> Option<String> {
        let (width, most) =
            (self.below.link.width?, self.above.link.max_width?.min(self.below.link.max_width?));
        (width < most)
            .then(|| format!("the PCIe link to {} has {width} of its {most} lanes", self.below.name))
    }

    fn lost_speed(&self) -> Option<String> {
        let (speed, most) =
            (self.below.link.speed?, self.above.link.max_speed?.min(self.below.link.max_speed?));
        (speed < most)
            .then(|| format!("the PCIe link to {} runs at {speed} of its {most} GT/s", self.below.name))
    }
}

/// The bridges that turn traffic between the two around, and those below them. There are none unless
/// they share a switch.
fn bridges_between<'a>(nic: &'a Function, gpu: &'a Function) -> impl Iterator<Item = &'a str> {
    let sides = nic.junction(gpu).filter(|&(depth, _)| depth > 0).map(|(a, b)| [(nic, a), (gpu, b)]);
    let hops = sides.into_iter().flatten().flat_map(|(it, at)| it.path.get(at + 1..it.path.len() - 1));
    hops.flatten().map(|hop| hop.name.as_str())
}

impl<'a> InspectInput<'a> {
    fn pairs(&self) -> impl Iterator<Item = (PortView<'a>, &'a str, &'a Card)> {
        self.layout.pairs.iter().filter_map(|pair| {
            let gpu = self.layout.gpus.iter().position(|gpu| gpu.pci == pair.gpu)?;
            let port = self.rails().find(|port| port.nic.id == pair.port)?;
            Some((port, pair.gpu.as_str(), self.readings.gpus.get(gpu)?))
        })
    }

    /// The bridges whose ACS matters, and has not been read.
    pub fn unread_bridges(&self) -> Vec<String> {
        let functions =
            self.pairs().filter_map(|it| it.0.facts.card.function.as_ref().zip(it.2.function.as_ref()));
        let bridges: BTreeSet<_> = functions.flat_map(|(nic, gpu)| bridges_between(nic, gpu)).collect();
        bridges.into_iter().filter(|&it| !self.readings.acs.contains_key(it)).map(String::from).collect()
    }

    /// Places a finding at a GPU, and at its nearest rail.
    pub(super) fn about_gpu(&self, gpu: &str, finding: Finding) -> Finding {
        let finding = Finding { gpu: Some(printable(gpu)), ..finding };
        match self.layout.pairs.iter().find(|pair| pair.gpu == gpu) {
            Some(pair) => findings::about(&pair.port, finding),
            None => finding,
        }
    }
}

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let mut findings: Vec<_> = node.rails().filter_map(starved).collect();
    for (gpu, card) in node.layout.gpus.iter().zip(&node.readings.gpus) {
        // An idle GPU lowers its link's speed, so only lanes count.
        let narrow = card.function.iter().flat_map(spans).find_map(|span| span.lost_lanes());
        let narrow = narrow.filter(|message| findings.iter().all(|said| said.message != *message));
        let narrow = narrow.filter(|_| node.layout.pairs.iter().any(|pair| pair.gpu == gpu.pci));
        findings.extend(narrow.map(|message| node.about_gpu(&gpu.pci, warning(Code::PcieDegraded, message))));
    }
    for (port, gpu, card) in node.pairs() {
        let small_bar = card.bar_bytes.filter(|&size| size <= SMALL_BAR).map(|size| {
            port.clue(Code::GpudirectUnavailable, format!("NICs can reach only {} of the GPU", bytes(size)))
        });
        let isolation = [redirected(node, port, card), translated(port, card)].into_iter().flatten();
        let of_pair = isolation.filter(|_| !node.readings.isolates_by_design).chain(small_bar);
        findings.extend(of_pair.map(|finding| Finding { gpu: Some(printable(gpu)), ..finding }));
    }
    findings
}

/// A card in a slot with fewer lanes is healthy, as long as they carry its port.
fn starved(rail: PortView<'_>) -> Option<Finding> {
    let function = rail.facts.card.function.as_ref().filter(|_| !rail.nic.software && rail.nic.live())?;
    let is_short = |span: &Span<'_>| {
        let carries = capacity::as_trained(span.below.link);
        carries.zip(capacity::of_wire(rail.nic)).is_none_or(|(carries, needs)| carries < needs)
    };
    let message =
        spans(function).filter(is_short).find_map(|it| it.lost_lanes().or_else(|| it.lost_speed()))?;
    Some(rail.warning(Code::PcieDegraded, message))
}

fn redirected(node: &InspectInput<'_>, port: PortView<'_>, gpu: &Card) -> Option<Finding> {
    // ConnectX-8's direct DMA needs some of these bits.
    let nic = port.facts.card.function.as_ref().filter(|_| !node.readings.has_direct_dma)?;
    let redirects = |bridge: &&str| node.readings.acs.get(*bridge).is_some_and(|word| word & REDIRECTS != 0);
    let bridges =
        bridges_between(nic, gpu.function.as_ref()?).filter(redirects).collect::<Vec<_>>().join(" and ");
    let message = format!("ACS redirect is on at {bridges}, between this GPU and its NIC");
    (!bridges.is_empty()).then(|| port.warning(Code::AcsRedirect, message))
}

fn translated(port: PortView<'_>, gpu: &Card) -> Option<Finding> {
    let translates =
        [&port.facts.card, gpu].iter().flat_map(|it| &it.iommu).any(|kind| kind.starts_with("DMA"));
    translates
        .then(|| port.warning(Code::IommuTranslating, "the IOMMU translates between this GPU and its NIC"))
}
