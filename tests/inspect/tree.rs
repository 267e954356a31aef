//! Builds a node's sysfs, laid out and linked as the kernel does it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A PCI function's class, vendor ID and device ID.
pub type PciIds = (u32, u16, u16);
pub const BRIDGE: PciIds = (0x06_0400, 0x1000, 0xc030);
pub const H100: PciIds = (0x03_0200, 0x10de, 0x2330);
pub const MI300X: PciIds = (0x12_0000, 0x1002, 0x74a1);
pub const CONNECTX_7: PciIds = (0x02_0700, 0x15b3, 0x1021);
pub const CONNECTX_6: PciIds = (0x02_0000, 0x15b3, 0x101d);
pub const CASSINI: PciIds = (0x02_0000, 0x17db, 0x0501);

/// The contents of a port's `state`, `link_layer` and `rate` files.
pub type Link<'a> = [&'a str; 3];
pub const NDR: Link = ["4: ACTIVE", "InfiniBand", "400 Gb/sec (4X NDR)"];
pub const NDR_DOWN: Link = ["1: DOWN", "InfiniBand", "10 Gb/sec (4X SDR)"];
pub const ROCE: Link = ["4: ACTIVE", "Ethernet", "100 Gb/sec (2X HDR)"];
pub const ROCE_DOWN: Link = ["1: DOWN", "Ethernet", "40 Gb/sec (4X QDR)"];
pub const EFA: Link = ["4: ACTIVE", "Unknown", "100 Gb/sec (4X EDR)"];

pub struct Tree {
    folder: TempDir,
}

/// The sysfs folder of the root bus that holds `address`.
pub fn root_bus(address: &str) -> String {
    let (bus, _) = address.rsplit_once(':').unwrap();
    format!("sys/devices/pci{bus}")
}

impl Tree {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    /// A tree in the folder `name` of `parent`. Dropping the tree leaves the folder.
    #[allow(dead_code, reason = "the native cluster uses it")]
    pub fn kept_in(parent: &Path, name: &str) -> Self {
        let folder =
            tempfile::Builder::new().prefix(name).rand_bytes(0).disable_cleanup(true).tempdir_in(parent);
        Self { folder: folder.unwrap() }
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// Creates a file's folder, and returns the file's path on this host.
    pub fn prepare(&self, path: &str) -> PathBuf {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, content: impl std::fmt::Display) {
        fs::write(self.prepare(path), format!("{content}\n")).unwrap();
    }

    pub fn link(&self, from: &str, to: &str) {
        fs::create_dir_all(self.prepare(to)).unwrap();
        let _ = fs::remove_file(self.prepare(from));
        symlink("../".repeat(from.matches('/').count()) + to, self.prepare(from)).unwrap();
    }

    /// Adds a PCI function, and returns its folder.
    pub fn function(
        &self,
        parent: &str,
        address: &str,
        (class, vendor, device): PciIds,
        numa: i32,
    ) -> String {
        let folder = format!("{parent}/{address}");
        self.write(&format!("{folder}/class"), format!("{class:#08x}"));
        self.write(&format!("{folder}/vendor"), format!("{vendor:#06x}"));
        self.write(&format!("{folder}/device"), format!("{device:#06x}"));
        self.write(&format!("{folder}/numa_node"), numa);
        self.link(&format!("sys/bus/pci/devices/{address}"), &folder);
        folder
    }

    pub fn on_root_bus(&self, address: &str, ids: PciIds, numa: i32) -> String {
        self.function(&root_bus(address), address, ids, numa)
    }

    /// A function on the bus `bus`, under the switch whose root port is on the bus `switch`.
    pub fn under_switch(&self, switch: u8, (bus, function): (u8, u8), ids: PciIds, numa: i32) -> String {
        let root_port = self.on_root_bus(&format!("0000:{switch:02x}:01.0"), BRIDGE, numa);
        let upstream = self.function(&root_port, &format!("0000:{:02x}:00.0", switch + 1), BRIDGE, numa);
        let downstream = format!("0000:{:02x}:{:02x}.0", switch + 2, bus - switch);
        let downstream = self.function(&upstream, &downstream, BRIDGE, numa);
        self.function(&downstream, &format!("0000:{bus:02x}:00.{function}"), ids, numa)
    }

    pub fn bind_driver(&self, function: &str, driver: &str) {
        let folder = format!("sys/bus/pci/drivers/{driver}");
        fs::create_dir_all(self.prepare(&folder)).unwrap();
        symlink(format!("/{folder}"), self.prepare(&format!("{function}/driver"))).unwrap();
    }

    /// Writes the start of a function's configuration space, which reads as all ones if the function does not answer.
    pub fn answers_on_bus(&self, function: &str, answers: bool) {
        let mut header = [0xff; 64];
        if answers {
            header[4..].fill(0);
        }
        fs::write(self.prepare(&format!("{function}/config")), header).unwrap();
    }

    /// Gives the device's first port these RoCE v2 GIDs.
    pub fn roce_addresses(&self, device: &str, gids: &[&str]) {
        for (slot, gid) in gids.iter().enumerate() {
            self.write(&format!("sys/class/infiniband/{device}/ports/1/gids/{slot}"), gid);
            self.write(&format!("sys/class/infiniband/{device}/ports/1/gid_attrs/types/{slot}"), "RoCE v2");
        }
    }

    pub fn pcie(&self, folder: &str, which: &[&str], speed: &str, width: &str) {
        for which in which {
            self.write(&format!("{folder}/{which}_link_speed"), speed);
            self.write(&format!("{folder}/{which}_link_width"), width);
        }
    }

    /// Gives a bridge an AER capability, and after it an ACS capability with this Control register.
    pub fn acs(&self, bridge: &str, control: u16) -> &Self {
        let mut space = vec![0; 4096];
        space[0x100..0x104].copy_from_slice(&0x1481_0001_u32.to_le_bytes());
        space[0x148..0x14c].copy_from_slice(&0x0001_000d_u32.to_le_bytes());
        space[0x14e..0x150].copy_from_slice(&control.to_le_bytes());
        fs::write(self.prepare(&format!("{bridge}/config")), space).unwrap();
        self
    }

    /// Adds an RDMA device with its ports in order, and returns its folder.
    pub fn rdma(&self, parent: &str, device: &str, ports: &[Link]) -> String {
        let folder = format!("{parent}/infiniband/{device}");
        self.link(&format!("sys/class/infiniband/{device}"), &folder);
        if !parent.ends_with("virtual") {
            self.link(&format!("{folder}/device"), parent);
        }
        for (link, port) in ports.iter().zip(1..) {
            for (file, content) in ["state", "link_layer", "rate"].iter().zip(link) {
                self.write(&format!("{folder}/ports/{port}/{file}"), content);
            }
        }
        folder
    }

    pub fn soft_roce(&self, device: &str, interface: &str, link: Link) {
        let folder = self.rdma("sys/devices/virtual", device, &[link]);
        self.write(&format!("{folder}/parent"), interface);
    }

    pub fn slingshot(&self, function: &str, device: &str) {
        self.link(&format!("sys/class/cxi/{device}"), &format!("{function}/cxi/{device}"));
        self.link(&format!("{function}/cxi/{device}/device"), function);
        self.write(&format!("{function}/port/link"), "up");
        self.write(&format!("{function}/port/speed"), "BS_200G");
    }

    pub fn interface(&self, parent: &str, interface: &str) {
        self.link(&format!("sys/class/net/{interface}"), &format!("{parent}/net/{interface}"));
        self.link(&format!("{parent}/net/{interface}/device"), parent);
    }

    /// Adds a VLAN on one lower interface, or a bond on several.
    pub fn stacked(&self, interface: &str, lower: &[&str]) {
        let folder = format!("sys/devices/virtual/net/{interface}");
        self.link(&format!("sys/class/net/{interface}"), &folder);
        for name in lower {
            self.link(&format!("{folder}/lower_{name}"), &format!("sys/class/net/{name}"));
            if lower.len() > 1 {
                self.write(&format!("{folder}/bonding/slaves"), lower.join(" "));
                let master = self.prepare(&format!("sys/class/net/{name}/master"));
                symlink(format!("/{folder}"), master).unwrap();
            }
        }
    }

    /// Each route is an interface and a metric.
    pub fn default_routes(&self, routes: &[(&str, u32)]) {
        let row = |(interface, metric): &(&str, u32)| {
            format!("\n{interface}\t00000000\t0100000A\t0003\t0\t0\t{metric}\t00000000\t0\t0\t0")
        };
        let head = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT";
        self.write("proc/net/route", head.to_owned() + &routes.iter().map(row).collect::<String>());
    }

    /// Puts `mlx5_0` at 14 and a GPU at 13 under the switch 10, `mlx5_1` at 24 and a GPU at 23, and so on.
    pub fn with_rails(links: &[Link]) -> Self {
        let tree = Self::new();
        for (link, rail) in links.iter().zip(0..) {
            let switch = 0x10 * (rail + 1);
            let numa = i32::from(rail / 2);
            tree.under_switch(switch, (switch + 3, 0), H100, numa);
            let function = tree.under_switch(switch, (switch + 4, 0), CONNECTX_7, numa);
            tree.rdma(&function, &format!("mlx5_{rail}"), &[*link]);
        }
        tree
    }
}
