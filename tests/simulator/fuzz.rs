//! Mutated requests, through the warden's parser and then through all that a warden does with one.

use std::time::Duration;

use fabric_check_core::check::blame::assess;
use fabric_check_core::warden::confirm::ConfirmPlan;
use fabric_check_core::warden::request::WardenRequest;
use fastrand::Rng;

use super::chosen_seeds;
use super::wardens::Wardens;
use super::world::{World, pick};
use crate::fixtures::{at, cluster, dead, dead_gpus, examine, examine_with, with_gpus, with_history};

/// What honest probes say, of each kind.
fn corpus() -> Vec<Vec<u8>> {
    let nodes = || with_gpus(with_history(cluster(4, 2)));
    let port = nodes()[0].ports[0].id.clone();
    let confirmations = [
        examine(nodes(), dead(&[(0, 0), (2, 1)])),
        examine_with(nodes(), dead_gpus(&[(1, 0), (1, 1)])),
        examine(nodes(), |link| at(if link.from.node == 1 { 1.0 } else { 100.0 })),
    ];
    let confirmations = confirmations
        .map(|it| WardenRequest::Confirm(ConfirmPlan::new(&it, &assess(&it, 2).confirm_requests)));
    let others = [
        WardenRequest::Gathered(vec![vec![7; 40]; 3]),
        WardenRequest::NoLink { port: port.clone(), rail: 1, may_drain: true },
        WardenRequest::TryGpus(vec![(port.clone(), "0000:80:00.0".into())]),
        WardenRequest::RecordRails(vec![port]),
        WardenRequest::ReadBridges(vec!["0000:12:03.0".into()]),
    ];
    confirmations.iter().chain(&others).map(|message| postcard::to_stdvec(message).unwrap()).collect()
}

fn mutated(corpus: &[Vec<u8>], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = corpus[rng.usize(..corpus.len())].clone();
    for _ in 0..pick(rng, &[1, 1, 2, 3, 8]) {
        let (at, donor) = (rng.usize(..=bytes.len()), &corpus[rng.usize(..corpus.len())]);
        let (end, start) = ((at + 1).min(bytes.len()), rng.usize(..donor.len()));
        let _ = match rng.u8(..8) {
            0..3 => bytes.splice(at..end, vec![rng.u8(..5)]),
            3 => bytes.splice(at..end, vec![rng.u8(..)]),
            // The largest number that a length or a position can be.
            4 => bytes.splice(at..end, [[0xff; 9].as_slice(), &[1]].concat()),
            5 => bytes.splice(at..rng.usize(at..=bytes.len()), Vec::new()),
            6 => bytes.splice(at..at, donor[start..rng.usize(start..=donor.len())].to_vec()),
            _ => bytes.splice(at.., donor[start..].to_vec()),
        };
    }
    bytes
}

/// Gives how many were taken as messages, and how many of those led to a ruling.
fn fuzz(seeds: impl Iterator<Item = u64>) -> (usize, usize) {
    let (corpus, mut parsed, mut ruled) = (corpus(), 0, 0);
    let world = World::healthy(0, with_gpus(with_history(cluster(4, 2))));
    for seed in seeds {
        let Some(message) = WardenRequest::parse(&mutated(&corpus, &mut Rng::with_seed(seed))) else {
            continue;
        };
        parsed += 1;
        // A member with another name has no warden.
        if let WardenRequest::Confirm(docket) = message
            && docket.members.iter().all(|member| world.nodes.iter().any(|node| node.name == member.name))
        {
            let mut wardens = Wardens::new(&world, seed);
            ruled += usize::from(!wardens.hear(docket, &mut Duration::ZERO.clone()).is_empty());
            assert!(wardens.slurm.drained().is_empty(), "seed {seed}");
        }
    }
    (parsed, ruled)
}

#[test]
fn no_request_makes_a_warden_panic_or_drains_a_healthy_node() {
    let (parsed, ruled) = fuzz(0..20_000);
    assert!(parsed > 1000 && ruled > 100, "{parsed} {ruled}");
}

#[test]
#[ignore = "make fuzz"]
fn fuzz_at_length() {
    let (parsed, ruled) = fuzz(chosen_seeds());
    println!("{parsed} mutated requests were messages, and {ruled} led to a ruling");
    assert!(parsed > 0);
}
