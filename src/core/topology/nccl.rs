//! NCCL's topology files, in which a cloud shows the PCI tree that its virtual machines hide.

use fabric_check_contract::config::pci_address;
use roxmltree::{Document, Node, ParsingOptions};

use super::hardware::Hardware;
use super::pci::{Function, Hop, PcieLink, lanes, leading_quantity};

/// Several times a large machine's.
const MAX_XML_NODES: u32 = 8192;
/// Comparing two paths takes the product of their lengths.
const MAX_DEPTH: usize = 32;

/// Moves the functions that the file lists to where it puts them. On an error nothing has moved.
pub fn apply(text: &str, hardware: &mut Hardware) -> Result<(), String> {
    let options = ParsingOptions { nodes_limit: MAX_XML_NODES, ..ParsingOptions::default() };
    let document =
        Document::parse_with_options(text, options).map_err(|error| format!("is not XML: {error}"))?;
    if !document.root_element().has_tag_name("system") {
        return Err("is not an NCCL topology, which starts with <system>".into());
    }
    let listed: Vec<_> = document.descendants().filter_map(|node| Some((address(node)?, node))).collect();
    if listed.iter().any(|(_, node)| node.ancestors().nth(MAX_DEPTH).is_some()) {
        return Err("is nested deeper than any PCI tree".into());
    }
    let ports = hardware.ports.iter_mut().filter_map(|port| port.function.as_mut());
    let mut moved = false;
    for function in ports.chain(hardware.gpus.iter_mut().map(|gpu| &mut gpu.function)) {
        if let Some((_, node)) = listed.iter().find(|(address, _)| *address == function.address) {
            relocate(function, *node);
            moved = true;
        }
    }
    if moved { Ok(()) } else { Err("lists none of this node's GPUs and ports".into()) }
}

fn address(node: Node) -> Option<String> {
    pci_address(node.attribute("busid").filter(|_| node.has_tag_name("pci"))?)
}

fn relocate(function: &mut Function, node: Node) {
    let cpu = node.ancestors().find(|node| node.has_tag_name("cpu"));
    let numa = cpu.and_then(|cpu| cpu.attribute("numaid")?.parse().ok());
    let root = Hop { name: format!("cpu {numa:?}"), link: PcieLink::default() };
    let mut path: Vec<_> = node.ancestors().filter_map(|node| hop(node, function)).chain([root]).collect();
    path.reverse();
    function.path = path;
    function.numa = numa.or(function.numa);
}

/// What sysfs shows of a link is preferred, since the file was written for every node of a size.
fn hop(node: Node, function: &Function) -> Option<Hop> {
    let name = address(node)?;
    let seen = function.path.iter().find(|hop| hop.name == name).map(|hop| hop.link);
    let speed = node.attribute("link_speed").and_then(leading_quantity);
    let width = node.attribute("link_width").and_then(lanes);
    let written = PcieLink { speed, width, max_speed: speed, max_width: width };
    Some(Hop { name, link: seen.filter(|link| link.speed.and(link.width).is_some()).unwrap_or(written) })
}
