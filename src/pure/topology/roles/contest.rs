//! Telling rails from other ports by comparing them: by kind, by speed and by place.

use std::collections::BTreeSet;

use super::Reason;
use crate::pure::topology::hardware::{Gpu, Hardware, Layer, Nic};
use crate::pure::topology::{Distance, capacity};

/// Rails are bought as a set of one model, so a slow one is still a rail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind<'a> {
    layer: Layer,
    software: bool,
    model: u32,
    product: Option<&'a str>,
}

impl<'a> Kind<'a> {
    fn of(port: &'a Nic) -> Self {
        let product = port.product.as_deref().filter(|_| port.model() == 0);
        Self { layer: port.layer, software: port.software, model: port.model(), product }
    }
}

pub struct Contest<'a> {
    hardware: &'a Hardware,
    candidates: Vec<&'a Nic>,
    /// The kind that serves the most GPUs, and then has the most bandwidth.
    main: Option<Kind<'a>>,
    /// For each GPU, the nearest ports of the main kind, with a link or without.
    nearest: Vec<(&'a Gpu, Vec<&'a Nic>)>,
}

impl<'a> Contest<'a> {
    pub fn among(hardware: &'a Hardware, candidates: Vec<&'a Nic>) -> Self {
        let mut contest = Self { hardware, candidates, main: None, nearest: Vec::new() };
        // A kind that has no link at all is taken as never cabled.
        let all_down = !contest.candidates.iter().any(|port| port.live());
        let kinds: BTreeSet<_> = contest
            .candidates
            .iter()
            .filter(|port| port.live() || all_down)
            .map(|port| Kind::of(port))
            .collect();
        let merits = kinds.into_iter().map(|kind| (contest.merit(kind), kind));
        contest.main = merits.max_by(|a, b| a.partial_cmp(b).unwrap_or(a.1.cmp(&b.1))).map(|best| best.1);

        let main = contest.main.map(|kind| contest.of_kind(kind).collect::<Vec<_>>()).unwrap_or_default();
        let nearest = hardware.gpus.iter().map(|gpu| {
            let best = main.iter().map(|port| hardware.reach_of_port(gpu, port)).min();
            (
                gpu,
                main.iter().copied().filter(|port| Some(hardware.reach_of_port(gpu, port)) == best).collect(),
            )
        });
        contest.nearest = nearest.collect();
        contest
    }

    fn of_kind(&self, kind: Kind<'a>) -> impl Iterator<Item = &'a Nic> {
        self.candidates.iter().copied().filter(move |port| Kind::of(port) == kind)
    }

    fn shares_switch(&self, gpu: &Gpu, port: &Nic) -> bool {
        self.hardware.reach_of_port(gpu, port).distance == Distance::Switch
    }

    fn merit(&self, kind: Kind<'a>) -> (bool, usize, f32, usize) {
        let served = |gpu: &&Gpu| self.of_kind(kind).any(|port| self.shares_switch(gpu, port));
        let live = || self.of_kind(kind).filter(|port| port.live());
        let bandwidth: f32 = live().filter_map(capacity::by_design).sum();
        // Between equals, the kind that does not carry the default route.
        let unrouted = live().filter(|port| !port.default_route).count();
        (!kind.software, self.hardware.gpus.iter().filter(served).count(), bandwidth, unrouted)
    }

    fn speed(&self, kind: Kind<'a>) -> Option<f32> {
        self.of_kind(kind).filter(|port| port.live()).filter_map(capacity::by_design).reduce(f32::max)
    }

    pub fn judge(&self, port: &'a Nic) -> Reason {
        let Some(main) = self.main else { return Reason::NoLink };
        match (port.live(), Kind::of(port) == main) {
            (true, true) => self.of_main_kind(port, main),
            (true, false) => self.of_other_kind(port, main),
            (false, true) => self.without_link(port, main),
            (false, false) => Reason::NoLink,
        }
    }

    fn of_main_kind(&self, port: &Nic, main: Kind<'a>) -> Reason {
        // Soft-RoCE is put on any interface, so being of one model says nothing there.
        let has_rival = || self.of_kind(main).any(|other| other.live() && !other.default_route);
        if self.gpus_as_near(port).any(|gpu| self.shares_switch(gpu, port)) {
            Reason::BesideGpu
        } else if self.far_from_gpus(port) {
            Reason::FarFromGpus
        } else if port.software && port.default_route && has_rival() {
            Reason::LesserKind
        } else {
            Reason::MainKind
        }
    }

    /// A card that replaced a broken one may be of another model.
    fn of_other_kind(&self, port: &'a Nic, main: Kind<'a>) -> Reason {
        let stands_in = self.nearest.iter().any(|(gpu, nearest)| {
            let reach = |port| self.hardware.reach_of_port(gpu, port);
            self.shares_switch(gpu, port) && nearest.iter().all(|other| reach(port) < reach(other))
        });
        let slower = self.speed(Kind::of(port)).zip(self.speed(main)).is_some_and(|(own, main)| own < main);
        if port.software != main.software || (port.default_route && port.layer == Layer::Ethernet) {
            Reason::LesserKind
        } else if stands_in {
            Reason::BesideGpu
        } else if port.layer != main.layer || slower {
            Reason::LesserKind
        } else if self.far_from_gpus(port) {
            Reason::FarFromGpus
        } else {
            Reason::AsFast
        }
    }

    fn without_link(&self, port: &Nic, main: Kind<'a>) -> Reason {
        let (live, down): (Vec<_>, Vec<_>) = self.of_kind(main).partition(|other| other.live());
        let in_same_place =
            |ports: &[&Nic]| ports.iter().filter(|it| it.place_on_card() == port.place_on_card()).count();
        // On a card that is all down, the cabled port is the one that is cabled on its fellows.
        let first_on_card =
            down.iter().find(|it| it.card() == port.card()).is_some_and(|it| it.id == port.id);
        let cabled_place = if live.is_empty() { first_on_card } else { in_same_place(&live) > 0 };
        let only_hope = self.nearest.iter().any(|(_, nearest)| {
            nearest.iter().any(|it| it.id == port.id) && !nearest.iter().any(|it| it.live())
        });
        if only_hope && cabled_place {
            Reason::DownBesideGpu
        } else if in_same_place(&live) > in_same_place(&down) && !self.far_from_gpus(port) {
            Reason::DownAmongRails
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
        let built_so = self
            .nearest
            .iter()
            .any(|(gpu, nearest)| nearest.iter().any(|other| other.live() && self.shares_switch(gpu, other)));
        built_so && self.gpus_as_near(port).next().is_none()
    }
}
