//! Records what is at the other end of each cable whose link is up. This takes root, and changes no setting.
//!
//! Whatever cannot be learnt stays as it was, and only the debug log says why.

mod directed_route;

use std::collections::BTreeMap;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use fabric_check_contract::config::Config;
use fabric_check_core::inspect::far_end;
use fabric_check_core::model::cable_records::{CableRecords, FarEnd, LinkAge, Transceiver};
use fabric_check_core::model::fabric::{LinkState, PortId};
use fabric_check_core::model::port::Port;

use crate::sys::node::cables::{identity, is_infiniband, link_drops};
use crate::sys::node::state::StateFolder;
use crate::sys::node::sysfs::Sysfs;
use crate::sys::node::{self, ethtool};
use crate::sys::os::clock::{all_with_timeout, unix_time, with_timeout};
use crate::sys::os::process::{capture, find_tool};

/// A record is renewed at this age, in seconds. So where the timer runs, a step finds little to do.
const MAX_AGE_IN_A_STEP: u64 = 24 * 3600;
const MAX_AGE: u64 = 3600;
const SWITCH_TIMEOUT: Duration = Duration::from_secs(1);
const LLDPCLI_TIMEOUT: Duration = Duration::from_secs(5);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(10);

/// For a warden. Nothing waits for the thread, and what it has not saved when the warden ends is left to the next.
pub fn record_in_background(ports: Vec<PortId>) {
    let _ = thread::Builder::new().spawn(move || record(&ports, MAX_AGE_IN_A_STEP));
}

/// For a command that root runs outside any step.
pub fn record_now(config: &Config) {
    let config = config.clone();
    with_timeout(TOTAL_TIMEOUT, move || record(&node::ports_with_readable_counters(&config), MAX_AGE));
}

fn record(ports: &[PortId], max_age: u64) {
    let sysfs = Sysfs::system();
    let present = sysfs.ports();
    // A virtual function has no cable of its own, and would hear its hypervisor.
    let is_wanted = |port: &&Port| {
        ports.contains(&port.id) && !port.virtual_function && sysfs.state(&port.id) == LinkState::Active
    };
    let active: Vec<_> = present.iter().filter(is_wanted).collect();
    if active.is_empty() {
        return;
    }
    let node = Node { sysfs, present: &present, active };
    let recorded = StateFolder::of_this_node().change_cables(|mut records, save| {
        if node.record_far_ends(&mut records, max_age) {
            save(&records)?;
        }
        // A step may end before all the transceivers are read, and the next must not start again from the first.
        for port in &node.active {
            if records.awaits_transceiver(&present, port) {
                records.record_transceiver(&present, port, node.transceiver(&port.id));
                save(&records)?;
            }
        }
        Ok(())
    });
    if let Err(error) = recorded {
        tracing::debug!("the cables are not recorded: {error:#}");
    }
}

struct Node<'a> {
    sysfs: Sysfs,
    present: &'a [Port],
    active: Vec<&'a Port>,
}

impl Node<'_> {
    /// Gives whether it has changed the records.
    fn record_far_ends(&self, records: &mut CableRecords, max_age: u64) -> bool {
        let Self { sysfs, present, active } = self;
        let (boot, now) = (node::boot_id(), unix_time());
        // The drops are counted before the query, so that a cable which moves meanwhile is asked about again.
        let links = active
            .iter()
            .map(|&port| (port, LinkAge { boot: boot.clone(), drops: link_drops(sysfs, &port.id) }));
        let (mut infiniband, ethernet): (Vec<_>, Vec<_>) =
            links.partition(|(port, _)| is_infiniband(sysfs, &port.id));

        infiniband.retain(|(port, link)| records.is_due(present, port, link, now, max_age));
        let queries =
            infiniband.iter().map(|(port, _)| port.id.clone()).map(|port| move || ask_switch(&port));
        let answers = all_with_timeout(3 * SWITCH_TIMEOUT, queries).into_iter().map(Option::flatten);
        let mut found: Vec<_> = infiniband.into_iter().zip(answers).collect();

        // lldpd answers from its cache, and may hear a switch only some time after the link has come up.
        let heard = if ethernet.is_empty() { BTreeMap::new() } else { ask_lldpd() };
        for (port, link) in ethernet {
            let members = self.interfaces(&port.id).into_iter().map(|name| heard.get(&name).cloned());
            let far_end = members.collect::<Option<_>>().and_then(far_end::of_bond);
            if records.is_due(present, port, &link, now, max_age)
                || records.is_news(present, port, far_end.as_ref())
            {
                found.push(((port, link), far_end));
            }
        }
        for ((port, link), far_end) in &found {
            records.record_far_end(
                present,
                port,
                &identity(sysfs, &port.id),
                (link.clone(), now),
                far_end.as_ref(),
            );
        }
        !found.is_empty()
    }

    fn transceiver(&self, port: &PortId) -> Transceiver {
        let members: Vec<_> = self.interfaces(port).iter().map(|name| ethtool::transceiver(name)).collect();
        Transceiver::of_bond(&members)
    }

    /// The interfaces that have the port's cables: its own, or the members of its bond.
    fn interfaces(&self, port: &PortId) -> Vec<String> {
        let Some(interface) = self.sysfs.ip_interface(port) else { return Vec::new() };
        match interface.join("bonding/slaves").text() {
            Some(members) => members.split_whitespace().map(String::from).collect(),
            None => vec![interface.name().into()],
        }
    }
}

fn ask_switch(port: &PortId) -> Option<FarEnd> {
    let answer = directed_route::far_end(port, SWITCH_TIMEOUT);
    answer.inspect_err(|error| tracing::debug!("the far end of {port} is unknown: {error:#}")).ok()
}

/// Gives the far end of each interface on which lldpd has heard one.
fn ask_lldpd() -> BTreeMap<String, FarEnd> {
    let Some(program) = find_tool("lldpcli") else { return BTreeMap::new() };
    let mut command = Command::new(program);
    command.args(["-f", "json0", "show", "neighbors"]).env_clear();
    let lines = capture(&mut command, Instant::now() + LLDPCLI_TIMEOUT).map(|captured| captured.lines);
    // Any warnings come before the JSON.
    let json = lines.unwrap_or_default().into_iter().skip_while(|line| !line.starts_with('{'));
    far_end::of_lldp(&json.collect::<String>())
}
