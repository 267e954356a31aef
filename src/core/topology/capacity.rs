//! The payload, in Gb/s, that a port and its PCIe path can carry.

use super::hardware::{Gpu, Nic};
use super::pci::{Hop, PcieLink, leading_quantity};
use crate::model::fabric::{LinkLayer, LinkState};

/// What the headers of 4 KiB packets leave.
const WIRE_SHARE: f32 = 0.97;
/// What the headers and acknowledgements of 256-byte transactions leave.
const PCIE_SHARE: f32 = 0.88;

/// A port without a link reports a default, and a software device an invention.
pub fn nominal_rate(port: &Nic) -> Option<f32> {
    let linked = matches!(port.state, LinkState::Active | LinkState::Waiting);
    leading_quantity(port.rate.as_deref().filter(|_| linked && !port.software)?)
}

pub fn of_wire(port: &Nic) -> Option<f32> {
    // Up to QDR, InfiniBand's rates include their 8b/10b coding.
    let rate = port.rate.as_deref()?;
    let coded = port.layer == LinkLayer::InfiniBand
        && ["X)", " SDR)", " DDR)", " QDR)"].iter().any(|generation| rate.ends_with(generation));
    Some(nominal_rate(port)? * if coded { 0.8 } else { 1.0 } * WIRE_SHARE)
}

fn of_link(speed: Option<f32>, width: Option<u8>) -> Option<f32> {
    let coding = if speed? < 8.0 { 0.8 } else { 128.0 / 130.0 };
    Some(speed? * f32::from(width?) * coding * PCIE_SHARE)
}

fn narrowest(hops: &[Hop], carries: fn(PcieLink) -> Option<f32>) -> Option<f32> {
    hops.iter().filter_map(|hop| carries(hop.link)).reduce(f32::min)
}

pub fn as_trained(link: PcieLink) -> Option<f32> {
    of_link(link.speed, link.width)
}

pub fn to_host(port: &Nic) -> Option<f32> {
    let path = port.function.as_ref().and_then(|function| narrowest(&function.path, as_trained));
    Some(path.into_iter().fold(of_wire(port)?, f32::min))
}

/// For a port and a GPU under one switch, whose traffic does not use the links above it.
pub fn to_gpu(port: &Nic, gpu: &Gpu) -> Option<f32> {
    let function = port.function.as_ref()?;
    let (port_side, gpu_side) = function.junction(&gpu.function)?;
    // An idle GPU lowers its link's speed.
    let awake = |link: PcieLink| of_link(link.max_speed, link.width);
    let legs = [
        narrowest(&function.path[port_side + 1..], as_trained),
        narrowest(&gpu.function.path[gpu_side + 1..], awake),
    ];
    Some(legs.into_iter().flatten().fold(of_wire(port)?, f32::min))
}

/// What its card's own link was built for. A port without a link shows no more than this of its speed.
pub fn of_card(port: &Nic) -> Option<f32> {
    let link = port.function.as_ref().filter(|_| !port.software)?.path.iter().rev().map(|hop| hop.link);
    // A virtual function shows no link, and the bridge above it does.
    link.take(2).find_map(|link| of_link(link.max_speed, link.max_width))
}

/// What the port was built for, to rank it among others. A degraded PCIe link does not lower it.
pub fn by_design(port: &Nic) -> Option<f32> {
    let path = port
        .function
        .as_ref()
        .filter(|_| !port.software)
        .and_then(|function| narrowest(&function.path, |link| of_link(link.max_speed, link.max_width)));
    of_wire(port).into_iter().chain(path).reduce(f32::min)
}
