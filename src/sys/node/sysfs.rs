//! RDMA and Slingshot ports as sysfs shows them. Whatever cannot be read is unknown, never a fault.

use std::path::Path;

use fabric_check_contract::config::pci_address;
use fabric_check_core::model::fabric::{LinkState, PortId};
use fabric_check_core::model::port::Port;

use super::rooted::RootedPath;
use super::routes;

/// The `node_type` of an HCA.
const RDMA_NODE_IB_CA: u32 = 1;
/// The kernel stacks interfaces no deeper than this.
const MAX_STACKED_INTERFACES: usize = 8;

#[derive(Clone)]
pub struct Sysfs {
    classes: RootedPath,
}

/// The number in a value such as `4: ACTIVE`.
fn leading_number(file: RootedPath) -> Option<u32> {
    file.text()?.split(':').next()?.parse().ok()
}

pub(in crate::sys) fn is_pci_address(name: &str) -> bool {
    pci_address(name).is_some_and(|spelled| spelled == name)
}

/// The nearest PCI function at or above a device. Auxiliary and virtio devices sit below theirs.
pub(in crate::sys) fn pci_function(device: &RootedPath) -> Option<RootedPath> {
    device.resolved()?.ancestors().find(|folder| is_pci_address(folder.name()))
}

impl Sysfs {
    pub fn system() -> Self {
        Self::under(&RootedPath::at(Path::new("/")))
    }

    pub(in crate::sys) fn under(root: &RootedPath) -> Self {
        Self { classes: root.join("sys/class") }
    }

    pub fn is_slingshot(&self, device: &str) -> bool {
        device.starts_with("cxi") && self.classes.join("cxi").join(device).exists()
    }

    pub(in crate::sys) fn device(&self, name: &str) -> RootedPath {
        self.classes.join(if self.is_slingshot(name) { "cxi" } else { "infiniband" }).join(name)
    }

    /// A Slingshot NIC has one port, whose files are the card's.
    pub(in crate::sys) fn port(&self, id: &PortId) -> RootedPath {
        let folder =
            if self.is_slingshot(&id.device) { "device".into() } else { format!("ports/{}", id.number) };
        self.device(&id.device).join(folder)
    }

    pub fn ports_of(&self, device: &str) -> Vec<u8> {
        if self.is_slingshot(device) {
            return vec![1];
        }
        self.device(device).join("ports").entries().iter().filter_map(|name| name.parse().ok()).collect()
    }

    /// Listing the ports sends no command to a NIC, so a stuck NIC cannot block it.
    pub fn ports(&self) -> Vec<Port> {
        let mut ports = Vec::new();
        for device in ["infiniband", "cxi"].into_iter().flat_map(|class| self.classes.join(class).entries()) {
            let pci = self.function(&device).map(|function| function.name().to_owned());
            let virtual_function = self.device(&device).join("device/physfn").exists();
            ports.extend(self.ports_of(&device).into_iter().map(|number| Port {
                virtual_function,
                ..Port::new(PortId { device: device.clone(), number }, pci.clone())
            }));
        }
        ports
    }

    /// A software device has no PCI function of its own, so it takes that of its parent interface.
    pub(in crate::sys) fn function(&self, device: &str) -> Option<RootedPath> {
        pci_function(&self.device(device).join("device")).or_else(|| {
            let interface = self.device(device).join("parent").text()?;
            pci_function(&self.classes.join("net").join(interface).join("device"))
        })
    }

    pub fn has_pci_function(&self, address: &str) -> bool {
        self.classes.join("../bus/pci/devices").join(address).exists()
    }

    pub fn state(&self, id: &PortId) -> LinkState {
        if !self.is_slingshot(&id.device) {
            return leading_number(self.port(id).join("state"))
                .map_or(LinkState::Unknown, LinkState::from_code);
        }
        match self.slingshot_link(id, "link", "state").as_deref() {
            Some("up") => LinkState::Active,
            Some("down") => LinkState::Down,
            _ => LinkState::Unknown,
        }
    }

    /// Cassini 1 and later chips keep the same attribute of a link in different files.
    pub(in crate::sys) fn slingshot_link(
        &self,
        id: &PortId,
        on_cassini_1: &str,
        on_later: &str,
    ) -> Option<String> {
        let port = self.port(id).join("port");
        port.join(on_cassini_1).text().or_else(|| port.join("0/link").join(on_later).text())
    }

    /// iWARP, EFA and usNIC devices have other node types, and their queue pairs do not connect as an HCA's do.
    pub fn is_channel_adapter(&self, id: &PortId) -> bool {
        !self.is_slingshot(&id.device)
            && leading_number(self.device(&id.device).join("node_type"))
                .is_none_or(|kind| kind == RDMA_NODE_IB_CA)
    }

    /// A software device names its interface, and so does a RoCE port's first GID. Any other port takes the
    /// interfaces of its PCI function whose `dev_port`, which counts from 0, matches it.
    pub fn interface_names(&self, id: &PortId) -> Vec<String> {
        let named = [self.device(&id.device).join("parent"), self.port(id).join("gid_attrs/ndevs/0")];
        if let Some(name) = named.iter().find_map(RootedPath::text) {
            return vec![name];
        }
        let Some(folder) = self.function(&id.device).map(|function| function.join("net")) else {
            return Vec::new();
        };
        let is_this_port = |port: u32| port == u32::from(id.number.saturating_sub(1));
        let mut names = folder.entries();
        names.retain(|name| folder.join(name).join("dev_port").parsed().is_none_or(is_this_port));
        names
    }

    /// The interface over which sockets use a port of any kind.
    pub(in crate::sys) fn ip_interface(&self, id: &PortId) -> Option<RootedPath> {
        Some(self.classes.join("net").join(self.interface_names(id).first()?))
    }

    /// The network interface of a RoCE port.
    pub(in crate::sys) fn roce_interface(&self, id: &PortId) -> Option<RootedPath> {
        Some(self.classes.join("net").join(self.port(id).join("gid_attrs/ndevs/0").text()?))
    }

    /// By default Linux answers ARP for any of its addresses on any interface, unless a VRF separates them.
    pub fn answers_arp_for_others(&self, id: &PortId) -> bool {
        self.answers_arp_given(id, |name| routes::vrfs().iter().any(|vrf| vrf.name == name))
    }

    fn answers_arp_given(&self, id: &PortId, is_vrf: impl Fn(&str) -> bool) -> bool {
        let Some(mut interface) = self.roce_interface(id) else { return false };
        // A bridge or a bond answers for its members, by its own settings.
        for _ in 0..MAX_STACKED_INTERFACES {
            let Some(master) = interface.join("master").resolved() else { break };
            if !is_vrf(master.name()) {
                interface = master;
            } else if master.entries().iter().filter(|name| name.starts_with("lower_")).count() > 1 {
                break;
            } else {
                return false;
            }
        }
        let settings =
            ["all", interface.name()].map(|scope| self.classes.join("/proc/sys/net/ipv4/conf").join(scope));
        let is_off = |name| settings.iter().all(|folder| folder.join(name).parsed() == Some(0));
        is_off("arp_ignore") && is_off("arp_filter")
    }

    /// A file that exists but is closed to this user does not count as missing.
    pub fn lacks_device_file(&self, id: &PortId) -> bool {
        let is_gone =
            |name: &String| Path::new("/dev/infiniband").join(name).try_exists().is_ok_and(|exists| !exists);
        self.verbs_files(&[&id.device]).iter().any(is_gone)
    }

    /// The names of the files, in any folder of `/dev`, that open these devices.
    pub fn device_files(&self, devices: &[&str]) -> Vec<String> {
        let slingshot =
            devices.iter().filter(|device| self.is_slingshot(device)).map(|&device| device.into());
        slingshot.chain(self.verbs_files(devices)).collect()
    }

    /// The names under `/dev/infiniband` that open these devices.
    fn verbs_files(&self, devices: &[&str]) -> Vec<String> {
        let wanted = self.verbs_devices().filter(|(_, device)| devices.contains(&device.as_str()));
        wanted.map(|(file, _)| file).collect()
    }

    /// Each name under `/dev/infiniband`, with the device that it opens.
    pub(in crate::sys) fn verbs_devices(&self) -> impl Iterator<Item = (String, String)> {
        let folder = self.classes.join("infiniband_verbs");
        folder.entries().into_iter().filter_map(move |file| {
            let device = folder.join(&file).join("ibdev").text()?;
            Some((file, device))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::sys::node::counters::{CounterKind, PortCounter};

    #[test]
    fn ports_are_found_under_any_kind_of_parent() {
        let root = tempfile::tempdir().unwrap();
        let prepare = |path: &str| {
            let path = root.path().join("sys/class").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        let write = |path, content| fs::write(prepare(path), content).unwrap();
        let link = |from, to: &str| {
            fs::create_dir_all(prepare(to)).unwrap();
            std::os::unix::fs::symlink(Path::new("/sys/class").join(to), prepare(from)).unwrap();
        };
        link("infiniband/aux/device", "devices/0000:00:01.0/10001:c1:00.0/ionic.rdma.0");
        link("devices/0000:00:01.0/10001:c1:00.0/ionic.rdma.0/physfn", "devices/0000:00:01.0/10001:c0:00.0");
        write("infiniband/aux/ports/2/state", "2: INIT\n");
        write("infiniband/aux/node_type", "7: unspecified\n");
        write("infiniband/aux/ports/2/counters/port_rcv_packets", "N/A (no PMA)\n");
        write("infiniband/soft/parent", "eth1\n");
        write("infiniband/soft/ports/1/state", "99: FUTURE\n");
        write("infiniband/soft/ports/1/hw_counters/rcvd_pkts", "12\n");
        link("net/eth1/device", "devices/0000:00:03.0/virtio1");

        let sysfs = Sysfs::under(&RootedPath::at(root.path()));
        let mut ports = sysfs.ports();
        ports.sort_by_key(|port| port.id.clone());
        assert_eq!(ports.iter().map(|port| port.virtual_function).collect::<Vec<_>>(), [true, false]);
        let facts = ports.iter().map(|Port { id, pci, .. }| {
            (
                id.to_string(),
                pci.as_deref(),
                sysfs.state(id),
                sysfs.is_channel_adapter(id),
                PortCounter::start(&sysfs, id, CounterKind::PacketsReceived).growth(),
            )
        });
        assert_eq!(
            facts.collect::<Vec<_>>(),
            [
                ("aux:2".into(), Some("10001:c1:00.0"), LinkState::Waiting, false, None),
                ("soft".into(), Some("0000:00:03.0"), LinkState::Unknown, true, Some(0)),
            ]
        );
    }

    #[test]
    fn only_a_vrf_of_its_own_keeps_a_port_from_answering_arp_for_others() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, content: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
        };
        write("sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "eth0");
        write("sys/class/net/eth0/mtu", "9000");
        write("sys/class/net/upper/lower_eth0", "");
        std::os::unix::fs::symlink("../upper", root.path().join("sys/class/net/eth0/master")).unwrap();
        for scope in ["all", "eth0", "upper"] {
            for name in ["arp_ignore", "arp_filter"] {
                write(&format!("proc/sys/net/ipv4/conf/{scope}/{name}"), "0");
            }
        }
        let sysfs = Sysfs::under(&RootedPath::at(root.path()));
        let port = PortId { device: "mlx5_0".into(), number: 1 };
        let under_bridge_and_vrf = || [false, true].map(|is_vrf| sysfs.answers_arp_given(&port, |_| is_vrf));
        assert_eq!(under_bridge_and_vrf(), [true, false]);
        write("sys/class/net/upper/lower_eth1", "");
        assert_eq!(under_bridge_and_vrf(), [true, true]);
        write("proc/sys/net/ipv4/conf/upper/arp_ignore", "1");
        assert_eq!(under_bridge_and_vrf(), [false, true]);
    }
}
