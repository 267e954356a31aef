//! RDMA ports as sysfs shows them. Whatever cannot be read is unknown, never a fault.

use std::fs;
use std::path::{Path, PathBuf};

use crate::pure::port::{LinkState, Port, PortId};

pub struct Sysfs {
    classes: PathBuf,
}

fn read(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The number in a value such as `4: ACTIVE`.
fn leading_number(path: PathBuf) -> Option<u32> {
    read(path)?.split(':').next()?.parse().ok()
}

fn entries(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

fn is_pci_address(name: &str) -> bool {
    let parts: Vec<_> = name.split([':', '.']).collect();
    matches!(parts.iter().map(|part| part.len()).collect::<Vec<_>>()[..], [4..=8, 2, 2, 1])
        && parts.concat().chars().all(|c| c.is_ascii_hexdigit())
}

impl Sysfs {
    pub fn system() -> Self {
        Self { classes: "/sys/class".into() }
    }

    fn device(&self, name: &str) -> PathBuf {
        self.classes.join("infiniband").join(name)
    }

    fn port(&self, id: &PortId) -> PathBuf {
        self.device(&id.device).join(format!("ports/{}", id.number))
    }

    /// Asks no NIC anything, so a wedged one cannot block it.
    pub fn ports(&self) -> Vec<Port> {
        let mut ports = Vec::new();
        for device in entries(&self.classes.join("infiniband")) {
            let pci = self.pci_address(&device);
            let numbers = entries(&self.device(&device).join("ports")).filter_map(|name| name.parse().ok());
            let virtual_function = self.device(&device).join("device/physfn").exists();
            ports.extend(numbers.map(|number| Port {
                virtual_function,
                ..Port::new(PortId { device: device.clone(), number }, pci.clone())
            }));
        }
        ports
    }

    /// The nearest PCI function above the device. A software device only names its interface.
    fn pci_address(&self, device: &str) -> Option<String> {
        let hardware = fs::canonicalize(self.device(device).join("device")).ok().or_else(|| {
            let interface = read(self.device(device).join("parent"))?;
            fs::canonicalize(self.classes.join("net").join(interface).join("device")).ok()
        })?;
        hardware
            .iter()
            .rev()
            .filter_map(|part| part.to_str())
            .find(|name| is_pci_address(name))
            .map(String::from)
    }

    pub fn state(&self, id: &PortId) -> LinkState {
        leading_number(self.port(id).join("state")).map_or(LinkState::Unknown, LinkState::from_code)
    }

    /// iWARP, EFA and usNIC devices have other node types, and cannot be connected as these are.
    pub fn is_channel_adapter(&self, id: &PortId) -> bool {
        leading_number(self.device(&id.device).join("node_type")).is_none_or(|kind| kind == 1)
    }

    pub fn packets_received(&self, id: &PortId) -> Option<u64> {
        let counters = [
            "counters/port_rcv_packets",
            "hw_counters/rcvd_pkts",
            "hw_counters/rx_pkts",
            "hw_counters/rx_rdma_ucast_pkts",
        ];
        counters
            .iter()
            .filter_map(|name| read(self.port(id).join(name))?.parse().ok())
            .reduce(u64::wrapping_add)
    }

    /// The names under `/dev/infiniband` that open these devices.
    pub fn verbs_nodes(&self, devices: &[&str]) -> Vec<String> {
        let folder = self.classes.join("infiniband_verbs");
        let opens =
            |node: &String| read(folder.join(node).join("ibdev")).is_some_and(|it| devices.contains(&&*it));
        entries(&folder).filter(opens).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_found_under_any_kind_of_parent() {
        let root = tempfile::tempdir().unwrap();
        let place = |path: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        let write = |path, content| fs::write(place(path), content).unwrap();
        let link = |from, to: &str| {
            fs::create_dir_all(place(to)).unwrap();
            std::os::unix::fs::symlink(place(to), place(from)).unwrap();
        };
        link("infiniband/aux/device", "devices/0000:00:01.0/10001:c1:00.0/ionic.rdma.0");
        link("infiniband/aux/device/physfn", "devices/0000:00:01.0/10001:c0:00.0");
        write("infiniband/aux/ports/2/state", "2: INIT\n");
        write("infiniband/aux/node_type", "7: unspecified\n");
        write("infiniband/aux/ports/2/counters/port_rcv_packets", "N/A (no PMA)\n");
        write("infiniband/soft/parent", "eth1\n");
        write("infiniband/soft/ports/1/state", "99: FUTURE\n");
        write("infiniband/soft/ports/1/hw_counters/rcvd_pkts", "12\n");
        link("net/eth1/device", "devices/0000:00:03.0/virtio1");

        let sysfs = Sysfs { classes: root.path().into() };
        let mut ports = sysfs.ports();
        ports.sort_by_key(|port| port.id.clone());
        assert_eq!(ports.iter().map(|port| port.virtual_function).collect::<Vec<_>>(), [true, false]);
        let facts = ports.iter().map(|Port { id, pci, .. }| {
            (
                id.to_string(),
                pci.as_deref(),
                sysfs.state(id),
                sysfs.is_channel_adapter(id),
                sysfs.packets_received(id),
            )
        });
        assert_eq!(
            facts.collect::<Vec<_>>(),
            [
                ("aux:2".into(), Some("10001:c1:00.0"), LinkState::Waiting, false, None),
                ("soft".into(), Some("0000:00:03.0"), LinkState::Unknown, true, Some(12)),
            ]
        );
    }
}
