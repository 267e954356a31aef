//! What a node tells the launcher ahead of any test: the state of its links, and whether there is room for a check.

use std::fs;
use std::os::unix::fs::MetadataExt;

use fabric_check_contract::config::Config;
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::step::look::{LinkReading, NodeLinks};
use fabric_check_core::step::messages::ProbeMessage;
use fabric_check_core::warden::journal::JournalEvent;

use super::node::counters::{CounterKind, PortCounter};
use super::node::state::StateFolder;
use super::node::sysfs::Sysfs;
use super::node::{boot_id, ports_with_readable_counters};
use super::os::clock::all_with_timeout;
use super::os::memory::{Cgroups, NoRoom, ROOM_FOR_A_CHECK};
use super::output::print;

pub fn tell_links(node: &str, config: &Config) {
    let reads = ports_with_readable_counters(config).into_iter().map(|port| move || read_link(port));
    let ports = all_with_timeout(config.budget().card_read_timeout(), reads)
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    let events = StateFolder::of_this_node().journal().unwrap_or_default().events;
    let last_drain = events.iter().rfind(|event| event.entry.action == JournalEvent::Drained);
    let links = NodeLinks { boot_id: boot_id(), last_drain: last_drain.map(|event| event.time), ports };
    tell(node, &ProbeMessage::of_links(&links));
}

pub fn tell(node: &str, messages: &[ProbeMessage]) {
    print(&messages.iter().map(|message| message.line(node)).collect::<String>());
}

/// The counters are read after the state, so a link that drops between the two reads still shows.
fn read_link(port: PortId) -> Option<LinkReading> {
    let sysfs = Sysfs::system();
    let inode = sysfs.port(&port).host_path().and_then(fs::metadata).ok()?.ino();
    let state = sysfs.state(&port);
    let drops = PortCounter::start(&sysfs, &port, CounterKind::LinkDrops).values_at_start();
    Some(LinkReading { port, state, inode, drops })
}

/// Says so if the job's memory limit leaves no room for a check.
pub fn require_room(node: &str) -> Result<(), NoRoom> {
    Cgroups::of_this_process().require_room(ROOM_FOR_A_CHECK).inspect_err(|no_room| tell_lack(node, no_room))
}

/// Does as [`require_room`], and also says so if the room runs out later. The launcher then ends the check.
pub fn watch_room(node: &str) -> Result<(), NoRoom> {
    require_room(node)?;
    let node = node.to_owned();
    Cgroups::of_this_process().watch(move |no_room| tell_lack(&node, &no_room));
    Ok(())
}

fn tell_lack(node: &str, no_room: &NoRoom) {
    print(&ProbeMessage::NoRoom(no_room.to_string()).line(node));
}
