//! Step 5: comparing each port with the node's main kind, by model, by speed and by its distance from the GPUs.

use super::front_end::without_front_end;
use super::main_kind::{NicKind, main_kind};
use super::reason::Reason;
use crate::topology::capacity;
use crate::topology::hardware::{Gpu, Hardware, Nic};

pub struct Comparison<'a> {
    hardware: &'a Hardware,
    candidates: Vec<&'a Nic>,
    /// The ports of the main kind, with a link or without, except those on the front-end network.
    main_ports: Vec<&'a Nic>,
    gpus: Vec<GpuPorts<'a>>,
    /// The main ports that are near enough to the GPUs to be rails.
    possible_rails: Vec<&'a Nic>,
    /// The number of cards whose first port is a possible rail.
    rail_cards: usize,
}

struct GpuPorts<'a> {
    gpu: &'a Gpu,
    /// The main ports that tie for nearest to this GPU.
    nearest: Vec<&'a Nic>,
}

impl<'a> GpuPorts<'a> {
    fn new(hardware: &Hardware, gpu: &'a Gpu, main_ports: &[&'a Nic]) -> Self {
        let shortest = main_ports.iter().map(|port| hardware.gpu_to_port(gpu, port)).min();
        let is_nearest = |port: &&Nic| Some(hardware.gpu_to_port(gpu, port)) == shortest;
        Self { gpu, nearest: main_ports.iter().copied().filter(is_nearest).collect() }
    }

    /// Whether the port is among the GPU's nearest, and none of those has a link.
    fn has_no_link_without(&self, port: &Nic) -> bool {
        self.nearest.iter().any(|near| near.id == port.id) && !self.nearest.iter().any(|near| near.has_link())
    }
}

impl<'a> Comparison<'a> {
    pub fn new(hardware: &'a Hardware, candidates: Vec<&'a Nic>) -> Self {
        let kind = main_kind(hardware, &candidates);
        let of_main_kind =
            candidates.iter().copied().filter(|port| Some(NicKind::of(port)) == kind).collect();
        let main_ports = without_front_end(hardware, of_main_kind);
        let gpus = hardware.gpus.iter().map(|gpu| GpuPorts::new(hardware, gpu, &main_ports)).collect();
        let mut this =
            Self { hardware, candidates, main_ports, gpus, possible_rails: Vec::new(), rail_cards: 0 };
        this.possible_rails =
            this.main_ports.iter().copied().filter(|port| !this.is_far_from_gpus(port)).collect();
        this.rail_cards =
            this.possible_rails.iter().filter(|port| port.is_first_on_card(&this.main_ports)).count();
        this
    }

    pub fn classify(&self, port: &Nic) -> Reason {
        let Some(&main_port) = self.main_ports.first() else { return Reason::NoLink };
        let is_main = self.main_ports.iter().any(|other| other.id == port.id);
        if !port.has_link() {
            if is_main { self.main_port_without_link(port) } else { Reason::NoLink }
        } else if is_main {
            self.main_port_with_link(port)
        } else if NicKind::of(port) == NicKind::of(main_port) {
            Reason::OnFrontEndCard
        } else {
            self.other_kind_with_link(port, main_port)
        }
    }

    fn main_port_with_link(&self, port: &Nic) -> Reason {
        let with_link: Vec<_> = self.main_ports.iter().copied().filter(|other| other.has_link()).collect();
        if self.is_beside_gpu(port) {
            Reason::BesideGpu
        } else if self.is_far_from_gpus(port) {
            Reason::FarFromGpus
        } else if port.is_first_on_card(&with_link) {
            Reason::MainKind
        } else {
            Reason::FurtherPort
        }
    }

    /// A card that replaced a broken rail may be of another model. `main_port` is any port of the main kind.
    fn other_kind_with_link(&self, port: &Nic, main_port: &Nic) -> Reason {
        // No other kind takes over when the rails' whole fabric is down.
        let rails_are_down = !self.possible_rails.iter().any(|rail| rail.has_link());
        let is_a_gpus_own_nic =
            self.gpus.iter().any(|GpuPorts { gpu, nearest }| self.hardware.is_own_nic(gpu, port, nearest));
        let speeds = self.top_speed(NicKind::of(port)).zip(self.top_speed(NicKind::of(main_port)));
        let is_slower = speeds.is_some_and(|(own, main)| own < main);
        let every_gpu_has_a_card = (1..=self.rail_cards).contains(&self.hardware.gpus.len());
        let is_on_a_main_card = self.main_ports.iter().any(|other| other.card() == port.card());
        if port.software != main_port.software || port.is_ethernet_with_default_route() || rails_are_down {
            Reason::SlowerOrOtherNetwork
        } else if is_a_gpus_own_nic {
            Reason::BesideGpu
        } else if port.layer != main_port.layer || is_slower {
            Reason::SlowerOrOtherNetwork
        } else if self.is_far_from_gpus(port) {
            Reason::FarFromGpus
        } else if every_gpu_has_a_card && !is_on_a_main_card {
            Reason::ExtraCard
        } else if self.is_beside_gpu(port) {
            Reason::BesideGpu
        } else {
            Reason::AsFastAsMainKind
        }
    }

    /// Tells a rail that has failed from a port that was never cabled. A site cables the same port of each card, so
    /// the other cards show which port that is.
    fn main_port_without_link(&self, port: &Nic) -> Reason {
        if self.is_far_from_gpus(port) {
            return Reason::NoLink;
        }
        let (up, down): (Vec<_>, Vec<_>) =
            self.possible_rails.iter().copied().partition(|rail| rail.has_link());
        let in_same_position = |ports: &[&Nic]| {
            ports.iter().filter(|other| other.position_on_card() == port.position_on_card()).count()
        };
        let is_in_cabled_position =
            if up.is_empty() { port.is_first_on_card(&down) } else { in_same_position(&up) > 0 };
        let is_card_down = up.iter().all(|other| other.card() != port.card());
        if is_in_cabled_position && self.gpus.iter().any(|gpu| gpu.has_no_link_without(port)) {
            Reason::DownBesideGpu
        } else if is_in_cabled_position && up.is_empty() {
            Reason::DownMainKind
        } else if in_same_position(&up) > in_same_position(&down) {
            Reason::DownAmongRails
        } else if is_in_cabled_position && is_card_down && self.rail_cards <= self.hardware.gpus.len() {
            Reason::DownMainKind
        } else {
            Reason::NoLink
        }
    }

    fn top_speed(&self, kind: NicKind<'_>) -> Option<f32> {
        let ports =
            self.candidates.iter().copied().filter(|port| port.has_link() && NicKind::of(port) == kind);
        ports.filter_map(capacity::as_designed).reduce(f32::max)
    }

    /// The GPUs that have no main port nearer than this port.
    fn gpus_that_could_use(&self, port: &Nic) -> impl Iterator<Item = &'a Gpu> {
        self.gpus.iter().filter_map(move |GpuPorts { gpu, nearest }| {
            let distance = self.hardware.gpu_to_port(gpu, port);
            nearest.iter().all(|near| distance <= self.hardware.gpu_to_port(gpu, near)).then_some(*gpu)
        })
    }

    fn is_beside_gpu(&self, port: &Nic) -> bool {
        self.gpus_that_could_use(port).any(|gpu| self.hardware.share_switch(gpu, port))
    }

    /// Distance counts against a port only on a node that is built like a DGX, with its rails under the GPUs' PCIe
    /// switches.
    fn is_far_from_gpus(&self, port: &Nic) -> bool {
        let hardware = self.hardware;
        let has_own_nic =
            |entry: &&GpuPorts<'_>| entry.nearest.iter().any(|near| hardware.share_switch(entry.gpu, near));
        let gpus_with_own_nic = self.gpus.iter().filter(has_own_nic).count();
        if gpus_with_own_nic == 0 {
            return false;
        }
        // A GPU whose card is gone is as near to a storage NIC as to its neighbours' rails. Such a tie does not make
        // the storage NIC a rail.
        let loses_ties =
            gpus_with_own_nic * 2 > hardware.gpus.len() && !hardware.shares_switch_with_a_gpu(port);
        self.gpus_that_could_use(port).all(|gpu| loses_ties && self.has_rail_as_near(gpu, port))
    }

    /// Only a main port that is under some GPU's switch counts as a rail here.
    fn has_rail_as_near(&self, gpu: &Gpu, port: &Nic) -> bool {
        let hardware = self.hardware;
        let mut rails = self.main_ports.iter().filter(|rail| hardware.shares_switch_with_a_gpu(rail));
        rails.any(|rail| hardware.gpu_to_port(gpu, rail) <= hardware.gpu_to_port(gpu, port))
    }
}
