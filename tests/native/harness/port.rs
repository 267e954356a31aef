//! What a test can do to one port of a running cluster.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use super::network::switch_port;
use super::site::Link;
use super::{Native, node_number};
use crate::cluster::Cluster;

const IBV_EVENT_PORT_ACTIVE: u8 = 9;
const IBV_EVENT_PORT_ERR: u8 = 10;

pub struct Port<'a> {
    cluster: &'a Native,
    node: String,
    device: String,
    number: u8,
    link: Link,
    gbps: f64,
    roce_v2_only: bool,
    network: Option<String>,
    interface: Option<String>,
    uverbs: String,
}

/// Replaces the file atomically, since a check may be reading it.
fn replace(path: &Path, content: impl Display) {
    let fresh = path.with_file_name(".new");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&fresh, format!("{content}\n")).and_then(|()| fs::rename(fresh, path)).unwrap();
}

impl<'a> Port<'a> {
    /// `name` is the port's name in the site's file, even if a test has renamed the device.
    pub(super) fn find(cluster: &'a Native, node: &str, name: &str) -> Self {
        let (device, number) =
            name.split_once(':').map_or((name, 1), |(device, number)| (device, number.parse().unwrap()));
        let ports = cluster.site.ports_of(node_number(node));
        let port = ports.iter().find(|port| port.device() == device && port.number == number);
        let port = port.unwrap_or_else(|| panic!("the site gives {node} no port {name}"));
        Self {
            cluster,
            node: node.into(),
            device: device.into(),
            number,
            link: port.nics.link,
            gbps: port.nics.gbps,
            roce_v2_only: port.model().roce_v2_only,
            network: port.network(),
            interface: port.interface(),
            uverbs: format!("uverbs{}", port.index + 1 - usize::from(number)),
        }
    }

    fn class(&self, path: &str) -> PathBuf {
        self.cluster.folder.join(&self.node).join("sys/class").join(path)
    }

    fn verbs_entry(&self) -> PathBuf {
        self.class("infiniband_verbs").join(&self.uverbs)
    }

    /// The device's folder in sysfs, under its present name.
    pub fn device_folder(&self) -> PathBuf {
        self.class("infiniband")
            .join(fs::read_to_string(self.verbs_entry().join("ibdev")).unwrap().trim_end())
    }

    fn folder(&self) -> PathBuf {
        self.device_folder().join(format!("ports/{}", self.number))
    }

    /// The path is the one that the node sees.
    pub fn device_file(&self) -> String {
        format!("/dev/infiniband/{}", self.uverbs)
    }

    /// Writes any file in the port's folder. docs/developing.md lists the files of `cable/`.
    pub fn set(&self, file: &str, content: impl Display) -> &Self {
        replace(&self.folder().join(file), content);
        self
    }

    /// Makes a counter grow by one for each packet that the port receives.
    pub fn count_every_packet_in(&self, file: &str) {
        let path = self.folder().join(file);
        fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| symlink("../cable/received_packets", path))
            .unwrap();
    }

    pub fn count(&self, file: &str) -> u64 {
        fs::read_to_string(self.folder().join(file)).unwrap().trim().parse().unwrap()
    }

    /// If the PCI function has an `smi` device, its ports change state too.
    fn set_state(&self, state: &str, event: u8) {
        if self.link == Link::Slingshot {
            let link = if event == IBV_EVENT_PORT_ACTIVE { "up" } else { "down" };
            return replace(&self.class(&format!("cxi/{}/device/port/link", self.device)), link);
        }
        self.set("state", state);
        let entries =
            |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap());
        let devices = entries(self.device_folder().join("device/infiniband"));
        let smi = devices.filter(|device| device.file_name().to_string_lossy().starts_with("smi"));
        smi.flat_map(|smi| entries(smi.path().join("ports")))
            .for_each(|plane| replace(&plane.path().join("state"), state));
        for listener in entries(self.device_folder().join("events")) {
            // The pipe of a process that was killed has no reader, and does not open.
            if let Ok(mut pipe) =
                File::options().write(true).custom_flags(libc::O_NONBLOCK).open(listener.path())
            {
                let _ = pipe.write_all(&[event, self.number]);
            }
        }
    }

    /// Runs `ip link set` on the far end of the cable, if the port carries IP.
    fn set_switch_port(&self, change: &str) {
        if let Some(interface) = &self.interface {
            self.cluster.run_ip_on_switches(&format!(
                "link set {} {change}",
                switch_port(node_number(&self.node), interface)
            ));
        }
    }

    pub fn take_down(&self) {
        self.set_switch_port("down");
        self.set_state("1: DOWN", IBV_EVENT_PORT_ERR);
        if self.link == Link::InfiniBand {
            self.set("counters/link_downed", self.count("counters/link_downed") + 1);
        }
    }

    pub fn bring_up(&self) {
        self.set_switch_port("up");
        self.set_state("4: ACTIVE", IBV_EVENT_PORT_ACTIVE);
    }

    /// The link stays up, and the port falls back to INIT.
    pub fn lose_subnet_manager(&self) {
        self.set_state("2: INIT", IBV_EVENT_PORT_ERR);
        self.set("lid", "0x0").set("sm_lid", "0x0");
    }

    /// The port stays ACTIVE, and reaches nothing.
    pub fn black_hole(&self) {
        self.plug_into("");
    }

    /// A network that the site lacks is a switch with no uplink.
    pub fn plug_into(&self, network: &str) {
        self.set_switch_port(
            &self
                .cluster
                .bridges
                .name(network)
                .map_or("nomaster".into(), |bridge| format!("master {bridge}")),
        );
        if self.link != Link::Slingshot {
            self.set("cable/network", network);
        }
    }

    /// The port is sound, on an InfiniBand fabric that has a subnet manager of its own.
    pub fn move_to_another_fabric(&self) {
        self.plug_into("elsewhere");
        self.set("cable/subnet", "elsewhere");
    }

    /// The port receives, and all that it sends is lost.
    pub fn mute(&self) {
        if self.link == Link::Slingshot {
            self.cluster
                .root(&self.node, &format!("tc qdisc replace dev {} root pfifo limit 0", self.interface()));
        } else {
            self.set("cable/gbps", 0);
        }
    }

    /// Undoes `black_hole`, `plug_into` and `mute`.
    pub fn repair(&self) {
        self.plug_into(self.network.as_deref().unwrap_or_default());
        if self.link == Link::Slingshot {
            self.limit_sockets();
        } else {
            self.set("cable/gbps", self.gbps);
        }
    }

    /// Without a limit, this machine's CPUs set the rate over sockets, and a healthy rail is slow whenever they are busy.
    pub fn limit_sockets(&self) {
        let limit = "tbf rate 100mbit burst 64k limit 8m";
        self.cluster.root(&self.node, &format!("tc qdisc replace dev {} root {limit}", self.interface()));
    }

    fn interface(&self) -> &str {
        self.interface.as_deref().expect("the port has no interface")
    }

    /// Sets the MTU of the port's interface. The port takes the largest RDMA MTU that fits.
    pub fn set_mtu(&self, bytes: u32) {
        self.cluster.root(&self.node, &format!("ip link set {} mtu {bytes}", self.interface()));
        self.set("cable/mtu", bytes - 80);
    }

    /// `address` includes its prefix length. The new GIDs take the next free slots.
    pub fn add_address(&self, address: &str, vlan: Option<u16>) {
        self.cluster.root(&self.node, &format!("ip address add {address} dev {}", self.interface()));
        let interface = vlan.map_or(self.interface().into(), |vlan| format!("{}.{vlan}", self.interface()));
        Self::add_gids(
            &self.folder(),
            address.split('/').next().unwrap().parse().unwrap(),
            &interface,
            self.roce_v2_only,
        );
    }

    /// Leaves the port with its link-local GIDs.
    pub fn remove_addresses(&self) {
        self.cluster.root(&self.node, &format!("ip address flush dev {}", self.interface()));
        for slot in fs::read_dir(self.folder().join("gids")).unwrap().map(|slot| slot.unwrap().path()) {
            if !fs::read_to_string(&slot).unwrap().starts_with("fe80") {
                fs::remove_file(slot).unwrap();
            }
        }
    }

    pub(super) fn add_gids(folder: &Path, address: IpAddr, interface: &str, roce_v2_only: bool) {
        let gid = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        for version in ["IB/RoCE v1", "RoCE v2"].into_iter().skip(roce_v2_only.into()) {
            let index = fs::read_dir(folder.join("gids")).map_or(0, Iterator::count);
            replace(&folder.join(format!("gid_attrs/types/{index}")), version);
            replace(&folder.join(format!("gid_attrs/ndevs/{index}")), interface);
            replace(
                &folder.join(format!("gids/{index}")),
                gid.segments().map(|segment| format!("{segment:04x}")).join(":"),
            );
        }
    }

    /// Renames the whole device, as `rdma dev set` does.
    pub fn rename(&self, name: &str) {
        let link = self.device_folder();
        let old = fs::read_link(&link).unwrap();
        let class = self.class("infiniband");
        let new = old.with_file_name(name);
        fs::rename(class.join(old), class.join(&new)).unwrap();
        fs::remove_file(link).and_then(|()| symlink(new, class.join(name))).unwrap();
        replace(&self.verbs_entry().join("ibdev"), name);
    }

    /// Removes the whole device, as unbinding its driver does.
    pub fn remove(&self) -> Removed {
        let node = self.cluster.folder.join(&self.node);
        let paths = [self.device_folder(), self.verbs_entry(), node.join(&self.device_file()[1..])];
        let aside = |(index, path)| (path, node.join(format!("{}.{index}", self.uverbs)));
        let moves: Vec<_> = paths.into_iter().enumerate().map(aside).collect();
        moves.iter().for_each(|(path, aside)| fs::rename(path, aside).unwrap());
        Removed(moves)
    }
}

/// The paths of a removed device, each with the path that it was moved to.
pub struct Removed(Vec<(PathBuf, PathBuf)>);

impl Removed {
    pub fn put_back(self) {
        self.0.iter().for_each(|(path, aside)| fs::rename(aside, path).unwrap());
    }
}
