//! A site, as its file in `sites/` describes it. All nodes have the same hardware, except as `only_on` says.

use std::collections::BTreeMap;
use std::fs;
use std::sync::LazyLock;

use serde::Deserialize;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/native/sites");

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    /// Each entry lists the PCI buses under one switch. A function on any other bus has a root port to itself.
    pub pcie_switches: Vec<String>,
    /// The rate is in GT/s, and defaults to 32.
    pub pcie_rate: Option<u8>,
    /// The guest sees no bridges, links, NUMA nodes or physical functions.
    pub virtual_machine: bool,
    pub gpus: Option<Gpus>,
    pub nics: Vec<Nics>,
    /// Spreads the nodes over leaf switches, which Slurm's topology then shows.
    pub nodes_per_leaf: Option<usize>,
    pub sysctls: Vec<String>,
    /// The variables that the site's jobs set.
    pub job: BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpus {
    pub model: String,
    pub pci: Vec<String>,
}

/// A group of identical NICs, one for each entry of `pci`. In names and addresses, `{nic}` is that entry's position
/// from 0, `{port}` is the port's number, and `{node}` is the node's number.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Nics {
    /// A key of `models.toml`.
    pub model: String,
    /// A device name for each NIC, or one pattern for all of them.
    pub devices: Vec<String>,
    pub pci: Vec<String>,
    /// The PCI address of each NIC's data direct function.
    pub data_direct: Vec<String>,
    /// The numbers of the nodes that have these NICs. An empty list means every node.
    pub only_on: Vec<usize>,
    pub lanes: Option<u8>,
    pub virtual_function: bool,
    pub lacks_device_file: bool,
    pub ports: Option<u8>,
    /// An empty list means that every port has a cable.
    pub cabled_ports: Vec<u8>,
    pub smi_ports: u8,
    pub link: Link,
    pub gbps: f64,
    /// A network is a set of switches that are joined to each other. A port with no network has no cable.
    pub network: Option<String>,
    /// On RoCE, each port reaches only a router. On InfiniBand, each leaf switch is a subnet.
    pub routed: bool,
    /// An empty list means `[0xffff]`.
    pub pkeys: Vec<u16>,
    /// An Ethernet port has an interface even if none is named here.
    pub interface: Option<String>,
    pub addresses: Vec<String>,
    /// Each route is written as the arguments of `ip route add`.
    pub routes: Vec<String>,
    pub default_route: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    #[default]
    InfiniBand,
    Ethernet,
    Slingshot,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    /// PCI vendor and device.
    id: String,
    pub driver: String,
    pub firmware: Option<String>,
    pub software: bool,
    pub roce_v2_only: bool,
    pub hides_rate: bool,
    pub create_qp_errno: i32,
    /// A verbs provider that its vendor ships, and Debian lacks.
    pub own_provider: Option<String>,
    /// Maps each counter file of a port to what it counts. `None` means InfiniBand's standard counters.
    pub counters: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Models {
    nics: BTreeMap<String, Model>,
    gpus: BTreeMap<String, Model>,
}

static MODELS: LazyLock<Models> = LazyLock::new(|| toml::from_str(include_str!("../models.toml")).unwrap());

impl Model {
    pub fn vendor_and_device(&self) -> (u16, u16) {
        let (vendor, device) = self.id.split_once(':').unwrap();
        (u16::from_str_radix(vendor, 16).unwrap(), u16::from_str_radix(device, 16).unwrap())
    }
}

impl Gpus {
    pub fn model(&self) -> &'static Model {
        MODELS.gpus.get(&self.model).unwrap_or_else(|| panic!("models.toml has no GPU {}", self.model))
    }

    pub fn are_nvidia(&self) -> bool {
        self.model().driver == "nvidia"
    }

    pub fn device_file(&self, index: usize) -> String {
        if self.are_nvidia() {
            format!("dev/nvidia{index}")
        } else {
            format!("dev/dri/renderD{}", 128 + index)
        }
    }
}

impl Site {
    pub fn named(name: &str) -> Self {
        Self::parse(&fs::read_to_string(format!("{FOLDER}/{name}.toml")).unwrap())
    }

    pub fn parse(toml: &str) -> Self {
        toml::from_str(toml).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Adds the `[[nics]]` tables of `toml`.
    pub fn with_nics(mut self, toml: &str) -> Self {
        self.nics.extend(Self::parse(toml).nics);
        self
    }

    /// Leaf switches are counted from 0, while nodes are counted from 1.
    pub fn leaf_of(&self, node: usize) -> usize {
        self.nodes_per_leaf.map_or(0, |size| (node - 1) / size)
    }

    /// The ports of one device are adjacent in the list.
    pub fn ports_of(&self, node: usize) -> Vec<SitePort<'_>> {
        let present = self.nics.iter().filter(|nics| nics.only_on.is_empty() || nics.only_on.contains(&node));
        let mut ports = Vec::new();
        for nics in present {
            assert!(
                [1, nics.pci.len()].contains(&nics.devices.len()),
                "{:?}: give one pattern, or a name for each",
                nics.devices
            );
            for nic in 0..nics.pci.len() {
                for number in 1..=nics.ports.unwrap_or(1) {
                    ports.push(SitePort { nics, node, nic, number, index: ports.len() });
                }
            }
        }
        ports
    }
}

/// One port of one node.
pub struct SitePort<'a> {
    pub nics: &'a Nics,
    pub node: usize,
    pub nic: usize,
    pub number: u8,
    /// The port's position among the node's ports.
    pub index: usize,
}

impl SitePort<'_> {
    pub fn fill_in(&self, pattern: &str) -> String {
        let values = [("{node}", self.node), ("{nic}", self.nic), ("{port}", self.number.into())];
        values.iter().fold(pattern.into(), |text, (name, value)| text.replace(name, &value.to_string()))
    }

    pub fn model(&self) -> &'static Model {
        MODELS
            .nics
            .get(&self.nics.model)
            .unwrap_or_else(|| panic!("models.toml has no NIC {}", self.nics.model))
    }

    pub fn device(&self) -> String {
        self.fill_in(self.nics.devices.get(self.nic).unwrap_or(&self.nics.devices[0]))
    }

    pub fn network(&self) -> Option<String> {
        let is_cabled = self.nics.cabled_ports.is_empty() || self.nics.cabled_ports.contains(&self.number);
        self.nics.network.as_ref().filter(|_| is_cabled).map(|name| self.fill_in(name))
    }

    pub fn interface(&self) -> Option<String> {
        let unnamed = (self.nics.link != Link::InfiniBand).then(|| format!("eth{}", self.index));
        self.nics.interface.as_ref().map(|name| self.fill_in(name)).or(unnamed)
    }

    /// The addresses include their prefix lengths. A port without a cable has no address.
    pub fn addresses(&self) -> Vec<String> {
        let given = self.nics.addresses.iter().filter(|_| self.network().is_some());
        given.map(|address| self.fill_in(address)).collect()
    }
}
