//! Telling rails from other ports by comparing them: by kind, by speed and by place.

use super::Reason;
use super::kinds::{Kind, leads_card, main_kind};
use crate::model::fabric::LinkLayer;
use crate::topology::capacity;
use crate::topology::hardware::{Gpu, Hardware, Nic};

pub struct Contest<'a> {
    hardware: &'a Hardware,
    candidates: Vec<&'a Nic>,
    /// The ports of the main kind, with a link or without, but for those of the front end.
    main: Vec<&'a Nic>,
    /// For each GPU, the nearest of those.
    nearest: Vec<(&'a Gpu, Vec<&'a Nic>)>,
    /// Those of `main` whose place allows them to be rails.
    well_placed: Vec<&'a Nic>,
    /// How many cards those are on.
    cards: usize,
}

/// Diskless nodes route over their InfiniBand fabric, so there the route says nothing.
pub fn is_routed(port: &Nic) -> bool {
    port.default_route && port.layer == LinkLayer::Ethernet
}

/// Leaves out the port that carries the default route, and the rest of its card, if the node has rails
/// without them.
fn without_front_end<'a>(hardware: &Hardware, mut ports: Vec<&'a Nic>) -> Vec<&'a Nic> {
    let Some(routed) = ports.iter().copied().find(|port| is_routed(port)) else { return ports };
    let cabled: Vec<_> = ports.iter().copied().filter(|it| it.live() || leads_card(it, &ports)).collect();
    let has_other_card = cabled.iter().any(|port| port.card() != routed.card());
    let is_front = |port: &Nic| is_routed(port) || (has_other_card && port.card() == routed.card());
    let rivals = || cabled.iter().filter(|port| !is_front(port));
    let needs_it = |gpu: &Gpu| {
        let reach = |port| hardware.reach_of_port(gpu, port);
        hardware.share_switch(gpu, routed) && rivals().all(|rival| reach(routed) < reach(rival))
    };
    let is_one_for_each_gpu = cabled.len() == hardware.gpus.len() && cabled.len() > 2;
    if rivals().next().is_some() && !is_one_for_each_gpu && !hardware.gpus.iter().any(needs_it) {
        ports.retain(|port| !is_front(port));
    }
    ports
}

impl<'a> Contest<'a> {
    pub fn among(hardware: &'a Hardware, candidates: Vec<&'a Nic>) -> Self {
        let kind = main_kind(hardware, &candidates);
        let main = candidates.iter().copied().filter(|port| Some(Kind::of(port)) == kind).collect();
        let main = without_front_end(hardware, main);
        let nearest = hardware.gpus.iter().map(|gpu| {
            let best = main.iter().map(|port| hardware.reach_of_port(gpu, port)).min();
            (
                gpu,
                main.iter().copied().filter(|port| Some(hardware.reach_of_port(gpu, port)) == best).collect(),
            )
        });
        let nearest = nearest.collect();
        let mut this = Self { hardware, candidates, nearest, main, well_placed: Vec::new(), cards: 0 };
        this.well_placed = this.main.iter().copied().filter(|port| !this.far_from_gpus(port)).collect();
        this.cards = this.well_placed.iter().filter(|it| leads_card(it, &this.main)).count();
        this
    }

    fn speed(&self, like: &Nic) -> Option<f32> {
        let ports = self.candidates.iter().copied().filter(|it| it.live() && Kind::of(it) == Kind::of(like));
        ports.filter_map(capacity::by_design).reduce(f32::max)
    }

    pub fn judge(&self, port: &'a Nic) -> Reason {
        let Some(&main) = self.main.first() else { return Reason::NoLink };
        match (port.live(), self.main.iter().any(|it| it.id == port.id)) {
            (true, true) => self.of_main_kind(port),
            (true, false) if Kind::of(port) == Kind::of(main) => Reason::OnFrontEndCard,
            (true, false) => self.of_other_kind(port, main),
            (false, true) => self.without_link(port),
            (false, false) => Reason::NoLink,
        }
    }

    fn is_beside_gpu(&self, port: &Nic) -> bool {
        self.gpus_as_near(port).any(|gpu| self.hardware.share_switch(gpu, port))
    }

    fn of_main_kind(&self, port: &Nic) -> Reason {
        let live: Vec<_> = self.main.iter().copied().filter(|it| it.live()).collect();
        if self.is_beside_gpu(port) {
            Reason::BesideGpu
        } else if self.far_from_gpus(port) {
            Reason::FarFromGpus
        } else if leads_card(port, &live) {
            Reason::MainKind
        } else {
            Reason::FurtherPort
        }
    }

    /// A card that replaced a broken one may be of another model.
    fn of_other_kind(&self, port: &'a Nic, main: &Nic) -> Reason {
        let stands_in = self.nearest.iter().any(|(gpu, nearest)| {
            let reach = |port| self.hardware.reach_of_port(gpu, port);
            self.hardware.share_switch(gpu, port) && nearest.iter().all(|other| reach(port) < reach(other))
        });
        let slower = self.speed(port).zip(self.speed(main)).is_some_and(|(own, main)| own < main);
        let is_complete = (1..=self.cards).contains(&self.hardware.gpus.len());
        let is_on_a_rails_card = self.main.iter().any(|it| it.card() == port.card());
        if port.software != main.software || is_routed(port) || !self.well_placed.iter().any(|it| it.live()) {
            Reason::LesserKind
        } else if stands_in {
            Reason::BesideGpu
        } else if port.layer != main.layer || slower {
            Reason::LesserKind
        } else if self.far_from_gpus(port) {
            Reason::FarFromGpus
        } else if is_complete && !is_on_a_rails_card {
            Reason::BeyondTheGpus
        } else if self.is_beside_gpu(port) {
            Reason::BesideGpu
        } else {
            Reason::AsFast
        }
    }

    fn without_link(&self, port: &Nic) -> Reason {
        if self.far_from_gpus(port) {
            return Reason::NoLink;
        }
        let (live, down): (Vec<_>, Vec<_>) = self.well_placed.iter().copied().partition(|other| other.live());
        let in_same_place =
            |ports: &[&Nic]| ports.iter().filter(|it| it.place_on_card() == port.place_on_card()).count();
        // On a card that is all down, the cabled port is the one that is cabled on its fellows.
        let cabled_place = if live.is_empty() { leads_card(port, &down) } else { in_same_place(&live) > 0 };
        let only_hope = self.nearest.iter().any(|(_, nearest)| {
            nearest.iter().any(|it| it.id == port.id) && !nearest.iter().any(|it| it.live())
        });
        let is_card_down = live.iter().all(|it| it.card() != port.card());
        if only_hope && cabled_place {
            Reason::DownBesideGpu
        } else if live.is_empty() && cabled_place {
            Reason::DownMainKind
        } else if in_same_place(&live) > in_same_place(&down) {
            Reason::DownAmongRails
        } else if cabled_place && is_card_down && self.cards <= self.hardware.gpus.len() {
            Reason::DownMainKind
        } else {
            Reason::NoLink
        }
    }

    /// The GPUs that have no nearer port of the main kind.
    fn gpus_as_near(&self, port: &Nic) -> impl Iterator<Item = &'a Gpu> {
        let as_near = move |(gpu, nearest): &&(&Gpu, Vec<&Nic>)| {
            let reach = |port| self.hardware.reach_of_port(gpu, port);
            nearest.iter().all(|other| reach(port) <= reach(other))
        };
        self.nearest.iter().filter(as_near).map(|entry| entry.0)
    }

    /// Place counts against a port only on a node that is built with its NICs beside its GPUs.
    fn far_from_gpus(&self, port: &Nic) -> bool {
        let gpus = &self.hardware.gpus;
        let has_own = |(gpu, nearest): &&(&Gpu, Vec<&Nic>)| {
            nearest.iter().any(|other| self.hardware.share_switch(gpu, other))
        };
        let with_own = self.nearest.iter().filter(has_own).count();
        let has_a_gpu = |port: &Nic| gpus.iter().any(|gpu| self.hardware.share_switch(gpu, port));
        // A GPU whose card is gone is as near to its neighbours' rails as to a storage NIC.
        let only_ties_with_a_rail = |gpu: &Gpu| {
            let reach = |port| self.hardware.reach_of_port(gpu, port);
            with_own * 2 > gpus.len()
                && !has_a_gpu(port)
                && self.main.iter().any(|other| has_a_gpu(other) && reach(other) <= reach(port))
        };
        with_own > 0 && self.gpus_as_near(port).all(only_ties_with_a_rail)
    }
}
