//! What a node shows of its ports and GPUs, before any rule is applied.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::pci::PciFunction;
use crate::model::fabric::{LinkLayer, LinkState, PortId};
use crate::model::layout::{Distance, Vendor};

const CONNECTX_7: u32 = 0x15b3_1021;
/// The PCI IDs of a ConnectX-8's data direct function.
pub const DATA_DIRECT_MODEL: u32 = 0x15b3_2100;
/// ATI's ES1000 and Rage XL drive the consoles of older servers.
const CONSOLE_ADAPTERS: [u32; 2] = [0x1002_515e, 0x1002_4752];

/// Ports and GPUs are in PCI order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hardware {
    pub ports: Vec<Nic>,
    pub gpus: Vec<Gpu>,
    /// The firmware's distance from one NUMA node to another.
    pub numa_costs: BTreeMap<(u32, u32), u32>,
    /// The node has data direct functions, and this is why it is not known which port has which.
    pub data_direct_error: Option<String>,
}

/// One port of a NIC.
#[derive(Clone, Debug, PartialEq)]
pub struct Nic {
    pub id: PortId,
    pub function: Option<PciFunction>,
    /// The second PCI function through which the NIC reaches GPU memory, if it has one.
    pub data_direct: Option<PciFunction>,
    /// The driver's name for the model, which counts where there is no PCI function.
    pub product: Option<String>,
    pub state: LinkState,
    pub layer: LinkLayer,
    /// The rate as sysfs spells it: `400 Gb/sec (4X NDR)`.
    pub rate: Option<String>,
    /// The device is emulated, as Soft-RoCE is.
    pub software: bool,
    /// The address of the physical function, if this is a virtual one.
    pub physical_function: Option<String>,
    /// The port has a GID beyond the link-local ones. This is read only on nodes with virtual functions.
    pub has_address: bool,
    /// A container sees every device, and has the files of only some.
    pub has_device_file: bool,
    /// The port is on a second device of its function, through which only a subnet manager works.
    pub subnet_management_only: bool,
    /// The card's vital product data (VPD) say that it manages NVLink switches.
    pub marked_for_nvlink: bool,
    pub default_route: bool,
    /// The PCI functions of the bond that the port is in.
    pub bond: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    pub function: PciFunction,
    pub vendor: Vendor,
    pub device_nodes: Vec<String>,
}

/// How far one PCI function is from another. Less is nearer, and only distances from the same function compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciDistance {
    pub class: Distance,
    numa_cost: u32,
    shared_depth: Reverse<Option<usize>>,
}

impl Hardware {
    pub fn new(mut ports: Vec<Nic>, mut gpus: Vec<Gpu>, numa_costs: BTreeMap<(u32, u32), u32>) -> Self {
        ports.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
        gpus.sort_by(|a, b| a.function.sort_key().cmp(&b.function.sort_key()));
        Self { ports, gpus, numa_costs, data_direct_error: None }
    }

    pub fn forget_data_direct(&mut self) {
        self.ports.iter_mut().for_each(|port| port.data_direct = None);
        self.data_direct_error = None;
    }

    pub fn port_to_gpu(&self, port: &Nic, gpu: &Gpu) -> PciDistance {
        self.distance(port.function.as_ref(), Some(&gpu.function))
    }

    pub fn gpu_to_port(&self, gpu: &Gpu, port: &Nic) -> PciDistance {
        self.distance(Some(&gpu.function), port.function.as_ref())
    }

    pub fn share_switch(&self, gpu: &Gpu, port: &Nic) -> bool {
        self.gpu_to_port(gpu, port).class == Distance::Switch
    }

    pub fn shares_switch_with_a_gpu(&self, port: &Nic) -> bool {
        self.gpus.iter().any(|gpu| self.share_switch(gpu, port))
    }

    /// Whether the port is under the GPU's switch, and nearer to the GPU than all the `others`.
    pub fn is_own_nic(&self, gpu: &Gpu, port: &Nic, others: &[&Nic]) -> bool {
        let distance = self.gpu_to_port(gpu, port);
        distance.class == Distance::Switch
            && others.iter().all(|other| distance < self.gpu_to_port(gpu, other))
    }

    fn distance(&self, from: Option<&PciFunction>, to: Option<&PciFunction>) -> PciDistance {
        let both = from.zip(to);
        let depth = both.and_then(|(from, to)| from.deepest_shared_hop(to)).map(|(depth, _)| depth);
        let (class, numa_cost) = match both.and_then(|(from, to)| from.numa.zip(to.numa)) {
            Some((from, to)) if from != to => {
                (Distance::Remote, self.numa_costs.get(&(from, to)).copied().unwrap_or(u32::MAX))
            }
            // Sharing the root bus alone still means going through the CPU.
            _ if depth > Some(0) => (Distance::Switch, 0),
            _ => (Distance::Numa, 0),
        };
        PciDistance { class, numa_cost, shared_depth: Reverse(depth) }
    }
}

impl Nic {
    pub fn new(id: PortId, function: Option<PciFunction>) -> Self {
        Self {
            id,
            function,
            data_direct: None,
            product: None,
            state: LinkState::Unknown,
            layer: LinkLayer::Unknown,
            rate: None,
            software: false,
            physical_function: None,
            has_address: false,
            has_device_file: true,
            subnet_management_only: false,
            marked_for_nvlink: false,
            default_route: false,
            bond: Vec::new(),
        }
    }

    /// Names differ between nodes with the same hardware, so they only break ties.
    fn sort_key(&self) -> impl Ord {
        (self.function.as_ref().map(PciFunction::sort_key), self.id.number, &self.id.device)
    }

    /// The port as its GPUs see it, which is at its data direct function if it has one.
    pub fn towards_gpus(&self) -> Self {
        Self { function: self.data_direct.clone().or_else(|| self.function.clone()), ..self.clone() }
    }

    pub fn model(&self) -> u32 {
        self.function.as_ref().map_or(0, |function| function.model)
    }

    /// A port whose state is unknown, or that waits for a subnet manager, counts as having a link.
    pub fn has_link(&self) -> bool {
        self.state != LinkState::Down
    }

    pub fn is_virtual(&self) -> bool {
        self.physical_function.is_some()
    }

    /// Identifies the port's card by its PCI address. A virtual function is on its physical function's card.
    pub fn card(&self) -> &str {
        let address =
            self.physical_function.as_ref().or(self.function.as_ref().map(|function| &function.address));
        address.and_then(|address| address.split('.').next()).unwrap_or(&self.id.device)
    }

    /// Tells a card's ports apart. A card has either several functions, or several ports on one function.
    pub fn position_on_card(&self) -> (&str, u8) {
        (self.function.as_ref().map_or("", PciFunction::number), self.id.number)
    }

    /// A card's first port is cabled before its others. `ports` must be in PCI order.
    pub fn is_first_on_card(&self, ports: &[&Self]) -> bool {
        ports.iter().find(|port| port.card() == self.card()).is_some_and(|first| first.id == self.id)
    }

    /// Diskless nodes route over their InfiniBand fabric, so a default route marks the front end only on Ethernet.
    pub fn is_ethernet_with_default_route(&self) -> bool {
        self.default_route && self.layer == LinkLayer::Ethernet
    }

    /// HGX B200 and B300 boards reach their NVLink switches through a ConnectX-7 on a few PCIe lanes.
    pub fn may_manage_nvlink(&self) -> bool {
        let width = self.function.as_ref().and_then(|function| function.path.last()?.link.width);
        self.model() == CONNECTX_7
            && self.layer == LinkLayer::InfiniBand
            && width.is_none_or(|lanes| lanes < 8)
    }
}

/// Returns `None` if the PCI function is not a GPU that computes.
pub fn gpu_vendor(class: u32, model: u32) -> Option<Vendor> {
    let computes = is_gpu_class(class) && !CONSOLE_ADAPTERS.contains(&model);
    match model >> 16 {
        0x10de if computes => Some(Vendor::Nvidia),
        0x1002 if computes => Some(Vendor::Amd),
        _ => None,
    }
}

/// Whether a PCI class is a display controller's or an accelerator's, as it is from Instinct MI300 on.
pub fn is_gpu_class(class: u32) -> bool {
    class >> 16 == 0x03 || class >> 8 == 0x1200
}
