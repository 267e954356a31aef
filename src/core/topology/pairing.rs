//! Every rail with its nearest GPU, and every GPU with its nearest rail.

use fabric_check_contract::config::Rails;

use super::capacity;
use super::hardware::{Hardware, Nic, Reach};
use crate::model::layout::{Distance, Pair};

/// The positions of all that tie for nearest.
fn nearest(reaches: impl Iterator<Item = Reach> + Clone) -> Vec<usize> {
    let best = reaches.clone().min();
    reaches.enumerate().filter(|(_, reach)| Some(*reach) == best).map(|(index, _)| index).collect()
}

/// Those with the least choice choose first, or others would take what only they can use.
fn by_choice(ties: impl Iterator<Item = Vec<usize>>) -> Vec<(usize, Vec<usize>)> {
    let mut ties: Vec<_> = ties.enumerate().collect();
    ties.sort_by_key(|(_, tied)| tied.len());
    ties
}

pub fn pair(hardware: &Hardware, rails: &[&Nic], config: &Rails) -> Vec<Pair> {
    let gpus = &hardware.gpus;
    let configured = |rail: &&Nic| {
        let mut chosen = Vec::new();
        for address in config.gpus_of(&rail.id.device, rail.id.number) {
            let gpu = gpus.iter().position(|gpu| gpu.function.address == *address);
            chosen.extend(gpu.filter(|gpu| !chosen.contains(gpu)));
        }
        chosen
    };
    let pinned: Vec<_> = rails.iter().map(configured).collect();
    let mut gpus_of = pinned.clone();

    let near_gpus = rails.iter().map(|rail| nearest(gpus.iter().map(|gpu| hardware.reach_of_gpu(rail, gpu))));
    for (rail, tied) in by_choice(near_gpus).into_iter().filter(|(rail, _)| pinned[*rail].is_empty()) {
        let least_used =
            tied.into_iter().min_by_key(|gpu| gpus_of.iter().filter(|it| it.contains(gpu)).count());
        gpus_of[rail].extend(least_used);
    }

    let near_rails =
        gpus.iter().map(|gpu| nearest(rails.iter().map(|rail| hardware.reach_of_port(gpu, rail))));
    for (gpu, tied) in by_choice(near_rails) {
        let served = pinned.iter().chain(tied.iter().map(|&rail| &gpus_of[rail])).any(|it| it.contains(&gpu));
        let least_used = tied.into_iter().min_by_key(|&rail| (!pinned[rail].is_empty(), gpus_of[rail].len()));
        if let Some(rail) = least_used.filter(|_| !served) {
            gpus_of[rail].push(gpu);
        }
    }

    let pairs =
        rails.iter().zip(gpus_of).flat_map(|(rail, own)| own.into_iter().map(move |gpu| (rail, &gpus[gpu])));
    pairs
        .map(|(rail, gpu)| {
            let distance = hardware.reach_of_gpu(rail, gpu).distance;
            let capacity = capacity::to_gpu(rail, gpu).filter(|_| distance == Distance::Switch);
            Pair { port: rail.id.clone(), gpu: gpu.function.address.clone(), distance, capacity }
        })
        .collect()
}
