//! The ports that one release of a library will take on this node.

use fabric_check_contract::settings::{ActivePort, Library, Release, Selection, nvshmem};

use crate::doctor::context::Context;
use crate::inspect::PortView;
use crate::model::fabric::LinkLayer;
use crate::model::layout::Role;

pub(super) struct DeviceChoice<'a> {
    pub context: &'a Context<'a>,
    pub release: Release,
    pub selection: Selection,
    /// The node's InfiniBand and RoCE ports that have a link.
    pub active: &'a [PortView<'a>],
    pub chosen: Vec<PortView<'a>>,
}

pub(super) fn is_rail(port: &PortView<'_>) -> bool {
    port.role == Role::Rail
}

pub(super) fn names<'a>(ports: impl IntoIterator<Item = &'a PortView<'a>>) -> String {
    ports.into_iter().map(|port| port.nic.id.to_string()).collect::<Vec<_>>().join(", ")
}

fn as_active<'a>(port: &PortView<'a>) -> ActivePort<'a> {
    let is_ethernet = port.nic.layer == LinkLayer::Ethernet;
    ActivePort { device: &port.nic.id.device, number: port.nic.id.number, is_ethernet }
}

pub(super) fn choose<'a>(selection: &Selection, active: &[PortView<'a>]) -> Vec<PortView<'a>> {
    let chosen = selection.choose(&active.iter().map(as_active).collect::<Vec<_>>());
    active.iter().copied().filter(|port| chosen.contains(&as_active(port))).collect()
}

impl<'a> DeviceChoice<'a> {
    pub fn new(
        context: &'a Context<'a>,
        library: Library,
        release: Release,
        active: &'a [PortView<'a>],
    ) -> Self {
        let selection = context.input.job.settings().selection_in(library, release);
        Self { context, release, chosen: choose(&selection, active), selection, active }
    }

    pub fn library(&self) -> Library {
        self.selection.library
    }

    pub fn value(&self, name: &str) -> Option<String> {
        self.context.input.job.settings().value_in(name, self.release).map(String::from)
    }

    pub fn setting_text(&self, name: &str) -> String {
        self.context.setting_text_in(name, self.release)
    }

    pub fn has_chosen(&self, port: &PortView<'_>) -> bool {
        self.chosen.iter().any(|chosen| chosen.nic.id == port.nic.id)
    }

    /// The line that selects the rails among `ports`, or all the rails if there is none. It keeps to one link layer.
    pub fn remedy(&self, ports: &[PortView<'_>]) -> String {
        let ports = if ports.iter().any(is_rail) { ports } else { self.active };
        let (ethernet, infiniband): (Vec<&PortView<'_>>, Vec<_>) =
            ports.iter().filter(|port| is_rail(port)).partition(|port| port.nic.layer == LinkLayer::Ethernet);
        let rails = if ethernet.len() > infiniband.len() { ethernet } else { infiniband };
        let entries: Vec<_> =
            rails.iter().map(|port| format!("{}:{}", port.nic.id.device, port.nic.id.number)).collect();

        let variable = self.library().variable();
        let exact_match = if self.library() == Library::Nccl { "=" } else { "" };
        let mut remedy = format!("set {variable}={exact_match}{}", entries.join(","));
        if self.library() == Library::Nvshmem && self.release >= nvshmem::FIRST_TO_NEED_SWITCH {
            remedy += &format!(" and {}=1", nvshmem::MAPPING_SWITCH);
        }
        remedy + &self.place_to_set(variable)
    }

    /// A variable would not outrank a line of NVSHMEM's files, and for the others that line is what to correct.
    pub fn place_to_set(&self, name: &str) -> String {
        let line = self.context.input.job.settings().line_of(name, self.release);
        line.map(|line| format!(" in {}", line.path.display())).unwrap_or_default()
    }
}
