//! Pairs every rail with its nearest GPU, and every GPU with its nearest rail.

use fabric_check_contract::config::Rails;

use super::capacity;
use super::hardware::{Gpu, Hardware, Nic, PciDistance};
use crate::model::layout::{Distance, LayoutPair};

pub fn pair(hardware: &Hardware, rails: &[&Nic], config: &Rails) -> Vec<LayoutPair> {
    let gpus = &hardware.gpus;
    // Both lists hold, for each rail, the indices of its GPUs.
    let configured: Vec<_> = rails.iter().map(|rail| configured_gpus(rail, gpus, config)).collect();
    let mut gpus_of_rail = configured.clone();

    let nearest_gpus =
        rails.iter().map(|rail| nearest(gpus.iter().map(|gpu| hardware.port_to_gpu(rail, gpu))));
    for (rail, candidates) in fewest_candidates_first(nearest_gpus) {
        if configured[rail].is_empty() {
            let rail_count = |gpu: &usize| gpus_of_rail.iter().filter(|own| own.contains(gpu)).count();
            let least_used = candidates.into_iter().min_by_key(rail_count);
            gpus_of_rail[rail].extend(least_used);
        }
    }

    let nearest_rails =
        gpus.iter().map(|gpu| nearest(rails.iter().map(|rail| hardware.gpu_to_port(gpu, rail))));
    for (gpu, candidates) in fewest_candidates_first(nearest_rails) {
        let is_paired = configured.iter().any(|own| own.contains(&gpu))
            || candidates.iter().any(|&rail| gpus_of_rail[rail].contains(&gpu));
        // A rail whose GPUs the site has chosen gets another only as a last resort.
        let least_used = candidates
            .into_iter()
            .min_by_key(|&rail| (!configured[rail].is_empty(), gpus_of_rail[rail].len()));
        if !is_paired && let Some(rail) = least_used {
            gpus_of_rail[rail].push(gpu);
        }
    }

    let mut pairs = Vec::new();
    for (rail, own) in rails.iter().zip(gpus_of_rail) {
        pairs.extend(own.into_iter().map(|gpu| new_pair(hardware, rail, &gpus[gpu])));
    }
    pairs
}

fn configured_gpus(rail: &Nic, gpus: &[Gpu], config: &Rails) -> Vec<usize> {
    let mut indices = Vec::new();
    for address in config.gpus_of(&rail.id.device, rail.id.number) {
        let index = gpus.iter().position(|gpu| gpu.function.address == *address);
        indices.extend(index.filter(|index| !indices.contains(index)));
    }
    indices
}

/// Returns the indices of all the distances that tie for shortest.
fn nearest(distances: impl Iterator<Item = PciDistance> + Clone) -> Vec<usize> {
    let shortest = distances.clone().min();
    distances
        .enumerate()
        .filter(|(_, distance)| Some(*distance) == shortest)
        .map(|(index, _)| index)
        .collect()
}

/// Gives each device's index with its candidates. The devices with the fewest are paired first, so that none loses
/// its only match.
fn fewest_candidates_first(candidates: impl Iterator<Item = Vec<usize>>) -> Vec<(usize, Vec<usize>)> {
    let mut devices: Vec<_> = candidates.enumerate().collect();
    devices.sort_by_key(|(_, candidates)| candidates.len());
    devices
}

fn new_pair(hardware: &Hardware, rail: &Nic, gpu: &Gpu) -> LayoutPair {
    let distance = hardware.port_to_gpu(rail, gpu).class;
    let capacity = capacity::to_gpu(rail, gpu).filter(|_| distance == Distance::Switch);
    LayoutPair { port: rail.id.clone(), gpu: gpu.function.address.clone(), distance, capacity }
}
