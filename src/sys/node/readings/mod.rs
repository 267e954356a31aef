//! Reads the firmware, drivers, settings and counters that an inspection looks at. Whatever cannot be read is unknown.

mod cards;
mod dcb;
mod modules;
mod ports;
mod providers;
mod qos;

use std::path::Path;
use std::time::Duration;

use fabric_check_contract::config::Config;
use fabric_check_core::inspect::InspectData;
use fabric_check_core::inspect::baseline::{Baseline, SCHEMA};
use fabric_check_core::inspect::facts::NodeReadings;
use fabric_check_core::model::layout::Layout;
use fabric_check_core::topology::hardware::Hardware;
use fabric_check_core::transport::addressing::TrafficSettings;

pub use self::cards::access_controls;
use self::modules::Modules;
pub use self::qos::ask_vendor_tools;
use super::cables;
use super::rooted::RootedPath;
use super::state_path::{BASELINE, StatePath};
use crate::sys::os::clock::{all_with_timeout, unix_time};

const MAX_BASELINE_BYTES: u64 = 1 << 20;

/// `config` must already be narrowed to this node. The slots in `pinned_gids` are read wherever they lie in the GID
/// table.
pub fn take_readings(
    root: &Path,
    hardware: Hardware,
    layout: Layout,
    config: &Config,
    traffic: TrafficSettings,
    pinned_gids: &[u32],
) -> InspectData {
    let readings =
        read(&RootedPath::at(root), &hardware, &layout, pinned_gids, config.budget().card_read_timeout());
    let mut readings = NodeReadings { baseline: saved_baseline(root), ..readings };
    cables::add_records(root, &hardware, &mut readings);
    let mut data = InspectData { hardware, layout, readings, config: config.clone(), traffic };
    data.readings.acs = access_controls(root, &data.as_input().unread_bridges());
    data
}

fn read(
    root: &RootedPath,
    hardware: &Hardware,
    layout: &Layout,
    pinned_gids: &[u32],
    timeout: Duration,
) -> NodeReadings {
    let modules = Modules::of(root);
    let port_reads = hardware.ports.iter().zip(&layout.ports).map(|(nic, port)| {
        let root = root.clone();
        let nic = nic.clone();
        let role = port.role;
        let pinned_gids = pinned_gids.to_vec();
        move || ports::read(&root, &nic, role, &pinned_gids)
    });
    let gpu_reads = hardware.gpus.iter().map(|gpu| {
        let root = root.clone();
        let gpu = gpu.clone();
        move || cards::gpu(&root, &gpu)
    });
    let ports = all_with_timeout(timeout, port_reads);
    let gpus = all_with_timeout(timeout, gpu_reads);
    let mut readings = NodeReadings {
        is_complete: ports.iter().all(Option::is_some) && gpus.iter().all(Option::is_some),
        ports: ports.into_iter().map(Option::unwrap_or_default).collect(),
        gpus: gpus.into_iter().map(Option::unwrap_or_default).collect(),
        modules: modules.shared_by(hardware),
        needs_iommu_and_acs: cards::isolates_by_design(root),
        gdrcopy: modules.gdrcopy(),
        ..NodeReadings::default()
    };
    cards::scan_functions_without_ports(root, hardware, &mut readings);
    ports::mark_missing_device_files(root, hardware, &mut readings.ports);
    providers::find_all(root, &mut readings.ports);
    readings.now = counters_now(root, layout, &readings);
    readings
}

/// A later version's file may not parse. Its schema number is still returned, so that the file is not overwritten.
fn saved_baseline(root: &Path) -> Option<Baseline> {
    let folder = RootedPath::at(root).join(StatePath::under(root).current_in_root());
    let bytes = folder.join(BASELINE).bytes(MAX_BASELINE_BYTES).ok()?;
    serde_json::from_slice(&bytes).ok().or_else(|| {
        let schema = serde_json::from_slice::<serde_json::Value>(&bytes).ok()?.get("schema")?.as_u64()?;
        Some(Baseline { schema: schema.try_into().ok()?, ..Baseline::default() })
    })
}

fn counters_now(root: &RootedPath, layout: &Layout, readings: &NodeReadings) -> Baseline {
    let of_ports =
        layout.ports.iter().zip(&readings.ports).map(|(port, facts)| (port.id.to_string(), &facts.card));
    let of_gpus = layout.gpus.iter().map(|gpu| gpu.pci.clone()).zip(&readings.gpus);
    Baseline {
        schema: SCHEMA,
        boot: root.join("proc/sys/kernel/random/boot_id").text().unwrap_or_default(),
        at: unix_time(),
        counters: of_ports.chain(of_gpus).map(|(owner, card)| (owner, card.counters.clone())).collect(),
    }
}
