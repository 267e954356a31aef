//! A node's PCI functions, GPUs and RDMA devices, as its `/sys`, `/dev` and `/proc/driver` show them.

use std::fs::{self, Permissions};
use std::net::IpAddr;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::port::Port;
use super::site::{Gpus, Link, Model, Site, SitePort};
use crate::tree::{BRIDGE, PciIds, Tree, root_bus};

const DATA_DIRECT: PciIds = (0x08_0100, 0x15b3, 0x2100);
/// What the stand-in libibverbs counts, in each port's folder `cable`.
const COUNTS: [&str; 6] =
    ["sent_packets", "received_packets", "sent_bytes", "received_bytes", "sent_words", "received_words"];
const STANDARD_COUNTERS: [(&str, &str); 4] = [
    ("counters/port_xmit_packets", "sent_packets"),
    ("counters/port_rcv_packets", "received_packets"),
    ("counters/port_xmit_data", "sent_words"),
    ("counters/port_rcv_data", "received_words"),
];

/// `tree` is the node's folder. What it has in `upper` is laid over the node's root.
pub struct NodeFiles<'a> {
    pub site: &'a Site,
    pub tree: Tree,
}

/// A site may leave out domain 0.
fn with_domain(address: &str, colons: usize) -> String {
    if address.matches(':').count() < colons { format!("0000:{address}") } else { address.into() }
}

impl NodeFiles<'_> {
    pub fn write(&self, ports: &[SitePort<'_>]) {
        self.link_to_kernel("devices/system/cpu", "devices/system/cpu");
        self.tree.write("sys/module/ib_uverbs/initstate", "live");
        self.site.gpus.iter().for_each(|gpus| self.gpus(gpus));
        ports.iter().for_each(|port| self.port(port));
    }

    fn link_to_kernel(&self, from: &str, to: &str) {
        symlink(format!("/run/kernel/{to}"), self.tree.prepare(&format!("sys/{from}"))).unwrap();
    }

    fn write_with_mode(&self, path: &str, content: &str, mode: u32) {
        self.tree.write(path, content);
        fs::set_permissions(self.tree.prepare(path), Permissions::from_mode(mode)).unwrap();
    }

    /// Adds a PCI function, and returns its folder. The upper half of the buses, and the domains from 0x10 on, belong
    /// to the second socket.
    fn function(&self, address: &str, ids: PciIds, lanes: u8) -> String {
        let tree = &self.tree;
        let address = with_domain(address, 2);
        if self.site.virtual_machine {
            return tree.on_root_bus(&address, ids, -1);
        }
        let bus = &address[..7];
        let numa = i32::from(&bus[5..] >= "80" || &bus[..4] >= "0010");
        let buses = |switch: &String| switch.split(' ').map(|bus| with_domain(bus, 1)).collect::<Vec<_>>();
        let switch =
            self.site.pcie_switches.iter().map(buses).find(|buses| buses.iter().any(|listed| listed == bus));
        let bridges = match &switch {
            Some(buses) => {
                vec![format!("{}:1d.0", buses[0]), format!("{}:1e.0", buses[0]), format!("{bus}:1f.0")]
            }
            None => vec![format!("{bus}:1d.0")],
        };
        let rate = format!("{}.0 GT/s PCIe", self.site.pcie_rate.unwrap_or(32));
        let add = |parent: String, address: &str, ids, lanes: u8| {
            let folder = tree.function(&parent, address, ids, numa);
            tree.pcie(&folder, &["current", "max"], &rate, &lanes.to_string());
            folder
        };
        let parent =
            bridges.iter().fold(root_bus(&bridges[0]), |parent, bridge| add(parent, bridge, BRIDGE, 16));
        add(parent, &address, ids, lanes)
    }

    fn card(&self, address: &str, class: u32, model: &Model, lanes: u8) -> String {
        let (vendor, device) = model.vendor_and_device();
        let folder = self.function(address, (class, vendor, device), lanes);
        self.tree.link(&format!("{folder}/driver"), &format!("sys/bus/pci/drivers/{}", model.driver));
        self.tree.write(&format!("sys/module/{}/initstate", model.driver), "live");
        folder
    }

    fn gpus(&self, gpus: &Gpus) {
        let (class, control, mode) = if gpus.are_nvidia() {
            (0x03_0200, "dev/nvidiactl", 0o666)
        } else {
            (0x12_0000, "dev/kfd", 0o660)
        };
        self.write_with_mode(control, "", mode);
        let mut inventory = Vec::new();
        for (index, address) in gpus.pci.iter().enumerate() {
            let folder = self.card(address, class, gpus.model(), 16);
            let file = gpus.device_file(index);
            let address = with_domain(address, 2);
            self.write_with_mode(&file, "", mode);
            if gpus.are_nvidia() {
                let information = format!("Bus Location: \t {address}\nDevice Minor: \t {index}");
                self.tree.write(&format!("driver/nvidia/gpus/{address}/information"), information);
                self.tree.write("sys/module/nvidia_peermem/initstate", "live");
            } else {
                self.tree.write(
                    &format!("{folder}/drm/renderD{}/dev", 128 + index),
                    format!("226:{}", 128 + index),
                );
            }
            inventory.push(format!("{address} /{file}"));
        }
        self.tree.write("upper/run/lab-gpus/inventory", inventory.join("\n"));
    }

    fn port(&self, port: &SitePort<'_>) {
        let nics = port.nics;
        let address = &nics.pci[port.nic];
        let class = if nics.link == Link::InfiniBand { 0x02_0700 } else { 0x02_0000 };
        let card = self.card(address, class, port.model(), nics.lanes.unwrap_or(16));
        if nics.virtual_function && !self.site.virtual_machine {
            self.tree.link(&format!("{card}/physfn"), &format!("{}0", &card[..card.len() - 1]));
        }
        if let Some(interface) = port.interface() {
            self.tree.interface(&card, &interface);
            let folder = format!("{card}/net/{interface}");
            self.tree.write(&format!("{folder}/dev_port"), port.number - 1);
            for file in ["statistics", "mtu", "operstate", "carrier_down_count"] {
                self.link_to_kernel(
                    &format!("{}/{file}", &folder["sys/".len()..]),
                    &format!("class/net/{interface}/{file}"),
                );
            }
        }
        if nics.link == Link::Slingshot {
            self.tree.slingshot(&card, &port.device());
            return self.tree.write(&format!("{card}/port/speed"), format!("ck{}G", nics.gbps));
        }
        let device = self.tree.rdma(
            if port.model().software { "sys/devices/virtual" } else { &card },
            &port.device(),
            &[],
        );
        if port.number == 1 {
            self.device(port, &device);
        }
        self.rdma_port(port, &format!("{device}/ports/{}", port.number));
        if let Some(address) = nics.data_direct.get(port.nic) {
            let function = self.function(address, DATA_DIRECT, 16);
            self.tree.link(&format!("sys/bus/pci/drivers/mlx5_ib/{}", with_domain(address, 2)), &function);
            self.tree.write(
                &format!("{device}/ports/{}/cable/data_direct", port.number),
                &function["sys".len()..],
            );
        }
        if nics.smi_ports > 0 {
            let plane = ["4: ACTIVE", "InfiniBand", "200 Gb/sec (1X XDR)"];
            self.tree.rdma(&card, &format!("smi{}", port.nic), &vec![plane; nics.smi_ports.into()]);
        }
    }

    fn device(&self, port: &SitePort<'_>, folder: &str) {
        let tree = &self.tree;
        let model = port.model();
        tree.write(&format!("{folder}/node_type"), "1: CA");
        tree.write(&format!("{folder}/fw_ver"), model.firmware.as_deref().unwrap_or_default());
        if model.software {
            tree.write(&format!("{folder}/parent"), port.interface().unwrap());
            tree.write("sys/module/rdma_rxe/initstate", "live");
        }
        if let Some(provider) = &model.own_provider {
            tree.write(&format!("upper/usr/lib/x86_64-linux-gnu/libibverbs/lib{provider}-rdmav34.so"), "");
        }
        let events = tree.prepare(&format!("{folder}/events"));
        fs::create_dir(&events)
            .and_then(|()| fs::set_permissions(&events, Permissions::from_mode(0o777)))
            .unwrap();
        tree.write(&format!("sys/class/infiniband_verbs/uverbs{}/ibdev", port.index), port.device());
        if !port.nics.lacks_device_file {
            self.write_with_mode(&format!("dev/infiniband/uverbs{}", port.index), "", 0o666);
        }
    }

    fn rdma_port(&self, port: &SitePort<'_>, folder: &str) {
        let nics = port.nics;
        let model = port.model();
        let leaf = self.site.leaf_of(port.node);
        let write = |file: &str, content: &dyn std::fmt::Display| {
            self.tree.write(&format!("{folder}/{file}"), content)
        };
        COUNTS.iter().for_each(|count| self.write_with_mode(&format!("{folder}/cable/{count}"), "0", 0o666));
        let link_counter = |file: &str, count: &str| {
            symlink(format!("../cable/{count}"), self.tree.prepare(&format!("{folder}/{file}"))).unwrap();
        };
        match &model.counters {
            Some(counters) => counters.iter().for_each(|(file, count)| link_counter(file, count)),
            None => STANDARD_COUNTERS.iter().for_each(|(file, count)| link_counter(file, count)),
        }
        write("counters/link_downed", &0);
        write("state", &if port.network().is_some() { "4: ACTIVE" } else { "1: DOWN" });
        if !model.hides_rate {
            // A port without a link shows the lowest rate that it has.
            write("rate", &format!("{} Gb/sec", if port.network().is_some() { nics.gbps } else { 10.0 }));
        }
        write("cable/network", &port.network().unwrap_or_default());
        write("cable/leaf", &leaf);
        write("cable/gbps", &nics.gbps);
        write("cable/loopback_gbps", &nics.gbps);
        write("cable/mtu", &4096);
        write("cable/routed", &u8::from(nics.routed));
        write("cable/create_qp_errno", &model.create_qp_errno);

        let guid = format!("0:{:x}:0:{:x}", port.node, port.index + 1);
        if nics.link == Link::Ethernet {
            write("link_layer", &"Ethernet");
            write("pkeys/0", &"0xffff");
            let addresses =
                port.addresses().into_iter().map(|cidr| cidr.split('/').next().unwrap().to_owned());
            for address in [format!("fe80::{guid}")].into_iter().chain(addresses) {
                let address: IpAddr = address.parse().unwrap();
                Port::add_gids(
                    &self.tree.root().join(folder),
                    address,
                    &port.interface().unwrap(),
                    model.roce_v2_only,
                );
            }
            return;
        }
        write("link_layer", &"InfiniBand");
        write("lid", &format!("{:#x}", 32 * port.node + port.index));
        write("sm_lid", &"0x1");
        write("cable/subnet", &port.network().unwrap_or_default());
        write("cable/grh_required", &u8::from(nics.virtual_function));
        let prefix = if nics.routed { format!("fec0:0:0:{:x}", leaf + 1) } else { "fe80:0:0:0".into() };
        write("gids/0", &format!("{prefix}:{guid}"));
        if nics.routed {
            write("gids/1", &format!("fec0:0:{:x}:{:x}:{guid}", 0xb000 + leaf, leaf + 1));
        }
        let pkeys = if nics.pkeys.is_empty() { &[0xffff] } else { &nics.pkeys[..] };
        pkeys
            .iter()
            .enumerate()
            .for_each(|(index, key)| write(&format!("pkeys/{index}"), &format!("{key:#06x}")));
    }
}
