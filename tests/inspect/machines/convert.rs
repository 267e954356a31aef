//! Turns published descriptions of machines into trees. What a format does not record is assumed in
//! the machine's favour: links are up, and RDMA-capable functions have a device.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use roxmltree::{Document, Node, ParsingOptions};
use serde_json::Value;

use crate::tree::*;

const CURRENT_AND_MAX: &[&str] = &["current", "max"];

const BRIDGE_CLASS: u32 = 0x06_0400;

pub fn path(file: &str) -> PathBuf {
    let folder =
        env::var_os("FABRIC_CHECK_MACHINES").expect("set FABRIC_CHECK_MACHINES; see docs/developing.md");
    Path::new(&folder).join(file)
}

fn read(file: &str) -> String {
    fs::read_to_string(path(file)).expect(file)
}

fn xml(text: &str) -> Document<'_> {
    Document::parse_with_options(text, ParsingOptions { allow_dtd: true, ..ParsingOptions::default() })
        .unwrap()
}

fn hex<T: TryFrom<u32, Error: std::fmt::Debug>>(text: &str) -> T {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).unwrap().try_into().unwrap()
}

fn add_nic(tree: &Tree, folder: &str, (class, vendor, _): PciIds, device: &str, rate: &str) {
    match (vendor, class) {
        (0x17db, _) => tree.slingshot(folder, device),
        (0x1d0f, _) => _ = tree.rdma(folder, device, &[["4: ACTIVE", "Unknown", rate]]),
        (_, 0x02_0700) => _ = tree.rdma(folder, device, &[["4: ACTIVE", "InfiniBand", rate]]),
        _ => _ = tree.rdma(folder, device, &[["4: ACTIVE", "Ethernet", rate]]),
    }
}

pub fn hwloc(file: &str) -> Tree {
    let tree = Tree::new();
    let text = read(file);
    let mut folders = HashMap::new();
    for node in xml(&text).descendants() {
        let Some(address) = node.attribute("pci_busid") else { continue };
        // The attribute starts like `0302 [10de:20b0]`.
        let kind = node.attribute("pci_type").unwrap();
        let ids = (hex::<u32>(&kind[..4]) << 8, hex(&kind[6..10]), hex(&kind[11..15]));
        let nodes =
            node.ancestors().find_map(|ancestor| ancestor.attribute("nodeset")).map(hex::<u32>).unwrap();
        let numa = if nodes.is_power_of_two() { nodes.ilog2().cast_signed() } else { -1 };
        let parent = folders.get(&node.parent().unwrap().id()).cloned().unwrap_or_else(|| root_bus(address));
        let folder = tree.function(&parent, address, ids, numa);

        // hwloc keeps only the product of speed and width, in GB/s, so the speed is taken as 16 GT/s where that fits.
        let gigabytes: f32 = node.attribute("pci_link_speed").unwrap_or("0").parse().unwrap();
        let lanes = gigabytes * 8.0 * 130.0 / 128.0 / 16.0;
        match lanes.round() {
            0.0 => tree.pcie(&folder, CURRENT_AND_MAX, "Unknown", "0"),
            32.0 => tree.pcie(&folder, CURRENT_AND_MAX, "32.0 GT/s PCIe", "16"),
            lanes => tree.pcie(&folder, CURRENT_AND_MAX, "16.0 GT/s PCIe", &lanes.to_string()),
        }
        for device in node.children() {
            match (device.attribute("osdev_type"), device.attribute("name")) {
                (Some("3"), Some(name)) => add_nic(&tree, &folder, ids, name, ""),
                (Some("2"), Some(name)) if ids == CASSINI => {
                    tree.slingshot(&folder, &name.replace("hsi", "cxi"))
                }
                _ => {}
            }
        }
        folders.insert(node.id(), folder);
    }
    tree
}

fn nccl_ids(node: Node) -> PciIds {
    let class: u32 = hex(node.attribute("class").unwrap());
    let (_, usual_vendor, usual_device) = if class >> 16 == 3 { H100 } else { CONNECTX_7 };
    (
        class,
        node.attribute("vendor").map_or(usual_vendor, hex),
        node.attribute("device").map_or(usual_device, hex),
    )
}

/// The machine that an NCCL file describes or, if `flat`, the virtual one that needs the file.
/// A NIC that the file does not name is called after its address.
pub fn nccl(file: &str, flat: bool) -> Tree {
    let tree = Tree::new();
    let text = read(file);
    let mut folders = HashMap::<_, String>::new();
    for node in xml(&text).descendants().filter(|node| node.has_tag_name("pci")) {
        let address = node.attribute("busid").unwrap();
        let ids @ (class, _, _) = nccl_ids(node);
        let numa =
            node.ancestors().find_map(|ancestor| ancestor.attribute("numaid")).unwrap().parse().unwrap();
        let folder = match folders.get(&node.parent().unwrap().id()) {
            _ if flat && class == BRIDGE_CLASS => continue,
            _ if flat => tree.on_root_bus(address, ids, -1),
            Some(parent) => tree.function(parent, address, ids, numa),
            None => tree.on_root_bus(address, ids, numa),
        };
        if !flat {
            tree.pcie(
                &folder,
                CURRENT_AND_MAX,
                node.attribute("link_speed").unwrap(),
                node.attribute("link_width").unwrap(),
            );
        }
        if class >> 16 == 2 {
            let net = node.descendants().find(|child| child.has_tag_name("net"));
            let unnamed =
                format!("nic{}", if address.starts_with("0000") { &address[5..7] } else { &address[..4] });
            let megabits = net.and_then(|net| net.attribute("speed")?.parse::<u32>().ok());
            let rate = megabits.map(|megabits| format!("{} Gb/sec", megabits / 1000)).unwrap_or_default();
            add_nic(
                &tree,
                &folder,
                ids,
                net.and_then(|net| net.attribute("name")).unwrap_or(&unnamed),
                &rate,
            );
        }
        folders.insert(node.id(), folder);
    }
    tree
}

/// The word that follows `key`.
fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(key)?;
    rest.split_whitespace().next().map(|word| word.trim_end_matches(','))
}

/// Converts the output of `lspci -vvv`, which gives names and no numbers. NICs are called after their addresses.
pub fn lspci(file: &str) -> Tree {
    let known = [
        ("3D controller: NVIDIA", H100),
        ("Bridge: NVIDIA", (0x06_8000, 0x10de, 0x22a3)),
        ("[ConnectX-7]", (0x02_0000, 0x15b3, 0x1021)),
        ("[ConnectX-6 Dx]", CONNECTX_6),
        ("VGA compatible controller: Matrox", (0x03_0000, 0x102b, 0x0536)),
        ("PCI bridge", BRIDGE),
    ];
    let tree = Tree::new();
    let text = read(file);
    let mut bridges = HashMap::<&str, String>::new();
    for entry in text.split("\n\n").map(str::trim).filter(|entry| !entry.is_empty()) {
        let title = entry.lines().next().unwrap();
        let Some(&(_, ids @ (_, vendor, _))) = known.iter().find(|(name, _)| title.contains(name)) else {
            continue;
        };
        let address = format!("0000:{}", &title[..7]);
        let parent = bridges.get(&title[..2]).cloned().unwrap_or_else(|| root_bus(&address));
        let numa = after(entry, "NUMA node:").map_or(-1, |node| node.parse().unwrap());
        let folder = tree.function(&parent, &address, ids, numa);
        for (key, which) in [("LnkCap:", "max"), ("LnkSta:", "current")] {
            if let Some(line) = entry.lines().find(|line| line.contains(key)) {
                tree.pcie(&folder, &[which], after(line, "Speed").unwrap(), after(line, "Width x").unwrap());
            }
        }
        if let Some(line) = entry.lines().find(|line| line.contains("ACSCtl:")) {
            let bits = line.split_whitespace().skip(1).zip(0..).filter(|(flag, _)| flag.ends_with('+'));
            tree.acs(&folder, bits.map(|(_, bit)| 1 << bit).sum());
        }
        if vendor == 0x15b3 {
            add_nic(&tree, &folder, ids, &format!("nic{}_{}", &title[..2], &title[6..7]), "");
        }
        bridges.extend(after(entry, "secondary=").map(|bus| (bus, folder)));
    }
    tree
}

pub fn ibstat(file: &str) -> Tree {
    let tree = Tree::new();
    for entry in read(file).split("CA '").skip(1) {
        let field = |key| after(entry, key).unwrap();
        let state = if field("State:") == "Active" { "4: ACTIVE" } else { "1: DOWN" };
        let link = [state, field("Link layer:"), &format!("{} Gb/sec", field("Rate:"))];
        let folder = tree.rdma("sys/devices/virtual", entry.split('\'').next().unwrap(), &[link]);
        tree.write(&format!("{folder}/hca_type"), field("CA type:"));
    }
    tree
}

/// `file` maps sysfs paths to contents, which are laid over the GPUs and HCAs of `manifest`.
pub fn gcm(manifest: &str, file: &str) -> Tree {
    let tree = Tree::new();
    let json = |file| serde_json::from_str::<Value>(&read(file)).unwrap();
    for (address, function) in json(manifest)["pci"].as_object().unwrap() {
        let ids = match function["type"].as_str().unwrap() {
            "gpu" => (0x03_0200, 0x10de, 0x20b2),
            "ib" => (0x02_0700, 0x15b3, 0x101b),
            "pci" => (0x06_8000, 0x10de, 0x1af1),
            _ => continue,
        };
        tree.on_root_bus(address, ids, -1);
    }
    for (path, content) in json(file).as_object().unwrap() {
        if let ["", "sys", "bus", "pci", "devices", address, "infiniband", device, ..] =
            path.split('/').collect::<Vec<_>>()[..]
        {
            tree.rdma(&format!("{}/{address}", root_bus(address)), device, &[]);
        }
        tree.write(&path[1..], content.as_str().unwrap().trim_end());
    }
    tree
}

pub fn ttar(file: &str) -> Tree {
    let tree = Tree::new();
    for record in read(file).split("Path: fixtures/").skip(1) {
        let mut lines = record.lines();
        let path = lines.next().unwrap();
        let count = after(lines.next().unwrap(), "Lines:").unwrap().parse().unwrap();
        tree.write(path, lines.take(count).collect::<Vec<_>>().join("\n").trim_end_matches("EOF"));
    }
    tree
}

/// Unpacks what is in the archive's one folder.
pub fn tarball(file: &str, into: &str) -> Tree {
    let tree = Tree::new();
    let mut tar = Command::new("tar");
    let folder = tree.root().join(into);
    fs::create_dir_all(&folder).unwrap();
    tar.args(["--strip-components=1", "--no-same-owner", "-xf"]).arg(path(file)).arg("-C").arg(folder);
    assert!(tar.status().unwrap().success());
    tree
}
