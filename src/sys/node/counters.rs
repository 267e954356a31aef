//! How much a port's counters grow. Each driver has some of these files, and one that cannot be read is left out.

use fabric_check_core::model::fabric::PortId;

use super::rooted::RootedPath;
use super::sysfs::Sysfs;

#[derive(Clone, Copy, PartialEq)]
pub enum CounterKind {
    LinkDrops,
    LinkErrors,
    LostPackets,
    /// Packets that were sent again because no answer came in time. That is loss only if the answer did come.
    Retransmissions,
    PacketsReceived,
    /// Any sign of reception, which also shows traffic that the RDMA counters miss.
    AnyReceived,
    Bytes,
}

impl CounterKind {
    fn port_files(self) -> &'static [&'static str] {
        match self {
            Self::LinkDrops => &["counters/link_downed", "hw_counters/link_downed"],
            Self::LinkErrors => &[
                "counters/symbol_error",
                "counters/port_rcv_errors",
                "counters/link_error_recovery",
                "counters/local_link_integrity_errors",
                "hw_counters/rx_icrc_encapsulated",
                "hw_counters/rx_roce_errors",
            ],
            // The counters of timeouts are left out, since a peer that is dead or only busy raises them too.
            Self::LostPackets => &[
                "hw_counters/out_of_sequence",
                "hw_counters/packet_seq_err",
                "hw_counters/out_of_seq_request",
                "hw_counters/rcvd_seq_err",
                "hw_counters/seq_err_naks_rcvd",
                "hw_counters/oos_drop_count",
                "hw_counters/rx_roce_discards",
                "hw_counters/req_rx_pkt_seq_err",
                // Pollara's firmware spells it so.
                "hw_counters/resp_rx_outouf_seq",
            ],
            Self::Retransmissions => &["hw_counters/roce_adp_retrans"],
            Self::PacketsReceived => &[
                "counters/port_rcv_packets",
                "hw_counters/rcvd_pkts",
                "hw_counters/rx_pkts",
                "hw_counters/rx_rdma_ucast_pkts",
            ],
            Self::AnyReceived => &["telemetry/hni_sts_rx_ok_octets"],
            Self::Bytes => &["counters/port_xmit_data", "counters/port_rcv_data"],
        }
    }

    /// InfiniBand's data counters count in units of four bytes.
    fn port_unit(self) -> u64 {
        if self == Self::Bytes { 4 } else { 1 }
    }

    /// These count what the `port_files` do, for drivers that lack those or leave them empty.
    fn vendor_files(self) -> &'static [&'static str] {
        match self {
            Self::Bytes => &[
                "hw_counters/tx_bytes",
                "hw_counters/rx_bytes",
                "hw_counters/tx_rdma_ucast_bytes",
                "hw_counters/rx_rdma_ucast_bytes",
            ],
            _ => &[],
        }
    }

    fn interface_files(self) -> &'static [&'static str] {
        match self {
            Self::LinkDrops => &["carrier_down_count"],
            Self::AnyReceived => &["statistics/rx_packets"],
            Self::Bytes => &["statistics/tx_bytes", "statistics/rx_bytes"],
            Self::LinkErrors | Self::LostPackets | Self::Retransmissions | Self::PacketsReceived => &[],
        }
    }

    /// Some kinds' files count the same events under different names, and other kinds' files are parts of a total.
    fn combine(self, first: u64, second: u64) -> u64 {
        match self {
            Self::LinkDrops | Self::PacketsReceived => first.max(second),
            Self::LinkErrors
            | Self::LostPackets
            | Self::Retransmissions
            | Self::AnyReceived
            | Self::Bytes => first.saturating_add(second),
        }
    }
}

/// Slingshot writes a counter as `value@time`.
fn value(file: &RootedPath) -> Option<u64> {
    file.text()?.split('@').next()?.parse().ok()
}

struct CounterFile {
    path: RootedPath,
    at_start: u64,
}

impl CounterFile {
    fn all_readable(folder: &RootedPath, names: &[&str]) -> Vec<Self> {
        let paths = names.iter().map(|name| folder.join(name));
        paths.filter_map(|path| Some(Self { at_start: value(&path)?, path })).collect()
    }

    /// A counter that was reset, or that sits at its ceiling, has not grown.
    fn growth(&self) -> Option<u64> {
        Some(value(&self.path)?.saturating_sub(self.at_start))
    }
}

pub struct PortCounter {
    count: CounterKind,
    port_files: Vec<CounterFile>,
    vendor_files: Vec<CounterFile>,
    interface_files: Vec<CounterFile>,
    growth_taken: u64,
}

impl PortCounter {
    pub fn start(sysfs: &Sysfs, port: &PortId, count: CounterKind) -> Self {
        let interface = match count {
            _ if count.interface_files().is_empty() => None,
            CounterKind::AnyReceived => sysfs.ip_interface(port),
            CounterKind::LinkDrops if sysfs.is_slingshot(&port.device) => sysfs.ip_interface(port),
            _ => sysfs.roce_interface(port),
        };
        Self {
            count,
            port_files: CounterFile::all_readable(&sysfs.port(port), count.port_files()),
            vendor_files: CounterFile::all_readable(&sysfs.port(port), count.vendor_files()),
            interface_files: interface
                .map(|interface| CounterFile::all_readable(&interface, count.interface_files()))
                .unwrap_or_default(),
            growth_taken: 0,
        }
    }

    /// The value of each of the counter's files.
    pub fn values_at_start(&self) -> Vec<u64> {
        self.port_files.iter().chain(&self.interface_files).map(|file| file.at_start).collect()
    }

    /// The growth since the last call.
    pub fn take_growth(&mut self) -> u64 {
        let new_growth = self.growth().unwrap_or(0).saturating_sub(self.growth_taken);
        self.growth_taken += new_growth;
        new_growth
    }

    /// The growth since the start, or `None` if the port has no such counter.
    pub fn growth(&self) -> Option<u64> {
        let of_port =
            self.growth_of(&self.port_files).map(|units| units.saturating_mul(self.count.port_unit()));
        of_port.max(self.growth_of(&self.vendor_files)).max(self.growth_of(&self.interface_files))
    }

    fn growth_of(&self, files: &[CounterFile]) -> Option<u64> {
        files.iter().filter_map(CounterFile::growth).reduce(|total, next| self.count.combine(total, next))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_growth_counts_and_a_missing_counter_is_unknown() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("sys/class/infiniband/mlx5_0/ports/1/counters");
        fs::create_dir_all(&folder).unwrap();
        let names =
            ["symbol_error", "port_rcv_errors", "link_error_recovery", "link_downed", "port_rcv_data"];
        let write = |values: [&str; 5]| {
            names.iter().zip(values).for_each(|(name, value)| fs::write(folder.join(name), value).unwrap());
        };
        write(["65535", "900", "N/A (no PMA)", "7", "10"]);
        let sysfs = Sysfs::under(&RootedPath::at(root.path()));
        let port = PortId { device: "mlx5_0".into(), number: 1 };
        let counts =
            [CounterKind::LinkErrors, CounterKind::LinkDrops, CounterKind::Bytes, CounterKind::LostPackets];
        let counters = counts.map(|count| PortCounter::start(&sysfs, &port, count));
        write(["65535", "905", "200", "0", "35"]);
        assert_eq!(counters.map(|counter| counter.growth()), [Some(5), Some(0), Some(100), None]);
    }

    #[test]
    fn a_port_without_counters_shows_other_traffic_on_its_interface() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, content: &str| {
            let path = root.path().join("sys/class").join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
        };
        let count = |bytes| {
            ["tx", "rx"].map(|direction| write(&format!("net/eth0/statistics/{direction}_bytes"), bytes))
        };
        write("infiniband/rxe0/ports/1/gid_attrs/ndevs/0", "eth0");
        count("100");
        let port = PortId { device: "rxe0".into(), number: 1 };
        let counter =
            PortCounter::start(&Sysfs::under(&RootedPath::at(root.path())), &port, CounterKind::Bytes);
        count("600");
        assert_eq!(counter.growth(), Some(1000));
    }

    #[test]
    fn a_vendors_byte_counters_stand_in_for_standard_ones_that_are_empty() {
        for name in ["bytes", "rdma_ucast_bytes"] {
            let root = tempfile::tempdir().unwrap();
            let folder = root.path().join("sys/class/infiniband/nic/ports/1");
            let write = |file: &str, content: &str| {
                let path = folder.join(file);
                fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
            };
            let count = |bytes| {
                ["tx", "rx"].map(|direction| write(&format!("hw_counters/{direction}_{name}"), bytes))
            };
            write("counters/port_xmit_data", "");
            write("counters/port_rcv_data", "0");
            count("100");
            let port = PortId { device: "nic".into(), number: 1 };
            let counter =
                PortCounter::start(&Sysfs::under(&RootedPath::at(root.path())), &port, CounterKind::Bytes);
            count("600");
            assert_eq!(counter.growth(), Some(1000), "{name}");
        }
    }
}
