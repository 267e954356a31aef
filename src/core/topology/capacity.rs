//! The payload, in Gb/s, that a port and its PCIe path can carry.

use super::hardware::{Gpu, Nic};
use super::pci::{Hop, PcieLink, leading_number};
use crate::model::fabric::{LinkLayer, LinkState};

/// The payload's share of a network link, after the headers of 4 KiB packets.
const NETWORK_EFFICIENCY: f32 = 0.97;
/// The payload's share of a PCIe link, after the headers and acknowledgements of 256-byte transactions.
const PCIE_EFFICIENCY: f32 = 0.88;
const CODING_8B_10B: f32 = 0.8;
const CODING_128B_130B: f32 = 128.0 / 130.0;

/// The rate in sysfs. A port without a link shows a default there, and a software device a made-up number.
pub fn nominal_rate(port: &Nic) -> Option<f32> {
    let has_link = matches!(port.state, LinkState::Active | LinkState::Waiting);
    leading_number(port.rate.as_deref().filter(|_| has_link && !port.software)?)
}

pub fn of_network_link(port: &Nic) -> Option<f32> {
    // Up to QDR, InfiniBand's rates include their 8b/10b coding.
    let rate = port.rate.as_deref()?;
    let includes_coding = port.layer == LinkLayer::InfiniBand
        && ["X)", " SDR)", " DDR)", " QDR)"].iter().any(|generation| rate.ends_with(generation));
    let coding = if includes_coding { CODING_8B_10B } else { 1.0 };
    Some(nominal_rate(port)? * coding * NETWORK_EFFICIENCY)
}

fn of_pcie_link(speed: Option<f32>, width: Option<u8>) -> Option<f32> {
    let coding = if speed? < 8.0 { CODING_8B_10B } else { CODING_128B_130B };
    Some(speed? * f32::from(width?) * coding * PCIE_EFFICIENCY)
}

pub fn as_trained(link: PcieLink) -> Option<f32> {
    of_pcie_link(link.speed, link.width)
}

fn at_maximum(link: PcieLink) -> Option<f32> {
    of_pcie_link(link.max_speed, link.max_width)
}

fn narrowest(hops: &[Hop], capacity: fn(PcieLink) -> Option<f32>) -> Option<f32> {
    hops.iter().filter_map(|hop| capacity(hop.link)).reduce(f32::min)
}

pub fn to_host(port: &Nic) -> Option<f32> {
    let pcie = port.function.as_ref().and_then(|function| narrowest(&function.path, as_trained));
    Some(pcie.into_iter().fold(of_network_link(port)?, f32::min))
}

/// The port and the GPU must be under one switch, so that their traffic does not use the links above it.
pub fn to_gpu(port: &Nic, gpu: &Gpu) -> Option<f32> {
    let function = port.function.as_ref()?;
    let (port_depth, gpu_depth) = function.deepest_shared_hop(&gpu.function)?;
    // An idle GPU lowers its link's speed.
    let when_busy = |link: PcieLink| of_pcie_link(link.max_speed, link.width);
    let port_side = narrowest(&function.path[port_depth + 1..], as_trained);
    let gpu_side = narrowest(&gpu.function.path[gpu_depth + 1..], when_busy);
    Some(port_side.into_iter().chain(gpu_side).fold(of_network_link(port)?, f32::min))
}

/// The most that the card's own PCIe link can carry. A port without a link shows no other sign of its speed.
pub fn of_card(port: &Nic) -> Option<f32> {
    let function = port.function.as_ref().filter(|_| !port.software)?;
    // A virtual function shows no PCIe link, and the bridge above it does.
    function.path.iter().rev().take(2).find_map(|hop| at_maximum(hop.link))
}

/// The speed by which a port is ranked among others. A degraded PCIe link does not lower it.
pub fn as_designed(port: &Nic) -> Option<f32> {
    let function = port.function.as_ref().filter(|_| !port.software);
    let pcie = function.and_then(|function| narrowest(&function.path, at_maximum));
    of_network_link(port).into_iter().chain(pcie).reduce(f32::min)
}
