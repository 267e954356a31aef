//! A RoCE port's quality of service: from netlink and sysfs, and else from its vendor's tool.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use fabric_check_core::inspect::facts::{PortFacts, Qos};
use fabric_check_core::inspect::vendor_tools::{TOOLS, priorities};
use fabric_check_core::model::fabric::PortId;

use super::dcb;
use crate::sys::node::rooted::Rooted;
use crate::sys::node::sysfs::Sysfs;
use crate::sys::os::process::capture;

/// Not `PATH`, since root runs these.
const TOOL_FOLDERS: [&str; 4] = ["/usr/sbin", "/usr/bin", "/usr/local/sbin", "/usr/local/bin"];
const TOOL_PATIENCE: Duration = Duration::from_secs(10);

pub fn read(root: &Rooted, PortId { device, number }: &PortId, interface: &Rooted) -> Qos {
    let mut qos = root.is_live().then(|| dcb::ask(interface.name())).flatten().unwrap_or_default();
    let is_off = |file: Rooted| file.text().is_some_and(|text| matches!(&*text, "0" | "0x0"));
    // Broadcom's folder is there only if someone has made it.
    qos.without_ecn =
        if is_off(root.join(format!("sys/kernel/config/bnxt_re/{device}/ports/{number}/cc/ecn_enable"))) {
            priorities(u8::MAX)
        } else {
            let lacks = |priority: &u8| {
                ["np", "rp"]
                    .iter()
                    .any(|end| is_off(interface.join(format!("ecn/roce_{end}/enable/{priority}"))))
            };
            (0..8).filter(|_| interface.join("ecn").exists()).filter(lacks).collect()
        };
    let forced = Sysfs::under(root).device(device).join(format!("tc/{number}/traffic_class")).text();
    qos.forced_class = forced.and_then(|it| it.split_once("Global tclass=")?.1.lines().next()?.parse().ok());
    qos
}

/// These take seconds and need root, so a step does without them.
pub fn ask_vendor_tools(ports: &mut [PortFacts]) {
    let is_unknown: Vec<_> =
        ports.iter().map(|it| it.interface_mtu.is_some() && it.qos.pfc.is_none()).collect();
    for tool in &TOOLS {
        let is_served = |port: &PortFacts| port.card.driver.as_ref().is_some_and(|it| it.name == tool.driver);
        let mut served: Vec<_> =
            ports.iter_mut().zip(&is_unknown).filter(|it| *it.1 && is_served(it.0)).collect();
        let program =
            TOOL_FOLDERS.iter().map(|it| Path::new(it).join(tool.command[0])).find(|it| it.exists());
        let Some(program) = program.filter(|_| !served.is_empty()) else { continue };
        let said = capture(Command::new(program).args(&tool.command[1..]), Instant::now() + TOOL_PATIENCE);
        let lines = said.map(|said| said.lines).unwrap_or_default();
        served.iter_mut().for_each(|it| (tool.read)(&lines, &mut it.0.qos));
    }
}
