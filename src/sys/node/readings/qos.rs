//! A RoCE port's quality of service: from netlink and sysfs, and else from its vendor's tool.

use std::process::Command;
use std::time::{Duration, Instant};

use fabric_check_core::inspect::facts::{PortFacts, Qos};
use fabric_check_core::inspect::vendor_tools::{TOOLS, priorities_in_bitmap};
use fabric_check_core::model::fabric::PortId;

use super::dcb;
use crate::sys::node::rooted::RootedPath;
use crate::sys::node::sysfs::Sysfs;
use crate::sys::os::process::{capture, find_tool};

/// A vendor's tool takes seconds to query every card's firmware, and a stuck card must not hang `inspect`.
const TOOL_TIMEOUT: Duration = Duration::from_secs(10);

pub fn read(root: &RootedPath, port: &PortId, interface: &RootedPath) -> Qos {
    let from_netlink = if root.is_live() { dcb::query(interface.name()) } else { None };
    Qos {
        without_ecn: priorities_without_ecn(root, port, interface),
        forced_class: forced_traffic_class(root, port),
        ..from_netlink.unwrap_or_default()
    }
}

fn priorities_without_ecn(
    root: &RootedPath,
    PortId { device, number }: &PortId,
    interface: &RootedPath,
) -> Vec<u8> {
    let is_off = |file: RootedPath| file.text().is_some_and(|text| matches!(&*text, "0" | "0x0"));
    // Broadcom has one switch for all priorities, in a configfs folder that exists only if someone has made it.
    if is_off(root.join(format!("sys/kernel/config/bnxt_re/{device}/ports/{number}/cc/ecn_enable"))) {
        return priorities_in_bitmap(u8::MAX);
    }
    let ecn = interface.join("ecn");
    if !ecn.exists() {
        return Vec::new();
    }
    // Congestion control needs both the notification point and the reaction point.
    let lacks_ecn = |priority: &u8| {
        ["np", "rp"].iter().any(|point| is_off(ecn.join(format!("roce_{point}/enable/{priority}"))))
    };
    (0..8).filter(lacks_ecn).collect()
}

fn forced_traffic_class(root: &RootedPath, PortId { device, number }: &PortId) -> Option<u8> {
    let text = Sysfs::under(root).device(device).join(format!("tc/{number}/traffic_class")).text()?;
    let (_, rest) = text.split_once("Global tclass=")?;
    rest.lines().next()?.parse().ok()
}

/// Fills in what netlink did not tell. The tools take seconds and need root, so a step's check does without them.
pub fn ask_vendor_tools(ports: &mut [PortFacts]) {
    let mut unknown: Vec<_> =
        ports.iter_mut().filter(|port| port.interface_mtu.is_some() && port.qos.pfc.is_none()).collect();
    for tool in &TOOLS {
        let has_driver =
            |port: &PortFacts| port.card.driver.as_ref().is_some_and(|driver| driver.name == tool.driver);
        if !unknown.iter().any(|port| has_driver(port)) {
            continue;
        }
        let Some((name, arguments)) = tool.command.split_first() else { continue };
        let Some(program) = find_tool(name) else { continue };
        let captured = capture(Command::new(program).args(arguments), Instant::now() + TOOL_TIMEOUT);
        let lines = captured.map(|captured| captured.lines).unwrap_or_default();
        for port in unknown.iter_mut().filter(|port| has_driver(port)) {
            (tool.read)(&lines, &mut port.qos);
        }
    }
}
