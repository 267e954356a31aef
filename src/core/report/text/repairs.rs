//! The tables of what a technician is to repair.

use std::collections::BTreeSet;

use super::groups::rail_list;
use super::tables::{Table, aligned};
use crate::model::fabric::PortId;
use crate::report::repairs::{Repairs, SuspectLink, SuspectSwitch};
use crate::wording::{count, host_list, or_dash, printable, shortened};

/// The JSON has each port of a longer list.
const MAX_LIST_CHARS: usize = 60;

/// Each list that is not empty, with its title.
pub(in crate::report) fn repair_tables(repairs: &Repairs) -> Vec<(String, Table)> {
    let Repairs { replace, miscabled, switches } = repairs;
    let switches_title =
        if switches.len() == 1 { "1 switch".into() } else { format!("{} switches", switches.len()) };
    let tables = [
        (format!("{switches_title} to check"), switch_table(switches)),
        (format!("{} to move to the right switch", count(miscabled.len(), "cable")), link_table(miscabled)),
        (format!("{} to replace", count(replace.len(), "cable")), link_table(replace)),
    ];
    tables.into_iter().filter(|(_, table)| table.len() > 1).collect()
}

/// These end with the cables to replace, or else say that there are none.
pub fn repair_lines(repairs: &Repairs) -> Vec<String> {
    let mut lines = Vec::new();
    for (title, mut table) in repair_tables(repairs) {
        table[0].iter_mut().for_each(|heading| heading.make_ascii_uppercase());
        lines.extend([String::new(), format!("{title}:")]);
        lines.extend(aligned(table).iter().map(|line| printable(line)));
    }
    if repairs.replace.is_empty() {
        lines.extend((!lines.is_empty()).then(String::new));
        lines.push("no cable to replace".into());
    }
    lines
}

/// Unmanaged switches all give the same name, so the ID is shown too.
fn switch_label(name: Option<&String>, id: Option<&String>) -> Option<String> {
    match (name, id) {
        (Some(name), Some(id)) if !name.contains(id) => Some(format!("{name} ({id})")),
        _ => name.or(id).cloned(),
    }
}

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    shortened(&host_list(names), MAX_LIST_CHARS)
}

fn link_table(links: &[SuspectLink]) -> Table {
    let row = |link: &SuspectLink| {
        let id = link.device.clone().zip(link.port).map(|(device, number)| PortId { device, number });
        vec![
            link.node.clone(),
            link.rail.to_string(),
            or_dash(id),
            or_dash(switch_label(link.switch.as_ref(), link.switch_id.as_ref())),
            or_dash(link.switch_port.as_ref()),
            or_dash(link.serial.as_ref()),
            joined(&link.codes),
        ]
    };
    let headings = ["Node", "Rail", "Port", "Switch", "Switch port", "Serial", "Why"];
    [headings.map(String::from).into()].into_iter().chain(links.iter().map(row)).collect()
}

fn switch_table(switches: &[SuspectSwitch]) -> Table {
    let row = |SuspectSwitch { switch, switch_id, ports }: &SuspectSwitch| {
        let nodes = list(ports.iter().map(|port| port.node.as_str()));
        let switch_ports = list(ports.iter().filter_map(|port| port.switch_port.as_deref()));
        vec![
            switch_label(switch.as_ref(), switch_id.as_ref()).unwrap_or("unknown".into()),
            format!("{nodes} {}", rail_list(ports.iter().map(|port| port.rail).collect())),
            or_dash(Some(switch_ports).filter(|list| !list.is_empty())),
            joined(ports.iter().flat_map(|port| &port.codes).collect::<BTreeSet<_>>()),
        ]
    };
    let headings = ["Switch", "Failed", "Switch ports", "Why"];
    [headings.map(String::from).into()].into_iter().chain(switches.iter().map(row)).collect()
}
