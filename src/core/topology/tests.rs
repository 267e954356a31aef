//! The rules for roles and pairs, on small made-up nodes. `tests/inspect/` has real machines.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::hardware::{Gpu, Nic, gpu_vendor};
use super::pci::{Hop, PciFunction, PcieLink};
use super::*;
use crate::model::fabric::{LinkLayer, LinkState, PortId};
use crate::model::layout::{Distance, Vendor};

fn link(speed: f32, width: u8) -> PcieLink {
    PcieLink { speed: Some(speed), width: Some(width), max_speed: Some(speed), max_width: Some(width) }
}

/// `location` is the root bus, then any switches, then the function: `a/s/10`.
fn function(location: &str, numa: u32, model: u32) -> PciFunction {
    let mut path: Vec<_> =
        location.split('/').map(|name| Hop { name: name.into(), link: link(32.0, 16) }).collect();
    let address = format!("0000:{}:00.0", path.last().unwrap().name);
    path.last_mut().unwrap().name = address.clone();
    PciFunction { address, model, numa: Some(numa), path }
}

fn gpu(location: &str, numa: u32) -> Gpu {
    Gpu { function: function(location, numa, 0x10de_2330), vendor: Vendor::Nvidia, device_nodes: Vec::new() }
}

fn nic(name: &str, location: &str, numa: u32) -> Nic {
    Nic {
        state: LinkState::Active,
        layer: LinkLayer::InfiniBand,
        rate: Some("400 Gb/sec (4X NDR)".into()),
        ..Nic::new(PortId { device: name.into(), number: 1 }, Some(function(location, numa, 0x15b3_1021)))
    }
}

fn layout(ports: Vec<Nic>, gpus: Vec<Gpu>) -> Layout {
    lay_out(&Hardware::new(ports, gpus, BTreeMap::new()), &Rails::default())
}

fn pairs(layout: &Layout) -> String {
    layout.pairs.iter().map(|pair| format!("{}-{}", pair.port, &pair.gpu[5..7])).collect::<Vec<_>>().join(" ")
}

fn roles(ports: Vec<Nic>, gpus: Vec<Gpu>) -> Vec<Role> {
    layout(ports, gpus).ports.iter().map(|port| port.role).collect()
}

#[test]
fn ties_are_shared_evenly_and_by_address() {
    let gpus = || ["a/s/20", "a/s/21", "a/s/22", "a/s/23"].map(|location| gpu(location, 0)).to_vec();
    assert_eq!(
        pairs(&layout(vec![nic("x", "a/s/11", 0), nic("y", "a/s/10", 0)], gpus())),
        "y-20 y-22 x-21 x-23"
    );
    assert_eq!(pairs(&layout(vec![nic("x", "a/s/11", 0)], gpus())), "x-20 x-21 x-22 x-23");
}

#[test]
fn a_port_with_one_nearest_gpu_chooses_before_a_port_with_two() {
    let ports = vec![nic("x", "a/s/10", 0), nic("y", "a/s/t/11", 0)];
    assert_eq!(pairs(&layout(ports, vec![gpu("a/s/t/20", 0), gpu("a/s/21", 0)])), "x-21 y-20");
}

#[test]
fn a_port_is_paired_by_its_data_direct_function() {
    let with_function =
        |port, location| Nic { data_direct: Some(function(location, 0, 0x15b3_2100)), ..port };
    let ports =
        vec![with_function(nic("x", "a/10", 0), "d/t/31"), with_function(nic("y", "b/11", 0), "c/s/30")];
    let layout = layout(ports, vec![gpu("c/s/20", 0), gpu("d/t/21", 0)]);
    assert_eq!((pairs(&layout).as_str(), layout.pairs[0].distance), ("x-21 y-20", Distance::Switch));
}

#[test]
fn a_gpu_without_a_local_port_takes_the_nearer_numa_node() {
    let costs = BTreeMap::from([((2, 0), 32), ((2, 3), 12), ((0, 1), 12), ((3, 1), 32), ((1, 0), 12)]);
    let ports = vec![nic("x", "a/10", 0), nic("y", "d/11", 3)];
    let gpus = vec![gpu("a/20", 0), gpu("c/21", 2), gpu("d/22", 3)];
    let layout = lay_out(&Hardware::new(ports, gpus, costs), &Rails::default());
    assert_eq!(pairs(&layout), "x-20 y-22 y-21");
    let distances: Vec<_> = layout.pairs.iter().map(|pair| (pair.distance, pair.capacity)).collect();
    assert_eq!(distances, [(Distance::Numa, None), (Distance::Numa, None), (Distance::Remote, None)]);
}

#[test]
fn capacity_is_the_narrowest_part_of_the_path_that_the_traffic_takes() {
    let capacities = |port: Nic, gpu: Gpu| {
        let layout = layout(vec![port], vec![gpu]);
        (layout.ports[0].capacity.map(f32::round), layout.pairs[0].capacity.map(f32::round))
    };
    let port = nic("x", "a/s/10", 0);
    let mut near = gpu("a/s/20", 0);
    near.function.path[2].link.speed = Some(2.5);
    assert_eq!(capacities(port.clone(), near.clone()), (Some(388.0), Some(388.0)));

    let mut slow_uplink = port.clone();
    slow_uplink.function.as_mut().unwrap().path[1].link = link(16.0, 16);
    assert_eq!(capacities(slow_uplink, near.clone()), (Some(222.0), Some(388.0)));

    let qdr = Nic { rate: Some("40 Gb/sec (4X QDR)".into()), ..port.clone() };
    let (to_host, _) = capacities(qdr.clone(), near.clone());
    assert_eq!(to_host, Some(31.0));
    let (to_host, _) = capacities(Nic { layer: LinkLayer::Ethernet, ..qdr }, near.clone());
    assert_eq!(to_host, Some(39.0));
    assert_eq!(capacities(Nic { software: true, ..port.clone() }, near.clone()), (None, None));
    assert_eq!(capacities(Nic { state: LinkState::Down, ..port.clone() }, near.clone()), (None, None));

    near.function.path[2].link.width = Some(8);
    assert_eq!(capacities(port, near), (Some(388.0), Some(222.0)));
}

#[test]
fn a_degraded_rail_is_still_a_rail() {
    let mut slow = Nic { rate: Some("10 Gb/sec (4X SDR)".into()), ..nic("y", "b/11", 0) };
    slow.function.as_mut().unwrap().path[1].link.width = Some(2);
    assert_eq!(roles(vec![nic("x", "a/10", 0), slow], vec![gpu("c/20", 0)]), [Role::Rail; 2]);
}

#[test]
fn a_replacement_card_of_another_model_is_a_rail() {
    let mut older = Nic { rate: Some("200 Gb/sec (4X HDR)".into()), ..nic("y", "b/t/11", 0) };
    older.function.as_mut().unwrap().model = 0x15b3_101b;
    let ports = || vec![nic("x", "a/s/10", 0), older.clone()];
    assert_eq!(roles(ports(), vec![gpu("a/s/20", 0), gpu("b/t/21", 0)]), [Role::Rail; 2]);
    assert_eq!(roles(ports(), vec![gpu("a/s/20", 0)]), [Role::Rail, Role::Storage]);
}

/// The port is of another model than [`nic`], with a quarter of its lanes and of its rate.
fn small_ethernet(name: &str, location: &str) -> Nic {
    let mut port = Nic { rate: Some("100 Gb/sec".into()), ..ethernet(name, location) };
    let function = port.function.as_mut().unwrap();
    function.model = 0x15b3_101d;
    function.path.last_mut().unwrap().link = link(32.0, 4);
    port
}

fn ethernet(name: &str, location: &str) -> Nic {
    Nic { layer: LinkLayer::Ethernet, ..nic(name, location, 0) }
}

fn with_default_route(port: Nic) -> Nic {
    Nic { default_route: true, ..port }
}

fn down(port: Nic) -> Nic {
    Nic { state: LinkState::Down, ..port }
}

/// Moves the port to its card's next PCI function.
fn second_port(mut port: Nic) -> Nic {
    port.id.device.push('2');
    port.function.iter_mut().for_each(|function| function.address = function.address.replace(".0", ".1"));
    port
}

#[test]
fn the_default_route_makes_a_management_port_if_there_are_rails_without_it() {
    use Role::*;
    let front_end = || with_default_route(ethernet("x", "a/10"));
    let rail = || ethernet("y", "a/11");
    assert_eq!(roles(vec![front_end()], vec![]), [Rail]);
    assert_eq!(roles(vec![front_end(), down(second_port(ethernet("x", "a/10")))], vec![]), [Rail, Unused]);
    assert_eq!(roles(vec![front_end(), rail()], vec![]), [Management, Rail]);
    assert_eq!(roles(vec![front_end(), down(rail())], vec![]), [Management, Rail]);
    assert_eq!(
        roles(vec![front_end(), second_port(ethernet("x", "a/10")), rail()], vec![]),
        [Management, Storage, Rail]
    );
    assert_eq!(roles(vec![front_end(), nic("y", "a/11", 0)], vec![]), [Management, Rail]);

    let four = vec![front_end(), rail(), ethernet("z", "a/12"), ethernet("w", "a/13")];
    assert_eq!(
        roles(four, ["a/20", "a/21", "a/22", "a/23"].map(|location| gpu(location, 0)).into()),
        [Rail; 4]
    );
    let diskless = vec![with_default_route(nic("x", "a/10", 0)), nic("y", "b/s/11", 0)];
    assert_eq!(roles(diskless, vec![gpu("b/s/20", 0)]), [Storage, Rail]);
}

#[test]
fn no_other_port_becomes_a_rail_when_the_rails_lose_their_links() {
    use Role::*;
    let rail = || down(nic("x", "a/s/10", 0));
    for other in [nic("y", "b/11", 0), ethernet("y", "b/11"), small_ethernet("y", "a/s/11")] {
        assert_eq!(roles(vec![rail(), other], vec![gpu("a/s/20", 0)]), [Rail, Storage]);
    }
    assert_eq!(roles(vec![rail(), with_default_route(ethernet("y", "b/11"))], vec![]), [Rail, Management]);
    assert_eq!(
        roles(vec![down(ethernet("x", "a/10")), small_ethernet("y", "b/11")], vec![]),
        [Rail, Storage]
    );
}

#[test]
fn a_smaller_card_or_a_second_port_without_a_link_was_never_cabled() {
    let found =
        layout(vec![down(small_ethernet("x", "a/s/10")), ethernet("y", "b/11")], vec![gpu("a/s/20", 0)]);
    assert_eq!((found.ports[0].role, pairs(&found).as_str()), (Role::Unused, "y-20"));
    let mixed_card = vec![with_default_route(ethernet("x", "a/10")), down(second_port(nic("x", "a/10", 0)))];
    assert_eq!(roles(mixed_card, vec![]), [Role::Rail, Role::Unused]);
}

#[test]
fn a_pair_of_ethernet_ports_does_not_outweigh_infiniband_unless_gpus_need_it() {
    use Role::*;
    let hca = || Nic { rate: Some("100 Gb/sec (4X EDR)".into()), ..nic("x", "a/10", 0) };
    let ports = || vec![hca(), ethernet("y", "a/11"), ethernet("z", "a/12")];
    assert_eq!(roles(ports(), vec![]), [Rail, Storage, Storage]);
    assert_eq!(roles(ports(), vec![gpu("a/20", 0)]), [Storage, Rail, Rail]);
}

#[test]
fn a_physical_function_is_no_rail_if_its_virtual_functions_have_the_addresses() {
    use Role::*;
    let physical = || ethernet("x", "a/10");
    let virtual_function = || Nic {
        physical_function: Some("0000:10:00.0".into()),
        has_address: true,
        ..second_port(physical())
    };
    assert_eq!(roles(vec![physical(), virtual_function()], vec![]), [Unused, Rail]);
    assert_eq!(roles(vec![physical(), down(virtual_function())], vec![]), [Unused, Rail]);
    assert_eq!(
        roles(vec![Nic { has_address: true, ..physical() }, down(virtual_function())], vec![]),
        [Rail, Unused]
    );
}

#[test]
fn only_computing_functions_are_gpus() {
    assert_eq!(gpu_vendor(0x03_0200, 0x10de_2330), Some(Vendor::Nvidia));
    assert_eq!(gpu_vendor(0x12_0000, 0x1002_74a1), Some(Vendor::Amd));
    let console = (0x03_0000, 0x1a03_2000);
    let old_console = (0x03_0000, 0x1002_515e);
    let nvswitch = (0x06_8000, 0x10de_22a3);
    let audio = (0x04_0300, 0x10de_1aef);
    assert_eq!(
        [console, old_console, nvswitch, audio].map(|(class, model)| gpu_vendor(class, model)),
        [None; 4]
    );
}

fn any_node() -> impl Strategy<Value = (Vec<Nic>, Vec<Gpu>)> {
    let location =
        || prop::sample::select(vec![("a", 0), ("a/s", 0), ("a/s/t", 0), ("b", 0), ("c", 1), ("c/u", 1)]);
    let ports = prop::collection::vec((location(), any::<[bool; 6]>()), 1..7).prop_map(|ports| {
        let ports = ports.into_iter().zip(10..).map(|(((bus, numa), flags), number)| {
            let [down, ethernet, slow, software, default_route, marked_for_nvlink] = flags;
            let mut port = nic(&format!("p{number}"), &format!("{bus}/{number}"), numa);
            port.function.as_mut().unwrap().model += u32::from(slow);
            Nic {
                state: if down { LinkState::Down } else { LinkState::Active },
                layer: if ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
                rate: Some(if slow { "100 Gb/sec" } else { "400 Gb/sec" }.into()),
                software,
                default_route,
                marked_for_nvlink,
                ..port
            }
        });
        ports.collect()
    });
    let gpus = prop::collection::vec(location(), 0..5).prop_map(|gpus| {
        gpus.into_iter()
            .zip(20..)
            .map(|((bus, numa), number)| gpu(&format!("{bus}/{number}"), numa))
            .collect()
    });
    (ports, gpus)
}

proptest! {
    #![proptest_config(crate::fixtures::seeded(1, ProptestConfig::default()))]

    #[test]
    fn a_node_with_a_data_port_has_a_rail_and_everything_is_paired((ports, gpus) in any_node()) {
        let layout = layout(ports.clone(), gpus.clone());
        for port in &layout.ports {
            prop_assert_eq!(port.gpu.is_some(), port.role == Role::Rail && !gpus.is_empty());
        }
        let has_rail = layout.ports.iter().any(|port| port.role == Role::Rail);
        prop_assert_eq!(has_rail, ports.iter().any(|port| !port.marked_for_nvlink));
        for gpu in &layout.gpus {
            prop_assert_eq!(layout.pairs.iter().any(|pair| pair.gpu == gpu.pci), has_rail);
        }
    }

    #[test]
    fn a_node_whose_links_are_all_up_has_no_unused_port((mut ports, gpus) in any_node()) {
        ports.iter_mut().for_each(|port| port.state = LinkState::Active);
        prop_assert!(!roles(ports, gpus).contains(&Role::Unused));
    }

    #[test]
    fn device_names_change_nothing((ports, gpus) in any_node()) {
        let rename = |(port, name): (&Nic, u32)| Nic { id: PortId { device: format!("q{name}"), number: 1 }, ..port.clone() };
        let renamed = ports.iter().rev().zip(0..).map(rename).collect();
        let locations = |layout: Layout| layout.ports.into_iter().map(|port| (port.pci, port.role, port.gpu)).collect::<Vec<_>>();
        prop_assert_eq!(locations(layout(renamed, gpus.clone())), locations(layout(ports, gpus)));
    }
}
