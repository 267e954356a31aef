//! What a node shows of its ports and GPUs, before any rule is applied.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::pci::Function;
use crate::model::fabric::{LinkLayer, LinkState, PortId};
use crate::model::layout::{Distance, Vendor};

const CONNECTX_7: u32 = 0x15b3_1021;
/// ATI's ES1000 and Rage XL, which drive the consoles of older servers.
const CONSOLE_ADAPTERS: [u32; 2] = [0x1002_515e, 0x1002_4752];

/// Ports and GPUs are in PCI order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hardware {
    pub ports: Vec<Nic>,
    pub gpus: Vec<Gpu>,
    /// The firmware's cost of going from one NUMA node to another.
    pub numa_costs: BTreeMap<(u32, u32), u32>,
}

/// One port of a NIC.
#[derive(Clone, Debug, PartialEq)]
pub struct Nic {
    pub id: PortId,
    pub function: Option<Function>,
    /// The driver's name for the model, which counts where there is no PCI function.
    pub product: Option<String>,
    pub state: LinkState,
    pub layer: LinkLayer,
    /// As sysfs spells it: `400 Gb/sec (4X NDR)`.
    pub rate: Option<String>,
    pub software: bool,
    /// The address of the physical function, if this is a virtual one.
    pub physical_function: Option<String>,
    /// It has a GID beyond the link-local ones. This is read only on nodes with virtual functions.
    pub has_address: bool,
    /// A container sees every device, and has the files of only some.
    pub has_device_file: bool,
    /// A second device of a function, through which only a subnet manager works.
    pub subnet_management_only: bool,
    /// Its product data say that it manages NVLink switches.
    pub marked_for_nvlink: bool,
    pub default_route: bool,
    /// The PCI functions of the bond that it is in.
    pub bond: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    pub function: Function,
    pub vendor: Vendor,
    pub device_nodes: Vec<String>,
}

/// How far something is from one point of view. Less is nearer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reach {
    pub distance: Distance,
    numa_cost: u32,
    shared_depth: Reverse<Option<usize>>,
}

impl Hardware {
    pub fn new(mut ports: Vec<Nic>, mut gpus: Vec<Gpu>, numa_costs: BTreeMap<(u32, u32), u32>) -> Self {
        ports.sort_by(|a, b| a.order().cmp(&b.order()));
        gpus.sort_by(|a, b| a.function.order().cmp(&b.function.order()));
        Self { ports, gpus, numa_costs }
    }

    pub fn reach_of_gpu(&self, from: &Nic, to: &Gpu) -> Reach {
        self.reach(from.function.as_ref(), Some(&to.function))
    }

    pub fn reach_of_port(&self, from: &Gpu, to: &Nic) -> Reach {
        self.reach(Some(&from.function), to.function.as_ref())
    }

    pub fn share_switch(&self, gpu: &Gpu, port: &Nic) -> bool {
        self.reach_of_port(gpu, port).distance == Distance::Switch
    }

    fn reach(&self, from: Option<&Function>, to: Option<&Function>) -> Reach {
        let both = from.zip(to);
        let depth = both.and_then(|(from, to)| from.junction(to)).map(|(depth, _)| depth);
        let (distance, numa_cost) = match both.and_then(|(from, to)| from.numa.zip(to.numa)) {
            Some(nodes) if nodes.0 != nodes.1 => {
                (Distance::Remote, self.numa_costs.get(&nodes).copied().unwrap_or(u32::MAX))
            }
            // Sharing the root bus alone still means going through the CPU.
            _ if depth > Some(0) => (Distance::Switch, 0),
            _ => (Distance::Numa, 0),
        };
        Reach { distance, numa_cost, shared_depth: Reverse(depth) }
    }
}

impl Nic {
    pub fn new(id: PortId, function: Option<Function>) -> Self {
        Self {
            id,
            function,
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

    /// Names differ between like nodes, so they only part ports that nothing else does.
    fn order(&self) -> impl Ord {
        (self.function.as_ref().map(Function::order), self.id.number, &self.id.device)
    }

    pub fn model(&self) -> u32 {
        self.function.as_ref().map_or(0, |function| function.model)
    }

    /// Not known to be without a link.
    pub fn live(&self) -> bool {
        self.state != LinkState::Down
    }

    pub fn is_virtual(&self) -> bool {
        self.physical_function.is_some()
    }

    /// A virtual function's is its physical function's.
    pub fn card(&self) -> &str {
        let address = self.physical_function.as_ref().or(self.function.as_ref().map(|it| &it.address));
        address.and_then(|address| address.split('.').next()).unwrap_or(&self.id.device)
    }

    /// Which of its card's ports it is: cards have either several functions, or several ports on one.
    pub fn place_on_card(&self) -> (&str, u8) {
        (self.function.as_ref().map_or("", |function| function.slot().1), self.id.number)
    }

    /// HGX B200 and B300 boards reach their NVLink switches through such a chip, on a few lanes.
    pub fn may_manage_nvlink(&self) -> bool {
        let width = self.function.as_ref().and_then(|function| function.path.last()?.link.width);
        self.model() == CONNECTX_7
            && self.layer == LinkLayer::InfiniBand
            && width.is_none_or(|lanes| lanes < 8)
    }
}

/// Whose GPU a function is, if it is one. Instinct MI300 and later are accelerators, not displays.
pub fn gpu_vendor(class: u32, model: u32) -> Option<Vendor> {
    let computes = may_compute(class) && !CONSOLE_ADAPTERS.contains(&model);
    match model >> 16 {
        0x10de if computes => Some(Vendor::Nvidia),
        0x1002 if computes => Some(Vendor::Amd),
        _ => None,
    }
}

/// Whether a PCI class is a display controller's or an accelerator's.
pub fn may_compute(class: u32) -> bool {
    class >> 16 == 0x03 || class >> 8 == 0x1200
}
