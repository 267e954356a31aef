//! How much a port's counters grow. Each driver has some of these files, and one that cannot be read is left out.

use fabric_check_core::model::fabric::PortId;

use super::rooted::Rooted;
use super::sysfs::Sysfs;

#[derive(Clone, Copy, PartialEq)]
pub enum Count {
    LinkDrops,
    LinkErrors,
    LostPackets,
    PacketsReceived,
    /// Any sign of reception, for traffic that the RDMA counters do not see.
    Arrivals,
    Bytes,
}

impl Count {
    /// The port's files, the size of their unit, and the files of its network interface.
    fn files(self) -> (&'static [&'static str], u64, &'static [&'static str]) {
        match self {
            Self::LinkDrops => {
                (&["counters/link_downed", "hw_counters/link_downed"], 1, &["carrier_down_count"])
            }
            Self::LinkErrors => (
                &[
                    "counters/symbol_error",
                    "counters/port_rcv_errors",
                    "counters/link_error_recovery",
                    "counters/local_link_integrity_errors",
                ],
                1,
                &[],
            ),
            // No count of timeouts: a partner that is dead or only busy raises those too.
            Self::LostPackets => (
                &[
                    "hw_counters/out_of_sequence",
                    "hw_counters/packet_seq_err",
                    "hw_counters/out_of_seq_request",
                    "hw_counters/rcvd_seq_err",
                    "hw_counters/seq_err_naks_rcvd",
                    "hw_counters/oos_drop_count",
                ],
                1,
                &[],
            ),
            Self::PacketsReceived => (
                &[
                    "counters/port_rcv_packets",
                    "hw_counters/rcvd_pkts",
                    "hw_counters/rx_pkts",
                    "hw_counters/rx_rdma_ucast_pkts",
                ],
                1,
                &[],
            ),
            Self::Arrivals => (&["telemetry/hni_sts_rx_ok_octets"], 1, &["statistics/rx_packets"]),
            Self::Bytes => (
                &["counters/port_xmit_data", "counters/port_rcv_data"],
                4,
                &["statistics/tx_bytes", "statistics/rx_bytes"],
            ),
        }
    }
}

/// Slingshot's are `value@time`.
fn value(file: &Rooted) -> Option<u64> {
    file.text()?.split('@').next()?.parse().ok()
}

/// Each file with its first reading.
struct Readings(Vec<(Rooted, u64)>);

impl Readings {
    fn under(folder: Option<&Rooted>, names: &[&str]) -> Self {
        let files = names.iter().filter_map(|name| Some(folder?.join(name)));
        Self(files.filter_map(|file| value(&file).map(|value| (file, value))).collect())
    }

    /// One that was reset, or sits at its ceiling, has not grown.
    fn growths(&self) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(|(file, first)| Some(value(file)?.saturating_sub(*first)))
    }
}

pub struct Counter {
    count: Count,
    of_port: Readings,
    of_interface: Readings,
    taken: u64,
}

impl Counter {
    pub fn start(sysfs: &Sysfs, port: &PortId, count: Count) -> Self {
        let (of_port, _, of_interface) = count.files();
        let interface = match count {
            _ if of_interface.is_empty() => None,
            Count::Arrivals => sysfs.ip_interface(port),
            Count::LinkDrops if sysfs.is_slingshot(&port.device) => sysfs.ip_interface(port),
            _ => sysfs.interface(port),
        };
        Self {
            count,
            of_port: Readings::under(Some(&sysfs.port(port)), of_port),
            of_interface: Readings::under(interface.as_ref(), of_interface),
            taken: 0,
        }
    }

    /// Since the last call.
    pub fn take_growth(&mut self) -> u64 {
        let growth = self.growth().unwrap_or(0).max(self.taken);
        growth - std::mem::replace(&mut self.taken, growth)
    }

    /// `None` if the port has no such counter.
    pub fn growth(&self) -> Option<u64> {
        // Some files are parts of one total, and others count the same thing.
        let are_parts = !matches!(self.count, Count::LinkDrops | Count::PacketsReceived);
        let total =
            |it: &Readings| it.growths().reduce(if are_parts { u64::saturating_add } else { u64::max });
        let of_port = total(&self.of_port).map(|units| units.saturating_mul(self.count.files().1));
        of_port.max(total(&self.of_interface))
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
        let (sysfs, port) =
            (Sysfs::under(&Rooted::at(root.path())), PortId { device: "mlx5_0".into(), number: 1 });
        let counts = [Count::LinkErrors, Count::LinkDrops, Count::Bytes, Count::LostPackets];
        let counters = counts.map(|count| Counter::start(&sysfs, &port, count));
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
        let count = |bytes| ["tx", "rx"].map(|way| write(&format!("net/eth0/statistics/{way}_bytes"), bytes));
        write("infiniband/rxe0/ports/1/gid_attrs/ndevs/0", "eth0");
        count("100");
        let port = PortId { device: "rxe0".into(), number: 1 };
        let counter = Counter::start(&Sysfs::under(&Rooted::at(root.path())), &port, Count::Bytes);
        count("600");
        assert_eq!(counter.growth(), Some(1000));
    }
}
