//! NCCL's topology files, in which a cloud shows the PCI tree that its virtual machines hide.

use fabric_check_contract::config::pci_address;
use roxmltree::{Document, Node, ParsingOptions};

use super::hardware::Hardware;
use super::pci::{Hop, PciFunction, PcieLink, leading_number, parse_width};

/// The file of a large machine has a fraction of this number.
const MAX_XML_NODES: u32 = 8192;
/// Comparing two paths takes the product of their lengths.
const MAX_DEPTH: usize = 32;

/// Each message follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum TopologyFileError {
    #[error("is not XML: {0}")]
    NotXml(roxmltree::Error),
    #[error("is not an NCCL topology, which starts with <system>")]
    NotNccl,
    #[error("is nested deeper than any PCI tree")]
    TooDeep,
    #[error("lists none of this node's GPUs and ports")]
    OtherMachine,
}

/// Moves the functions that the file lists to where it puts them. On an error nothing has moved.
pub fn apply_topology_file(text: &str, hardware: &mut Hardware) -> Result<(), TopologyFileError> {
    let options = ParsingOptions { nodes_limit: MAX_XML_NODES, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options).map_err(TopologyFileError::NotXml)?;
    if !document.root_element().has_tag_name("system") {
        return Err(TopologyFileError::NotNccl);
    }
    let listed: Vec<_> =
        document.descendants().filter_map(|element| Some((address(element)?, element))).collect();
    if listed.iter().any(|(_, element)| element.ancestors().nth(MAX_DEPTH).is_some()) {
        return Err(TopologyFileError::TooDeep);
    }
    let ports = hardware.ports.iter_mut().filter_map(|port| port.function.as_mut());
    let gpus = hardware.gpus.iter_mut().map(|gpu| &mut gpu.function);
    let mut has_moved_any = false;
    for function in ports.chain(gpus) {
        if let Some((_, element)) = listed.iter().find(|(address, _)| *address == function.address) {
            relocate(function, *element);
            has_moved_any = true;
        }
    }
    if has_moved_any { Ok(()) } else { Err(TopologyFileError::OtherMachine) }
}

fn address(element: Node) -> Option<String> {
    pci_address(element.attribute("busid").filter(|_| element.has_tag_name("pci"))?)
}

fn relocate(function: &mut PciFunction, element: Node) {
    let cpu = element.ancestors().find(|ancestor| ancestor.has_tag_name("cpu"));
    let numa = cpu.and_then(|cpu| cpu.attribute("numaid")?.parse().ok());
    let root = Hop { name: format!("cpu {numa:?}"), link: PcieLink::default() };
    let mut path: Vec<_> =
        element.ancestors().filter_map(|ancestor| hop(ancestor, function)).chain([root]).collect();
    path.reverse();
    function.path = path;
    function.numa = numa.or(function.numa);
}

/// A link's values in sysfs come first, since the file was written once for all nodes of an instance type.
fn hop(element: Node, function: &PciFunction) -> Option<Hop> {
    let name = address(element)?;
    let in_sysfs = function.path.iter().find(|hop| hop.name == name).map(|hop| hop.link);
    let speed = element.attribute("link_speed").and_then(leading_number);
    let width = element.attribute("link_width").and_then(parse_width);
    let in_file = PcieLink { speed, width, max_speed: speed, max_width: width };
    let link = in_sysfs.filter(|link| link.speed.is_some() && link.width.is_some()).unwrap_or(in_file);
    Some(Hop { name, link })
}
